"""All that is read from logits: log-probabilities, the choice of a token, the likeliest tokens and the entropy.

The vocabulary is never sorted.

A token's *weight* is its chance relative to the likeliest token's, as a whole number of 2^-40ths. Sums of whole numbers
are exact in any order. So all passes over the vocabulary agree, and a draw cannot land on a token without weight.

The helpers take the logits of one question as `choices`, a tuple that only `_load_choices` looks into.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
WEIGHT_OF_LIKELIEST = tl.constexpr(2.0**40)
INFINITY = tl.constexpr(float("inf"))
MINUS_INFINITY = tl.constexpr(float("-inf"))
LOWEST_FINITE = tl.constexpr(-3e38)

# What a question asks for, if not the log-probability of a given token, and how its answer is laid out.
CHOICE = tl.constexpr(-1)  # a token and its log-probability, which mask, penalties and temperature do not affect
LIKELIEST = tl.constexpr(-2)  # `count` tokens in any order, their log-probabilities, and the entropy
LOG_PROBABILITIES = tl.constexpr(-3)  # one for each token
LOGITS = tl.constexpr(-4)  # likewise

# Tokens read at a time, and how many such blocks are on their way from memory.
BLOCK = tl.constexpr(4096)
STAGES = tl.constexpr(3)


@triton.jit
def read_logits(
    logits: tl.tensor,  # [row, stride], with a spare row for each question that has penalties
    few_logits: tl.tensor,  # the same, for those that are read singly
    # [question, 8]: row, token or what else is asked, place in `answers`, mask (-1 for none), top_k or count (0 for
    # none), first penalty, end penalty, spare row
    questions: tl.tensor,
    numbers: tl.tensor,  # [question, 4]: uniform, temperature (0 for the likeliest), top_p, min_p
    masks: tl.tensor,  # [mask, mask_words]: a bit for each token that may be chosen
    penalised: tl.tensor,  # [penalty]: its token, which is another for each penalty of a question
    penalties: tl.tensor,  # [penalty, 2]: the factor and the amount by which the logit is made smaller
    answers: tl.tensor,
    vocab_size: tl.tensor,
    stride: tl.tensor,
    mask_words: tl.tensor,
) -> None:
    """Answers one question. For a given token, the answer is that token and its log-probability."""
    question = questions + 8 * tl.program_id(0)
    row_start = tl.load(question).to(tl.int64) * stride
    row = logits + row_start
    asked = tl.load(question + 1)
    answer = answers + tl.load(question + 2)
    mask = tl.load(question + 3)
    count = tl.load(question + 4)
    mask_bits = masks + mask.to(tl.int64) * mask_words
    highest, log_total = _log_sum(row, stride, vocab_size)

    if asked >= CHOICE:
        token = asked
        if asked == CHOICE:
            first_penalty = tl.load(question + 5)
            end_penalty = tl.load(question + 6)
            own_start = row_start
            if first_penalty < end_penalty:
                # Other questions may be about the same row.
                own_start = tl.load(question + 7).to(tl.int64) * stride
                _copy(row, logits + own_start, stride)
                _penalise(few_logits + own_start, penalised, penalties, first_penalty, end_penalty)
            choices = (logits + own_start, stride, mask_bits, mask >= 0)
            token = _choose(choices, vocab_size, numbers + 4 * tl.program_id(0), count)
        tl.store(answer, token.to(tl.float32))
        tl.store(answer + 1, tl.load(few_logits + row_start + token) - highest - log_total)
    elif asked == LIKELIEST:
        if count > 0:
            _list_likeliest((row, stride, mask_bits, mask >= 0), vocab_size, highest, log_total, count, answer)
        tl.store(answer + 2 * count, _entropy(row, stride, vocab_size, highest, log_total))
    else:
        for start in range(0, vocab_size, BLOCK):
            logit = _load_logits(row, stride, vocab_size, start)
            tokens = start + tl.arange(0, BLOCK)
            values = tl.where(asked == LOGITS, logit, logit - highest - log_total)
            tl.store(answer + tokens, values, mask=tokens < vocab_size)


@triton.jit
def _load_logits(row: tl.tensor, stride: tl.tensor, vocab_size: tl.tensor, start: tl.tensor) -> tl.tensor:
    """A block of logits, with minus infinity beyond the vocabulary."""
    tokens = start + tl.arange(0, BLOCK)
    # Masking the load by `vocab_size`, which may be odd, would make it read one logit at a time.
    return tl.where(tokens < vocab_size, tl.load(row + tokens, mask=tokens < stride, other=0.0), MINUS_INFINITY)


@triton.jit
def _log_sum(row: tl.tensor, stride: tl.tensor, vocab_size: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The highest logit, and the log-sum-exp less that. Each place in the block keeps its own two until the end."""
    # A finite start, so that a logit of minus infinity does not lead to inf - inf.
    best = tl.full([BLOCK], LOWEST_FINITE, tl.float32)
    total = tl.zeros([BLOCK], tl.float32)
    for start in tl.range(0, vocab_size, BLOCK, num_stages=STAGES):
        logit = _load_logits(row, stride, vocab_size, start)
        new_best = tl.where(logit > best, logit, best)
        total = total * tl.exp(best - new_best) + tl.exp(logit - new_best)
        best = new_best
    highest = tl.max(best)
    return highest, tl.log(tl.sum(total * tl.exp(best - highest)))


