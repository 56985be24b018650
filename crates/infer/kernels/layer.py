"""What a layer does between its matrix products, fused. All arithmetic is in f32."""

import triton
import triton.language as tl

# The values of `adding`.
ADD_NOTHING = tl.constexpr(0)
ADD_NORMED = tl.constexpr(2)

# The values of `norm`.
NO_NORM = tl.constexpr(0)
NORM_EACH_HEAD = tl.constexpr(1)

# The values of `activation`.
SWISH = tl.constexpr(0)
TANH_GELU = tl.constexpr(1)

TILE_ROWS = tl.constexpr(4)
TILE_COLUMNS = tl.constexpr(1024)

INFINITY = tl.constexpr(float("inf"))
SQRT_2_OVER_PI = tl.constexpr(0.7978845608028654)
SQRT_HALF = tl.constexpr(0.7071067811865476)


@triton.jit
def _load_f32(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _inverse_rms(
    vectors: tl.tensor, present: tl.tensor, width: tl.tensor, epsilon: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    """One over the root mean square of the `width` values behind each of a column of pointers."""
    squares = tl.zeros([vectors.shape[0], COLUMNS], tl.float32)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        x = _load_f32(vectors + columns, present & (columns < width))
        squares += x * x
    return tl.rsqrt(tl.sum(squares, axis=1, keep_dims=True) / width + epsilon)


@triton.jit
def add_and_norm(
    state: tl.tensor,  # [rows, width]
    addend: tl.tensor,  # [rows, width]
    addend_weight: tl.tensor,  # [width]
    weight: tl.tensor,  # [width]
    output: tl.tensor,  # [row, width]
    output_rows: tl.tensor,  # [rows]: with `scatter`, where each row goes in `output`
    rows: tl.tensor,
    width: tl.tensor,
    adding: tl.tensor,  # 0: nothing; 1: the addend; 2: its RMS norm
    scatter: tl.tensor,
    epsilon: tl.tensor,
    weight_offset: tl.tensor,  # added to both weights
    COLUMNS: tl.constexpr,
) -> None:
    """Adds to 4096 / COLUMNS rows of the residual stream in place, and writes their RMS norm to `output`."""
    ROWS: tl.constexpr = 4096 // COLUMNS
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    in_step = row < rows
    state_row = state + row.to(tl.int64) * width
    addend_row = addend + row.to(tl.int64) * width

    addend_factor = tl.full([ROWS, 1], 1.0, tl.float32)
    if adding == ADD_NORMED:
        addend_factor = _inverse_rms(addend_row, in_step, width, epsilon, COLUMNS)

    squares = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        in_width = columns < width
        inside = in_step & in_width
        x = _load_f32(state_row + columns, inside)
        if adding != ADD_NOTHING:
            change = _load_f32(addend_row + columns, inside)
            if adding == ADD_NORMED:
                change *= addend_factor * (weight_offset + _load_f32(addend_weight + columns, in_width))
            rounded = (x + change).to(state.dtype.element_ty)
            tl.store(state_row + columns, rounded, mask=inside)
            x = rounded.to(tl.float32)
        squares += x * x
    factor = tl.rsqrt(tl.sum(squares, axis=1, keep_dims=True) / width + epsilon)

    # The thread that loads a value below need not be the one that stored it above.
    tl.debug_barrier()

    if scatter != 0:
        row = tl.load(output_rows + row, mask=in_step, other=0)
    output_row = output + row.to(tl.int64) * width
    for start in range(0, width, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        in_width = columns < width
        inside = in_step & in_width
        x = _load_f32(state_row + columns, inside)
        gain = weight_offset + _load_f32(weight + columns, in_width)
        tl.store(output_row + columns, x * factor * gain, mask=inside)


@triton.jit
def rotate_and_store(
    qkv: tl.tensor,  # [rows, heads + kv_heads + kv_heads, head_size]
    queries: tl.tensor,  # [rows, heads, head_size]
    pool: tl.tensor,  # [slot, 2 (key, value), kv_heads, head_size]
    slots: tl.tensor,  # [rows]
    positions: tl.tensor,  # [rows]
    turns: tl.tensor,  # [position, rotary_size / 2, 2 (cos, sin)]
    query_weight: tl.tensor,  # [head_size] for norm 1, [heads, head_size] for norm 2
    key_weight: tl.tensor,  # [head_size] for norm 1, [kv_heads, head_size] for norm 2
    rows: tl.tensor,
    heads: tl.tensor,
    kv_heads: tl.tensor,
    head_size: tl.tensor,
    rotary_size: tl.tensor,
    norm: tl.tensor,  # 0: none; 1: over each head; 2: over all of a row's queries, and over all its keys
    epsilon: tl.tensor,
    weight_offset: tl.tensor,  # added to both weights
    HEAD: tl.constexpr,
) -> None:
    """Takes 32 heads of `qkv`: norms and rotates the queries and keys, and puts the keys and values in the pool.

    Attention gives a hidden value the weight zero, which would make NaN of infinity. So a value that is not finite is
    stored as zero, and its key gets the NaN. That reaches only the rows that see it.
    """
    LINES: tl.constexpr = 32
    lines_per_row = heads + 2 * kv_heads
    line = tl.program_id(0) * LINES + tl.arange(0, LINES)[:, None]
    row = line // lines_per_row
    head = line % lines_per_row
    in_step = row < rows
    is_query = head < heads
    is_value = head >= heads + kv_heads
    dims = tl.arange(0, HEAD)[None, :]
    inside = in_step & (dims < head_size)
    heads_in_qkv = qkv + line.to(tl.int64) * head_size + dims
    x = _load_f32(heads_in_qkv, inside)
    value_of_key = _load_f32(heads_in_qkv + kv_heads * head_size, inside & ~is_query & ~is_value)

    if norm != NO_NORM:
        if norm == NORM_EACH_HEAD:
            factor = tl.rsqrt(tl.sum(x * x, axis=1, keep_dims=True) / head_size + epsilon)
            weight_head = tl.zeros_like(head)
        else:
            factor = _inverse_rms_of_rows(qkv, row, is_query, rows, heads, kv_heads, head_size, epsilon)
            weight_head = tl.where(is_query, head, head - heads)
        weight_offsets = weight_head * head_size + dims
        query_gain = _load_f32(query_weight + weight_offsets, inside & is_query)
        key_gain = _load_f32(key_weight + weight_offsets, inside & ~is_query & ~is_value)
        x = tl.where(is_value, x, x * factor * (weight_offset + tl.where(is_query, query_gain, key_gain)))

    position = tl.load(positions + row, mask=in_step, other=0)
    rotates = in_step & ~is_value & (dims < rotary_size)
    turn = _load_f32(turns + position.to(tl.int64) * rotary_size + dims, rotates)
    cos, sin = tl.split(tl.reshape(turn, [LINES, HEAD // 2, 2]))
    even, odd = tl.split(tl.reshape(x, [LINES, HEAD // 2, 2]))
    rotated = tl.join(even * cos - odd * sin, odd * cos + even * sin)
    x = tl.where(rotates, tl.reshape(rotated, [LINES, HEAD]), x)

    x = tl.where(tl.abs(value_of_key) < INFINITY, x, float("nan"))
    x = tl.where(is_value & ~(tl.abs(x) < INFINITY), 0.0, x)

    query_line = row.to(tl.int64) * heads + head
    tl.store(queries + query_line * head_size + dims, x, mask=inside & is_query)
    slot = tl.load(slots + row, mask=in_step, other=0)
    pool_line = slot.to(tl.int64) * (2 * kv_heads) + (head - heads)
    tl.store(pool + pool_line * head_size + dims, x, mask=inside & ~is_query)


@triton.jit
def _inverse_rms_of_rows(
    qkv: tl.tensor,
    row: tl.tensor,
    is_query: tl.tensor,
    rows: tl.tensor,
    heads: tl.tensor,
    kv_heads: tl.tensor,
    head_size: tl.tensor,
    epsilon: tl.tensor,
) -> tl.tensor:
    """For each line, one over the root mean square of all its row's queries, or of all its row's keys."""
    COLUMNS: tl.constexpr = 4096
    query_width = heads * head_size
    key_width = kv_heads * head_size
    factor = tl.zeros(row.shape, tl.float32)
    for each_row in range(tl.min(row), tl.minimum(tl.max(row) + 1, rows)):
        row_queries = qkv + tl.full([1, 1], each_row, tl.int64) * (query_width + 2 * key_width)
        of_queries = _inverse_rms(row_queries, True, query_width, epsilon, COLUMNS).item()
        of_keys = _inverse_rms(row_queries + query_width, True, key_width, epsilon, COLUMNS).item()
        factor = tl.where(row == each_row, tl.where(is_query, of_queries, of_keys), factor)
    return factor


@triton.jit
def elementwise_tile(width: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """This program's 4 rows and 1024 columns. `elementwise_programs` in the engine counts such tiles."""
    blocks_per_row = tl.cdiv(width, TILE_COLUMNS)
    row = tl.program_id(0) // blocks_per_row * TILE_ROWS + tl.arange(0, TILE_ROWS)[:, None]
    columns = tl.program_id(0) % blocks_per_row * TILE_COLUMNS + tl.arange(0, TILE_COLUMNS)[None, :]
    return row, columns


@triton.jit
def gate(
    gate_up: tl.tensor,  # [rows, 2 (gate, up), width]
    output: tl.tensor,  # [rows, width]
    rows: tl.tensor,
    width: tl.tensor,
    activation: tl.tensor,  # 0: g * sigmoid(slope * g); 1: GELU by tanh; 2: GELU by erf
    slope: tl.tensor,
    limit: tl.tensor,  # 0 for none
    up_offset: tl.tensor,
) -> None:
    """Writes `activation(gate) * (up + up_offset)` for 4 rows by 1024 columns."""
    row, columns = elementwise_tile(width)
    inside = (row < rows) & (columns < width)
    row_offset = row.to(tl.int64) * width
    gates = gate_up + 2 * row_offset + columns
    g = _load_f32(gates, inside)
    up = _load_f32(gates + width, inside)

    if limit > 0:
        g = tl.minimum(g, limit, propagate_nan=tl.PropagateNan.ALL)
        up = tl.clamp(up, -limit, limit, propagate_nan=tl.PropagateNan.ALL)

    if activation == SWISH:
        openness = tl.sigmoid(slope * g)
    elif activation == TANH_GELU:
        # (1 + tanh(x)) / 2 is sigmoid(2x).
        openness = tl.sigmoid(2 * (g + 0.044715 * g * g * g) * SQRT_2_OVER_PI)
    else:
        openness = 0.5 * (1 + tl.erf(g * SQRT_HALF))
    tl.store(output + row_offset + columns, g * openness * (up + up_offset), mask=inside)
