"""Attention over a tree of sequences, reading keys and values where they lie in the pool.

Rows are in depth-first order, so each key is seen by one range of rows. `expand_keys` lists a step's keys once. In each
layer, `tree_attention` takes tiles of rows against parts of that list, and `merge_partials` joins each row's parts.

A *line* is one head of one row. Query head `h` belongs to kv head `h % kv_heads`.
"""

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
LN_2 = tl.constexpr(0.6931471805599453)
# A running maximum starts here. From minus infinity, a line that has seen no key would compute inf - inf.
BELOW_ANY_SCORE = tl.constexpr(-1e30)

# The key table has one array of `key_count` ints for each of these.
SLOT = tl.constexpr(0)
POSITION = tl.constexpr(1)
FIRST_ROW = tl.constexpr(2)
END_ROW = tl.constexpr(3)


@triton.jit
def expand_keys(
    runs: tl.tensor,  # [run, 8]
    keys: tl.tensor,  # [4, key_count]
    key_count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Writes one run, of keys in consecutive slots and positions, to the key table."""
    run = runs + tl.program_id(0) * 8
    first_key = tl.load(run)
    count = tl.load(run + 1)
    first_slot = tl.load(run + 2)
    first_position = tl.load(run + 3)
    first_row = tl.load(run + 4)
    end_row = tl.load(run + 5)
    # 1 if the keys are this step's own, each of which is hidden from the rows before it.
    new = tl.load(run + 6)

    for start in range(0, count, BLOCK):
        index = start + tl.arange(0, BLOCK)
        in_run = index < count
        entries = keys + first_key + index
        tl.store(entries + key_count * SLOT, first_slot + index, mask=in_run)
        tl.store(entries + key_count * POSITION, first_position + index, mask=in_run)
        tl.store(entries + key_count * FIRST_ROW, first_row + index * new, mask=in_run)
        tl.store(entries + key_count * END_ROW, end_row, mask=in_run)


@triton.jit
def tree_attention(
    queries: tl.tensor,  # [row, heads, head_size]
    pool: tl.tensor,  # [slot, 2 (key, value), kv_heads, head_size]
    keys: tl.tensor,  # [4, key_count]
    positions: tl.tensor,  # [row]
    items: tl.tensor,  # [item, 8]
    spans: tl.tensor,  # [span, 2]
    partials: tl.tensor,  # [partial, heads, head_size]
    log_sums: tl.tensor,  # [partial, heads]
    key_count: tl.tensor,
    heads: tl.tensor,
    kv_heads: tl.tensor,
    head_size: tl.tensor,
    window: tl.tensor,  # 0 for none
    scale: tl.tensor,  # positive
    cap: tl.tensor,  # 0 for none
    HEAD: tl.constexpr,
    LINES: tl.constexpr,
    BLOCK: tl.constexpr,
    SKIP_MASKS: tl.constexpr,
) -> None:
    """Attends from one item's rows to its spans of the key table, for one kv head.

    This is the online softmax of FlashAttention-2 (Dao, 2023), in base 2. A line that sees no key gets an output of
    zero and a log-sum-exp of minus infinity.
    """
    item = items + tl.program_id(0) // kv_heads * 8
    kv_head = tl.program_id(0) % kv_heads
    first_row = tl.load(item)
    row_count = tl.load(item + 1)
    first_span = tl.load(item + 2)
    end_span = tl.load(item + 3)
    first_partial = tl.load(item + 4)

    group = heads // kv_heads
    row_in_item = tl.arange(0, LINES) // group
    head = tl.arange(0, LINES) % group * kv_heads + kv_head
    row = first_row + row_in_item
    in_item = row_in_item < row_count
    dims = tl.arange(0, HEAD)[None, :]
    in_head = dims < head_size

    line = row.to(tl.int64) * heads + head
    query = tl.load(queries + line[:, None] * head_size + dims, mask=in_item[:, None] & in_head, other=0.0)
    position = tl.load(positions + row, mask=in_item, other=0)
    oldest_position = tl.where(window > 0, position - window + 1, 0)

    slot_size = 2 * kv_heads * head_size
    keys_in_slot = pool + kv_head * head_size + dims
    values_in_slot = keys_in_slot + kv_heads * head_size

    best = tl.full([LINES], BELOW_ANY_SCORE, tl.float32)
    total = tl.zeros([LINES], tl.float32)
    output = tl.zeros([LINES, HEAD], tl.float32)
    for span in range(first_span, end_span):
        first_key = tl.load(spans + 2 * span)
        end_key = tl.load(spans + 2 * span + 1)

        if SKIP_MASKS:
            # Most of a long span is seen by every row. Masking it would take as long as the softmax does.
            end_shared = _end_of_shared_keys(
                keys, key_count, first_key, end_key, first_row, first_row + row_count, tl.max(oldest_position)
            )
            plain_blocks = tl.where(cap > 0, 0, (end_shared - first_key) // BLOCK)
            end_plain = first_key + plain_blocks * BLOCK
            for start in range(first_key, end_plain, BLOCK):
                slot = tl.load(keys + key_count * SLOT + start + tl.arange(0, BLOCK))
                offset = slot.to(tl.int64)[:, None] * slot_size
                key = tl.load(keys_in_slot + offset, mask=in_head, other=0.0)
                value = tl.load(values_in_slot + offset, mask=in_head, other=0.0)
                products = tl.dot(query, tl.trans(key), input_precision="ieee")
                best, total, output = _add_block(best, total, output, products, scale, value)
            first_key = end_plain

        for start in range(first_key, end_key, BLOCK):
            index = start + tl.arange(0, BLOCK)
            in_span = index < end_key
            slot = tl.load(keys + key_count * SLOT + index, mask=in_span, other=0)
            offset = slot.to(tl.int64)[:, None] * slot_size
            in_block = in_span[:, None] & in_head
            key = tl.load(keys_in_slot + offset, mask=in_block, other=0.0)
            value = tl.load(values_in_slot + offset, mask=in_block, other=0.0)
            products = tl.dot(query, tl.trans(key), input_precision="ieee")
            if cap > 0:
                products = _tanh(products * (scale / cap)) * (cap / scale)

            key_position, key_first_row, key_end_row = _load_visibility(keys, key_count, index, in_span)
            seen = (key_first_row[None, :] <= row[:, None]) & (row[:, None] < key_end_row[None, :])
            seen &= key_position[None, :] >= oldest_position[:, None]
            products = tl.where(seen, products, float("-inf"))
            best, total, output = _add_block(best, total, output, products, scale, value)

    partial_line = (first_partial + row_in_item).to(tl.int64) * heads + head
    output *= tl.where(total == 0, 0.0, 1 / total)[:, None]
    tl.store(partials + partial_line[:, None] * head_size + dims, output, mask=in_item[:, None] & in_head)
    tl.store(log_sums + partial_line, (best + tl.log2(total)) * LN_2, mask=in_item)


@triton.jit
def _load_visibility(
    keys: tl.tensor, key_count: tl.tensor, index: tl.tensor, in_span: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Each key's position and range of rows. Outside the span, that range is empty."""
    position = tl.load(keys + key_count * POSITION + index, mask=in_span, other=0)
    first_row = tl.load(keys + key_count * FIRST_ROW + index, mask=in_span, other=0)
    end_row = tl.load(keys + key_count * END_ROW + index, mask=in_span, other=0)
    return position, first_row, end_row


@triton.jit
def _end_of_shared_keys(
    keys: tl.tensor,
    key_count: tl.tensor,
    first_key: tl.tensor,
    end_key: tl.tensor,
    first_row: tl.tensor,
    end_row: tl.tensor,
    oldest_position: tl.tensor,
) -> tl.tensor:
    """The span's first key that one of the rows does not see, or the span's end."""
    BLOCK: tl.constexpr = 1024
    first_hidden = tl.full([BLOCK], end_key, tl.int32)
    for start in range(first_key, end_key, BLOCK):
        index = start + tl.arange(0, BLOCK)
        key_position, key_first_row, key_end_row = _load_visibility(keys, key_count, index, index < end_key)
        shared = (key_first_row <= first_row) & (end_row <= key_end_row) & (key_position >= oldest_position)
        first_hidden = tl.where(shared, first_hidden, tl.minimum(first_hidden, index))
    return tl.min(first_hidden)


@triton.jit
def _add_block(
    best: tl.tensor,
    total: tl.tensor,
    output: tl.tensor,
    products: tl.tensor,
    scale: tl.tensor,
    value: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Adds a block of keys to each line's highest score, its sum of weights, and its sum of weighted values."""
    to_score = scale * LOG2_E
    new_best = tl.maximum(best, tl.max(products, axis=1) * to_score)
    weights = tl.exp2(products * to_score - new_best[:, None])
    decay = tl.exp2(best - new_best)
    total = total * decay + tl.sum(weights, axis=1)
    output = tl.dot(weights.to(value.dtype), value, output * decay[:, None], input_precision="ieee")
    return new_best, total, output


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 1 - 2 / (tl.exp(2 * x) + 1)


@triton.jit
def merge_partials(
    partials: tl.tensor,  # [partial, heads, head_size]
    log_sums: tl.tensor,  # [partial, heads]
    starts: tl.tensor,  # [rows + 1]
    members: tl.tensor,  # row r's partials are members[starts[r]:starts[r + 1]]
    sinks: tl.tensor,  # [heads]
    output: tl.tensor,  # [rows, heads, head_size]
    rows: tl.tensor,
    heads: tl.tensor,
    head_size: tl.tensor,
    has_sinks: tl.tensor,
    HEAD: tl.constexpr,
) -> None:
    """Averages the partial outputs of 16 lines, weighting each by its share of the softmax's denominator."""
    LINES: tl.constexpr = 16
    line = tl.program_id(0) * LINES + tl.arange(0, LINES)
    row = line // heads
    head = line % heads
    in_step = row < rows
    dims = tl.arange(0, HEAD)[None, :]
    in_head = dims < head_size
    first_member = tl.load(starts + row, mask=in_step, other=0)
    member_count = tl.load(starts + row + 1, mask=in_step, other=0) - first_member

    best = tl.full([LINES], BELOW_ANY_SCORE, tl.float32)
    total = tl.zeros([LINES], tl.float32)
    merged = tl.zeros([LINES, HEAD], tl.float32)
    if has_sinks != 0:
        # A sink is one more score, whose value is zero.
        best = tl.maximum(best, tl.load(sinks + head))
        total += 1.0

    for member in range(tl.max(member_count)):
        present = member < member_count
        partial_line = tl.load(members + first_member + member, mask=present, other=0).to(tl.int64) * heads + head
        log_sum = tl.load(log_sums + partial_line, mask=present, other=float("-inf"))
        part = tl.load(partials + partial_line[:, None] * head_size + dims, mask=present[:, None] & in_head, other=0.0)
        new_best = tl.maximum(best, log_sum)
        decay = tl.exp(best - new_best)
        weight = tl.exp(log_sum - new_best)
        total = total * decay + weight
        merged = merged * decay[:, None] + part * weight[:, None]
        best = new_best

    merged *= tl.where(total == 0, 0.0, 1 / total)[:, None]
    tl.store(output + line.to(tl.int64)[:, None] * head_size + dims, merged, mask=in_step[:, None] & in_head)
