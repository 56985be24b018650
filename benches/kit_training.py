"""A training step of `branchwise learn` on a device, for the GPU kit. It prints a line of JSON.

kit_training.py parity CHECKPOINT DEVICE    its gradients in f32 against those on the CPU
kit_training.py rate SHAPE DEVICE           tokens a second of whole steps, on random weights
"""

import json
import random
import sys
import time
from typing import Any

import torch
import transformers
from branchwise._learn.lessons import Lesson
from branchwise._learn.optimizer import Optimizer
from branchwise._learn.student import Student, load_base

RANK = 16
VALUE_RANGE = (0.0, 1.0)
VALUE_WEIGHT = 0.5
PACK_TOKENS = 2048
TOLERANCE = 1e-3
TIMED_STEPS = 3


def lessons(prompt_tokens: int, states: int) -> list[Lesson]:
    """States behind one prompt, each with a good action and three others."""
    rng = random.Random(0)

    def tokens(count: int) -> list[int]:
        return [rng.randrange(4, 256) for _ in range(count)]

    prompt = tokens(prompt_tokens)
    return [Lesson(prompt + tokens(32), [tokens(8)], [tokens(8) for _ in range(3)], 1.0) for _ in range(states)]


def gradients(checkpoint: str, device: str) -> torch.Tensor:
    student = Student(load_base(checkpoint, None, device, "f32"), RANK, VALUE_RANGE)
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in student.parameters().values():
            parameter.copy_(0.1 * torch.randn(parameter.shape, generator=generator))
    student.backward(lessons(100, 3), VALUE_WEIGHT, PACK_TOKENS)
    return torch.cat([parameter.grad.flatten().cpu() for parameter in student.parameters().values()])


def parity(checkpoint: str, device: str) -> dict[str, Any]:
    wanted = gradients(checkpoint, "cpu")
    error = float((gradients(checkpoint, device) - wanted).norm() / wanted.norm())
    result: dict[str, Any] = {"error": error, "tolerance": TOLERANCE}
    if not error <= TOLERANCE:
        result["fault"] = f"the gradients differ by {error:.1e} of their length"
    return {"gradients in f32": result}


def rate(shape: str, device: str) -> dict[str, Any]:
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    with torch.device(device):
        base = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(shape), dtype=dtype
        )
    student = Student(base, RANK, VALUE_RANGE, print)
    optimizer = Optimizer(student.parameters())
    batch = lessons(1024, 16)

    def step() -> int:
        tokens = student.backward(batch, VALUE_WEIGHT, PACK_TOKENS).tokens
        optimizer.step(1e-4)
        # A download waits for all that came before it.
        torch.zeros(1, device=device).item()
        return tokens

    step()
    started = time.perf_counter()
    tokens = sum(step() for _ in range(TIMED_STEPS))
    return {"tokens_per_step": tokens / TIMED_STEPS, "tokens_per_second": tokens / (time.perf_counter() - started)}


if __name__ == "__main__":
    print(json.dumps({"parity": parity, "rate": rate}[sys.argv[1]](*sys.argv[2:])))
