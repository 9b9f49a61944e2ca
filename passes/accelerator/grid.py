"""The tiles of a kernel: how cores share them, and the order in which one core walks its own."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property


def ceil_divide(number: int, divisor: int) -> int:
    return -(-number // divisor)


@cache
def _prime_factors(number: int) -> tuple[int, ...]:
    """Largest first."""
    factor = next((f for f in range(2, number + 1) if number % f == 0), None)
    return () if factor is None else (*_prime_factors(number // factor), factor)


@dataclass(frozen=True)
class Grid:
    """A step is one point of the grid, and a tile all the steps that differ only in the summed dimensions."""

    extents: tuple[int, ...]
    tile: tuple[int, ...]
    order: tuple[int, ...]
    """All dimensions, outermost first; the summed ones are last."""
    loops: int
    """How many dimensions are not summed."""
    shares: tuple[int, ...]
    """The cores along each dimension."""
    counts: tuple[int, ...]
    """A core's steps along each dimension. Those of the last cores may lie past the end."""

    @staticmethod
    def of(extents: tuple[int, ...], tile: tuple[int, ...], order: tuple[int, ...], cores: int) -> "Grid":
        counts, shares = list(map(ceil_divide, extents, tile)), [1] * len(extents)
        for factor in _prime_factors(cores) if order else ():
            d = min(order, key=lambda d: ceil_divide(counts[d], factor) / counts[d])
            shares[d] *= min(factor, counts[d])
            counts[d] = ceil_divide(counts[d], factor)
        whole_order = (*order, *range(len(order), len(extents)))
        return Grid(extents, tile, whole_order, len(order), tuple(shares), tuple(counts))

    @cached_property
    def tiles(self) -> int:
        return math.prod(self.counts[: self.loops])

    @cached_property
    def steps_per_tile(self) -> int:
        return math.prod(self.counts[self.loops :])

    @property
    def cores(self) -> int:
        return math.prod(self.shares)

    @property
    def steps(self) -> int:
        return self.tiles * self.steps_per_tile

    def _count(self, dimensions: Sequence[int]) -> int:
        return math.prod([self.counts[d] for d in dimensions])

    def levels(self, moves: Collection[int]) -> list[int]:
        """The loops, innermost first, across which an input that changes along `moves` could stay on chip."""
        levels, stays = [len(self.order)], True
        for level, d in reversed(list(enumerate(self.order))):
            if self.counts[d] == 1:
                continue
            if d not in moves:
                levels[len(levels) - stays :] = [level]
            stays = d not in moves
        return levels

    def held(self, moves: Collection[int], level: int) -> int:
        """How many of an input's tiles the loops from `level` inwards use."""
        return self._count([d for d in self.order[level:] if d in moves])

    def loads(self, moves: Collection[int], level: int) -> int:
        return self._count(self.order[:level]) * self.held(moves, level)

    def slots(self, moves: Collection[int], level: int) -> int:
        """One more than are held, if others will follow: that one takes the prefetch."""
        return min(self.held(moves, level) + 1, self.loads(moves, level))
