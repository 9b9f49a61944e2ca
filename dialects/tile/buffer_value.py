"""What a buffer is in Scalar Lang, in the compiler's kernels and in users' alike."""

from collections.abc import Iterator
from typing import NamedTuple

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import INT64
from twc.dialects.tile.buffer_type import Layout
from twc.dialects.vec.builder import FromValues, Vector


class BufferValue(NamedTuple):
    """The vectors never reach the heap unless they are indexed at run time. Strides count elements."""

    layout: Layout
    address: sl.Value
    shape: Vector
    strides: Vector

    @staticmethod
    def of(layout: Layout, address: sl.Value, sizes: Iterator[sl.Value]) -> "BufferValue":
        """Takes one of `sizes` for each `?`."""
        shape = [next(sizes) if size is None else size for size in layout.shape]
        return BufferValue(layout, address, FromValues(shape, INT64), FromValues(layout.strides, INT64))

    @property
    def parameters(self) -> list[sl.Value]:
        """What a call passes for it."""
        return [self.address, *(self.shape[d] for d, size in enumerate(self.layout.shape) if size is None)]
