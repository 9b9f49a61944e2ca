"""The tiles of a kernel: how cores share them, and the order in which one core walks its own."""

import math
from typing import NamedTuple

from twc.dialects.core.access import ceil_divide
from twc.dialects.core.memo import per_compilation


@per_compilation
def _prime_factors(number: int) -> tuple[int, ...]:
    """Largest first."""
    factor = next((f for f in range(2, number + 1) if number % f == 0), None)
    return () if factor is None else (*_prime_factors(number // factor), factor)


class Residence(NamedTuple):
    """An input keeps its tiles on chip for the grid's loops from `level` inwards."""

    level: int
    loads: int
    slots: int
    """The tiles that it keeps, plus one to prefetch into if other tiles will follow."""


class Grid:
    """A step is one point of the grid, and a tile all the steps that differ only in the summed dimensions.

    Those are the dimensions after the ones that `order` lists, outermost first.
    """

    def __init__(
        self, extents: tuple[int, ...], tile: tuple[int, ...], order: tuple[int, ...], cores: int
    ) -> None:
        self.extents, self.tile, self.loops = extents, tile, len(order)
        self.order = (*order, *range(len(order), len(extents)))
        counts, shares = list(map(ceil_divide, extents, tile)), [1] * len(extents)
        for factor in _prime_factors(cores) if order else ():
            d = min(order, key=lambda d: ceil_divide(counts[d], factor) / counts[d])
            shares[d] *= min(factor, counts[d])
            counts[d] = ceil_divide(counts[d], factor)
        self.shares = shares
        """The cores along each dimension."""
        self.counts = counts
        """A core's steps along each dimension. Those of the last cores may lie past the end."""
        self.fullness = [n / (t * c * s) for n, t, c, s in zip(extents, tile, counts, shares, strict=True)]
        """How much of its tiles each dimension fills."""
        self.cores, self.steps = math.prod(shares), math.prod(counts)
        self.tiles = math.prod(counts[: self.loops])
        self.steps_per_tile = self.steps // self.tiles

    @per_compilation
    def residences(self, moves: frozenset[int]) -> list[Residence]:
        """The choices, from the least memory to the fewest loads, for an input that changes along `moves`."""
        found = [Residence(len(self.order), self.steps, min(2, self.steps))]
        outer, kept, stays = self.steps, 1, True
        for level in reversed(range(len(self.order))):
            if (count := self.counts[self.order[level]]) == 1:
                continue
            outer //= count
            if self.order[level] in moves:
                kept, stays = kept * count, False
            else:  # a choice that loads less with the same memory replaces the previous one
                found[len(found) - stays :] = [Residence(level, outer * kept, kept + (outer > 1))]
                stays = True
        return found


grid_of = per_compilation(Grid)
"""Many plans have one grid."""
