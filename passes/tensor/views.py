"""Tensors as strided views of other tensors, so that rearranging one copies nothing."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.core.access import row_major
from twc.dialects.core.elements import Array, DType, Number
from twc.dialects.core.memo import cached_property, per_compilation
from twc.dialects.core.sizes import bounds_of, exact_quotient, is_static, most_of
from twc.dialects.core.values import Values
from twc.dialects.core.view import View
from twc.dialects.tensor.ops import form_of
from twc.dialects.tensor.ops.named import Shape
from twc.dialects.tensor.structured import size_of


def compacted(array: Array) -> Array:
    """The array with size 1 along each axis that only repeats its elements."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def strides_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of a layout of the axes `order`, outermost first, that is dense at the bounds. Others get 0."""
    strides = dict(zip(order, row_major(bounds_of(shape[axis] for axis in order)), strict=True))
    return tuple(strides.get(axis, 0) if size != 1 else 0 for axis, size in enumerate(shape))


@per_compilation
def dense_strides(shape: Shape) -> Shape:
    return tuple(0 if size == 1 else stride for size, stride in zip(shape, row_major(shape), strict=True))


def reshaped_strides(old: Shape, strides: Shape, new: Shape) -> Shape | None:
    """For shapes with sizes in them, the strides that reach the same elements in the shape `new`."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(old, strides, strict=True):
        if size != 1:
            follows = runs and runs[-1][1] == stride * size
            runs.append((runs.pop()[0] * size if follows else size, stride))
    found: list[int] = []
    for size in reversed(new):
        if size == 1:
            found.insert(0, 0)
            continue
        if not runs or (rest := exact_quotient(runs[-1][0], size)) is None:
            return None
        found.insert(0, stride := runs.pop()[1])
        runs += [(rest, stride * size)] * (rest != 1)
    return None if runs else tuple(found)


@per_compilation
def _order(shape: Shape, strides: Shape) -> list[int]:
    moving = [axis for axis, size in enumerate(shape) if strides[axis] and size != 1]
    ranked = iter(sorted(moving, key=lambda axis: -most_of(abs(strides[axis]))))
    return [next(ranked) if axis in moving else axis for axis in range(len(shape))]


class TensorView(View[SSAValue | Values, int]):
    """A view of a tensor, or of a constant, which becomes an op only once something reads it from memory."""

    @classmethod
    def of(cls, value: SSAValue) -> "TensorView":
        """A tensor is dense at its real size, so its strides may be sizes."""
        shape, dtype = form_of(value)
        return cls(value, dtype, shape, dense_strides(shape))

    @classmethod
    def of_array(cls, array: Array) -> "TensorView":
        """A transposed array shares its memory."""
        compact = compacted(array)
        order = sorted(range(array.ndim), key=lambda axis: -abs(compact.strides[axis]))
        if compact.shape != array.shape or not array.flags.c_contiguous:
            base = np.require(compact.transpose(order), requirements="C")
        else:
            base, order = array, range(array.ndim)
        return cls(Values(base), array.dtype, array.shape, strides_in_order(compact.shape, order))

    @classmethod
    def filled(cls, value: Number, shape: Shape, dtype: DType) -> "TensorView":
        return cls(Values(np.array(value, dtype)), dtype, shape, (0,) * len(shape))

    @property
    def shape(self) -> Shape:
        return self.extents  # pyright: ignore[reportReturnType]

    @cached_property
    def distinct(self) -> int:
        """Its size at the bounds, without the axes that only repeat."""
        return math.prod(size for size, stride in zip(self.bounds, self.strides, strict=True) if stride)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.base, Values)

    @property
    def array(self) -> Array | None:
        """A constant's values, up to the bounds."""
        return self.over(self.base.array.reshape(-1)) if isinstance(self.base, Values) else None

    @cached_property
    def only_value(self) -> Array | None:
        """The value of a constant that has only one."""
        if not isinstance(self.base, Values) or self.distinct != 1 or self.lookups:
            return None
        return self.base.array.reshape(-1)[self.offset, ...]

    @cached_property
    def order(self) -> list[int]:
        """The axes from outermost to innermost in memory. Those without a stride keep their place."""
        return list(_order(self.shape, self.strides))

    @property
    def is_whole(self) -> bool:
        """Whether it holds each element of its base once, though perhaps in another order."""
        is_plain = not isinstance(self.base, SSAValue) or is_static(form_of(self.base).shape)
        return self.size == self.distinct == self.room and self.is_dense and is_plain

    @property
    def room(self) -> int:
        """The elements that its base has room for."""
        return self.base.array.size if isinstance(self.base, Values) else size_of(self.base)

    @property
    def is_fixed(self) -> bool:
        """Whether a generic can read it: its positions are known when compiling, and inside its base."""
        if not is_static((*self.strides, self.offset)):
            return False
        return is_static(self.shape) or 0 <= self.span[0] <= self.span[1] < self.room

    def without(self, axes: Sequence[int]) -> "TensorView":
        """Only the first element along `axes`, which the result lacks."""
        return self.permuted([axis for axis in range(len(self.shape)) if axis not in axes])


def main_operand(views: Sequence[TensorView]) -> TensorView:
    """The view whose layout a result should follow: the largest, and if possible one that is computed."""

    def weight(view: TensorView) -> tuple[int, bool, bool]:
        at_run_time = isinstance(view.base, SSAValue)
        return view.distinct, at_run_time, view.order != sorted(view.order)

    return max(views, key=weight) if len(views) > 1 else views[0]
