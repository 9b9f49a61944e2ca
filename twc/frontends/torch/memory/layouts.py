"""Where in its storage PyTorch keeps each element of a tensor."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.sizes import is_nonnegative, is_static, most_of
from twc.frontends.torch.aten.arrays import as_array, check_strided
from twc.frontends.torch.aten.symbols import as_size, stride_of


def memory_order(strides: Sequence[int]) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    return sorted(range(len(strides)), key=lambda axis: -most_of(strides[axis]))


class Layout(NamedTuple):
    """All that tells apart the tensors on one storage. Strides and offset count elements. All may be Sizes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype
    is_conj: bool = False
    is_neg: bool = False

    @staticmethod
    def of(x: torch.Tensor) -> "Layout":
        check_strided(x)
        shape, strides, offset = tuple(x.shape), x.stride(), x.storage_offset()
        if x._has_symbolic_sizes_strides:
            shape, strides = tuple(map(as_size, shape)), tuple(as_size(n, stride_of) for n in strides)
        return Layout(shape, strides, as_size(offset, stride_of), x.dtype, x.is_conj(), x.is_neg())

    @staticmethod
    def dense(shape: Sequence[int], dtype: torch.dtype, order: Sequence[int] | None = None) -> "Layout":
        """With the axes in this order in memory, by default row-major."""
        strides, step = [0] * len(shape), 1
        for axis in reversed(order or range(len(shape))):
            strides[axis], step = step, step * (shape[axis] or 1)
        return Layout(tuple(shape), tuple(strides), 0, dtype)

    @property
    def is_static(self) -> bool:
        return is_static((*self.shape, *self.strides, self.offset))

    @property
    def count(self) -> int:  # pyright: ignore[reportIncompatibleMethodOverride]
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """The position after that of its last element."""
        spans = ((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (1 + sum(spans) if self.count else 0)

    @property
    def order(self) -> list[int]:
        return memory_order(self.strides)

    def _gaps(self) -> list[int]:
        """For each axis from the innermost, by how much its stride exceeds what the axes within it span."""
        gaps, span = list[int](), 1
        axes = zip(self.strides, self.shape, strict=True)
        for stride, size in sorted(axes, key=lambda pair: (most_of(pair[0]), most_of(pair[1]))):
            if most_of(size) > 1 and self.count:
                gaps.append(stride - span)
                span += stride * (size - 1)
        return gaps

    @property
    def is_dense(self) -> bool:
        """Whether it has neither gaps nor overlaps."""
        return not any(self._gaps())

    @property
    def is_whole(self) -> bool:
        """Whether it is dense from the start of its storage, as a new tensor is."""
        return not self.offset and self.is_dense

    @property
    def is_row_major(self) -> bool:
        return self.strides == Layout.dense(self.shape, self.dtype).strides

    @property
    def overlaps_itself(self) -> bool:
        if all(map(is_nonnegative, self._gaps())):
            return False
        if not self.is_static:
            raise UnsupportedError(
                "whether its tensor's elements share memory depends on a size with a range"
            )
        return np.unique(self.positions()).size < self.count

    def compacted(self) -> "Layout":
        """The whole layout with the same order of axes."""
        return Layout.dense(self.shape, self.dtype, self.order if all(self.strides) else None)

    def positions(self) -> Array:
        """Of each element."""
        steps = (np.arange(size) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return np.asarray(sum(np.ix_(*steps), self.offset))

    def in_parts(self, dtype: torch.dtype) -> "Layout":
        """The same bytes as elements of a type that is no wider. Those of one element make a last axis."""
        parts = self.dtype.itemsize // dtype.itemsize
        if parts == 1:
            return Layout(self.shape, self.strides, self.offset, dtype)
        strides = (*(stride * parts for stride in self.strides), 1)
        return Layout((*self.shape, parts), strides, self.offset * parts, dtype)

    def on(self, storage: torch.UntypedStorage) -> torch.Tensor:
        x = torch.empty(0, dtype=self.dtype, device="cpu").set_(
            storage, self.offset, self.shape, self.strides
        )
        return self.with_signs(x)

    def allocated(self, count: int | None = None) -> torch.Tensor:
        """A tensor on a new storage of `count` elements, by default as few as it needs."""
        if not self.offset and (count or 0) <= self.end:
            return self.with_signs(
                torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
            )
        memory = torch.empty(max(count or 0, self.end), dtype=self.dtype, device="cpu")
        return self.with_signs(memory.as_strided(self.shape, self.strides, self.offset))

    def with_signs(self, x: torch.Tensor) -> torch.Tensor:
        x = x._conj() if self.is_conj else x
        return x._neg_view() if self.is_neg else x


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    first, second = a.untyped_storage(), b.untyped_storage()
    if not -second.nbytes() < second.data_ptr() - first.data_ptr() < first.nbytes():
        return False
    unsigned = (Layout.of(x)._replace(is_conj=False, is_neg=False).on(x.untyped_storage()) for x in (a, b))
    ours, theirs = map(as_array, unsigned)
    return np.shares_memory(ours, theirs)
