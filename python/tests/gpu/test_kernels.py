"""The GPU's kernels for a dense layer, run by the interpreter, against plain torch."""

import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
import torch
import triton.language as tl
from branchwise._kernels.interpreter import launch
from launching import DTYPES, argument, assert_close, head_block, ints, nans, random, rms_norm, run

pytestmark = pytest.mark.usefixtures("seeded_torch")


@dataclass
class Segment:
    """Keys at consecutive positions, and the rows below them in the tree. New keys are those rows' own."""

    count: int
    first_position: int
    first_row: int
    end_row: int
    new: int = 0


# A prompt with two branches, the first of which forks again, and beside it a tree of one token.
TREE = [
    Segment(300, first_position=0, first_row=0, end_row=25),
    Segment(9, first_position=300, first_row=0, end_row=21),
    Segment(19, first_position=309, first_row=0, end_row=21, new=1),
    Segment(1, first_position=328, first_row=19, end_row=20, new=1),
    Segment(1, first_position=328, first_row=20, end_row=21, new=1),
    Segment(70, first_position=300, first_row=21, end_row=25),
    Segment(4, first_position=370, first_row=21, end_row=25, new=1),
    Segment(1, first_position=0, first_row=25, end_row=26, new=1),
]
POSITIONS = [segment.first_position + index for segment in TREE if segment.new for index in range(segment.count)]
ROWS = len(POSITIONS)
KEYS = sum(segment.count for segment in TREE)
# Each tile of rows has an item for each of these lists of spans. Some rows see nothing in some of them.
SPLITS = [[(0, 3), (170, 333)], [(3, 170)], [(333, 333), (333, KEYS)]]


def scatter_tree():
    """The tree's runs, of 1 to 90 keys with unused slots between them, and each key's slot."""
    runs = []
    slots = []
    free_slot = 4 * KEYS
    for segment in TREE:
        done = 0
        while done < segment.count:
            count = min([1, 90, 7][len(runs) % 3], segment.count - done)
            free_slot -= count + 2
            position = segment.first_position + done
            first_row = segment.first_row + done * segment.new
            runs.append([len(slots), count, free_slot, position, first_row, segment.end_row, segment.new, 0])
            slots += range(free_slot, free_slot + count)
            done += count
    return runs, slots


def plain_attention(queries, keys_and_values, window, cap, sinks):
    seen = torch.tensor(
        [
            [
                segment.first_row + index * segment.new <= row < segment.end_row
                and (window == 0 or position - (segment.first_position + index) < window)
                for segment in TREE
                for index in range(segment.count)
            ]
            for row, position in enumerate(POSITIONS)
        ]
    )
    _, heads, head_size = queries.shape
    keys, values = keys_and_values.double()[:, :, torch.arange(heads) % keys_and_values.shape[2]].unbind(1)
    scores = torch.einsum("rhd,khd->rhk", queries.double(), keys) * head_size**-0.5
    if cap:
        scores = cap * torch.tanh(scores / cap)
    scores = scores.masked_fill(~seen[:, None], -math.inf)
    chances = torch.cat([scores, sinks.double()[:, None].expand(ROWS, heads, 1)], dim=2).softmax(2)
    return torch.einsum("rhk,khd->rhd", chances[..., :-1], values)


