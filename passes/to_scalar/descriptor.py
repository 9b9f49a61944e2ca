"""Buffers as the lowering sees them, and the Scalar Lang loops that walk over them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import DType
from twc.dialects.core.interface import Space
from twc.dialects.tile.buffer_value import BufferValue

Size: TypeAlias = int | sl.Value


class Descriptor(NamedTuple):
    """A buffer with its vectors read out, so that loops can be planned on the sizes that are constant."""

    address: sl.Value
    shape: tuple[Size, ...]
    strides: tuple[int, ...]
    """In elements."""
    dtype: DType
    space: Space

    @staticmethod
    def of(buffer: BufferValue) -> "Descriptor":
        shape = (size if size.constant is None else int(size.constant) for size in buffer.shape)
        strides = (int(stride.constant or 0) for stride in buffer.strides)
        return Descriptor(
            buffer.address, tuple(shape), tuple(strides), buffer.layout.dtype, buffer.layout.space
        )

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)


class Dimension(NamedTuple):
    size: Size
    strides: tuple[int, ...]
    """In bytes, for each buffer."""

    def moved(self, addresses: Sequence[sl.Value], index: Size) -> list[sl.Value]:
        pairs = zip(addresses, self.strides, strict=True)
        return [address + index * stride if stride else address for address, stride in pairs]


def dimensions(shape: Sequence[Size], *strides: Sequence[int]) -> list[Dimension]:
    """Those of more than one step, with neighbours merged where every buffer's strides allow."""
    merged: list[Dimension] = []
    for size, *own in zip(shape, *strides, strict=True):
        if isinstance(size, int) and size == 1:
            continue
        if merged and isinstance(size, int) and merged[-1].strides == tuple(stride * size for stride in own):
            size = merged.pop().size * size
        merged.append(Dimension(size, tuple(own)))
    return merged


def sorted_dimensions(shape: Sequence[Size], *strides: Sequence[int]) -> list[Dimension]:
    """The same after sorting them, outermost first by each buffer's strides in turn, so that more merge."""
    order = sorted(range(len(shape)), key=lambda d: [-abs(own[d]) for own in strides])
    return dimensions([shape[d] for d in order], *([own[d] for d in order] for own in strides))


def walk(
    over: Sequence[Dimension],
    addresses: Sequence[sl.Value],
    carried: tuple[Any, ...],
    body: Callable[..., tuple[Any, ...]],
    unroll: int = 1,
) -> tuple[Any, ...]:
    """Run `body(addresses, *carried)` at each point. Innermost loops are unrolled up to `unroll` points."""
    if not over:
        return body(addresses, *carried)
    outer, *inner = over

    def trip(index: Size, *carried: Any) -> tuple[Any, ...]:
        return walk(inner, outer.moved(addresses, index), carried, body, unroll)

    room = unroll
    for size, _ in inner:
        room = room // size if isinstance(size, int) else 0
    if not isinstance(outer.size, int) or room < 2:
        return sl.Range(0, outer.size, 1, carried, trip)
    copies = max(count for count in range(1, room + 1) if outer.size % count == 0)

    def unrolled(index: Size, *carried: Any) -> tuple[Any, ...]:
        for copy in range(copies):
            carried = trip(index + copy, *carried)
        return carried

    return sl.Range(0, outer.size, copies, carried, unrolled)
