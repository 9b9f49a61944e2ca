"""What a buffer is while tile IR is interpreted or packed: a window on a flat NumPy array."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twc.dialects.core.access import Access, Lookup, row_major, strided
from twc.dialects.core.elements import Array
from twc.dialects.core.errors import ExecutionError


class Window(NamedTuple):
    flat: Array
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def of(buffer: "Window | Array") -> "Window":
        if isinstance(buffer, Window):
            return buffer
        return Window(buffer.reshape(-1), buffer.shape, row_major(buffer.shape))

    def check(self, lookups: Sequence[Lookup] = ()) -> None:
        low, high = Access(self.strides, self.offset, tuple(lookups)).span(self.shape)
        if 0 not in self.shape and (low < 0 or high >= self.flat.size):
            raise ExecutionError(
                f"reaches positions {low} to {high} of a buffer of {self.flat.size} elements"
            )

    @property
    def array(self) -> Array:
        self.check()
        return strided(self.flat, self.shape, self.strides, self.offset)


def packed(array: Array, tiles: Sequence[int]) -> Array:
    """The meaning of `tile.pack`, as a view where no padding is needed."""
    padding = [(0, -size % tile) for size, tile in zip(array.shape, tiles, strict=True)]
    if any(after for _, after in padding):
        array = np.pad(array, padding)
    cut = array.reshape(
        [part for size, tile in zip(array.shape, tiles, strict=True) for part in (size // tile, tile)]
    )
    return cut.transpose([*range(0, cut.ndim, 2), *range(1, cut.ndim, 2)])