def tree_attention(dtype, lines, queries, keys_and_values, window, cap, sinks):
    _, heads, head_size = queries.shape
    kv_heads = keys_and_values.shape[2]
    runs, slots = scatter_tree()
    pool = nans(dtype, 4 * KEYS, 2, kv_heads, head_size)
    pool[slots] = keys_and_values
    key_count = math.ceil(KEYS / 16) * 16
    keys = torch.full([4 * key_count], 2**30, dtype=torch.int32)
    run("expand_keys", dtype, {}, len(runs), runs=ints(runs), keys=keys, key_count=key_count)

    items = []
    spans = []
    members = [[] for _ in range(ROWS)]
    partial_count = 0
    tile = lines // (heads // kv_heads)
    for first_row in range(0, ROWS, tile):
        row_count = min(tile, ROWS - first_row)
        for split in SPLITS:
            items.append([first_row, row_count, len(spans), len(spans) + len(split), partial_count, 0, 0, 0])
            spans += split
            for row in range(first_row, first_row + row_count):
                members[row].append(partial_count)
                partial_count += 1
    # The last row sees only the last key, so it can do with fewer partials than its neighbours.
    del members[-1][0]

    partials = nans("f32", partial_count, heads, head_size)
    log_sums = nans("f32", partial_count, heads)
    run(
        "tree_attention",
        dtype,
        {"HEAD": head_block(head_size), "LINES": lines},
        len(items) * kv_heads,
        queries=queries,
        pool=pool,
        keys=keys,
        positions=ints(POSITIONS),
        items=ints(items),
        spans=ints(spans),
        partials=partials,
        log_sums=log_sums,
        key_count=key_count,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        window=window,
        scale=head_size**-0.5,
        cap=cap,
    )
    assert not partials.isnan().any()
    assert (log_sums == -math.inf).any()

    output = nans(dtype, ROWS, heads, head_size)
    run(
        "merge_partials",
        dtype,
        {"HEAD": head_block(head_size)},
        ROWS * heads / 16,
        partials=partials,
        log_sums=log_sums,
        starts=ints([sum(map(len, members[:row])) for row in range(ROWS + 1)]),
        members=ints([partial for own in members for partial in own]),
        sinks=nans("f32", 1) if sinks is None else sinks,
        output=output,
        rows=ROWS,
        heads=heads,
        head_size=head_size,
        has_sinks=int(sinks is not None),
    )
    return output


@pytest.mark.parametrize(
    ("dtype", "lines", "heads", "kv_heads", "head_size", "window", "cap", "has_sinks"),
    [
        ("f32", 16, 2, 2, 6, 0, 0.0, False),
        ("f32", 16, 3, 1, 80, 40, 2.0, True),
        ("f32", 32, 6, 2, 64, 0, 0.0, True),
        ("f32", 32, 2, 1, 256, 1, 0.0, False),
        ("f16", 128, 14, 2, 96, 0, 0.0, False),
        ("f16", 128, 7, 1, 32, 150, 0.0, False),
        ("f16", 64, 4, 1, 256, 0, 2.0, False),
        ("bf16", 128, 8, 2, 128, 315, 0.0, True),
        ("bf16", 16, 1, 1, 128, 0, 0.0, False),
    ],
)
def test_attention_over_a_scattered_tree(dtype, lines, heads, kv_heads, head_size, window, cap, has_sinks):
    queries = 2 * random(dtype, ROWS, heads, head_size)
    keys_and_values = random(dtype, KEYS, 2, kv_heads, head_size)
    sinks = 6 + torch.randn(heads) if has_sinks else None
    output = tree_attention(dtype, lines, queries, keys_and_values, window, cap, sinks)
    plain_sinks = sinks if has_sinks else torch.full([heads], -math.inf)
    assert_close(output, plain_attention(queries, keys_and_values, window, cap, plain_sinks), dtype)


def test_a_run_may_be_longer_than_a_block():
    keys = torch.full([4, 1312], -1, dtype=torch.int32)
    run("expand_keys", "f32", {}, 1, runs=ints([[5, 1300, 70, 20, 2, 1400, 1, 0]]), keys=keys, key_count=1312)
    index = torch.arange(1300)
    assert keys[:, 5:1305].equal(torch.stack([70 + index, 20 + index, 2 + index, 1400 + 0 * index]).int())
    assert (keys == -1).sum() == 4 * 12


