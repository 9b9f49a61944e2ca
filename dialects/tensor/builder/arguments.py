"""Turns what users pass for sizes, axes and types into one form, or refuses it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from twc.dialects.core import elements
from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.limits import check_shape
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import Size
from twc.dialects.tensor.builder.tensor import Tensor
from twc.dialects.tensor.ops.named import Pads, Shape

Ints: TypeAlias = int | Sequence[int]
Axis: TypeAlias = int | str
Axes: TypeAlias = Axis | Sequence[Axis] | None


def is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def as_int(value: Any) -> int:
    if isinstance(value, Size):
        message = f"the size {value} is known only at run time, and this needs a fixed number"
        raise refusal(message, UnsupportedError)
    try:
        number = operator.index(value)
    except TypeError:
        raise refusal(f"expected an integer, not {value!r}") from None
    if not -(2**63) <= number < 2**63:
        raise refusal(f"{number} does not fit in 64 bits")
    return number


def as_size(value: Any) -> int:
    """An integer, which may be known only at run time."""
    return value if isinstance(value, Size) else as_int(value)


def as_float(value: Any) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise refusal(f"expected a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        raise refusal("no type holds so large a number") from None


def as_flag(value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_):
        raise refusal(f"expected True or False, not {value!r}")
    return bool(value)


def as_ints(values: Any, count: int | None = None) -> Shape:
    """Several integers. A lone one is repeated `count` times."""
    return _several(as_int, values, count)


def _several(convert: Callable[[Any], int], values: Any, count: int | None) -> Shape:
    if not is_sequence(values):
        return (convert(values),) * (1 if count is None else count)
    if count is not None and len(values) != count:
        raise refusal(f"expected {count} integers, not {values!r}")
    return tuple(map(convert, values))


def as_sizes(values: Any, count: int | None = None) -> Shape:
    return _several(as_size, values, count)


def as_shape(sizes: Any) -> Shape:
    shape = as_sizes(sizes)
    try:
        check_shape(shape)
    except Error as error:
        raise refusal(error) from None
    return shape


def as_pads(pads: Any, count: int) -> Pads:
    """A (before, after) pair for each of `count` axes, from one integer, or an integer or a pair for each."""
    each = pads if is_sequence(pads) else [pads] * count
    if len(each) != count:
        raise refusal(f"expected padding for {count} axes, not {pads!r}")
    return tuple((pair[0], pair[1]) for pair in (as_sizes(sides, 2) for sides in each))


def as_dtype(spelling: Any) -> DType:
    try:
        return elements.as_dtype(spelling)
    except Error as error:
        raise refusal(error) from None


def as_axis(x: Tensor, axis: Any, added: int = 0) -> int:
    """The number of an axis of x, given by number or letter, once x has `added` more axes."""
    if isinstance(axis, str):
        if not x.axes or len(axis) != 1 or axis not in x.axes:
            raise refusal(f"{x} has no axis {axis!r}")
        return x.axes.index(axis)
    rank = x.ndim + added
    if not -rank <= (number := as_int(axis)) < rank:
        raise refusal(f"axis {number} is outside the shape {x.shape}")
    return number % rank


def as_axes(x: Tensor, axes: Any, added: int = 0) -> Shape:
    """Distinct axes, by numbers or letters; None stands for all."""
    if axes is None:
        return tuple(range(x.ndim))
    listed = axes if isinstance(axes, str) or is_sequence(axes) else [axes]
    numbers = tuple(as_axis(x, axis, added) for axis in listed)
    if len(set(numbers)) != len(numbers):
        raise refusal(f"{axes!r} repeats an axis")
    return numbers


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def along(axis: int, rank: int, size: int = -1) -> Shape:
    """The shape in which a vector broadcasts along one axis."""
    return replaced((1,) * rank, axis, size)
