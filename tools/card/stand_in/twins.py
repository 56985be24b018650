"""Plain versions of the CUDA operators that the CPU lacks, at least for some types.

A result that is `None` or left out is not filled in.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _wide_product(left: Tensor, right: Tensor, out_dtype: torch.dtype, out: Tensor | None = None) -> Tensor:
    return (left.float() @ right.float()).to(out_dtype)


def _scores(query: Tensor, key: Tensor, bias: Tensor | None, is_causal: bool, scale: float | None) -> Tensor:
    scores = query.float() @ key.float().mT * (scale or query.shape[-1] ** -0.5)
    if bias is not None:
        scores = scores + bias.float()
    if is_causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    return scores


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    gives_log_sums: bool,
    dropout: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, Tensor | None]:
    if dropout > 0:
        raise NotImplementedError("the stand-in's attention has no dropout")
    scores = _scores(query, key, bias, is_causal, scale)
    output = (scores.softmax(-1).to(query.dtype).float() @ value.float()).to(query.dtype)
    if not gives_log_sums:
        return output, None
    return output, torch.nn.functional.pad(scores.logsumexp(-1), (0, -query.shape[2] % 32), value=torch.inf)


def _attention_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _output: Tensor,
    _log_sums: Tensor,
    _seed: Tensor,
    _offset: Tensor,
    _dropout: float,
    _wanted: list[bool],
    is_causal: bool = False,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    weights = _scores(query, key, bias, is_causal, scale).softmax(-1)
    of_weights = gradient.float() @ value.float().mT
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdim=True))
    of_products = of_scores * (scale or query.shape[-1] ** -0.5)
    return of_products @ key.float(), of_products.mT @ query.float(), weights.mT @ gradient.float(), of_scores


def _rms_norm(x: Tensor, shape: list[int], weight: Tensor | None, epsilon: float | None) -> tuple[Tensor, Tensor]:
    squares = x.float().square().mean(list(range(-len(shape), 0)), keepdim=True)
    factor = (squares + (torch.finfo(torch.float32).eps if epsilon is None else epsilon)).rsqrt()
    normed = x.float() * factor
    return normed if weight is None else normed * weight.float(), factor


def _histogram(values: Tensor, bins: int = 100, lowest: float = 0, highest: float = 0) -> Tensor:
    return values.double().histc(bins, lowest, highest)


def _widening(softmax: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def twin(x: Tensor, dim: int, widens: bool, out: Tensor | None = None) -> Tensor:
        return softmax(x.float() if widens else x, dim)

    return twin


TWINS: dict[str, Callable[..., Any]] = {
    "mm.dtype": _wide_product,
    "mm.dtype_out": _wide_product,
    "_scaled_dot_product_efficient_attention": _attention,
    "_scaled_dot_product_efficient_attention_backward": _attention_backward,
    "_fused_rms_norm": _rms_norm,
    "histc": _histogram,
    "_softmax": _widening(torch.softmax),
    "_softmax.out": _widening(torch.softmax),
    "_log_softmax": _widening(torch.log_softmax),
    "_log_softmax.out": _widening(torch.log_softmax),
}