@pytest.mark.parametrize("adding", [0, 1, 2])
@pytest.mark.parametrize(
    ("dtype", "width", "columns", "scatter", "weight_offset"),
    [("f32", 37, 1024, 0, 0.0), ("f32", 4100, 4096, 1, 1.0), ("f16", 2056, 1024, 1, 0.0), ("bf16", 576, 1024, 0, 1.0)],
)
def test_add_and_norm(adding, dtype, width, columns, scatter, weight_offset):
    rows = 5
    state = random(dtype, rows, width)
    addend = 3 * random(dtype, rows, width)
    addend_weight = random(dtype, width)
    weight = random(dtype, width)
    change = [0, addend.double(), rms_norm(addend) * (weight_offset + addend_weight.double())][adding]
    expected_state = state.double() + change
    output_rows = [6, 0, 3, 2, 5]
    output = nans(dtype, 7, width)
    run(
        "add_and_norm",
        dtype,
        {"COLUMNS": columns},
        rows * columns / 4096,
        state=state,
        addend=addend if adding else nans(dtype, 1),
        addend_weight=addend_weight if adding == 2 else nans(dtype, 1),
        weight=weight,
        output=output,
        output_rows=ints(output_rows if scatter else [0]),
        rows=rows,
        width=width,
        adding=adding,
        scatter=scatter,
        epsilon=1e-5,
        weight_offset=weight_offset,
    )
    assert_close(state, expected_state, dtype)
    if adding == 1:
        assert state.equal(expected_state.to(state.dtype)), "a sum is rounded to the nearest, and ties to even"
    expected = nans("f32", 7, width).double()
    expected[output_rows if scatter else range(rows)] = rms_norm(state) * (weight_offset + weight.double())
    assert_close(output, expected, dtype)


