"""PyTorch's mutable memory in terms of immutable tensors.

A PyTorch tensor is a Layout on a Storage. Whatever is written through one layout is read through every other.
"""

import numpy as np
import torch

from twc.dialects.core.elements import BOOL, Array, DType
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.sizes import is_nonnegative
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.indexing import counting
from twc.frontends.torch.aten.arrays import TORCH_TYPES, element_type
from twc.frontends.torch.memory.layouts import Layout


class Storage:
    """Knows the elements of one layout, its base. What lies before, between or after those is unknown."""

    def __init__(self, base: Layout, value: Tensor) -> None:
        self.base = base
        self.is_written = False
        self.lacks_elements = False
        """Whether an access was refused that would succeed with all of the memory as the base."""
        self._values = {base: value}
        """What has been read since the last write."""

    @staticmethod
    def zeroed(count: int, dtype: torch.dtype) -> "Storage":
        shape = (count, 2) if dtype.is_complex else (count,)
        return Storage(Layout.dense([count], dtype), twct.zeros(shape, dtype=element_type(dtype)))

    @property
    def root(self) -> "Storage":
        """The storage that holds its memory."""
        return self

    @property
    def shift(self) -> Tensor | None:
        """A number of bytes, known at run time, by which each of its layouts lies further on in the root."""
        return None

    def copy(self) -> "Storage":
        return Storage(self.base, self.read(self.base))

    def remember(self, layout: Layout, value: Tensor) -> None:
        """Offer what `read` would give, as a view operator spells it: slices compile faster than positions."""
        self._values.setdefault(layout, value)

    def check_within(self, layout: Layout) -> None:
        """For a layout that is no view of a known one. With fixed sizes, each access checks this itself."""
        is_inside = is_nonnegative(layout.offset - self.base.offset) and is_nonnegative(
            self.base.end - layout.end
        )
        if not (is_inside or (layout.is_static and self.base.is_static)):
            raise UnsupportedError(
                "it may reach memory outside its tensor's elements, whose size has a range"
            )

    def read(self, layout: Layout) -> Tensor:
        if layout not in self._values:
            part = _common_part(self.base, layout)
            base, wanted = self.base.in_parts(part), layout.in_parts(part)
            memory = _in_memory_order(_as_parts(self._values[self.base], self.base, part), base)
            if not wanted.count:
                parts = twct.zeros(wanted.shape, dtype=memory.dtype)
            elif _is_same_span(base, wanted):
                parts = _from_memory_order(memory, wanted)
            else:
                parts = twct.take(memory, self._places(base, wanted))
            self._values[layout] = _from_parts(parts, layout)
        return self._values[layout]

    def write(self, layout: Layout, value: Tensor) -> None:
        if not layout.count or self._values.get(layout) is value:
            return
        if self.base.overlaps_itself:
            self.lacks_elements = True
            raise UnsupportedError("it writes a tensor whose elements share memory")
        whole = value
        if layout != self.base:
            part = _common_part(self.base, layout)
            base, written = self.base.in_parts(part), layout.in_parts(part)
            parts = _as_parts(value, layout, part)
            if _is_same_span(base, written):
                memory = _in_memory_order(parts, written)
            else:
                memory = _in_memory_order(_as_parts(self._values[self.base], self.base, part), base)
                memory = twct.scatter(memory.flatten(), [self._places(base, written)], parts)
            whole = _from_parts(_from_memory_order(memory, base), self.base)
        self._values, self.is_written = {layout: value, self.base: whole}, True

    def _places(self, base: Layout, other: Layout) -> Array | Tensor:
        """For each element of the other layout, its number among those of the base in memory order."""
        if not (base.is_static and other.is_static):
            if not base.is_dense:
                raise UnsupportedError("it addresses memory that has gaps and a size with a range")
            steps = (counting(other.shape, axis) * stride for axis, stride in enumerate(other.strides))
            return sum(steps, twct.full((), other.offset - base.offset))
        wanted = other.positions()
        if base.is_dense and base.offset <= other.offset and other.end <= base.end:
            return np.asarray(wanted - base.offset)
        known, numbers = np.unique(base.positions().transpose(base.order), return_index=True)
        if not np.isin(wanted, known).all():
            self.lacks_elements = True
            raise UnsupportedError(
                "it reaches memory outside its tensor's elements, whose contents are unknown"
            )
        return np.asarray(numbers[np.searchsorted(known, wanted)])


