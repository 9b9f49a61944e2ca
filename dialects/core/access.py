"""Index maps. An access sends a point of an iteration space to a position in a row-major tensor.

Positions are flat, so a reshape changes no access, and a transpose, slice or broadcast is only a choice of
strides.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import INT64, Array
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.literals import record


@record
class Lookup(NamedTuple):
    """Adds `stride` times an index read from data: the element of input `operand` at the same point.

    A negative index counts from the end, and one outside [-size, size) is an error at run time.
    """

    operand: int
    stride: int
    size: int

    def distances(self, indices: Array) -> Array:
        check_indices(indices, self.size)
        return indices.astype(INT64) % self.size * self.stride


@record
class Access(NamedTuple):
    """The position `offset + sum(strides[d] * point[d])`, plus its lookups."""

    strides: tuple[int, ...]
    offset: int = 0
    lookups: tuple[Lookup, ...] = ()

    def span(self, extents: Sequence[int]) -> tuple[int, int]:
        """The lowest and highest positions that it can reach."""
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, extents, strict=True)]
        reaches += [lookup.stride * (lookup.size - 1) for lookup in self.lookups]
        return self.offset + sum(min(r, 0) for r in reaches), self.offset + sum(max(r, 0) for r in reaches)

    def follows(self, stride: int, extents: Sequence[int], dimension: int) -> bool:
        """Whether it reaches only what a dense write with this stride wrote at the same index of `dimension`."""
        period = stride * extents[dimension]
        if self.strides[dimension] != stride:
            return False
        others = [
            (s, e) for d, (s, e) in enumerate(zip(self.strides, extents, strict=True)) if d != dimension
        ]
        others += [(lookup.stride, lookup.size) for lookup in self.lookups]
        # Whatever does not move by whole periods must not carry into this dimension's digit of the position.
        within = [(s, e) for s, e in others if s % period]
        low, high = Access(tuple(s for s, _ in within), self.offset % period).span([e for _, e in within])
        return low >= 0 and high < stride


def ceil_divide(number: int, divisor: int) -> int:
    return -(-number // divisor)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_dense(extents: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the dimensions with a stride reach each of the positions 0, 1, 2, ... exactly once."""
    expected = 1
    for stride, extent in sorted((s, e) for s, e in zip(strides, extents, strict=True) if s and e != 1):
        if stride != expected:
            return False
        expected *= extent
    return True


def strided(flat: Array, extents: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
    """A NumPy view of a flat array. The caller has checked that it stays inside."""
    return np.lib.stride_tricks.as_strided(flat[offset:], extents, [s * flat.itemsize for s in strides])


def check_indices(indices: Array, size: int) -> None:
    if (outside := (indices < -size) | (indices >= size)).any():
        raise ExecutionError(f"index {indices[outside][0]} is outside an axis of size {size}")


def looked_up(lookups: Sequence[Lookup], elements: Sequence[Array]) -> Array:
    """What the lookups add to each position, given each input's elements over the iteration space."""
    total = np.zeros((), INT64)
    for lookup in lookups:
        total = total + lookup.distances(elements[lookup.operand])
    return total


def positions(extents: Sequence[int], strides: Sequence[int], offset: int = 0) -> Array:
    total = np.full(extents, offset, INT64)
    for stride, steps in zip(strides, np.indices(extents, sparse=True), strict=True):
        total += stride * steps
    return total
