"""Index maps. An access sends a point of an iteration space to a position in a row-major tensor.

Positions are flat, so a reshape changes no access, and a transpose, slice or broadcast is only a choice of
strides.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.literals import record
from twc.dialects.core.sizes import Size


@record
class Lookup(NamedTuple):
    """Adds `stride` times an index read from data: the element of input `operand` at the same point.

    A negative index counts from the end, and one outside [-size, size) is an error at run time.
    """

    operand: int
    stride: int
    size: int


@record
class Access(NamedTuple):
    """The position `offset + sum(strides[d] * point[d])`, plus its lookups: a view as structured ops print it."""

    strides: tuple[int | Size, ...]
    offset: int | Size = 0
    lookups: tuple[Lookup, ...] = ()


def ceil_divide(number: int, divisor: int) -> int:
    return -(-number // divisor)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def check_indices(indices: Array, size: int) -> None:
    if (outside := (indices < -size) | (indices >= size)).any():
        raise ExecutionError(f"index {indices[outside][0]} is outside an axis of size {size}")
