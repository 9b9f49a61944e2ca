"""The memories of the reference engine. Every access is checked, whatever its checked bit says."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import BOOL, INT64, UINT8, Array, DType
from twc.dialects.core.errors import ExecutionError
from twc.engines.protocol import SegmentKey, segment_name


class Region(NamedTuple):
    """Bytes at an address. One access stays within one region."""

    name: str
    base: int
    data: Array
    segment: SegmentKey | None = None

    @property
    def is_shared(self) -> bool:
        """Whether all cores can write it."""
        return self.segment is not None and self.segment[0] in ("shared", "output")

    @property
    def holds_constants(self) -> bool:
        return self.segment == ("constants", 0)

    def read(self, address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
        if dtype == BOOL:
            return self._view("read", address, UINT8, shape, strides) != 0
        return self._view("read", address, dtype, shape, strides).copy()

    def write(self, address: int, values: Array, strides: tuple[int, ...]) -> None:
        view = self._view("write", address, values.dtype, values.shape, strides)
        if self.segment and self.segment[0] in ("input", "constants"):
            raise ExecutionError(f"a write to {self.name}, which is read-only")
        if _may_overlap(values.shape, strides, values.itemsize):
            _assign_in_order(view, values)
        else:
            view[...] = values

    def _view(
        self, verb: str, address: int, dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> Array:
        start = address - self.base
        low, high = start, start + dtype.itemsize
        for size, stride in zip(shape, strides, strict=True):
            low, high = low + min(0, (size - 1) * stride), high + max(0, (size - 1) * stride)
        if low < 0 or high > len(self.data):
            raise ExecutionError(
                f"a {verb} of bytes {low} to {high - 1} is outside {self.name}, of {len(self.data)} bytes"
            )
        return np.ndarray(shape, dtype, self.data, start, strides)


def _may_overlap(shape: tuple[int, ...], strides: tuple[int, ...], extent: int) -> bool:
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += (size - 1) * stride
    return False


def _assign_in_order(view: Array, values: Array) -> None:
    """NumPy does not say which of two overlapping elements stays."""
    for index in range(len(view)):
        if view.ndim > 1 and _may_overlap(view.shape[1:], view.strides[1:], view.itemsize):
            _assign_in_order(view[index], values[index])
        else:
            view[index] = values[index]


def run_starts(address: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """The address of each element of a strided block."""
    starts = np.array([address], INT64)
    for size, stride in zip(shape, strides, strict=True):
        starts = (starts[:, None] + np.arange(size) * stride).reshape(-1)
    return starts


class MainMemory:
    # Far enough apart that an access which runs off one segment does not land in another.
    SPACING = 1 << 44

    def __init__(self, segments: Mapping[SegmentKey, Array], bases: Mapping[SegmentKey, int] | None = None):
        """`segments` are uint8, with "shared" first. They lie at `bases`, if those are given."""
        self.bases = bases or {key: index * self.SPACING for index, key in enumerate(segments)}
        regions = [Region(segment_name(*key), self.bases[key], data, key) for key, data in segments.items()]
        self.regions = sorted(regions, key=lambda region: (region.base, len(region.data)))
        # An address belongs to the nearest region, so that a message can say by how much it missed.
        self._borders = [
            (before.base + len(before.data) + after.base) // 2
            for before, after in zip(self.regions, self.regions[1:], strict=False)
        ]

    def region_at(self, address: int) -> Region:
        return self.regions[bisect_right(self._borders, address)]
