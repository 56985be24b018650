"""Gives our kernels their numbers: the raw parameters of each launch go to the interpreter."""

import ctypes
import traceback
from typing import Any

from . import LIBRARY

LIBRARY.stand_in_bytes_after.restype = ctypes.c_size_t
LIBRARY.stand_in_bytes_after.argtypes = [ctypes.c_void_p]

_SCALARS: dict[str, Any] = {"i32": ctypes.c_int32, "f32": ctypes.c_float}


def install() -> None:
    LIBRARY.stand_in_set_interpreter(_CALLBACK)


def _interpret(entry: bytes, programs: int, parameters: Any) -> int:
    """Zero, unless the kernel faults."""
    try:
        # The branchwise that made the launch, wherever it is installed.
        from branchwise._kernels import interpreter, variants

        variant = variants.Variant.named(entry.decode())
        arguments = [
            (name, type_name, _argument(f"`{name}` of {variant}", type_name, parameters[index]))
            for index, (name, type_name) in enumerate(variant.signature())
        ]
        interpreter.launch(variant.kernel, variant.dtype, variant.constants, programs, arguments)
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _argument(description: str, type_name: str, parameter: int) -> Any:
    if type_name in _SCALARS:
        return _SCALARS[type_name].from_address(parameter).value
    address = ctypes.c_uint64.from_address(parameter).value
    reach = LIBRARY.stand_in_bytes_after(address)
    if reach == 0:
        raise ValueError(f"{description} is not in the memory of the card that runs it")
    return address, reach


_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_uint, ctypes.POINTER(ctypes.c_void_p))(_interpret)