@triton.jit
def _entropy(
    row: tl.tensor, stride: tl.tensor, vocab_size: tl.tensor, highest: tl.tensor, log_total: tl.tensor
) -> tl.tensor:
    terms = tl.zeros([BLOCK], tl.float32)
    for start in tl.range(0, vocab_size, BLOCK, num_stages=STAGES):
        log_probability = _load_logits(row, stride, vocab_size, start) - highest - log_total
        terms -= tl.where(log_probability == MINUS_INFINITY, 0.0, tl.exp(log_probability) * log_probability)
    return tl.sum(terms)


@triton.jit
def _list_likeliest(
    choices: tl.tuple,
    vocab_size: tl.tensor,
    highest: tl.tensor,
    log_total: tl.tensor,
    count: tl.tensor,
    answer: tl.tensor,
) -> None:
    """Writes the tokens above the logit of the last one that is wanted, and then the first that have that logit."""
    any_logit = tl.full([], LOWEST_FINITE, tl.float32)
    border, next_tied, _ = _select(choices, vocab_size, highest, LOG2_E, any_logit, count - 1, True)
    next_above = tl.full([], 0, tl.int32)
    for start in range(0, vocab_size, BLOCK):
        logit, allowed = _load_choices(choices, vocab_size, start)
        is_above = logit > border
        is_tied = allowed & (tl.maximum(logit, LOWEST_FINITE) == border)
        # One scan counts both, in the two halves of a word.
        marks = is_above.to(tl.int32) + (is_tied.to(tl.int32) << 16)
        marked = tl.sum(marks)
        if marked > 0:
            so_far = tl.cumsum(marks, axis=0)
            place = tl.where(is_above, next_above + (so_far & 0xFFFF), next_tied + (so_far >> 16)) - 1
            is_listed = (marks > 0) & (place < count)
            tl.store(answer + place, (start + tl.arange(0, BLOCK)).to(tl.float32), mask=is_listed)
            tl.store(answer + count + place, logit - highest - log_total, mask=is_listed)
            next_above += marked & 0xFFFF
            next_tied += marked >> 16


