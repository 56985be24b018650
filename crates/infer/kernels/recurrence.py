"""The gated delta rule (Yang et al. 2025) over a tree of sequences, in f32.

A token's *inputs* are its queries, keys and values, which together are the *channels*, and then a strength of writing
and a rate of decay for each head. `convolve` mixes the channels with those of the tokens before, `delta_rule` runs the
recurrence of the whole batch, and `norm_and_gate` makes what the output projection takes.

A *stretch* is some consecutive tokens. A *chain* is the stretches that must run one after another.
"""

import triton
import triton.language as tl

from .layer import TILE_COLUMNS, TILE_ROWS, elementwise_tile

# The most dimensions of a key or a value.
HEAD = tl.constexpr(128)

# The values of a stretch's start that are no place among the states.
FROM_NOTHING = tl.constexpr(-1)
FROM_STRETCH_BEFORE = tl.constexpr(-2)


@triton.jit
def convolve(
    inputs: tl.tensor,  # [place, width]
    sources: tl.tensor,  # [tokens, taps]: the places of the tokens before and then its own. -1 before a sequence starts
    weights: tl.tensor,  # [taps, channels]
    mixed: tl.tensor,  # [tokens, width]
    tokens: tl.tensor,
    taps: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
) -> None:
    """Writes the SiLU of the convolution for 4 tokens by 1024 columns. What is no channel is only copied."""
    token, columns = elementwise_tile(width)
    in_step = token < tokens
    is_channel = columns < channels

    total = tl.zeros([TILE_ROWS, TILE_COLUMNS], tl.float32)
    x = tl.zeros([TILE_ROWS, TILE_COLUMNS], tl.float32)
    for tap in range(taps):
        source = tl.load(sources + token * taps + tap, mask=in_step, other=-1).to(tl.int64)
        x = tl.load(inputs + source * width + columns, mask=(source >= 0) & (columns < width), other=0.0).to(tl.float32)
        total += x * tl.load(weights + tap * channels + columns, mask=is_channel, other=0.0)
    result = tl.where(is_channel, total * tl.sigmoid(total), x)
    tl.store(mixed + token.to(tl.int64) * width + columns, result, mask=in_step & (columns < width))


