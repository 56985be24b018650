"""The GPU's kernel that reads the logits, run by the interpreter, against plain torch."""

import math
from dataclasses import dataclass, field

import pytest
import torch
from launching import assert_close, ints, nans, random, run

pytestmark = pytest.mark.usefixtures("seeded_torch")


LAST_UNIFORM = 1 - 2**-53
CHOICE = -1
LIKELIEST = -2
LOG_PROBABILITIES = -3
LOGITS = -4


@dataclass
class Question:
    row: int = 0
    token: int = CHOICE
    mask: int = -1
    top_k: int = 0
    uniform: float = 0.0
    temperature: float = 0.0
    top_p: float = 1.0
    min_p: float = 0.0
    # Each is a token, a factor and an amount.
    penalties: list = field(default_factory=list)


def answers(logits, questions, allowed=None):
    """A row for each question. `allowed` is [mask, vocabulary], and all padding is misleading."""
    rows, vocab_size = logits.shape
    padded = torch.cat([logits, torch.tensor([math.nan, 1e4, math.inf]).expand(rows, 3)], dim=1)
    with_spares = torch.cat([padded, nans("f32", len(questions), vocab_size + 3)])
    mask_words = math.ceil(vocab_size / 32)
    bits = torch.ones(1 if allowed is None else len(allowed), mask_words * 32, dtype=torch.int64)
    bits[:, :vocab_size] = 0 if allowed is None else allowed
    found = nans("f32", len(questions), 2 * vocab_size + 2)
    records = []
    penalties = [(0, 0.0, 0.0)]
    for index, question in enumerate(questions):
        own_penalties = [len(penalties), len(penalties) + len(question.penalties)]
        place = index * found.shape[1]
        records.append(
            [question.row, question.token, place, question.mask, question.top_k, *own_penalties, rows + index]
        )
        penalties += question.penalties
    numbers = [[question.uniform, question.temperature, question.top_p, question.min_p] for question in questions]
    run(
        "read_logits",
        "f32",
        {},
        len(questions),
        logits=with_spares,
        few_logits=with_spares,
        questions=ints(records),
        numbers=torch.tensor(numbers, dtype=torch.float64),
        masks=(bits.view(-1, mask_words, 32) << torch.arange(32)).sum(2).int(),
        penalised=ints([token for token, _, _ in penalties]),
        penalties=torch.tensor([[factor, amount] for _, factor, amount in penalties]),
        answers=found,
        vocab_size=vocab_size,
        stride=vocab_size + 3,
        mask_words=mask_words,
    )
    return found


def read_logits(logits, questions, allowed=None):
    """The tokens and their log-probabilities."""
    found = answers(logits, questions, allowed)
    return found[:, 0].long().tolist(), found[:, 1]


def plain_choice(logits, question, allowed):
    if question.token >= 0:
        return question.token
    logits = logits[question.row].double()
    for token, factor, amount in question.penalties:
        logits[token] = (logits[token] / factor if logits[token] > 0 else logits[token] * factor) - amount
    if question.mask >= 0:
        logits = logits.masked_fill(~allowed[question.mask], -math.inf)
    if question.temperature == 0:
        return int(logits.argmax())
    chances = ((logits - logits.max()) / question.temperature).softmax(0)
    tokens = torch.arange(len(logits))
    if question.top_k > 0 or question.top_p < 1:
        tokens = logits.argsort(descending=True, stable=True)[: question.top_k or None]
        chances = chances[tokens]
        chances = chances[chances.cumsum(0) - chances < question.top_p * chances.sum()]
    sums = chances.masked_fill(chances < question.min_p * chances.max(), 0).cumsum(0)
    return int(tokens[torch.searchsorted(sums, question.uniform * sums[-1], right=True)])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "vocab_size"), [("f32", 1), ("f32", 259), ("f16", 259), ("bf16", 4096 + 77)])
