"""Operators that are written in terms of other operators, or computed from known values."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np
import torch
import torch._decomp
import torch.nn.functional as F
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import statically_known_true

from twc.dialects.core.errors import UnsupportedError
from twc.frontends.torch.aten.margin_losses import multi_margin_loss, multilabel_margin_loss

aten: Any = torch.ops.aten


@cache
def is_composite(op: OpOverload) -> bool:
    return op._can_decompose()


@cache
def pytorch_decomposition(op: OpOverload) -> Callable[..., Any] | None:
    if is_composite(op):
        return op.decompose
    return getattr(op, "impl_aten", None) or torch._decomp.decomposition_table.get(op)


# Their results' shapes depend on their arguments' values, which must therefore be constants.
FROM_VALUES: dict[str, Callable[..., Any]] = {
    "_local_scalar_dense": lambda x: x.item(),
    "equal": lambda a, b: bool(np.array_equal(a, b)),
    "nonzero": lambda x: np.argwhere(x).copy(),
    "repeat_interleave.Tensor": lambda counts, _: np.arange(len(counts), dtype=counts.dtype).repeat(counts),
}

Indices = Sequence[Tensor | None]


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (torch.bool, torch.uint8)


def _without_masks(indices: Indices) -> list[Tensor | None]:
    spelled: list[Tensor | None] = []
    for index in indices:
        spelled += index.nonzero().unbind(1) if index is not None and _is_mask(index) else [index]
    return spelled


def _index(x: Tensor, indices: Indices) -> Any:
    return aten.index(x, _without_masks(indices)) if any(map(_is_mask, indices)) else NotImplemented


def _index_put(x: Tensor, indices: Indices, values: Tensor, accumulate: bool, *_: bool) -> Any:
    if not any(map(_is_mask, indices)):
        return NotImplemented
    (axis, mask), *others = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    after = x.ndim - axis - mask.ndim
    if others or not statically_known_true(math.prod(values.shape[: max(values.ndim - after, 0)]) == 1):
        return aten.index_put(x, _without_masks(indices), values, accumulate)
    # Every chosen place gets the same values, so it does not matter how many there are.
    values = values.reshape(values.shape[max(values.ndim - after, 0) :])
    return torch.where(
        mask.bool().reshape((*mask.shape, *[1] * after)), x + values if accumulate else values, x
    )


def _multi_head_attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *rest: Any
) -> tuple[Tensor, Tensor | None]:
    weight, bias, final_weight, final_bias, mask, need_weights, average, mask_type = rest
    q, k, v = (
        F.linear(*operands).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for operands in zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:
        is_padding = mask_type == 1 and mask.ndim == 2
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask).bool(), -torch.inf)
    weights = scores.softmax(-1)
    y = F.linear((weights @ v).transpose(1, 2).flatten(2), final_weight, final_bias)
    return y, (weights.mean(1) if average else weights) if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, eps), norms, layers = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = rest[15:]

    def attend(x: Tensor) -> Tensor:
        return _multi_head_attention(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if use_gelu else F.relu)(F.linear(x, *layers[:2])), *layers[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


def _batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any
) -> Any:
    if not training:
        return aten._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, *rest[:2])
    if mean is not None:
        raise UnsupportedError("it is in training mode; call the model's eval()")
    return aten._native_batch_norm_legit.no_stats(x, weight, bias, training, *rest[:2])


def _split(x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
    if sum(sizes) != x.shape[axis]:
        raise ValueError(f"the sizes {sizes} do not add up to {x.shape[axis]}")
    ends = accumulate(sizes)
    return [aten.slice(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear((a[..., :, None] * b[..., None, :]).flatten(-2), weight.flatten(1), bias)


def _weight_norm(v: Tensor, g: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    norm = torch.norm_except_dim(v, 2, axis)
    return v * (g / norm), norm


# These go before the table of operators, which serves where one gives NotImplemented.
DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_index_put_impl": _index_put,
    "_native_batch_norm_legit_functional": _batch_norm,
    "_native_multi_head_attention": _multi_head_attention,
    "_transformer_encoder_layer_fwd": _encoder_layer,
    "_weight_norm_interface": _weight_norm,
    "batch_norm": lambda *arguments: _batch_norm(*arguments)[0],
    "bilinear": _bilinear,
    "index.Tensor": _index,
    "index_put": _index_put,
    "masked_select": lambda x, mask: x.expand(shape := torch.broadcast_shapes(x.shape, mask.shape))[
        mask.expand(shape)
    ],
    "multi_margin_loss": multi_margin_loss,
    "multilabel_margin_loss_forward": multilabel_margin_loss,
    "native_batch_norm": _batch_norm,
    "split_with_sizes": _split,
    "unbind.int": lambda x, axis: [x.select(axis, i) for i in range(x.shape[axis])],
}
