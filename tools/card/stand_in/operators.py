"""Gives libtorch's CUDA operators their numbers.

An operator is first rehearsed: its own host code checks the arguments, allocates the results and launches kernels,
which do nothing. The CPU's operator then computes from the same memory, and fills those results in.
"""

import ctypes
import re
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from . import LIBRARY
from .twins import TWINS

# These compute nothing, or only copy.
_LEFT_ALONE = re.compile(r"empty|resize_|set_|is_set_to|record_stream|_local_scalar_dense|_fused_sdp_choice|.*pin")
# Composite operators whose CUDA branch launches kernels itself, or calls an operator that the CPU lacks.
_COMPOSITES = ["aten::copy_", "aten::convolution", "aten::convolution_backward"]

# The kernels stay registered for as long as this lives.
_REGISTRATIONS = torch.library.Library("aten", "IMPL")
_THREAD = threading.local()


def install() -> None:
    kernels = {}
    for full_name in [*torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"), *_COMPOSITES]:
        namespace, _, name = full_name.partition("::")
        base_name, _, overload = name.partition(".")
        if namespace != "aten" or _LEFT_ALONE.match(base_name):
            continue
        operator = getattr(getattr(torch.ops.aten, base_name), overload or "default")
        if not operator.is_view:
            kernels[name] = _with_numbers(operator, TWINS.get(name, operator))
    with warnings.catch_warnings():
        # torch warns that its own kernels are replaced.
        warnings.simplefilter("ignore")
        for name, kernel in kernels.items():
            _REGISTRATIONS.impl(name, kernel, "CUDA", with_keyset=True, allow_override=True)


def _with_numbers(operator: Any, on_cpu: Callable[..., Any]) -> Callable[..., Any]:
    host_code = torch.library.get_kernel(operator, "CUDA")
    parameters = operator._schema.arguments

    def kernel(dispatch_keys: Any, *arguments: Any, **keywords: Any) -> Any:
        boxed = _boxed(parameters, arguments)
        if getattr(_THREAD, "is_rehearsing", False):
            return host_code.call_boxed(dispatch_keys, *boxed, **keywords)
        _rehearse(True)
        try:
            if operator is torch.ops.aten._grouped_mm.default:
                # Its host code needs the groups' sizes, and more of the driver than there is.
                return _on_card(on_cpu(*tree_map(_on_host, boxed), **tree_map(_on_host, keywords)), arguments[0].device)
            results = host_code.call_boxed(dispatch_keys, *boxed, **keywords)
            numbers = on_cpu(*tree_map(_on_host, boxed), **tree_map(_on_host, keywords))
            if not any(isinstance(result, torch.Tensor) for result in tree_leaves(results)):
                return numbers
            for result, values in zip(tree_leaves(results), tree_leaves(numbers), strict=False):
                _fill(result, values)
            return results
        finally:
            _rehearse(False)

    return kernel


def _rehearse(is_on: bool) -> None:
    _THREAD.is_rehearsing = is_on
    LIBRARY.stand_in_rehearse(is_on)


def _boxed(parameters: list[Any], arguments: tuple[Any, ...]) -> list[Any]:
    """A number that stands for a tensor reaches Python as a number, and must go back as a tensor."""
    boxed = list(arguments)
    for index, argument in enumerate(arguments):
        if str(parameters[index].type) != "Tensor" or not isinstance(argument, int | float):
            continue
        partner = next(other for other in arguments if isinstance(other, torch.Tensor) and other.is_cuda)
        # Beside floats with a dimension, the number's own type does not change that of the result.
        is_free = partner.is_floating_point() and partner.dim() > 0
        dtype = torch.float64 if is_free else torch.result_type(partner, argument)
        boxed[index] = torch.tensor(argument, dtype=dtype, device="cpu")
    return boxed


def _on_host(argument: Any) -> Any:
    """The CPU's counterpart of an argument. A tensor keeps its memory."""
    if isinstance(argument, torch.device):
        return torch.device("cpu")
    if not isinstance(argument, torch.Tensor) or not argument.is_cuda:
        return argument
    if argument.numel() == 0:
        return torch.empty(argument.shape, dtype=argument.dtype, device="cpu")
    storage = argument.untyped_storage()
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    same_storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    alias = torch.empty(0, dtype=argument.dtype, device="cpu")
    return alias.set_(same_storage, argument.storage_offset(), argument.shape, argument.stride())


def _on_card(values: Any, device: Any) -> Any:
    result = torch.empty_strided(values.shape, values.stride(), dtype=values.dtype, device=device)
    _fill(result, values)
    return result


def _fill(result: Any, values: Any) -> None:
    if not isinstance(result, torch.Tensor) or values is None:
        return
    if result.numel() != values.numel():
        # Its size depends on numbers, which the rehearsal did not have.
        result.resize_(values.shape)
    if result.data_ptr() != values.data_ptr():
        _on_host(result).copy_(values.reshape(result.shape))
