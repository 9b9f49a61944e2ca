"""Builds a schedule as one loop over steps, in which every piece of work appears once:

    for each step:
        load what the next step needs
        for each slice:
            run a part of each phase, on the tile that the phase has reached
        store the tiles that are finished

Conditions switch the pieces on and off at the two ends. A tile at a ragged edge is computed whole, and only
its transfers and its sums are cut short.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from twc.dialects.body import Body
from twc.dialects.operations import identity
from twc.dialects.tile import builder as tile
from twc.dialects.tile.builder import Buffer, Condition, Int
from twc.dialects.tile.index import scalar_constant
from twc.passes.accelerator.cost_model import Cut, Schedule
from twc.passes.accelerator.plan import Phase, Task
from twc.passes.accelerator.positions import Position, digits, guarded
from twc.passes.accelerator.products import Span
from twc.passes.accelerator.transfers import Transfers, dot
from twc.passes.tile.stages import Ref


def _clamped(size: Int, most: int) -> Int:
    return tile.maximum(tile.minimum(size, most), 0)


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
                    for number in tile.loop(0, cut.count):
                        self._run_part(phase, cut, position, number)
                if takes_steps:
                    is_due = self._ends_tile(position)

    def _interleave(self, positions: Mapping[int, Position]) -> None:
        """Each phase but a split reduction spreads its parts over all the steps of a tile."""
        slices = self.schedule.slices
        work = sorted(zip(self.plan.phases, self.schedule.cuts, strict=True), key=lambda x: not x[0].product)
        exists = {lag: position.exists() for lag, position in positions.items()}
        for turn in tile.loop(0, slices):
            for phase, cut in work:
                position, number, turns = positions[phase.lag], turn, slices
                if not self.plan.takes_steps(phase):
                    number, turns = position.step_in_tile * slices + turn, slices * self.grid.steps_per_tile
                for _ in guarded(*exists[phase.lag], cut.count == turns or number < cut.count):
                    self._run_part(phase, cut, position, number)

    def _run_part(self, phase: Phase, cut: Cut, position: Position, number: Int) -> None:
        starts = [index * size for index, size in zip(digits(number, cut.counts), cut.part, strict=True)]
        for task in phase.tasks:
            with tile.at(self.locations[task.index]):
                (self._multiply if phase.product else self._compute)(phase, task, cut, starts, position)

    def _corner(self, ref: Ref, task: Task, position: Position) -> Buffer:
        """A result that is on chip whole is entered at the step's place in the reduction."""
        offset: Int = ref.offset
        if not ref.buffer.is_input:
            places = self.plan.workload.places[task.index].items()
            offset += sum(
                position.starts[place] * ref.strides[d] for d, place in places if place >= self.grid.loops
            )
        return self.transfers.slot(ref.buffer, position).view((), (), offset)

    def _multiply(
        self, phase: Phase, task: Task, cut: Cut, starts: Sequence[Int], position: Position
    ) -> None:
        product, roles = phase.product, self.plan.workload.roles[task.index]
        assert product is not None and roles is not None
        places, spans = self.plan.workload.places[task.index], product.cut

        def length(span: Span, start: Int, part: int) -> Int:
            if span.ragged is not None:
                return _clamped(position.size(places[span.ragged]) - start, part)
            return tile.minimum(span.size - start, part) if span.size % part else part

        lengths = list(map(length, spans, starts, cut.part))
        first_sum = len(spans) - len(product.sums)
        rows = [(span.size, span) for span in product.rows]
        column, *sums = list(zip(lengths, spans, strict=True))[first_sum - 1 :]
        refs = (task.stage.output, task.stage.inputs[roles.streamed], task.stage.inputs[1 - roles.streamed])
        out, lhs, rhs = (
            self._corner(ref, task, position).view(
                [size for size, _ in shape],
                [span.strides[i] for _, span in shape],
                dot(starts, [span.strides[i] for span in spans]),
            )
            for i, (ref, shape) in enumerate(
                zip(refs, ([*rows, column], rows + sums, [*sums, column]), strict=True)
            )
        )
        done = sum(starts[first_sum:], position.step_in_tile if self.plan.takes_steps(phase) else 0)
        tile.matmul(out, lhs, rhs, accumulate=done > 0)

    def _compute(self, phase: Phase, task: Task, cut: Cut, starts: Sequence[Int], position: Position) -> None:
        stage, loops = task.stage, self.grid.loops
        starts = [
            tile.minimum(start, size - part) if size % part else start
            for start, size, part in zip(starts, cut.sizes, cut.part, strict=True)
        ]
        sizes: list[Int] = [*cut.part, *stage.extents[loops:]]
        # What lies past a ragged edge is undefined, so it must neither be summed nor stop the program.
        may_fail = stage.body.can_trap or any(ref.lookups for ref in stage.inputs)
        for d, place in self.plan.workload.places[task.index].items():
            if d >= loops:
                sizes[d] = position.size(place)
            elif may_fail and self.grid.extents[d] % self.grid.tile[d]:
                sizes[d] = _clamped(position.size(d) - starts[d], cut.part[d])

        def window(ref: Ref) -> Buffer:
            return self._corner(ref, task, position).view(sizes, ref.strides, dot(starts, ref.strides))

        output, accumulates = window(stage.output), self.plan.takes_steps(phase)
        inputs: list[Buffer | SSAValue] = [
            scalar_constant(0, ref.dtype) if ref.buffer is None else window(ref) for ref in stage.inputs
        ]
        if accumulates:
            assert stage.combiner is not None
            with tile.when(tile.equal(position.step_in_tile, 0)):
                start = scalar_constant(identity(stage.combiner, output.dtype), output.dtype)
                kept = [d for d, stride in enumerate(output.strides) if stride]
                tile.compute(output.pick(kept), [start], Body((output.dtype,)))
        lookups = [ref.lookups for ref in stage.refs]
        tile.compute(output, inputs, stage.body, stage.combiner, accumulate=accumulates, lookups=lookups)


def build_pipeline(
    schedule: Schedule, buffers: Mapping[Any, Buffer], locations: Sequence[LocationAttr]
) -> None:
    """`buffers` has the start of each of the nest's buffers, and `locations` a location for each stage."""
    _Pipeline(schedule, buffers, locations).build()
