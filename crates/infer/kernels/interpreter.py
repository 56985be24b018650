"""Runs the kernels on the CPU with Triton's interpreter, taking the same arguments as a launch on a card.

Triton's own entry to its interpreter must be chosen before Triton is imported, and copies torch tensors. This one
works in place on the caller's memory, checks each access against the buffer that its pointer came from, and computes
bf16 correctly. It builds on private parts of the Triton version that torch pins.
"""

import contextlib
import ctypes
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter as triton_interpreter
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder, InterpreterOptions, TensorHandle
from triton.runtime.jit import JITFunction

from .variants import KERNELS, TRITON_TYPES, Card, Variant

# The interpreter's time goes by the number of operations and hardly by their size, so it takes more keys at a time
# than a card does. It skips masks in every variant, so that runs in f32 check that loop too.
_CARD = Card(arch=90, shared_limit=232448)
_ATTENTION_CONSTEXPRS = {"BLOCK": 128, "SKIP_MASKS": True}

# numpy has no bf16, so Triton keeps its bits in a uint16.
_NUMPY_TYPES = {"f32": np.float32, "bf16": np.uint16, "f16": np.float16, "f64": np.float64, "i32": np.int32}

# The language is patched for the whole process, so there is one launch at a time.
_LOCK = threading.Lock()


def launch(
    kernel: str, dtype: str, constants: dict[str, int], programs: int, arguments: list[tuple[str, str, Any]]
) -> None:
    """Runs `programs` programs of a kernel, one after another.

    An argument is `(name, type, value)`. The value of a pointer is `(address, size in bytes)`.
    Raises ValueError if the arguments are not the kernel's, and IndexError if it reaches outside a buffer.
    """
    variant = Variant(kernel, dtype, constants)
    given = [(name, type_name) for name, type_name, _ in arguments]
    if given != variant.signature():
        raise ValueError(f"{kernel} takes {variant.signature()}, not {given}")
    values = {name: _to_tensor(f"`{name}` of {kernel}", type_name, value) for name, type_name, value in arguments}
    constexprs = constants | variant.tuning(_CARD).constexprs
    if kernel == "tree_attention":
        constexprs |= _ATTENTION_CONSTEXPRS

    # As on a card, overflow and NaN are silent.
    with _LOCK, _interpreted_language(), np.errstate(all="ignore"):
        _BUILDER.set_grid_dim(programs, 1, 1)
        for program in range(programs):
            _BUILDER.set_grid_idx(program, 0, 0)
            KERNELS[kernel].function(**values, **constexprs)


def _to_tensor(description: str, type_name: str, value: Any) -> Any:
    element = type_name.removeprefix("*")
    triton_type = tl.str_to_ty(TRITON_TYPES[element], None)
    numpy_type = np.dtype(_NUMPY_TYPES[element])
    if element == type_name:
        return tl.tensor(TensorHandle(np.array([value], numpy_type), triton_type), triton_type)

    address, size = value
    if address == 0 or address % 16 != 0:
        raise ValueError(f"{description} must be a nonzero multiple of 16, not {address:#x}")
    memory = np.frombuffer((ctypes.c_char * size).from_address(address), numpy_type, size // numpy_type.itemsize)
    pointer_type = _PointerInto(triton_type, memory, description)
    return tl.tensor(TensorHandle(np.zeros(1, np.int64), pointer_type), pointer_type)


class _PointerInto(tl.pointer_type):
    """The type of the pointers that derive from one argument. Their values are indices into its memory."""

    def __init__(self, element_type: Any, memory: Any, description: str) -> None:
        super().__init__(element_type)
        self.memory = memory
        self.description = description

    def check(self, indices: Any) -> None:
        # Seen as unsigned, a negative index is too large as well.
        if indices.size > 0 and indices.view(np.uint64).max() >= self.memory.size:
            index = indices.min() if indices.min() < 0 else indices.max()
            raise IndexError(f"element {index} is outside {self.description}, which has {self.memory.size}")


class _Builder(InterpreterBuilder):
    """Triton's operations on numpy arrays, with checked memory and with bf16."""

    def __init__(self) -> None:
        super().__init__()
        self.options = InterpreterOptions(sanitize_overflow=False)

    def create_addptr(self, pointers: Any, offsets: Any) -> Any:
        return TensorHandle(pointers.data + offsets.data, pointers.dtype)

    def create_splat(self, block_type: Any, scalar: Any) -> Any:
        return TensorHandle(np.full(block_type.shape, scalar.data, scalar.data.dtype), scalar.dtype)

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *_hints: Any) -> Any:
        buffer = pointers.dtype
        indices = pointers.data[mask.data]
        buffer.check(indices)
        values = np.empty(pointers.data.shape, buffer.memory.dtype) if other is None else other.data.copy()
        values[mask.data] = buffer.memory[indices]
        return TensorHandle(values, buffer.element_ty)

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *_hints: Any) -> None:
        buffer = pointers.dtype
        indices = pointers.data[mask.data]
        buffer.check(indices)
        buffer.memory[indices] = values.data[mask.data]

    def cast_impl(self, source: Any, target_type: Any) -> Any:
        source = _widen_bf16(source)
        if target_type.scalar.is_bf16():
            return TensorHandle(_round_to_bf16(source.data.astype(np.float32)), tl.bfloat16)
        return super().cast_impl(source, target_type)

    def create_dot(self, left: Any, right: Any, addend: Any, *_precision: Any) -> Any:
        product = _widen_bf16(left).data.astype(np.float32) @ _widen_bf16(right).data.astype(np.float32)
        return TensorHandle(product + addend.data, tl.float32)


def _widen_bf16(handle: Any) -> Any:
    if not handle.dtype.is_bf16():
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def _round_to_bf16(values: Any) -> Any:
    """The bits of the nearest bf16, or of the even one on a tie."""
    bits = values.view(np.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


_BUILDER = _Builder()
_SEMANTIC = TritonSemantic(_BUILDER)


@contextlib.contextmanager
def _interpreted_language() -> Iterator[None]:
    """Makes `triton.language` compute at once, where it would emit code, and puts it back afterwards."""
    scope = triton_interpreter._LangPatchScope()
    try:
        for owner, name, replacement in _interpreted_builtins():
            scope.set_attr(owner, name, replacement)
        triton_interpreter._patch_lang_tensor(tl.tensor, scope)
        triton_interpreter._patch_lang_core(tl, scope)
        # Triton's version calls int() on an array of one element, which numpy 2.4 refuses.
        scope.set_attr(tl.tensor, "__index__", lambda scalar: scalar.handle.data.item())
        # `triton.jit` makes the second kind if the user has set TRITON_INTERPRET.
        for jitted in (JITFunction, InterpretedFunction):
            scope.set_attr(jitted, "__call__", lambda function, *args, **kwargs: function.fn(*args, **kwargs))
        yield
    finally:
        scope.restore()


@functools.cache
def _interpreted_builtins() -> list[tuple[Any, str, Callable[..., Any]]]:
    return [
        (owner, name, _with_semantic(builtin))
        for owner in (tl, tl.core, tl.math, tl.tensor)
        for name, builtin in inspect.getmembers(owner, tl.core.is_builtin)
    ]


def _with_semantic(builtin: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, _semantic: Any = None, **kwargs: Any) -> Any:
        return builtin(*args, _semantic=_SEMANTIC, **kwargs)

    return call
