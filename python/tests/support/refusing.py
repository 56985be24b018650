"""Refuses each allocation of some steps in turn: `refusing.py CHECKPOINT`. It prints how many it has refused.

It runs under `tools/with-card`, with PYTORCH_NO_CUDA_MEMORY_CACHING=1 so that every tensor is an allocation.
"""

import itertools
import math
import sys

import branchwise as bw
import stand_in

SAMPLING = {"temperature": 1.0, "min_p": 0.05, "top_p": 0.9, "repetition_penalty": 1.2, "entropy": True, "seed": 0}


def ask(folder, refused_after):
    """A new engine has yet to allocate its buffers."""
    with bw.Engine(folder, dtype="f32", kv_cache="64 tokens") as engine:
        if refused_after is not None:
            stand_in.refuse_allocation(refused_after)
        completions = engine.generate([[5, 6, 7], [5, 6, 8]], max_tokens=2, ignore_eos=True, **SAMPLING)
        stand_in.refuse_allocation(-1)
    return [(completion.token_ids, sum(completion.token_logprobs)) for completion in completions]


def main(folder):
    wanted = ask(folder, None)
    for count in itertools.count():
        refusals = stand_in.counts().refusals
        for (tokens, logprob), (wanted_tokens, wanted_logprob) in zip(ask(folder, count), wanted, strict=True):
            assert tokens == wanted_tokens, count
            assert math.isclose(logprob, wanted_logprob, abs_tol=1e-4), count
        if stand_in.counts().refusals == refusals:
            print(count)
            return


if __name__ == "__main__":
    main(sys.argv[1])
