"""Running one GPU kernel in the interpreter, on torch's tensors."""

import math

import torch
from branchwise._kernels.interpreter import launch

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()} | {torch.int32: "i32", torch.float64: "f64"}
TOLERANCES = {"f32": 2e-5, "bf16": 1e-2, "f16": 2e-3}


def argument(name, value):
    if isinstance(value, torch.Tensor):
        assert value.is_contiguous()
        return name, f"*{TYPE_NAMES[value.dtype]}", (value.data_ptr(), value.nbytes)
    return name, "f32" if isinstance(value, float) else "i32", value


def run(kernel, dtype, constants, programs, **arguments):
    launch(kernel, dtype, constants, math.ceil(programs), [argument(name, value) for name, value in arguments.items()])


def ints(values):
    return torch.tensor(values, dtype=torch.int32)


def random(dtype, *shape):
    return torch.randn(shape).to(DTYPES[dtype])


def nans(dtype, *shape):
    return torch.full(shape, math.nan, dtype=DTYPES[dtype])


def assert_close(actual, expected, dtype):
    tolerance = TOLERANCES[dtype]
    torch.testing.assert_close(actual.double(), expected.double(), atol=tolerance, rtol=tolerance, equal_nan=True)


def head_block(head_size):
    return next(block for block in (32, 64, 128, 256) if block >= head_size)


def rms_norm(x):
    return x.double() * (x.double().square().mean(-1, keepdim=True) + 1e-5).rsqrt()
