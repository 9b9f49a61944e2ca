"""Operators that combine, accumulate or rank the elements along axes."""

import math
from collections.abc import Callable

from twc.dialects.core.elements import FLOAT64, INT64, is_float
from twc.dialects.core.sizes import greatest
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axes, as_axis, widened
from twc.frontends.layers.ranking import top_k
from twc.frontends.onnx.conversion.registry import Int, Ints, operator
from twc.frontends.onnx.conversion.static import known_or_bounded


def _real(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(FLOAT64)


def _mean(x: Tensor, axes: Ints | None, *, keepdims: bool) -> Tensor:
    if is_float(x.dtype):
        return twct.mean(x, axes, keepdims=keepdims)
    total = twct.sum(x.astype(INT64) if x.dtype.itemsize < 8 else x, axes, keepdims=keepdims)
    count = math.prod(x.shape[axis] for axis in as_axes(x, axes))
    return twct.elementwise("divide", total, greatest(count, 1))


REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceL1": lambda x, *how, **keep: twct.sum(abs(x), *how, **keep),
    "ReduceL2": lambda x, *how, **keep: twct.sqrt(twct.sum(twct.square(_real(widened(x))), *how, **keep)),
    "ReduceLogSum": lambda x, *how, **keep: twct.log(twct.sum(_real(widened(x)), *how, **keep)),
    "ReduceLogSumExp": lambda x, *how, **keep: twct.logsumexp(_real(x), *how, **keep),
    "ReduceMax": twct.max,
    "ReduceMean": _mean,
    "ReduceMin": twct.min,
    "ReduceProd": twct.prod,
    "ReduceSum": twct.sum,
    "ReduceSumSquare": lambda x, *how, **keep: twct.sum(twct.square(widened(x)), *how, **keep),
}


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(
        x: Tensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        return function(x, axes or ([] if noop_with_empty_axes else None), keepdims=bool(keepdims)).astype(
            x.dtype
        )

    return convert


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        found = function(twct.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found

    return convert


def _cumulative(function: Callable[..., Tensor], neutral: int) -> Callable[..., Tensor]:
    def convert(x: Tensor, axis: Int, *, exclusive: int, reverse: int) -> Tensor:
        flipped = [as_axis(x, axis)] if reverse else []
        x = twct.flip(x, flipped)
        if exclusive:
            x = twct.pad(x, {axis: (1, -1)}, constant_values=neutral)
        return twct.flip(function(x, axis), flipped).astype(x.dtype)

    return convert


for _name, _function in REDUCTIONS.items():
    operator(_name)(_reduction(_function))
operator("ArgMax")(_position(twct.argmax))
operator("ArgMin")(_position(twct.argmin))
operator("CumSum")(_cumulative(twct.cumsum, 0))
operator("CumProd")(_cumulative(twct.cumprod, 1))


@operator("TopK")
def top_k_(
    x: Tensor, k: Tensor | int, *, axis: int, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    if isinstance(k, Tensor):
        (k,) = known_or_bounded(k.reshape(1), "k", [x.shape[as_axis(x, axis)]])
    return top_k(x, k, axis, largest=bool(largest))
