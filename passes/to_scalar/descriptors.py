"""What a buffer is in Scalar Lang: an address, and Vector Lang vectors for a shape or strides with a `?`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import INT64
from twc.dialects.core.view import View
from twc.dialects.tile.buffer_type import Layout
from twc.dialects.vec.builder import FromValues, Read, Vector, unfolded_modify, unfolded_read
from twc.passes.to_scalar.loops import Buffer, Size


class Descriptor(NamedTuple):
    buffer: Buffer
    """What loops and addresses are built from. Each of its run-time numbers is a read of one of the vectors."""
    shape: Vector | None = None
    strides: Vector | None = None


def _row(
    numbers: Sequence[Size], old: Vector | None, *, folds: bool
) -> tuple[Vector | None, tuple[Any, ...]]:
    """The vector of a shape or of strides, and its elements. A slice modifies the vector of its source."""
    if all(isinstance(x, int) for x in numbers):
        return None, tuple(numbers)
    if folds or old is None or len(old) != len(numbers):
        vector = FromValues(numbers, INT64)
    else:
        vector = old
        for axis, number in enumerate(numbers):
            vector = unfolded_modify(vector, axis, number)
    read = Read if folds else unfolded_read
    return vector, tuple(x if isinstance(x, int) else read(vector, axis) for axis, x in enumerate(numbers))


def whole(layout: Layout, address: sl.Value) -> Descriptor:
    """Of a buffer without a `?`."""
    return Descriptor(View(address, layout.dtype, layout.shape, layout.strides, space=layout.space))


def sliced(
    source: Descriptor, layout: Layout, address: sl.Value, numbers: Iterable[sl.Value], *, folds: bool
) -> Descriptor:
    """`numbers` has one for each `?` of the layout. With `folds`, the vectors leave no ops."""
    if layout.is_static:
        return whole(layout, address)
    lengths, distances = layout.filled(x if x.constant is None else int(x.constant) for x in numbers)
    shape, sizes = _row(lengths, source.shape, folds=folds)
    strides, steps = _row(distances, source.strides, folds=folds)
    return Descriptor(View(address, layout.dtype, sizes, steps, space=layout.space), shape, strides)
