"""The GPU's kernels for experts, run by the interpreter, against plain torch."""

import math

import pytest
import torch
from launching import assert_close, ints, nans, random, run

pytestmark = pytest.mark.usefixtures("seeded_torch")


def unset(*shape):
    return torch.full(shape, -1, dtype=torch.int32)


def route(logits, chosen, is_normalised):
    rows, experts = logits.shape
    padded = torch.cat([logits, torch.full([rows, 3], math.inf)], dim=1)
    choices = unset(rows, chosen)
    weights = nans("f32", rows, chosen)
    sizes = {"rows": rows, "stride": experts + 3, "experts": experts, "chosen": chosen, "is_normalised": is_normalised}
    run("route_rows", "f32", {}, rows / 8, logits=padded, choices=choices, weights=weights, **sizes)
    return choices, weights


def group(choices, experts):
    order = unset(choices.numel())
    groups = unset(experts, 2)
    run("group_choices", "f32", {}, experts, choices=choices, order=order, groups=groups, choice_count=choices.numel())
    return order, groups


@pytest.mark.parametrize("is_normalised", [0, 1])
@pytest.mark.parametrize(("experts", "chosen"), [(3, 3), (128, 8), (512, 10)])
def test_routing(experts, chosen, is_normalised):
    logits = 3 * torch.randn(11, experts)
    choices, weights = route(logits, chosen, is_normalised)
    chances, wanted = logits.double().softmax(1).topk(chosen)
    assert choices.equal(wanted.int())
    assert_close(weights, chances / chances.sum(1, keepdim=True) if is_normalised else chances, "f32")


def test_a_row_with_bad_logits_gets_real_experts_and_leaves_the_others_alone():
    logits = torch.randn(4, 5)
    logits[0] = math.nan
    logits[1, 2] = math.inf
    choices, weights = route(logits, 2, 1)
    assert all(0 <= first != second < 5 for first, second in choices.tolist())
    assert weights.isnan().any(1).tolist() == [True, True, False, False]


def test_grouping_is_a_stable_sort():
    choices = torch.randint(0, 6, [2048 + 500]).int() * 2
    order, groups = group(choices, 13)
    counts = choices.bincount(minlength=13)
    assert order.equal(choices.argsort(stable=True).int())
    assert groups.equal(torch.stack([counts.cumsum(0) - counts, counts], dim=1).int())


@pytest.mark.parametrize(
    ("dtype", "lines", "columns", "choices_per_input", "has_bias"),
    [("f32", 16, 64, 2, 1), ("f32", 64, 128, 1, 0), ("bf16", 16, 64, 1, 0), ("f16", 64, 128, 2, 1)],
)
def test_products_for_a_lopsided_routing(dtype, lines, columns, choices_per_input, has_bias):
    experts = 6
    width = 136
    outputs = 150
    # Some experts have nothing, and others a whole number of tiles or one more line.
    choices = ints([1] * 64 + [2] + [4] * 65 + [5] * 10)[torch.randperm(140)]
    order, groups = group(choices, experts)
    inputs = random(dtype, 140 // choices_per_input, width)
    matrices = random(dtype, experts, outputs, width) / 8
    biases = random(dtype, experts, outputs)
    products = nans(dtype, 140, outputs)
    run(
        "expert_product",
        dtype,
        {"LINES": lines, "COLUMNS": columns},
        (experts + (140 - experts) // lines) * math.ceil(outputs / columns),
        inputs=inputs,
        matrices=matrices,
        biases=biases if has_bias else nans(dtype, 1),
        order=order,
        groups=groups,
        products=products,
        experts=experts,
        choices_per_input=choices_per_input,
        width=width,
        outputs=outputs,
        has_bias=has_bias,
    )
    own_inputs = inputs.double().repeat_interleave(choices_per_input, dim=0)
    wanted = torch.einsum("coi,ci->co", matrices.double()[choices], own_inputs) + has_bias * biases.double()[choices]
    assert_close(products, wanted, dtype)


@pytest.mark.parametrize(("dtype", "shared_column"), [("f32", -1), ("bf16", 2)])
def test_mixing(dtype, shared_column):
    rows = 5
    chosen = 3
    width = 1030
    products = random(dtype, rows, chosen, width)
    weights = torch.rand(rows, chosen)
    shared = random(dtype, rows, width)
    logits = torch.randn(rows, 8)
    output = nans(dtype, rows, width)
    sizes = {"rows": rows, "chosen": chosen, "width": width, "stride": 8, "shared_column": shared_column}
    run(
        "mix_experts",
        dtype,
        {},
        4,
        products=products,
        weights=weights,
        shared=shared,
        logits=logits,
        output=output,
        **sizes,
    )
    wanted = (products.double() * weights[..., None]).sum(1)
    if shared_column >= 0:
        wanted += shared.double() * logits[:, [shared_column]].sigmoid()
    assert_close(output, wanted, dtype)
