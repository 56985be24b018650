"""The GPU's kernels for recurrent layers, run by the interpreter, against plain torch."""

import pytest
import torch
from launching import assert_close, ints, nans, random, rms_norm, run
from torch.nn.functional import silu, softplus

FROM_NOTHING = -1
FROM_STRETCH_BEFORE = -2
NONE = -1


pytestmark = pytest.mark.usefixtures("seeded_torch")


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_convolution(dtype):
    width = 1040
    channels = 1032
    inputs = random(dtype, 9, width)
    weights = torch.randn(3, channels)
    sources = ints([[-1, -1, 7], [-1, 7, 2], [7, 2, 0], [2, 0, 8], [7, 2, 4]])
    mixed = nans("f32", 5, width)
    sizes = {"tokens": 5, "taps": 3, "width": width, "channels": channels}
    run("convolve", dtype, {}, 4, inputs=inputs, sources=sources, weights=weights, mixed=mixed, **sizes)
    spanned = inputs.double()[sources] * (sources >= 0)[..., None]
    assert_close(mixed[:, :channels], silu((spanned[..., :channels] * weights).sum(1)), "f32")
    assert mixed[:, channels:].equal(spanned[:, -1, channels:].float())


@pytest.mark.parametrize(("key_heads", "heads", "key_size", "value_size"), [(2, 4, 8, 12), (1, 1, 128, 40)])
def test_the_delta_rule_over_a_tree_in_place(key_heads, heads, key_size, value_size):
    widths = [key_heads * key_size] * 2 + [heads * value_size, heads, heads]
    mixed = torch.randn(12, sum(widths))
    rates = -torch.rand(heads)
    rate_biases = torch.randn(heads)
    states = torch.randn(5, heads, value_size, key_size)

    def plain(state, tokens):
        """The state after these tokens, and their outputs."""
        outputs = []
        for token in tokens:
            query, key, value, strength, haste = mixed[token].double().split(widths)
            query, key = (
                tensor.view(key_heads, -1).repeat_interleave(heads // key_heads, 0) for tensor in (query, key)
            )
            query, key = (tensor * (tensor.square().sum(1, keepdim=True) + 1e-6).rsqrt() for tensor in (query, key))
            state = state * (rates * softplus(haste + rate_biases)).exp()[:, None, None]
            change = (value.view(heads, -1) - torch.einsum("hvk,hk->hv", state, key)) * strength.sigmoid()[:, None]
            state = state + change[..., None] * key[:, None]
            outputs.append(torch.einsum("hvk,hk->hv", state, query) / key_size**0.5)
        return state, outputs

    # A replayed stem with two branches, a sequence that goes on in place, and a new one that is not kept.
    stretches = [[0, 3, NONE, 0, 1], [3, 5, 0, FROM_STRETCH_BEFORE, 2], [5, 8, 2, 1, NONE], [8, 9, 5, 3, 3]]
    stretches += [[9, 12, 6, FROM_NOTHING, NONE]]
    wanted_states = states.double()
    wanted_states[1], _ = plain(wanted_states[0], range(3))
    wanted_states[2], first = plain(wanted_states[1], range(3, 5))
    _, second = plain(wanted_states[1], range(5, 8))
    wanted_states[3], decoded = plain(wanted_states[3], [8])
    _, new = plain(0 * wanted_states[0], range(9, 12))

    outputs = nans("f32", 9, heads, value_size)
    run(
        "delta_rule",
        "f32",
        {},
        3 * heads * -(-value_size // 16),
        mixed=mixed,
        few_mixed=mixed,
        chains=ints([0, 3, 4, 5]),
        stretches=ints([[*stretch, 0, 0, 0] for stretch in stretches]),
        rates=rates,
        rate_biases=rate_biases,
        states=states,
        outputs=outputs,
        width=sum(widths),
        key_heads=key_heads,
        heads=heads,
        key_size=key_size,
        value_size=value_size,
    )
    assert_close(outputs, torch.stack(first + second + decoded + new), "f32")
    assert_close(states, wanted_states, "f32")


@pytest.mark.parametrize(("dtype", "value_size"), [("f32", 12), ("bf16", 128)])
def test_norm_and_gate(dtype, value_size):
    outputs = torch.randn(35, value_size)
    gates = torch.randn(35, value_size)
    weight = random(dtype, value_size)
    gated = nans(dtype, 35, value_size)
    sizes = {"lines": 35, "value_size": value_size, "epsilon": 1e-5}
    run("norm_and_gate", dtype, {}, 2, outputs=outputs, gates=gates, weight=weight, gated=gated, **sizes)
    assert_close(gated, rms_norm(outputs) * weight.double() * silu(gates), dtype)
