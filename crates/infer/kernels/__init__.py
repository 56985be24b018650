"""The Triton kernels of the GPU step, their ahead-of-time compiler, and a launcher that interprets them on the CPU.

The engine embeds these files and runs the compiler from a copy of them. So they import each other by relative names,
and import neither branchwise nor torch.
"""
