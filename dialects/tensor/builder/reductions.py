"""Functions that combine the elements along axes."""

import builtins
import math
from collections.abc import Callable

from twc.dialects.core.elements import BOOL, INT32, INT64, is_float
from twc.dialects.core.locations import refusal
from twc.dialects.core.operations import Combiner
from twc.dialects.core.sizes import Size, least_of, most_of
from twc.dialects.tensor.builder.arguments import Axes, Axis, along, as_axes, as_axis, as_flag, as_float
from twc.dialects.tensor.builder.arithmetic import add, exp, isfinite, log, maximum, multiply, sqrt, where
from twc.dialects.tensor.builder.checks import check
from twc.dialects.tensor.builder.creation import arange, as_tensor, make
from twc.dialects.tensor.builder.promotion import astype, floating
from twc.dialects.tensor.builder.shapes import concatenate, letters_of, pad, reshape, split
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import ReduceOp
from twc.dialects.tensor.ops.named import sum_type, working_type


def reduce(combiner: Combiner, x: TensorLike, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Combine by add, multiply, minimum or maximum. No elements give the combiner's identity."""
    x = as_tensor(x)
    axes = tuple(sorted(as_axes(x, axis)))
    letters = letters_of(x, [i for i in range(x.ndim) if i not in axes])
    result = make(ReduceOp, x, letters=letters, combiner=combiner, axes=axes)
    if not as_flag(keepdims):
        return result
    return reshape(result, [1 if i in axes else n for i, n in enumerate(x.shape)]).named(x.axes)


def sum(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Integers narrower than 32 bits, and bools, give int32."""
    return reduce("add", x, axis, keepdims)


def prod(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Integers narrower than 32 bits, and bools, give int32."""
    return reduce("multiply", x, axis, keepdims)


def max(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return reduce("maximum", x, axis, keepdims)


def min(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return reduce("minimum", x, axis, keepdims)


def any(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return reduce("maximum", astype(x, BOOL), axis, keepdims)


def all(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return reduce("minimum", astype(x, BOOL), axis, keepdims)


def widened(x: Tensor) -> Tensor:
    """x in the type that arithmetic on it uses, so that a formula of several steps rounds only at its end."""
    return astype(x, working_type(x.dtype))


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod(x.shape[i] for i in as_axes(x, axis))


def mean(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    x = floating(x)
    return astype(sum(widened(x), axis, keepdims=keepdims) / _count(x, axis), x.dtype)


def var(x: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    x = floating(x)
    wide = widened(x)
    centred = wide - mean(wide, axis, keepdims=True)
    count, spent = _count(x, axis), as_float(ddof)
    freedom = (
        maximum(astype(count, wide.dtype) - spent, 0)
        if isinstance(count, Size)
        else builtins.max(count - spent, 0)
    )
    return astype(sum(centred * centred, axis, keepdims=keepdims) / freedom, x.dtype)


def std(x: TensorLike, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    x = floating(x)
    return astype(sqrt(var(widened(x), axis, ddof=ddof, keepdims=keepdims)), x.dtype)


def logsumexp(x: TensorLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """log(sum(exp(x))), without overflow."""
    x = floating(x)
    wide = widened(x)
    peak = max(wide, axis, keepdims=True)
    shift = where(isfinite(peak), peak, 0)
    total = sum(exp(wide - shift), axis, keepdims=keepdims)
    return astype(log(total) + reshape(shift, total.shape), x.dtype)


def _position_of(combiner: Combiner, x: Tensor, axis: Axis | None, keepdims: bool) -> Tensor:
    if axis is None:
        return reshape(_position_of(combiner, x.flatten(), 0, False), (1,) * x.ndim * as_flag(keepdims))
    axis = as_axis(x, axis)
    if not (size := x.shape[axis]):
        raise refusal(f"the empty axis {axis} of {x.shape} has no {combiner}")
    if least_of(size) < 1:
        x = check(x, as_tensor(size) > 0, f"an axis of the size {size} is empty, so it has no {combiner}")
    found = x == reduce(combiner, x, axis, keepdims=True)
    if is_float(x.dtype):
        found |= x != x
    positions = arange(size, dtype=INT32 if most_of(size) < 2**31 else INT64).reshape(along(axis, x.ndim))
    return astype(min(where(found, positions, size), axis, keepdims=keepdims), INT64)


def argmax(x: TensorLike, axis: Axis | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the highest element, or of a NaN, as int64."""
    return _position_of("maximum", as_tensor(x), axis, keepdims)


def argmin(x: TensorLike, axis: Axis | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the lowest element, or of a NaN, as int64."""
    return _position_of("minimum", as_tensor(x), axis, keepdims)


def scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: Axis | None) -> Tensor:
    """Each step doubles how far back an element has looked, so all log2(n) steps are parallel."""
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(x, axis))
    dtype = sum_type(x.dtype)
    x, reach = astype(x, working_type(dtype)), 1
    while reach < most_of(size := x.shape[axis]):
        if isinstance(size, Size):
            earlier = pad(x, {axis: (reach, -reach)})
            x = where(arange(size).reshape(along(axis, x.ndim)) < reach, x, combine(earlier, x))
        else:
            done, rest = split(x, [reach], axis)
            x = concatenate([done, combine(split(x, [-reach], axis)[0], rest)], axis)
        reach *= 2
    return astype(x, dtype)


def cumsum(x: TensorLike, axis: Axis | None = None) -> Tensor:
    return scan(add, as_tensor(x), axis)


def cumprod(x: TensorLike, axis: Axis | None = None) -> Tensor:
    return scan(multiply, as_tensor(x), axis)
