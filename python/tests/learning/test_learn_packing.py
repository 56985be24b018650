"""Packed training against its plain twin, and what it saves against the engine."""

import random

import branchwise as bw
import pytest
import torch
from branchwise._learn.lessons import Lesson
from branchwise._learn.optimizer import Optimizer
from branchwise._learn.packing import Pack, inputs_of, split
from branchwise._learn.student import Student, load_base
from checkpoints import make

VALUE_RANGE = (2.0, 3.0)


def lessons():
    """Listed actions under two prompts that begin alike, a written step that goes on from one, and a bare value."""
    rng = random.Random(0)
    start, first, second, tail = ([rng.randrange(4, 300) for _ in range(count)] for count in (50, 9, 20, 6))
    return [
        Lesson(start + first, [[5, 6, 7], [5, 8]], [[5, 6, 9, 10], [11]], 1.0),
        Lesson(start + second, [[5, 6]], [[7, 6]]),
        Lesson([*start, *first, 5, 8, 12, 13, 14, 15], [tail, tail[:2] + tail], value=4.0),
        Lesson(second, value=-1.0),
    ]


def transcript(first=4):
    """Each prompt holds the one before and its step."""
    tokens = list(range(first, first + 90))
    return [Lesson(tokens[:end], [tokens[end : end + 5]], value=1.0) for end in (50, 85)]


def student_of(folder):
    student = Student(load_base(str(folder), None, "cpu", "f32"), 4, VALUE_RANGE)
    with torch.no_grad():
        for parameter in student.parameters().values():
            parameter.normal_(0, 0.1)
    return student


def plain_loss(student, batch):
    """Each sequence alone, through transformers' own forward pass."""

    def logprob(prompt, tail):
        logprobs = student.model(torch.tensor([prompt + tail])).logits[0].log_softmax(-1)
        return sum(logprobs[len(prompt) - 1 + at, token] for at, token in enumerate(tail))

    policy = 0
    decisions = 0
    errors = []
    for lesson in batch:
        good, others = ([logprob(lesson.prompt, tail) for tail in tails] for tails in (lesson.good, lesson.others))
        policy += -torch.stack(good + others).softmax(0)[: len(good)].sum().log() if others else -sum(good)
        decisions += 1 if others else sum(map(len, lesson.good))
        if lesson.value is not None:
            hidden = student.model.get_decoder()(torch.tensor([lesson.prompt]))[0][0, -1]
            value = student._head(hidden * student._head_scale)[0]
            errors.append((value - (lesson.value - VALUE_RANGE[0]) / VALUE_RANGE[1]) ** 2)
    return policy / decisions + 0.5 * torch.stack(errors).mean()


def take_gradients(student):
    gradients = torch.cat([weight.grad.flatten() for weight in student.parameters().values()])
    for parameter in student.parameters().values():
        parameter.grad = None
    return gradients


FAMILIES = [
    "llama3",
    "mistral-window",
    "gemma2",
    "gemma3-multimodal",
    "granite4",
    "phi4-longrope",
    "gpt-oss",
    "qwen3.5",
]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_packed_gradients_are_the_plain_ones_and_the_engine_runs_the_result(family, tmp_path):
    make(tmp_path / "base", family)
    student = student_of(tmp_path / "base")
    for batch in (transcript(), lessons()):
        plain_loss(student, batch).backward()
        wanted = take_gradients(student)
        for pack_tokens in (1000, 80, None):
            student.backward(batch, 0.5, pack_tokens)
            assert (take_gradients(student) - wanted).norm() < 1e-4 * wanted.norm()

    student.save(tmp_path / "adapter")
    prompt = batch[0].prompt
    tail = batch[0].good[0]
    logprobs, values, _ = student._read([(prompt, tail)])
    with bw.Engine(tmp_path / "base", adapter=tmp_path / "adapter", device="cpu", kv_cache="32MiB") as engine:
        assert engine.score(prompt, [tail])[0].logprob == pytest.approx(logprobs.item(), abs=2e-3)
        assert engine.value(prompt) == pytest.approx(values.item() * VALUE_RANGE[1] + VALUE_RANGE[0], abs=2e-3)


def test_each_distinct_token_is_computed_once(tiny_llama):
    sequences = [sequence for lesson in lessons() for sequence in inputs_of(lesson)]
    prefixes = {tuple(sequence[:end]) for sequence in sequences for end in range(1, len(sequence) + 1)}
    student = student_of(tiny_llama.folder)
    assert student.backward(lessons(), 0.5, 1000).tokens == len(prefixes)
    assert student.backward(lessons(), 0.5, None).tokens == sum(map(len, sequences))
    parts = list(split(lessons(), 80))
    assert sum(map(len, parts)) == 4
    assert all(len(Pack(tokens for lesson in part for tokens in inputs_of(lesson))) <= 80 for part in parts)


def test_a_transcript_that_is_longer_than_a_pack_is_still_computed_once(tiny_llama):
    assert list(split(transcript(9) + transcript(4), 20)) == [transcript(4), transcript(9)]
    assert student_of(tiny_llama.folder).backward(transcript(), 0.5, 20).tokens == 89


def test_stacked_muon_is_torchs():
    torch.manual_seed(0)
    ours = {
        f"lora_{at}": torch.randn(shape, requires_grad=True) for at, shape in enumerate([(4, 48), (4, 48), (72, 4)])
    }
    theirs, start = ([tensor.detach().clone().requires_grad_() for tensor in ours.values()] for _ in range(2))
    optimizer = Optimizer(ours)
    twin = torch.optim.Muon(theirs, lr=0.1, momentum=0.9, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for one, other in zip(ours.values(), theirs, strict=True):
            other.grad = torch.randn_like(one) / 100
            one.grad = other.grad.clone()
        optimizer.step(0.1)
        twin.step()
    # torch's works in bf16.
    for one, other, first in zip(ours.values(), theirs, start, strict=True):
        assert (one - other).norm() < 0.05 * (other - first).norm()
