"""How a tile of a strided ref lies on chip, and what it costs to move it there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from twc.dialects.core.access import Access
from twc.dialects.core.memo import per_compilation
from twc.dialects.opcode.timing import DMA_DIMENSIONS, transfer_cycles
from twc.dialects.target.description import Target

_WIDEST_GAP = 4
"""A box takes in the gaps of a stride only up to this many times its length."""


class Axis(NamedTuple):
    """One dimension of the copy. Several of the ref's dimensions may move along it, as windows do."""

    length: int
    unit: int
    """Its stride in main memory."""
    moves: tuple[tuple[int, int], ...]
    """Each dimension of the ref that moves along it, and by how many places a step."""


class Box(NamedTuple):
    """A dense block that holds a tile. Its first axis is the innermost."""

    axes: tuple[Axis, ...]
    strides: tuple[int, ...]
    """On chip, for each dimension of the ref."""
    origin: int
    """Where the tile's first point is, which is not 0 if the ref runs backwards."""
    size: int


@per_compilation
def box_of(
    strides: tuple[int, ...], extents: tuple[int, ...], inner: tuple[int, ...] = (), gap: int | None = None
) -> Box:
    """The dimensions `inner` come innermost and run forwards; the others keep their order in main memory.

    Without `gap`, every point has a place of its own. With it, overlapping windows share their places, and
    runs that lie at most `gap` elements apart are copied as one.
    """
    rest = sorted((d for d, s in enumerate(strides) if s and d not in inner), key=lambda d: abs(strides[d]))
    axes = [Axis(1, 1, ())] if gap and not inner else []
    for d in (d for d in (*inner, *rest) if extents[d] > 1):
        for position, (length, unit, moves) in enumerate(axes if gap is not None else ()):
            step, left = divmod(strides[d], unit)
            reach = min(length + (gap or 0), length * _WIDEST_GAP) if unit == 1 else length
            if not left and abs(step) <= reach:
                axes[position] = Axis(length + abs(step) * (extents[d] - 1), unit, (*moves, (d, step)))
                break
        else:
            unit = strides[d] if d in inner else abs(strides[d])
            axes.append(Axis(extents[d], unit, ((d, 1 if unit == strides[d] else -1),)))

    on_chip, size = [0] * len(strides), 1
    for axis in axes:
        for d, step in axis.moves:
            on_chip[d] = step * size
        size *= axis.length
    origin = -Access(tuple(on_chip)).span(extents)[0]
    return Box(tuple(axis for axis in axes if axis.moves), tuple(on_chip), origin, size)


class Transfer(NamedTuple):
    cycles: float
    opcodes: int


def transfer_of(axes: Sequence[tuple[int, int]], itemsize: int, target: Target) -> Transfer:
    """The cost of copying a dense block with these lengths and strides in main memory, innermost first."""
    assert target.dma is not None
    lengths, end = [1], 1
    for length, unit in axes:
        if unit == end:
            lengths[-1] *= length
        else:
            lengths.append(length)
        end = unit * length
    run, *counts = lengths
    bus = target.dma.burst_bytes, target.cores, target.dma.bytes_per_cycle
    cycles = transfer_cycles(math.prod(counts), run * itemsize, *bus)
    return Transfer(cycles, math.prod(sorted(counts)[:-DMA_DIMENSIONS]))


@per_compilation
def read_on_chip(
    read: Access,
    extents: tuple[int, ...],
    write: Access,
    written: tuple[int, ...],
    strides: tuple[int, ...],
    shared: int,
) -> Access | None:
    """Where a later stage finds a result that lies on chip with `strides`; None if that is not strided.

    The first `shared` dimensions are the two stages' common loops. The others are read off as the digits of
    positions, in the number system of the strides of `write`.
    """
    places: list[tuple[int, int, int]] = []  # stride in main memory, extent and stride on chip
    own = zip(write.strides[shared:], written[shared:], strides[shared:], strict=True)
    for stride, extent, on_chip in sorted(place for place in own if place[0] and place[1] > 1):
        if places and (stride, on_chip) == (places[-1][0] * places[-1][1], places[-1][2] * places[-1][1]):
            places[-1] = (places[-1][0], places[-1][1] * extent, places[-1][2])
        else:
            places.append((stride, extent, on_chip))
    if read.strides[:shared] != write.strides[:shared] or any(stride < 0 for stride, _, _ in places):
        return None

    positions = [read.offset - write.offset, *read.strides[shared:], *(x.stride for x in read.lookups)]
    lengths = [*extents[shared:], *(lookup.size for lookup in read.lookups)]
    moved = [0] * len(positions)
    for stride, extent, on_chip in reversed(places):
        digits = [abs(position) // stride * (1 if position > 0 else -1) for position in positions]
        low, high = Access(tuple(digits[1:]), digits[0]).span(lengths)
        if low < 0 or high >= extent:
            return None
        positions = [position - digit * stride for position, digit in zip(positions, digits, strict=True)]
        moved = [total + digit * on_chip for total, digit in zip(moved, digits, strict=True)]
    if any(positions):
        return None
    offset, *steps = moved
    count = len(extents) - shared
    lookups = (x._replace(stride=step) for x, step in zip(read.lookups, steps[count:], strict=True))
    return Access((*strides[:shared], *steps[:count]), offset, tuple(lookups))