@triton.jit
def _copy(row: tl.tensor, spare_row: tl.tensor, stride: tl.tensor) -> None:
    for start in range(0, stride, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        tl.store(spare_row + tokens, tl.load(row + tokens, mask=tokens < stride), mask=tokens < stride)
    # The thread that next loads a logit need not be the one that stored it.
    tl.debug_barrier()


@triton.jit
def _penalise(row: tl.tensor, penalised: tl.tensor, penalties: tl.tensor, first: tl.tensor, end: tl.tensor) -> None:
    AT_ONCE: tl.constexpr = 1024
    for start in range(first, end, AT_ONCE):
        penalty = start + tl.arange(0, AT_ONCE)
        exists = penalty < end
        token = tl.load(penalised + penalty, mask=exists, other=0)
        factor = tl.load(penalties + 2 * penalty, mask=exists, other=1.0)
        amount = tl.load(penalties + 2 * penalty + 1, mask=exists, other=0.0)
        logit = tl.load(row + token, mask=exists, other=0.0)
        tl.store(row + token, tl.where(logit > 0, logit / factor, logit * factor) - amount, mask=exists)
    tl.debug_barrier()


@triton.jit
def _choose(choices: tl.tuple, vocab_size: tl.tensor, numbers: tl.tensor, top_k: tl.tensor) -> tl.tensor:
    token, best = _likeliest(choices, vocab_size)
    temperature = tl.load(numbers + 1)
    if (temperature > 0) & (tl.abs(best) < INFINITY):
        uniform = tl.load(numbers)
        top_p = tl.load(numbers + 2)
        min_p = tl.load(numbers + 3)
        token = _sample(choices, vocab_size, best, uniform, temperature, top_k, top_p, min_p)
    return token


@triton.jit
def _load_choices(choices: tl.tuple, vocab_size: tl.tensor, start: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """A block of logits, with minus infinity for NaN and for barred tokens, and which tokens are allowed."""
    row, stride, mask, has_mask = choices
    word_starts = start + tl.arange(0, BLOCK // 32)[:, None] * 32
    bits = tl.arange(0, 32)[None, :]
    tokens = word_starts + bits
    words = tl.load(mask + word_starts // 32, mask=has_mask & (word_starts < vocab_size), other=-1)
    allowed = ((words >> bits) & 1 != 0) & (tokens < vocab_size)
    logit = tl.load(row + tokens, mask=tokens < stride, other=0.0)
    logit = tl.where(allowed & (logit > MINUS_INFINITY), logit, MINUS_INFINITY)
    return tl.reshape(logit, [BLOCK]), tl.reshape(allowed, [BLOCK])


@triton.jit
def _likeliest(choices: tl.tuple, vocab_size: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The first allowed token with the highest logit, and that logit. The last token if none is allowed."""
    best = tl.full([BLOCK], MINUS_INFINITY, tl.float32)
    best_token = tl.full([BLOCK], vocab_size, tl.int32)
    for start in tl.range(0, vocab_size, BLOCK, num_stages=STAGES):
        logit, allowed = _load_choices(choices, vocab_size, start)
        is_first_allowed = allowed & (best_token == vocab_size)
        best_token = tl.where((logit > best) | is_first_allowed, start + tl.arange(0, BLOCK), best_token)
        best = tl.maximum(best, logit)
    overall_best = tl.max(best)
    token = tl.min(tl.where(best == overall_best, best_token, vocab_size))
    return tl.minimum(token, vocab_size - 1), overall_best


@triton.jit
def _weigh(logit: tl.tensor, best: tl.tensor, sharpness: tl.tensor) -> tl.tensor:
    return (tl.exp2((logit - best) * sharpness) * WEIGHT_OF_LIKELIEST).to(tl.int64)


@triton.jit
def _sample(
    choices: tl.tuple,
    vocab_size: tl.tensor,
    best: tl.tensor,
    uniform: tl.tensor,
    temperature: tl.tensor,
    top_k: tl.tensor,
    top_p: tl.tensor,
    min_p: tl.tensor,
) -> tl.tensor:
    """Inverts the cumulative distribution: in the vocabulary's order, or likeliest first if top_k or top_p is set."""
    sharpness = (1 / tl.clamp(temperature.to(tl.float32), 1e-30, 1e30)) * LOG2_E
    # The tokens still in the draw weigh `total` together, and their logits are at least `lowest`.
    total, count, lowest = _survey(choices, vocab_size, best, sharpness, 1)

    if (top_k > 0) & (top_k < count):
        lowest, count_above, weight_above = _select(choices, vocab_size, best, sharpness, lowest, top_k - 1, True)
        total = weight_above + (top_k - count_above) * _weigh(lowest, best, sharpness)

    if top_p < 1:
        # The nucleus ends with the token that brings its weight up to this.
        needed = tl.maximum(tl.ceil(total.to(tl.float64) * top_p).to(tl.int64), 1)
        needed = tl.minimum(needed, total)
        lowest, _, weight_above = _select(choices, vocab_size, best, sharpness, lowest, needed - 1, False)
        weight = _weigh(lowest, best, sharpness)
        total = weight_above + tl.cdiv(needed - weight_above, weight) * weight

    if min_p > 0:
        # Each cut leaves some of the likeliest tokens, so the one that leaves the fewest decides.
        least_weight = tl.maximum(tl.ceil(min_p * WEIGHT_OF_LIKELIEST).to(tl.int64), 1)
        total_near_best, _, lowest_near_best = _survey(choices, vocab_size, best, sharpness, least_weight)
        total = tl.minimum(total, total_near_best)
        lowest = tl.maximum(lowest, lowest_near_best)

    target = tl.minimum((total.to(tl.float64) * uniform).to(tl.int64), total - 1)
    highest = best
    if (top_k > 0) | (top_p < 1):
        # Find the drawn token's logit, which leaves only the tokens that tie with it.
        lowest, _, weight_above = _select(choices, vocab_size, best, sharpness, lowest, target, False)
        highest = lowest
        target -= weight_above
    return _walk(choices, vocab_size, best, sharpness, lowest, highest, target)


@triton.jit
def _survey(
    choices: tl.tuple, vocab_size: tl.tensor, best: tl.tensor, sharpness: tl.tensor, least_weight: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The total weight, the number and the lowest logit of the tokens that have at least this weight."""
    total = tl.zeros([BLOCK], tl.int64)
    count = tl.zeros([BLOCK], tl.int32)
    lowest = tl.full([BLOCK], INFINITY, tl.float32)
    for start in tl.range(0, vocab_size, BLOCK, num_stages=STAGES):
        logit, _ = _load_choices(choices, vocab_size, start)
        weight = _weigh(logit, best, sharpness)
        counts = weight >= least_weight
        total += tl.where(counts, weight, 0)
        count += counts.to(tl.int32)
        lowest = tl.where(counts, tl.minimum(lowest, logit), lowest)
    return tl.sum(total), tl.sum(count), tl.min(lowest)


@triton.jit
def _select(
    choices: tl.tuple,
    vocab_size: tl.tensor,
    best: tl.tensor,
    sharpness: tl.tensor,
    lowest: tl.tensor,
    target: tl.tensor,
    BY_COUNT: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Going from the likeliest token down, the logit at which the running weight (or count) passes `target`.

    Also returns the count and the weight of the tokens above that logit. This is a bisection whose bounds move on to
    the nearest logits that occur. Likely tokens lie far apart, so it ends after a few passes.
    """
    low = lowest
    high = best
    count_above_high = tl.full([], 0, tl.int32)
    weight_above_high = tl.full([], 0, tl.int64)
    while low < high:
        middle = 0.5 * low + 0.5 * high
        # Between neighbouring floats, the middle may round down.
        pivot = tl.where(middle > low, middle, high)

        counts = tl.zeros([BLOCK], tl.int32)
        weights = tl.zeros([BLOCK], tl.int64)
        next_up = tl.full([BLOCK], INFINITY, tl.float32)
        next_down = tl.full([BLOCK], MINUS_INFINITY, tl.float32)
        for start in tl.range(0, vocab_size, BLOCK, num_stages=STAGES):
            logit, _ = _load_choices(choices, vocab_size, start)
            above = logit >= pivot
            counts += above.to(tl.int32)
            weights += tl.where(above, _weigh(logit, best, sharpness), 0)
            next_up = tl.where(above, tl.minimum(next_up, logit), next_up)
            next_down = tl.where(above, next_down, tl.maximum(next_down, logit))
        count = tl.sum(counts)
        weight = tl.sum(weights)

        if (count if BY_COUNT else weight) > target:
            low = tl.min(next_up)
        else:
            high = tl.max(next_down)
            count_above_high = count
            weight_above_high = weight
    return low, count_above_high, weight_above_high


@triton.jit
def _walk(
    choices: tl.tuple,
    vocab_size: tl.tensor,
    best: tl.tensor,
    sharpness: tl.tensor,
    lowest: tl.tensor,
    highest: tl.tensor,
    target: tl.tensor,
) -> tl.tensor:
    """Going through the tokens with logits from `lowest` to `highest` by id, the one whose weight passes `target`."""
    token = vocab_size - 1
    for start in range(0, vocab_size, BLOCK):
        if target >= 0:
            logit, _ = _load_choices(choices, vocab_size, start)
            weights = tl.where((lowest <= logit) & (logit <= highest), _weigh(logit, best, sharpness), 0)
            block_weight = tl.sum(weights)
            if block_weight > target:
                token = start + tl.sum((tl.cumsum(weights, axis=0) <= target).to(tl.int32))
            target -= block_weight
    return token
