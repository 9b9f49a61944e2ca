"""Builds a schedule as one loop over steps, in which every piece of work appears once:

    for each step:
        load what the next step needs
        for each slice:
            run a part of each phase, on the tile that the phase has reached
        store the tiles that are finished

Conditions switch the pieces on and off at the two ends.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import LocationAttr

from twc.dialects.tile import builder as tile
from twc.dialects.tile.builder import Buffer, Condition, Int
from twc.passes.accelerator.cost_model import Schedule
from twc.passes.accelerator.parts import Parts
from twc.passes.accelerator.positions import Position, digits, guarded, settled, zero_unless
from twc.passes.accelerator.transfers import Transfers


class _Pipeline:
    def __init__(
        self, schedule: Schedule, buffers: Mapping[Any, Buffer], locations: Sequence[LocationAttr]
    ) -> None:
        self.schedule, self.locations = schedule, locations
        self.plan, self.grid = schedule.plan, schedule.plan.grid
        self.transfers = Transfers(self.plan, buffers)

    def build(self) -> None:
        grid = self.grid
        trips = grid.steps + 1 + self.plan.phases[-1].lag * grid.steps_per_tile
        for number in tile.loop(0, grid.cores, parallel=True):
            core = digits(number, grid.shares)
            self.transfers.allocate()
            for trip in range(trips) if grid.steps == 1 else tile.loop(0, trips):
                self._step(core, trip)

    def _step(self, core: Sequence[Int], trip: Int) -> None:
        plan, grid = self.plan, self.grid
        lags = sorted({phase.lag for phase in plan.phases})
        for lag in sorted({stream.lag for stream in plan.streams if stream.is_input}):
            ahead = Position(grid, core, trip - lag * grid.steps_per_tile)
            for _ in guarded(*ahead.exists()):
                self.transfers.load_all(lag, ahead)

        positions = {lag: Position(grid, core, trip - 1 - lag * grid.steps_per_tile) for lag in lags}
        if plan.choice.overlapped:
            self._interleave(positions)
        else:
            self._run_in_turn(positions[0])

        for stream in (stream for stream in plan.streams if stream.kind == "store"):
            position = positions[stream.lag]
            for _ in guarded(*position.exists(), self._ends_tile(position)):
                self.transfers.store(stream, position)

    def _ends_tile(self, position: Position) -> Condition:
        return tile.equal(position.step_in_tile, self.grid.steps_per_tile - 1)

    def _run_in_turn(self, position: Position) -> None:
        """The phases before a split reduction run at a tile's first step, and those after it at the last."""
        for _ in guarded(*position.exists()):
            is_due = tile.equal(position.step_in_tile, 0)
            for phase, cut in zip(self.plan.phases, self.schedule.cuts, strict=True):
                takes_steps = self.plan.takes_steps(phase)
                with tile.when(takes_steps or is_due):
                    parts = Parts(phase, cut, position, self.transfers, self.locations)
                    for number in tile.loop(0, cut.count):
                        parts.run(number)
                if takes_steps:
                    is_due = self._ends_tile(position)

    def _interleave(self, positions: Mapping[int, Position]) -> None:
        """Each phase but a split reduction spreads its parts over all the steps of a tile."""
        slices, work = self.schedule.slices, list[tuple[Parts, Int, Int]]()
        for phase, cut in zip(self.plan.phases, self.schedule.cuts, strict=True):
            position = positions[phase.lag]
            first = 0 if self.plan.takes_steps(phase) else settled(position.step_in_tile * slices)
            turns = zero_unless(position.exists(), cut.count - first)
            work.append((Parts(phase, cut, position, self.transfers, self.locations), first, turns))
        work.sort(key=lambda entry: entry[0].phase.product is None)
        for turn in tile.loop(0, slices):
            for parts, first, turns in work:
                for _ in guarded(turn < turns):
                    parts.run(settled(first + turn))


def build_pipeline(
    schedule: Schedule, buffers: Mapping[Any, Buffer], locations: Sequence[LocationAttr]
) -> None:
    """`buffers` has the start of each of the nest's buffers, and `locations` a location for each stage."""
    _Pipeline(schedule, buffers, locations).build()
