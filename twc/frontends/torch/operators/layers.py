"""Products, normalizations and attention."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes

from twc.dialects.core.elements import BOOL
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, per_channel, widened
from twc.frontends.layers.normalization import group_norm
from twc.frontends.torch.aten.registry import operator, operators
from twc.frontends.torch.operators.elementwise import scaled
from twc.frontends.torch.operators.promotion import cast


def refuse_dropout(probability: float, training: bool | None = True) -> None:
    if probability and training is not False:
        raise UnsupportedError("its dropout is random; call the model's eval()")


def _product(a: Tensor, b: Tensor) -> Tensor:
    _check_one_type(a, b)
    return a @ b


def _check_one_type(*operands: Tensor) -> None:
    if len({x.dtype for x in operands}) > 1:
        raise Error(f"its operands must have one type, not {' and '.join(x.dtype.name for x in operands)}")


@operator("addmm", "addmv", "baddbmm")
def add_product(x: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    _check_one_type(x, a, b)
    x = widened(x)
    product = scaled(widened(a) @ widened(b), cast(alpha, x.dtype))
    return product + scaled(x, cast(beta, x.dtype)) if beta else product


@operator("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(x: Tensor, weights: Tensor, ends: Tensor | None, *_: Any) -> Tensor:
    """Of a mixture of experts. Every expert computes every row."""
    if ends is None:
        return x @ weights
    if (x.ndim, weights.ndim) != (2, 3):
        raise UnsupportedError("only the rows of its first operand may be in groups")
    rows = twct.arange(x.shape[0])
    groups = twct.sum(ends[:-1] <= rows[:, None], -1)
    return twct.where((rows < ends[-1])[:, None], (x @ weights)[groups, rows], 0)


@operator("linear")
def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    _check_one_type(x, weight)
    return twct.linear(widened(x), widened(weight), bias)


def _statistics(x: Tensor, axes: Sequence[int], eps: float) -> list[Tensor]:
    return [twct.mean(widened(x), axes), twct.rsqrt(twct.var(widened(x), axes) + eps)]


@operator("layer_norm")
def layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float, *_: bool) -> Tensor:
    return twct.LayerNorm(widened(x), weight, bias, axis=range(-len(shape), 0), eps=eps)


@operator("native_layer_norm")
def native_layer_norm(x: Tensor, shape: Sequence[int], weight: Any, bias: Any, eps: float) -> list[Tensor]:
    return [layer_norm(x, shape, weight, bias, eps), *_statistics(x, range(-len(shape), 0), eps)]


@operator("native_group_norm")
def native_group_norm(x: Tensor, weight: Any, bias: Any, *sizes: Any) -> list[Tensor]:
    *_, groups, eps = sizes
    return [
        group_norm(x, groups, weight, bias, eps),
        *_statistics(x.reshape(x.shape[0], groups, -1), [2], eps),
    ]


@operator("rms_norm")
def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None) -> Tensor:
    x = widened(x)
    eps = float(ml_dtypes.finfo(x.dtype).eps) if eps is None else eps
    return twct.rms_norm(x, weight, axis=range(-len(shape), 0), eps=eps)


@operator("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
def batch_norm(
    x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, _: float, eps: float
) -> Tensor:
    return twct.batch_norm(
        x, mean, variance, 1 if weight is None else weight, 0 if bias is None else bias, eps=eps
    )


@operator("_native_batch_norm_legit.no_stats")
def batch_norm_by_batch(x: Tensor, weight: Any, bias: Any, _: bool, __: float, eps: float) -> list[Tensor]:
    axes = [0, *range(2, x.ndim)]
    y = twct.LayerNorm(
        widened(x), *(v if v is None else per_channel(v, x) for v in (weight, bias)), axis=axes, eps=eps
    )
    return [y, *_statistics(x, axes, eps)]


def _zero_where_blind(y: Tensor, blind: Tensor) -> Tensor:
    """PyTorch gives zeros, not NaN, for a query that may look nowhere."""
    return y if blind.is_constant and not blind.numpy().any() else twct.where(blind, 0, y)


@operator("scaled_dot_product_attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: Any,
    *_: bool,
) -> Tensor:
    refuse_dropout(dropout)
    y = twct.attention(query, key, value, mask, causal=causal, scale=scale)
    if mask is None:
        return y
    visible = mask if mask.dtype == BOOL else mask != -math.inf
    if causal:
        visible &= twct.tril(twct.ones(query.shape[-2], key.shape[-2], dtype=BOOL))
    return _zero_where_blind(y, ~twct.any(visible, -1, keepdims=True))


@operator("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, causal: bool, *rest: Any
) -> Tensor:
    mask, scale = rest
    return attention(query, key, value, mask, dropout, causal, scale)


@operator("_safe_softmax")
def safe_softmax(x: Tensor, axis: int, _: Any, *, out: Any) -> Tensor:
    return _zero_where_blind(
        twct.Softmax(x.astype(out.dtype), axis), twct.all(x == -math.inf, axis, keepdims=True)
    )


@operator("native_dropout")
def dropout(x: Tensor, probability: float, training: bool | None) -> list[Tensor]:
    refuse_dropout(probability, training)
    return [x, twct.ones_like(x, BOOL)]


operators(
    {
        "_log_softmax": lambda x, axis, _: twct.log_softmax(widened(x), axis),
        "_softmax": lambda x, axis, _: twct.Softmax(widened(x), axis),
        "addbmm": lambda x, a, b, beta, alpha: add_product(
            x, twct.moveaxis(a, 0, 1).reshape(a.shape[1], -1), b.reshape(-1, b.shape[2]), beta, alpha
        ),
        "matmul mm.default bmm.default mv dot vdot _int_mm": _product,
    }
)
