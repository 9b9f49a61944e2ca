"""Tensors as strided views of other tensors, so that rearranging one copies nothing."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from twc.dialects.core.access import Access, is_dense, row_major
from twc.dialects.core.elements import Array, DType, Number
from twc.dialects.core.values import Values
from twc.dialects.tensor.ops import form_of
from twc.dialects.tensor.ops.named import Shape, with_rank
from twc.dialects.tensor.structured import size_of


def compacted(array: Array) -> Array:
    """The array with size 1 along each axis that only repeats its elements."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


def strides_in_order(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of a dense layout of the axes `order`, outermost first. Other axes get 0."""
    strides = dict(zip(order, row_major([shape[axis] for axis in order]), strict=True))
    return tuple(strides.get(axis, 0) if size != 1 else 0 for axis, size in enumerate(shape))


class View(NamedTuple):
    """Element `point` lies at `offset + sum(strides * point)` in the row-major elements of `base`."""

    base: SSAValue | Values
    """A constant becomes an op only once something reads it from memory."""
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def of(cls, value: SSAValue) -> "View":
        shape, dtype = form_of(value)
        return cls(value, dtype, shape, strides_in_order(shape, range(len(shape))))

    @classmethod
    def of_array(cls, array: Array) -> "View":
        """A transposed array shares its memory."""
        compact = compacted(array)
        order = sorted(range(array.ndim), key=lambda axis: -abs(compact.strides[axis]))
        if compact.shape != array.shape or not array.flags.c_contiguous:
            base = np.require(compact.transpose(order), requirements="C")
        else:
            base, order = array, range(array.ndim)
        return cls(Values(base), array.dtype, array.shape, strides_in_order(compact.shape, order))

    @classmethod
    def filled(cls, value: Number, shape: Shape, dtype: DType) -> "View":
        return cls(Values(np.array(value, dtype)), dtype, shape, (0,) * len(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct(self) -> int:
        """Its size without the axes that only repeat."""
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)

    @property
    def array(self) -> Array | None:
        """A constant's values."""
        if not isinstance(self.base, Values):
            return None
        flat = self.base.array.reshape(-1)
        return np.lib.stride_tricks.as_strided(
            flat[self.offset :], self.shape, [stride * flat.itemsize for stride in self.strides]
        )

    @property
    def only_value(self) -> Array | None:
        """The value of a constant that has only one."""
        if not isinstance(self.base, Values) or self.distinct != 1:
            return None
        return self.base.array.reshape(-1)[self.offset, ...]

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost in memory. Those without a stride keep their place."""
        moving = [axis for axis, size in enumerate(self.shape) if self.strides[axis] and size > 1]
        ranked = iter(sorted(moving, key=lambda axis: -abs(self.strides[axis])))
        return [next(ranked) if axis in moving else axis for axis in range(len(self.shape))]

    @property
    def is_whole(self) -> bool:
        """Whether it holds each element of its base once, though perhaps in another order."""
        count = self.base.array.size if isinstance(self.base, Values) else size_of(self.base)
        return self.size == self.distinct == count and not self.offset and is_dense(self.shape, self.strides)

    def access(self, axes: Sequence[int]) -> Access:
        return Access(tuple(self.strides[axis] for axis in axes), self.offset)

    def transposed(self, permutation: Sequence[int]) -> "View":
        shape, strides = (tuple(each[axis] for axis in permutation) for each in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> "View":
        padding = (0,) * (len(shape) - len(self.shape))
        pairs = zip(with_rank(self.shape, len(shape)), padding + self.strides, strict=True)
        return self._replace(shape=shape, strides=tuple(stride if size != 1 else 0 for size, stride in pairs))

    def sliced(self, starts: Shape, steps: Shape, shape: Shape) -> "View":
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = tuple(
            s * step if n > 1 else 0 for s, step, n in zip(self.strides, steps, shape, strict=True)
        )
        return self._replace(shape=shape, strides=strides, offset=offset)

    def reshaped(self, shape: Shape) -> "View | None":
        """None if no strides give the new shape."""
        old = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size != 1]
        strides: list[int] = []
        left, stride = 1, 0  # what is left of the run of evenly spaced elements that is being cut up
        for size in reversed(shape):
            while left % size:
                outer_size, outer_stride = old.pop()
                if left == 1:
                    stride = outer_stride
                elif outer_stride != stride * left:
                    return None
                left *= outer_size
            strides.append(stride if size != 1 else 0)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def without(self, axes: Sequence[int]) -> "View":
        """Only the first element along `axes`, which the result lacks."""
        return self.transposed([axis for axis in range(len(self.shape)) if axis not in axes])


def main_operand(views: Sequence[View]) -> View:
    """The view whose layout a result should follow: the largest, and if possible one that is computed."""

    def weight(view: View) -> tuple[int, bool, bool]:
        at_run_time = isinstance(view.base, SSAValue)
        return view.distinct, at_run_time, view.order != sorted(view.order)

    return max(views, key=weight)
