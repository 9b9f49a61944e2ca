"""The run-time arithmetic that turns the number of a step into a place in the grid."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from twc.dialects.core.access import ceil_divide, row_major
from twc.dialects.core.sizes import Size, greatest, is_nonnegative, is_static, most_of
from twc.dialects.core.view import dot
from twc.dialects.tile import lang as tl
from twc.dialects.tile.lang import Condition, Int
from twc.passes.schedule.accelerator.grid import Grid


def _quotient(number: Int, divisor: int, limit: int) -> Int:
    """`number // divisor` for a number from 0 to below `limit`, without the slow division."""
    if divisor >= limit:
        return 0
    shift = (limit * divisor).bit_length()
    if isinstance(number, int) or divisor & (divisor - 1) == 0 or limit.bit_length() > 30:
        return number // divisor
    return number * ceil_divide(1 << shift, divisor) // (1 << shift)


def remainder(number: Int, divisor: int, limit: int) -> Int:
    if divisor & (divisor - 1) == 0 and 1 < divisor < limit:
        return number % divisor
    number = tl.evaluated(number) if 1 < divisor < limit else number
    return number - _quotient(number, divisor, limit) * divisor


def within(index: Int, count: int) -> Int:
    """An index that is from 0 to below `count` where it is used. Range analysis sees that only in fixed loops."""
    return tl.minimum(tl.maximum(index, 0), count - 1) if count > 1 else 0


def digits(number: Int, counts: Sequence[int]) -> list[Int]:
    """The indices of nested loops with these counts, outermost first, at iteration `number`."""
    if not is_static(counts):
        *outer, count = counts
        if (rest := math.prod(map(most_of, outer))) == 1:
            return [*(0 for _ in outer), number]
        if isinstance(count, Size):
            quotient, digit = tl.divided(number, tl.as_int(count))
        else:
            quotient = _quotient(number, count, rest * count)
            digit = number - quotient * count
        return [*digits(quotient, outer), digit]
    periods = row_major((1, *counts))
    quotients = [_quotient(number, period, periods[0]) for period in periods]
    return [quotients[i + 1] - quotients[i] * count for i, count in enumerate(counts)]


def guarded(*conditions: Condition) -> Iterator[None]:
    """Yields once, with a block open that runs if all the conditions hold; never if one is known to fail."""
    if all(condition is not False for condition in conditions):
        with ExitStack() as blocks:
            for condition in conditions:
                blocks.enter_context(tl.when(condition))
            yield


class Walk:
    """A grid with the lengths that it has at run time. Each of its numbers is an int or a Size."""

    def __init__(self, grid: Grid, lengths: Sequence[int]) -> None:
        self.grid, self.lengths, self.counts = grid, lengths, list(grid.counts)
        for d, length in enumerate(lengths):
            if isinstance(length, Size) and grid.counts[d] > 1:  # an empty sum still takes a step
                self.counts[d] = greatest(ceil_divide(length, grid.tile[d] * grid.shares[d]), 1)
        self.steps, self.steps_per_tile = math.prod(self.counts), math.prod(self.counts[grid.loops :])
        self.varies = not is_static(lengths)


class Position:
    """A core's step `number`, which may lie before the first or after the last."""

    def __init__(self, walk: Walk, core: Sequence[Int], number: Int) -> None:
        grid = walk.grid
        self.walk, self.grid, self.number = walk, grid, tl.evaluated(number)
        found = dict(zip(grid.order, digits(self.number, [walk.counts[d] for d in grid.order]), strict=True))
        self.indices = [found[d] for d in range(len(grid.order))]
        if walk.varies:
            self.indices = list(map(within, self.indices, grid.counts))
        self.tile_numbers = [
            c * tl.as_int(count) + i for c, count, i in zip(core, walk.counts, self.indices, strict=True)
        ]
        self.starts = [number * size for number, size in zip(self.tile_numbers, grid.tile, strict=True)]
        self.tile = self.counted(grid.order[: grid.loops])
        self.step_in_tile = self.counted(grid.order[grid.loops :])

    def counted(self, dimensions: Sequence[int]) -> Int:
        """The number of this step among those that differ in these dimensions."""
        return dot(
            [self.indices[d] for d in dimensions],
            map(tl.as_int, row_major([self.walk.counts[d] for d in dimensions])),
        )

    def size(self, dimension: int) -> Int:
        extent, size = self.walk.lengths[dimension], self.grid.tile[dimension]
        return (
            tl.minimum(size, tl.as_int(extent) - self.starts[dimension])
            if isinstance(extent, Size) or extent % size
            else size
        )

    def exists(self) -> list[Condition]:
        grid, walk = self.grid, self.walk
        past_the_end = (
            self.starts[d] < tl.as_int(length)
            for d, length in enumerate(walk.lengths[: grid.loops])
            if not is_nonnegative(length - 1 - (walk.counts[d] * grid.shares[d] - 1) * grid.tile[d])
        )
        return [self.number >= 0, self.number < tl.as_int(walk.steps), *past_the_end]
