"""A mixture of experts in a fixed number of launches, of which none needs the host to know the routing.

A *choice* is one of the experts that a row goes to. Row `r` has the choices from `r * chosen` on. `route_rows` makes
them, `group_choices` lists them by expert, `expert_product` runs one matrix of all experts, and `mix_experts` sums up.
"""

import triton
import triton.language as tl

from .layer import TILE_COLUMNS, TILE_ROWS, elementwise_tile

MOST_EXPERTS = tl.constexpr(512)
MINUS_INFINITY = tl.constexpr(float("-inf"))


@triton.jit
def route_rows(
    logits: tl.tensor,  # [rows, stride]
    choices: tl.tensor,  # [rows, chosen]: the experts, likeliest first
    weights: tl.tensor,  # [rows, chosen]
    rows: tl.tensor,
    stride: tl.tensor,
    experts: tl.tensor,
    chosen: tl.tensor,
    is_normalised: tl.tensor,  # whether the softmax is over the chosen experts alone
) -> None:
    """Chooses the experts of 8 rows. A row with NaN gets real experts, with NaN for their weights."""
    ROWS: tl.constexpr = 8
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    expert = tl.arange(0, MOST_EXPERTS)[None, :]
    exists = (row < rows) & (expert < experts)
    logit = tl.load(logits + row.to(tl.int64) * stride + expert, mask=exists, other=MINUS_INFINITY)

    left = tl.where(exists, tl.where(logit > MINUS_INFINITY, logit, -3e38), MINUS_INFINITY)
    chance = tl.exp(logit - tl.max(left, axis=1, keep_dims=True))
    rank = tl.full([ROWS, MOST_EXPERTS], -1, tl.int32)
    for next_rank in range(chosen):
        is_best = left == tl.max(left, axis=1, keep_dims=True)
        is_next = expert == tl.min(tl.where(is_best, expert, MOST_EXPERTS), axis=1, keep_dims=True)
        rank = tl.where(is_next, next_rank, rank)
        left = tl.where(is_next, MINUS_INFINITY, left)

    is_chosen = exists & (rank >= 0)
    total = tl.sum(tl.where(is_chosen | (is_normalised == 0), chance, 0.0), axis=1, keep_dims=True)
    choice = row * chosen + rank
    tl.store(choices + choice, expert, mask=is_chosen)
    tl.store(weights + choice, chance / total, mask=is_chosen)


@triton.jit
def group_choices(
    choices: tl.tensor,  # [choice_count]
    order: tl.tensor,  # [choice_count]: the numbers of the choices, by expert and then ascending
    groups: tl.tensor,  # [expert, 2]: where its part of `order` starts, and its length
    choice_count: tl.tensor,
) -> None:
    """Lists the choices of one expert, behind those of all experts before it."""
    BLOCK: tl.constexpr = 2048
    expert = tl.program_id(0)
    earlier = tl.zeros([BLOCK], tl.int32)
    for start in range(0, choice_count, BLOCK):
        choice = start + tl.arange(0, BLOCK)
        earlier += (tl.load(choices + choice, mask=choice < choice_count, other=MOST_EXPERTS) < expert).to(tl.int32)
    first = tl.sum(earlier)

    end = first
    for start in range(0, choice_count, BLOCK):
        choice = start + tl.arange(0, BLOCK)
        is_own = tl.load(choices + choice, mask=choice < choice_count, other=MOST_EXPERTS) == expert
        tl.store(order + end + tl.cumsum(is_own.to(tl.int32), axis=0) - 1, choice, mask=is_own)
        end += tl.sum(is_own.to(tl.int32))
    tl.store(groups + 2 * expert, first)
    tl.store(groups + 2 * expert + 1, end - first)


@triton.jit
def expert_product(
    inputs: tl.tensor,  # [choice / choices_per_input, width]
    matrices: tl.tensor,  # [experts, outputs, width]
    biases: tl.tensor,  # [experts, outputs]
    order: tl.tensor,
    groups: tl.tensor,
    products: tl.tensor,  # [choice, outputs]
    experts: tl.tensor,
    choices_per_input: tl.tensor,
    width: tl.tensor,
    outputs: tl.tensor,
    has_bias: tl.tensor,
    LINES: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Multiplies a tile of LINES choices of one expert by COLUMNS of its outputs.

    The host launches as many tiles as any routing could need. Those that this one does not need end at once.
    """
    column_blocks = tl.cdiv(outputs, COLUMNS)
    tile = tl.program_id(0) // column_blocks
    each_expert = tl.arange(0, MOST_EXPERTS)
    tiles = tl.cdiv(tl.load(groups + 2 * each_expert + 1, mask=each_expert < experts, other=0), LINES)
    is_before = tl.cumsum(tiles, axis=0) <= tile
    expert = tl.sum(is_before.to(tl.int32))

    if expert < experts:
        place = (tile - tl.sum(tl.where(is_before, tiles, 0))) * LINES + tl.arange(0, LINES)
        in_group = place < tl.load(groups + 2 * expert + 1)
        choice = tl.load(order + tl.load(groups + 2 * expert) + place, mask=in_group, other=0).to(tl.int64)
        column = tl.program_id(0) % column_blocks * COLUMNS + tl.arange(0, COLUMNS)
        in_outputs = column < outputs
        matrix_row = expert.to(tl.int64) * outputs + column

        input_rows = inputs + (choice // choices_per_input)[:, None] * width
        matrix_rows = matrices + matrix_row[:, None] * width
        product = tl.zeros([LINES, COLUMNS], tl.float32)
        for start in range(0, width, BLOCK):
            dims = start + tl.arange(0, BLOCK)[None, :]
            x = tl.load(input_rows + dims, mask=in_group[:, None] & (dims < width), other=0.0)
            weight = tl.load(matrix_rows + dims, mask=in_outputs[:, None] & (dims < width), other=0.0)
            product = tl.dot(x, tl.trans(weight), product, input_precision="ieee")

        if has_bias != 0:
            product += tl.load(biases + matrix_row, mask=in_outputs, other=0.0).to(tl.float32)[None, :]
        inside = in_group[:, None] & in_outputs[None, :]
        tl.store(products + choice[:, None] * outputs + column[None, :], product, mask=inside)


@triton.jit
def mix_experts(
    products: tl.tensor,  # [rows, chosen, width]
    weights: tl.tensor,  # [rows, chosen]
    shared: tl.tensor,  # [rows, width]: the output of the expert that every row goes to
    logits: tl.tensor,  # [rows, stride]
    output: tl.tensor,  # [rows, width]
    rows: tl.tensor,
    chosen: tl.tensor,
    width: tl.tensor,
    stride: tl.tensor,
    shared_column: tl.tensor,  # that of the shared expert's gate in `logits`, or -1 if there is none
) -> None:
    """Writes the weighted sum of the experts' outputs for 4 rows by 1024 columns."""
    row, columns = elementwise_tile(width)
    row = row.to(tl.int64)
    in_step = row < rows
    inside = in_step & (columns < width)

    mixed = tl.zeros([TILE_ROWS, TILE_COLUMNS], tl.float32)
    for rank in range(chosen):
        choice = row * chosen + rank
        product = tl.load(products + choice * width + columns, mask=inside, other=0.0).to(tl.float32)
        mixed += product * tl.load(weights + choice, mask=in_step, other=0.0)
    if shared_column >= 0:
        openness = tl.sigmoid(tl.load(logits + row * stride + shared_column, mask=in_step, other=0.0))
        mixed += openness * tl.load(shared + row * width + columns, mask=inside, other=0.0).to(tl.float32)
    tl.store(output + row * width + columns, mixed, mask=inside)
