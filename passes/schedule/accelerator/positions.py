"""The run-time arithmetic that turns the number of a step into a place in the grid."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from twc.dialects.core.access import ceil_divide, row_major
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


def digits(number: Int, counts: Sequence[int]) -> list[Int]:
    """The indices of nested loops with these counts, outermost first, at iteration `number`."""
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


class Position:
    """A core's step `number`, which may lie before the first or after the last."""

    def __init__(self, grid: Grid, core: Sequence[Int], number: Int) -> None:
        self.grid, self.number = grid, tl.evaluated(number)
        found = dict(zip(grid.order, digits(self.number, [grid.counts[d] for d in grid.order]), strict=True))
        self.indices = [found[d] for d in range(len(grid.order))]
        self.tile_numbers = [
            c * count + i for c, count, i in zip(core, grid.counts, self.indices, strict=True)
        ]
        self.starts = [number * size for number, size in zip(self.tile_numbers, grid.tile, strict=True)]
        self.tile = self.counted(grid.order[: grid.loops])
        self.step_in_tile = self.counted(grid.order[grid.loops :])

    def counted(self, dimensions: Sequence[int]) -> Int:
        """The number of this step among those that differ in these dimensions."""
        return dot(
            [self.indices[d] for d in dimensions], row_major([self.grid.counts[d] for d in dimensions])
        )

    def size(self, dimension: int) -> Int:
        extent, size = self.grid.extents[dimension], self.grid.tile[dimension]
        return tl.minimum(size, extent - self.starts[dimension]) if extent % size else size

    def exists(self) -> list[Condition]:
        grid = self.grid
        past_the_end = (
            start < extent
            for start, extent, size, count, cores in zip(
                self.starts, grid.extents, grid.tile, grid.counts, grid.shares, strict=True
            )
            if count * cores > ceil_divide(extent, size)
        )
        return [self.number >= 0, self.number < grid.steps, *past_the_end]
