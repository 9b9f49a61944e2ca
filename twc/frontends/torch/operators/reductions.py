"""Operators that combine or order the elements along axes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from twc.dialects.core.elements import FLOAT32, FLOAT64, INT32
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, floating, require, scan, widened
from twc.dialects.tensor.ops import Form
from twc.frontends.layers.matrices import determinant
from twc.frontends.layers.ranking import top_k
from twc.frontends.torch.aten.registry import operator, operators
from twc.frontends.torch.operators.promotion import cast

Axes = int | Sequence[int] | None


def _axes(axes: Any) -> Axes:
    """An empty list stands for all axes. Overloads without axes have a type or nothing in this place."""
    return axes if isinstance(axes, int) or (isinstance(axes, list) and axes) else None


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, axes=None, *_, out: function(cast(x, out.dtype), _axes(axes))


def _with_elements(x: Tensor) -> Tensor:
    if not x.size:
        raise Error(f"a tensor of the shape {x.shape} has no element to choose")
    require(x.size, "an empty tensor has no element to choose")
    return x


def _with_position(value: Callable[..., Tensor], position: Callable[..., Tensor]) -> Callable[..., Any]:
    return lambda x, axis, _: (value(x, axis), position(x, axis))


def _variance(x: Tensor, axes: Any, correction: float | None, _: bool) -> Tensor:
    return twct.var(widened(x), _axes(axes), ddof=1 if correction is None else correction)


def norm(x: Tensor, order: float, axes: Axes) -> Tensor:
    x = widened(x)
    if order == 2:
        return twct.sqrt(twct.sum(x * x, axes))
    if order == 0:
        return twct.sum(x != 0, axes)
    if math.isinf(order):
        return (twct.max if order > 0 else twct.min)(abs(x), axes)
    return twct.sum(abs(x) ** order, axes) ** (1 / order)


def _distance(a: Tensor, b: Tensor, order: float) -> Tensor:
    """Unlike the norm of order 0, the distance passes NaN on."""
    return norm(a - b, order, -1) if order else twct.sum(twct.sign(abs(a - b)), -1)


@operator("_pdist_forward")
def pdist(x: Tensor, order: float) -> Tensor:
    rows = twct.arange(len(x))
    first, second = (rows[:, None] < rows).numpy().nonzero()
    return _distance(x[first], x[second], order)


@operator("sort.default")
def sort(x: Tensor, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    return top_k(x, x.shape[axis], axis, largest=descending)


@operator("kthvalue")
def kth_value(x: Tensor, k: int, axis: int, *_: bool) -> list[Tensor]:
    return [twct.take(part, k - 1, axis) for part in top_k(x, k, axis, largest=False)]


@operator("median.dim")
def median(x: Tensor, axis: int, *_: bool) -> list[Tensor]:
    values, positions = kth_value(x, (x.shape[axis] + 1) // 2, axis)
    has_nan = twct.any(x != x, axis)
    return [twct.where(has_nan, x.max(axis), values), twct.where(has_nan, x.argmax(axis), positions)]


def _running_best(beats: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> list[Tensor]:
    """The best element so far and its position, in steps that each double how far back they look."""
    x = twct.moveaxis(x, axis, -1)
    state = [x, twct.broadcast_to(twct.arange(x.shape[-1]), x.shape)]
    for reach in (1 << step for step in range((x.shape[-1] - 1).bit_length())):
        later = state[0][..., reach:]
        wins = beats(later, state[0][..., :-reach]) | (later != later)
        state = [
            twct.concatenate([y[..., :reach], twct.where(wins, y[..., reach:], y[..., :-reach])], -1)
            for y in state
        ]
    return [twct.moveaxis(y, -1, axis) for y in state]


@operator("histc")
def histogram(x: Tensor, bins: int, low: Any, high: Any) -> Tensor:
    x = widened(floating(x)).flatten()
    if low == high and x.size:
        spread = x.min() == x.max()
        low, high = x.min() - spread, x.max() + spread
    require(twct.isfinite(low) & twct.isfinite(high), "the range of a histogram must be finite")
    places = twct.clip(((x - low) * bins / (high - low)).astype(INT32), 0, bins - 1)
    return twct.scatter(twct.zeros(bins, dtype=INT32), [places], (x >= low) & (x <= high), 0, "add")


def _add_logarithms(a: Tensor, b: Tensor) -> Tensor:
    gap = twct.where(a == b, 0, abs(a - b))  # equal infinities have no difference
    return twct.maximum(a, b) + twct.log1p(twct.exp(-gap))


def _accumulation(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, axis: int, _: Any, *, out: Form) -> Tensor:
        # As in PyTorch, float32 accumulates in float64.
        return function(cast(x, out.dtype).astype(FLOAT64 if out.dtype == FLOAT32 else out.dtype), axis)

    return convert


operators(
    {
        "all": lambda x, axes=None, *_: twct.all(x, axes),
        "amax": _reduction(twct.max),
        "amin": _reduction(twct.min),
        "any": lambda x, axes=None, *_: twct.any(x, axes),
        "argmax": lambda x, axis, _: twct.argmax(x, axis),
        "argmin": lambda x, axis, _: twct.argmin(x, axis),
        "_cdist_forward": lambda a, b, order, _: _distance(a[..., :, None, :], b[..., None, :, :], order),
        "cummax": partial(_running_best, twct.greater_equal),
        "cummin": partial(_running_best, twct.less_equal),
        "cumprod": _accumulation(twct.cumprod),
        "cumsum": _accumulation(twct.cumsum),
        "_linalg_det": determinant,
        "linalg_vector_norm": lambda x, order, axes, *_, out: norm(x.astype(out.dtype), order, _axes(axes)),
        "logcumsumexp _logcumsumexp": lambda x, axis: scan(_add_logarithms, x, axis),
        "logsumexp": _reduction(twct.logsumexp),
        "max.dim": _with_position(twct.max, twct.argmax),
        "max.default": lambda x: _with_elements(x).max(),
        "mean": _reduction(twct.mean),
        "median.default": lambda x: (
            median(x.flatten(), 0)[0] if x.size else twct.constant(math.nan).astype(x.dtype)
        ),
        "min.default": lambda x: _with_elements(x).min(),
        "min.dim": _with_position(twct.min, twct.argmin),
        "prod": _reduction(twct.prod),
        "sort.stable": lambda x, _, axis, descending: sort(x, axis, descending),
        "sum": _reduction(twct.sum),
        "topk": lambda x, k, axis, largest, _: top_k(x, k, axis, largest=largest),
        "var.correction": _variance,
    }
)