@pytest.mark.parametrize("norm", [0, 1, 2])
@pytest.mark.parametrize(
    ("dtype", "heads", "kv_heads", "head_size", "rotary_size", "weight_offset"),
    [("f32", 3, 1, 6, 6, 0.0), ("f32", 30, 6, 80, 32, 1.0), ("f16", 4, 4, 96, 0, 0.0), ("bf16", 2, 1, 256, 256, 1.0)],
)
def test_rotate_and_store(norm, dtype, heads, kv_heads, head_size, rotary_size, weight_offset):
    slots = [8, 0, 3, 4, 9, 1, 6]
    positions = [0, 11, 5, 6, 6, 2, 9]
    rows = len(slots)
    qkv = 3 * random(dtype, rows, heads + 2 * kv_heads, head_size)
    turns = torch.polar(torch.tensor(1.0), 6 * torch.rand(12, rotary_size // 2))
    query_weight = random(dtype, heads if norm == 2 else 1, head_size)
    key_weight = random(dtype, kv_heads if norm == 2 else 1, head_size)

    def norm_and_rotate(x, weight):
        if norm:
            x = (rms_norm(x) if norm == 1 else rms_norm(x.flatten(1)).view_as(x)) * (weight_offset + weight.double())
        pairs = torch.complex(x[..., 0:rotary_size:2], x[..., 1:rotary_size:2]) * turns[positions, None]
        return torch.cat([torch.view_as_real(pairs).flatten(2), x[..., rotary_size:]], dim=2)

    plain_queries, plain_keys, plain_values = qkv.double().split([heads, kv_heads, kv_heads], dim=1)
    expected_queries = norm_and_rotate(plain_queries, query_weight)
    expected_pool = nans("f32", 10, 2, kv_heads, head_size).double()
    expected_pool[slots] = torch.stack([norm_and_rotate(plain_keys, key_weight), plain_values], dim=1)

    queries = nans(dtype, rows, heads, head_size)
    pool = nans(dtype, 10, 2, kv_heads, head_size)
    run(
        "rotate_and_store",
        dtype,
        {"HEAD": head_block(head_size)},
        rows * (heads + 2 * kv_heads) / 32,
        qkv=qkv,
        queries=queries,
        pool=pool,
        slots=ints(slots),
        positions=ints(positions),
        turns=torch.view_as_real(turns) if rotary_size else nans("f32", 1),
        query_weight=query_weight if norm else nans(dtype, 1),
        key_weight=key_weight if norm else nans(dtype, 1),
        rows=rows,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        rotary_size=rotary_size,
        norm=norm,
        epsilon=1e-5,
        weight_offset=weight_offset,
    )
    assert_close(queries, expected_queries, dtype)
    assert_close(pool, expected_pool, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("activation", "slope", "limit", "up_offset"),
    [(0, 1.0, 0.0, 0.0), (0, 1.702, 3.0, 1.0), (1, 1.0, 0.0, 0.0), (2, 1.0, 0.0, 0.0)],
)
def test_gate(dtype, activation, slope, limit, up_offset):
    rows = 5
    width = 1030
    gate_up = 3 * random(dtype, rows, 2 * width)
    gate_up[0, :2] = torch.tensor([-200, 200])
    gates, ups = gate_up.double().chunk(2, dim=1)
    if limit:
        gates = gates.clamp(max=limit)
        ups = ups.clamp(-limit, limit)
    gelu = torch.nn.functional.gelu
    activated = [gates * torch.sigmoid(slope * gates), gelu(gates, approximate="tanh"), gelu(gates)][activation]
    output = nans(dtype, rows, width)
    options = {"activation": activation, "slope": slope, "limit": limit, "up_offset": up_offset}
    run("gate", dtype, {}, 2 * 2, gate_up=gate_up, output=output, rows=rows, width=width, **options)
    assert_close(output, activated * (ups + up_offset), dtype)


def gate_arguments(gate_up, output):
    options = {"rows": 1, "width": 8, "activation": 0, "slope": 1.0, "limit": 0.0, "up_offset": 0.0}
    return [argument(name, value) for name, value in {"gate_up": gate_up, "output": output, **options}.items()]


def test_a_launch_must_match_the_signature():
    gate_up = torch.ones(17)
    output = torch.ones(8)
    right = gate_arguments(gate_up, output)
    swapped = [right[1], right[0], *right[2:]]
    for arguments in (right[:-1], swapped, [*right[:-1], ("up_offset", "i32", 0)]):
        with pytest.raises(ValueError, match="gate takes"):
            launch("gate", "f32", {}, 1, arguments)
    for kernel, dtype, constants, arguments, cause in [
        ("gate", "f16", {}, right, "gate takes"),
        ("gate", "f64", {}, right, "dtypes"),
        ("gait", "f32", {}, right, "no kernel"),
        ("gate", "f32", {"HEAD": 64}, right, "constants"),
        ("merge_partials", "f32", {"HEAD": 80}, right, "HEAD of merge_partials"),
        ("gate", "f32", {}, gate_arguments(gate_up[1:], output), "multiple of 16"),
    ]:
        with pytest.raises(ValueError, match=cause):
            launch(kernel, dtype, constants, 1, arguments)


def test_an_access_outside_its_own_buffer_is_refused():
    memory = torch.ones(24)
    with pytest.raises(IndexError, match="element 15 is outside `gate_up` of gate, which has 15"):
        launch("gate", "f32", {}, 1, gate_arguments(memory[:15], memory[16:]))
    with pytest.raises(IndexError, match="element 7 is outside `output`"):
        launch("gate", "f32", {}, 1, gate_arguments(memory[:16], memory[16:23]))
    with pytest.raises(IndexError, match="element -1 is outside `keys`"):
        run("expand_keys", "f32", {}, 1, runs=ints([-1, 1, 0, 0, 0, 1, 0, 0]), keys=ints([0] * 64), key_count=16)
    assert (memory == 1).all()


def test_threads_take_turns_and_leave_triton_as_it_was():
    def snapshot():
        return [dict(vars(owner)) for owner in (tl, tl.core, tl.math, tl.tensor, tl.dtype)], dict(os.environ)

    def gate_of(value):
        gate_up = torch.full([16], value)
        output = torch.zeros(8)
        launch("gate", "f32", {}, 3, gate_arguments(gate_up, output))
        return output[0]

    before = snapshot()
    values = torch.arange(16.0)
    with ThreadPoolExecutor(4) as threads:
        assert_close(torch.stack(list(threads.map(gate_of, values.tolist()))), values**2 * values.sigmoid(), "f32")
    gate_up = torch.ones(16)
    short = torch.ones(1)
    with pytest.raises(IndexError):
        launch("gate", "f32", {}, 1, gate_arguments(gate_up, short))
    assert snapshot() == before