@triton.jit
def delta_rule(
    mixed: tl.tensor,  # [token, width]
    few_mixed: tl.tensor,  # the same, for what a thread reads singly
    chains: tl.tensor,  # [chain + 1]: chain c has the stretches from chains[c] to chains[c + 1]
    stretches: tl.tensor,  # [stretch, 8]: first token, end token, first row (-1 for none), start, place to keep (or -1)
    rates: tl.tensor,  # [heads]: minus the rate of forgetting
    rate_biases: tl.tensor,  # [heads]
    states: tl.tensor,  # [place, heads, value_size, key_size]
    outputs: tl.tensor,  # [row, heads, value_size]
    width: tl.tensor,
    key_heads: tl.tensor,
    heads: tl.tensor,
    key_size: tl.tensor,
    value_size: tl.tensor,
) -> None:
    """Runs one chain for 16 of one head's values, whose state stays in registers within a stretch.

    A stretch may keep its state at the place that it starts from, since no other program touches these lines of it.
    """
    LINES: tl.constexpr = 16
    blocks_per_head = tl.cdiv(value_size, LINES)
    chain = tl.program_id(0) // (heads * blocks_per_head)
    head = tl.program_id(0) // blocks_per_head % heads
    lines = tl.program_id(0) % blocks_per_head * LINES + tl.arange(0, LINES)[:, None]
    dims = tl.arange(0, HEAD)[None, :]
    in_values = lines < value_size
    in_keys = dims < key_size
    own_states = states + (head * value_size + lines) * key_size + dims
    state_size = heads.to(tl.int64) * value_size * key_size

    key_width = key_heads * key_size
    queries = mixed + head // (heads // key_heads) * key_size + dims
    values = few_mixed + 2 * key_width + head * value_size + lines
    strengths = few_mixed + 2 * key_width + heads * value_size + head
    sources = (queries, queries + key_width, in_keys, values, in_values, strengths, strengths + heads)
    rate = tl.load(rates + head)
    rate_bias = tl.load(rate_biases + head)

    state = tl.zeros([LINES, HEAD], tl.float32)
    for stretch in range(tl.load(chains + chain), tl.load(chains + chain + 1)):
        first_token = tl.load(stretches + 8 * stretch)
        end_token = tl.load(stretches + 8 * stretch + 1)
        first_row = tl.load(stretches + 8 * stretch + 2)
        start = tl.load(stretches + 8 * stretch + 3)
        keep_at = tl.load(stretches + 8 * stretch + 4)
        if start != FROM_STRETCH_BEFORE:
            state = tl.load(
                own_states + start * state_size, mask=(start != FROM_NOTHING) & in_values & in_keys, other=0.0
            )

        query, key, value, strength, haste = _load_token(sources, first_token, width)
        for token in range(first_token, end_token):
            # The next token is on its way from memory while this one is computed.
            following = _load_token(sources, tl.minimum(token + 1, end_token - 1), width)
            key = _unit(key)
            state *= tl.exp(rate * _softplus(haste + rate_bias))
            recalled = tl.sum(state * key, axis=1, keep_dims=True)
            state += (value - recalled) * tl.sigmoid(strength) * key
            output = tl.sum(state * _unit(query), axis=1, keep_dims=True) * tl.rsqrt(key_size.to(tl.float32))
            row = (first_row + token - first_token).to(tl.int64)
            tl.store(outputs + (row * heads + head) * value_size + lines, output, mask=(first_row >= 0) & in_values)
            query, key, value, strength, haste = following

        tl.store(own_states + keep_at * state_size, state, mask=(keep_at >= 0) & in_values & in_keys)
        # A later stretch may start from that place.
        tl.debug_barrier()


@triton.jit
def _load_token(
    sources: tl.tuple, token: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """A token's query, key and values, its strength of writing, and what scales its decay."""
    queries, keys, in_keys, values, in_values, strengths, hastes = sources
    offset = tl.cast(token, tl.int64) * width
    query = tl.load(queries + offset, mask=in_keys, other=0.0)
    key = tl.load(keys + offset, mask=in_keys, other=0.0)
    value = tl.load(values + offset, mask=in_values, other=0.0)
    return query, key, value, tl.load(strengths + offset), tl.load(hastes + offset)


@triton.jit
def _unit(vector: tl.tensor) -> tl.tensor:
    return vector * tl.rsqrt(tl.sum(vector * vector, axis=1, keep_dims=True) + 1e-6)


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 20, x, tl.log(1 + tl.exp(x)))


@triton.jit
def norm_and_gate(
    outputs: tl.tensor,  # [lines, value_size]: a line is one head of one row
    gates: tl.tensor,  # [lines, value_size]
    weight: tl.tensor,  # [value_size]
    gated: tl.tensor,  # [lines, value_size]
    lines: tl.tensor,
    value_size: tl.tensor,
    epsilon: tl.tensor,
) -> None:
    """Writes the RMS norm of 32 lines, times the SiLU of their gates."""
    LINES: tl.constexpr = 32
    line = tl.program_id(0) * LINES + tl.arange(0, LINES)[:, None]
    dims = tl.arange(0, HEAD)[None, :]
    inside = (line < lines) & (dims < value_size)
    offsets = line.to(tl.int64) * value_size + dims
    x = tl.load(outputs + offsets, mask=inside, other=0.0)
    gate = tl.load(gates + offsets, mask=inside, other=0.0)
    gain = tl.load(weight + dims, mask=dims < value_size, other=0.0).to(tl.float32)
    factor = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / value_size + epsilon)
    tl.store(gated + offsets, x * factor * gain * gate * tl.sigmoid(gate), mask=inside)
