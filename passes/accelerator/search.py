"""Finds the units, tile sizes and loop order for a nest that the cost model likes best.

Dimensions that play one role grow together, along a ladder of sizes. The search climbs all ladders in turn
from the smallest tile, and then trades one against another until no neighbour is faster.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from twc.dialects.target import Target
from twc.passes.accelerator.cost_model import Schedule, schedule_of
from twc.passes.accelerator.grid import ceil_divide
from twc.passes.accelerator.plan import Choice, Plan
from twc.passes.accelerator.workload import Workload, workloads
from twc.passes.tile.stages import Nest

_RUNG_RATIO = 1.35
_LEAST_GAIN = 0.998
"""A neighbour must be faster by this factor, which ends the search early on a plateau."""


@cache
def _sizes(extent: int, granule: int) -> tuple[int, ...]:
    """Tile sizes in whole granules that waste little in the last tile, after a few below one granule."""
    units = ceil_divide(extent, granule)
    few = range(1, math.isqrt(units) + 2)
    rungs: dict[int, list[int]] = {}
    for size in {ceil_divide(units, count) for count in few} | {size for size in few if size <= units}:
        rungs.setdefault(int(math.log(size, _RUNG_RATIO)), []).append(size)
    chosen = (min(rung, key=lambda n: (ceil_divide(units, n) * n, -(n & -n), -n)) for rung in rungs.values())
    small = (granule >> shift for shift in range(1, granule.bit_length()))
    return tuple(sorted({min(size, extent) for size in (*small, *(n * granule for n in chosen))} | {extent}))


class _Ladder(NamedTuple):
    dimensions: tuple[int, ...]
    rungs: tuple[tuple[int, ...], ...]
    start: int
    """The rung of one granule."""


def _ladder(dimensions: Sequence[int], extents: Sequence[int], granules: Sequence[int]) -> _Ladder:
    """Each dimension, innermost first, grows to its full extent before the next one starts."""
    rungs = [(1,) * len(dimensions)]
    for position, d in enumerate(dimensions):
        last = rungs[-1]
        rungs += [
            (*last[:position], size, *last[position + 1 :]) for size in _sizes(extents[d], granules[d])[1:]
        ]
    first = min(extents[dimensions[0]], granules[dimensions[0]])
    return _Ladder(
        tuple(dimensions), tuple(rungs), next(i for i, rung in enumerate(rungs) if rung[0] >= first)
    )


class _Point(NamedTuple):
    rungs: tuple[int, ...]
    order: int
    unfolded: bool
    overlapped: bool


class _Search:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.tried: dict[_Point, Schedule | None] = {}
        target, stages = workload.target, workload.nest.stages
        loops, summed = (
            range(len(workload.nest.loops)),
            range(len(workload.nest.loops), len(workload.extents)),
        )

        granules = [1] * len(workload.extents)
        for stage, places in zip(stages, workload.places, strict=True):
            for d, place in places.items():
                if any(ref.strides[d] == 1 for ref in stage.refs):
                    granules[place] = target.lanes
        groups = [(d,) for d in reversed(loops)] + [tuple(reversed(summed))]
        self.orders = [tuple(loops), (*loops[-1:], *loops[:-1])]
        if workload.split is not None and (roles := workload.roles[workload.split]):
            assert target.matrix is not None
            places = workload.places[workload.split]
            rows, column, sums, batch = (tuple(places[d] for d in own if d in places) for own in roles[1:])
            granules[sums[0]] = target.matrix.rows
            for d in column:
                granules[d] = target.matrix.columns
            groups = [rows, column, sums[:1], sums[1:], batch]
            others = tuple(d for d in loops if d not in (*rows, *column, *batch))
            outer, rows = (*others, *batch[::-1]), rows[::-1]
            self.orders = [(*outer, *rows, *column), (*outer, *column, *rows)]
        self.ladders = [_ladder(group, workload.extents, granules) for group in groups if group]

    def plan(self, point: _Point) -> Plan:
        tile = [1] * len(self.workload.extents)
        for ladder, rung in zip(self.ladders, point.rungs, strict=True):
            for d, size in zip(ladder.dimensions, ladder.rungs[rung], strict=True):
                tile[d] = size
        return Plan(
            self.workload, Choice(tuple(tile), self.orders[point.order], point.unfolded, point.overlapped)
        )

    def cycles(self, point: _Point) -> float:
        if point not in self.tried:
            plan = self.plan(point)
            self.tried[point] = schedule_of(plan) if plan.fits else None
        schedule = self.tried[point]
        return schedule.cycles if schedule else math.inf

    def moved(self, point: _Point, *moves: tuple[int, int]) -> _Point:
        rungs = list(point.rungs)
        for ladder, steps in moves:
            rungs[ladder] = min(max(rungs[ladder] + steps, 0), len(self.ladders[ladder].rungs) - 1)
        return point._replace(rungs=tuple(rungs))

    def neighbours(self, point: _Point) -> Iterator[_Point]:
        ladders = range(len(self.ladders))
        if self.orders[0] != self.orders[1]:
            yield point._replace(order=1 - point.order)
        for steps, ladder in itertools.product((1, -1, 2, -2), ladders):
            yield self.moved(point, (ladder, steps))
        for (up, down), (grown, shrunk) in itertools.product(
            ((1, -1), (1, -2), (2, -2)), itertools.permutations(ladders, 2)
        ):
            if point.rungs[grown] < len(self.ladders[grown].rungs) - 1 and point.rungs[shrunk]:
                yield self.moved(point, (grown, up), (shrunk, down))

    def start(self, unfolded: bool, overlapped: bool) -> _Point:
        """One granule of each dimension, or less if that does not fit."""
        point = _Point(tuple(ladder.start for ladder in self.ladders), 0, unfolded, overlapped)
        while self.cycles(point) == math.inf and any(point.rungs):
            point = self.moved(point, *((ladder, -1) for ladder in range(len(self.ladders))))
        return point

    def climb(self, point: _Point) -> _Point:
        growing = list(range(len(self.ladders))) if self.cycles(point) < math.inf else []
        while growing:
            for ladder in list(growing):
                if self.cycles(grown := self.moved(point, (ladder, 2))) < self.cycles(point):
                    point = grown
                else:
                    growing.remove(ladder)
        while (limit := self.cycles(point) * _LEAST_GAIN) < math.inf:
            if (better := next((x for x in self.neighbours(point) if self.cycles(x) < limit), None)) is None:
                break
            point = better
        return point

    def best(self) -> Schedule | None:
        has_matrix = any(self.workload.roles)
        foldings = (False, True) if _can_unfold(self.workload.nest) else (True,)
        point = min((self.climb(self.start(unfolded, has_matrix)) for unfolded in foldings), key=self.cycles)
        if has_matrix and (schedule := self.tried[point]) is None:
            point = min((self.climb(self.start(unfolded, False)) for unfolded in foldings), key=self.cycles)
        elif has_matrix and _lacks_accumulators(schedule):
            point = min(point, self.climb(point._replace(overlapped=False)), key=self.cycles)
        return self.tried[point]


def _lacks_accumulators(schedule: Schedule) -> bool:
    """Whether tiles of twice the size might be worth more than overlap."""
    return schedule.cycles > 1.25 * schedule.plan.workload.fewest_cycles


def _can_unfold(nest: Nest) -> bool:
    """Whether `Choice.unfolded` matters: an input has lookups, windows or gaps."""
    for stage in nest.stages:
        for ref in stage.inputs:
            moving = [(abs(s), e) for s, e in zip(ref.strides, stage.extents, strict=True) if s and e > 1]
            overlaps = ref.footprint(stage.extents) < math.prod(extent for _, extent in moving)
            if ref.lookups or overlaps or (moving and min(moving)[0] > 1):
                return True
    return False


@lru_cache(maxsize=1024)
def best_schedule(nest: Nest, target: Target) -> Schedule | None:
    """The fastest way found to run an anonymous nest, or None if its stages do not fit on chip together."""
    best: Schedule | None = None
    for workload in sorted(workloads(nest, target), key=lambda workload: workload.fewest_cycles):
        if best is None or workload.fewest_cycles < best.cycles:
            found = _Search(workload).best()
            best = found if found and (best is None or found.cycles < best.cycles) else best
    return best


def smallest_plan(nest: Nest, target: Target) -> Plan:
    """The plan that needs least memory, for saying what a machine lacks."""
    search = _Search(Workload(nest, (None,) * len(nest.stages), target))
    return search.plan(_Point((0,) * len(search.ladders), 0, unfolded=True, overlapped=False))