class Selection(Storage):
    """The memory of `x.select(axis, index)` where the index is known only at run time.

    Its layouts are those that index 0 would give.
    """

    def __init__(self, base: Layout, parent: Storage, source: Layout, axis: int, index: Tensor) -> None:
        self._parent, self._source, self._axis, self._index = parent, source, axis, index
        self._whole = parent.read(source)
        super().__init__(base, twct.take(self._whole, index, axis))

    @property
    def root(self) -> Storage:
        return self._parent.root

    @property
    def shift(self) -> Tensor:
        step = self._source.strides[self._axis] * self._source.dtype.itemsize
        own = self._index % self._source.shape[self._axis] * step
        return own if self._parent.shift is None else own + self._parent.shift

    def read(self, layout: Layout) -> Tensor:
        if (whole := self._parent.read(self._source)) is not self._whole:
            self._whole, self._values = whole, {self.base: twct.take(whole, self._index, self._axis)}
        return super().read(layout)

    def write(self, layout: Layout, value: Tensor) -> None:
        self.read(self.base)
        super().write(layout, value)
        self._whole = twct.scatter(self._whole, [self._index], self._values[self.base], self._axis)
        self._parent.write(self._source, self._whole)


def _is_same_span(a: Layout, b: Layout) -> bool:
    return (a.offset, a.count) == (b.offset, b.count) and a.is_dense and b.is_dense


def _in_memory_order(value: Tensor, layout: Layout) -> Tensor:
    return value.transpose(layout.order)


def _from_memory_order(memory: Tensor, layout: Layout) -> Tensor:
    order = layout.order
    return memory.reshape([layout.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


def _common_part(a: Layout, b: Layout) -> torch.dtype:
    """The widest real type that the elements of both can be taken apart into."""
    first, second = a.dtype.to_real(), b.dtype.to_real()
    if first == second:
        return first
    return TORCH_TYPES[_unsigned(min(first.itemsize, second.itemsize))]


def _unsigned(width: int) -> DType:
    return np.dtype(f"u{width}")


def _signed(value: Tensor, layout: Layout) -> Tensor:
    """From what memory holds to what the tensor shows, or back."""
    if layout.is_conj:
        value = twct.stack([value[..., 0], -value[..., 1]], -1)
    return -value if layout.is_neg else value


def _bitcast(x: Tensor, dtype: DType) -> Tensor:
    if BOOL in (x.dtype, dtype) or x.dtype == dtype:
        return x.astype(dtype)
    return twct.elementwise("bitcast", x, dtype=dtype)


def _shifts(wide: DType, narrow: DType) -> Tensor:
    """Of the parts of an element, the lowest first."""
    return twct.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize, dtype=wide)


def _as_parts(value: Tensor, layout: Layout, part: torch.dtype) -> Tensor:
    value, narrow = _signed(value, layout), element_type(part)
    if value.dtype.itemsize > narrow.itemsize:
        wide = _unsigned(value.dtype.itemsize)
        value = (_bitcast(value, wide)[..., None] >> _shifts(wide, narrow)).astype(narrow)
    return _bitcast(value, narrow).reshape(layout.in_parts(part).shape)


def _from_parts(parts: Tensor, layout: Layout) -> Tensor:
    dtype = element_type(layout.dtype)
    shape = (*layout.shape, 2) if layout.dtype.is_complex else layout.shape
    if dtype.itemsize > parts.dtype.itemsize:
        wide = _unsigned(dtype.itemsize)
        shifts = _shifts(wide, parts.dtype)
        parts = (parts.reshape(*shape, len(shifts)).astype(wide) << shifts).sum(-1).astype(wide)
    return _signed(_bitcast(parts, dtype).reshape(shape), layout)