def test_tokens_and_their_log_probabilities(dtype, vocab_size):
    # The second row is full of ties.
    logits = torch.stack([3 * random(dtype, vocab_size), random(dtype, vocab_size).round()]).float()
    penalties = [(token, 2.0, token % 3 / 2) for token in range(0, vocab_size, 2)]
    allowed = torch.rand(2, vocab_size) < torch.tensor([[0.5], [0.02]])
    allowed[:, -1] = True
    settings = [
        {"token": vocab_size - 1},
        {},
        {"temperature": 1.0},
        {"temperature": 1e-30},
        {"temperature": 1e-30, "top_k": 3},
        {"temperature": 0.7, "top_k": 1},
        {"temperature": 2.0, "top_k": 20},
        {"temperature": 2.0, "top_k": 10**6},
        {"temperature": 0.7, "top_p": 0.9},
        {"temperature": 1.0, "top_p": 1e-9},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.63},
        {"temperature": 1.0, "min_p": 0.05},
        {"temperature": 2.0, "min_p": 1.0},
        {"temperature": 1.5, "top_k": 40, "top_p": 0.9, "min_p": 0.3},
        {"temperature": 1.5, "top_p": 0.2, "min_p": 0.001},
        {"penalties": penalties},
        {"temperature": 1.0, "top_p": 0.9, "penalties": penalties},
    ]
    questions = [
        Question(row=row, mask=mask, uniform=float(torch.rand(())), **setting)
        for setting in settings
        for row, mask in [(0, -1), (0, 1), (1, -1), (1, 0)]
    ]
    tokens, logprobs = read_logits(logits, questions, allowed)
    assert tokens == [plain_choice(logits, question, allowed) for question in questions]
    assert_close(logprobs, logits.double().log_softmax(1)[[question.row for question in questions], tokens], "f32")


@pytest.mark.parametrize(
    ("setting", "first", "last"),
    [({}, 1, 6), ({"top_k": 3}, 1, 4), ({"top_p": 0.5}, 1, 2), ({"top_p": 0.51}, 1, 4), ({"top_k": 7}, 1, 6)],
)
def test_the_ends_of_a_draw_are_tokens_with_a_chance(setting, first, last):
    logits = torch.tensor([[-math.inf, 2, 2, 9, 2, -500, 2, -500, 9]])
    questions = [Question(mask=0, uniform=uniform, temperature=1.0, **setting) for uniform in (0.0, LAST_UNIFORM)]
    assert read_logits(logits, questions, allowed=logits < 9)[0] == [first, last]


@pytest.mark.parametrize("vocab_size", [5, 4096 + 77])
def test_the_likeliest_tokens_the_entropy_and_whole_rows(vocab_size):
    # The second row is full of ties, and the third has only two tokens with a chance.
    logits = 3 * torch.randn(3, vocab_size)
    logits[1] = logits[1].round()
    logits[2, 2:] = -math.inf
    logprobs = logits.double().log_softmax(1)
    for row in range(3):
        counts = [0, 1, min(300, vocab_size), vocab_size]
        questions = [Question(row, LIKELIEST, top_k=count) for count in counts]
        *listings, all_logprobs, all_logits = answers(
            logits, [*questions, Question(row, LOG_PROBABILITIES), Question(row, LOGITS)]
        )
        assert all_logits[:vocab_size].equal(logits[row])
        assert_close(all_logprobs[:vocab_size], logprobs[row], "f32")
        for count, answer in zip(counts, listings, strict=True):
            tokens = answer[:count].long()
            assert sorted(tokens.tolist()) == sorted(logits[row].argsort(descending=True, stable=True)[:count].tolist())
            assert_close(answer[count : 2 * count], logprobs[row, tokens], "f32")
            assert_close(answer[2 * count], torch.special.entr(logprobs[row].exp()).sum(), "f32")
            assert answer[2 * count + 1 :].isnan().all()


def test_neighbouring_floats_are_told_apart():
    logits = torch.tensor([[1.0, 1 + 2**-23, 1.0, -3e38]])
    assert read_logits(logits, [Question(uniform=0.9, temperature=1.0, top_k=1)])[0] == [1]


def test_broken_logits_give_an_allowed_token_and_nan():
    logits = torch.randn(4, 70)
    logits[0] = math.nan
    logits[1, 5] = math.nan
    logits[2, 9] = math.inf
    logits[3, 1:] = -math.inf
    logits[3, 0] = math.nan
    settings = [{}, {"temperature": 1.0}, {"temperature": 1.0, "top_k": 5, "top_p": 0.5}]
    questions = [Question(row=row, mask=0, uniform=0.5, **setting) for row in range(4) for setting in settings]
    tokens, logprobs = read_logits(logits, questions, allowed=torch.arange(70)[None] >= 3)
    assert all(3 <= token < 70 for token in tokens)
    assert logprobs.isnan().all()
    for answer in answers(logits, [Question(row, LIKELIEST, top_k=4) for row in range(4)]):
        assert all(0 <= token < 70 for token in answer[:4].tolist())
        assert answer[4:].isnan().all()
