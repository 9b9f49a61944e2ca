"""The products and computations of one phase, built a part at a time on the tiles that are on chip.

A tile at a ragged edge is computed whole, which keeps sizes static. What lies past the edge is undefined, so
only sums and what could stop the program are cut short.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from twc.dialects.body import Body
from twc.dialects.operations import identity
from twc.dialects.tile import builder as tile
from twc.dialects.tile.builder import Buffer, Int
from twc.dialects.tile.index import scalar_constant
from twc.passes.accelerator.cost_model import Cut
from twc.passes.accelerator.plan import Phase, Task
from twc.passes.accelerator.positions import Position, digits, settled
from twc.passes.accelerator.products import Product, Span
from twc.passes.accelerator.transfers import Transfers, dot
from twc.passes.tile.stages import Ref


def _clamped(size: Int, most: int) -> Int:
    return tile.maximum(tile.minimum(size, most), 0)


class Parts:
    """Making it builds what all the parts of a step share, so that belongs outside their loop."""

    def __init__(
        self,
        phase: Phase,
        cut: Cut,
        position: Position,
        transfers: Transfers,
        locations: Sequence[LocationAttr],
    ) -> None:
        self.phase, self.cut, self.position, self.locations = phase, cut, position, locations
        self.workload, self.grid = transfers.plan.workload, transfers.grid
        self.accumulates = transfers.plan.takes_steps(phase)
        self.steps_done = settled(position.step_in_tile) if self.accumulates else 0
        self.corners = {
            task.index: [self._corner(ref, task, transfers) for ref in task.stage.refs]
            for task in phase.tasks
        }

    def _corner(self, ref: Ref, task: Task, transfers: Transfers) -> Buffer | None:
        if ref.buffer is None:
            return None
        slot = transfers.slot(ref.buffer, self.position)
        offset = slot.offset
        if not ref.buffer.is_input:  # it is on chip whole, so it is entered at the step's place in the sum
            summed = (
                (d, place) for d, place in self.workload.places[task.index].items() if d >= self.grid.loops
            )
            offset += sum(self.position.starts[place] * ref.strides[d] for d, place in summed)
        return Buffer(slot.root, (), (), settled(offset) + ref.offset)

    def run(self, number: Int) -> None:
        starts = [
            index * size for index, size in zip(digits(number, self.cut.counts), self.cut.part, strict=True)
        ]
        for task in self.phase.tasks:
            with tile.at(self.locations[task.index]):
                if self.phase.product:
                    self._multiply(self.phase.product, task, starts)
                else:
                    self._compute(task, starts)

    def _multiply(self, product: Product, task: Task, starts: Sequence[Int]) -> None:
        roles, places = self.workload.roles[task.index], self.workload.places[task.index]
        assert roles is not None

        def measured(span: Span, start: Int, part: int) -> tuple[Int, Span]:
            if span.ragged is not None:
                return _clamped(self.position.size(places[span.ragged]) - start, part), span
            return tile.minimum(span.size - start, part) if span.size % part else part, span

        def view(operand: int, role: int, shape: Sequence[tuple[Int, Span]]) -> Buffer:
            corner, offset = (
                self.corners[task.index][operand],
                dot(starts, [x.strides[role] for x in product.cut]),
            )
            assert corner is not None
            return corner.view([size for size, _ in shape], [span.strides[role] for _, span in shape], offset)

        rows, batch = [(span.size, span) for span in product.rows], len(product.batch)
        column, *sums = list(map(measured, product.cut, starts, self.cut.part))[batch:]
        tile.matmul(
            view(0, 0, [*rows, column]),
            view(1 + roles.streamed, 1, [*rows, *sums]),
            view(2 - roles.streamed, 2, [*sums, column]),
            accumulate=sum(starts[batch + 1 :], self.steps_done) > 0,
        )

    def _compute(self, task: Task, starts: Sequence[Int]) -> None:
        stage, cut, grid = task.stage, self.cut, self.grid
        starts = [
            tile.minimum(start, size - part) if size % part else start
            for start, size, part in zip(starts, cut.sizes, cut.part, strict=True)
        ]
        sizes: list[Int] = [*cut.part, *stage.extents[grid.loops :]]
        may_fail = stage.body.can_trap or any(ref.lookups for ref in stage.inputs)
        for d, place in self.workload.places[task.index].items():
            if d >= grid.loops:
                sizes[d] = self.position.size(place)
            elif may_fail and grid.extents[d] % grid.tile[d]:
                sizes[d] = _clamped(self.position.size(d) - starts[d], cut.part[d])

        def window(ref: Ref, corner: Buffer | None) -> Buffer | SSAValue:
            if corner is None:
                return scalar_constant(0, ref.dtype)
            return corner.view(sizes, ref.strides, dot(starts, ref.strides))

        output, *inputs = map(window, stage.refs, self.corners[task.index])
        assert isinstance(output, Buffer)
        if self.accumulates:
            assert stage.combiner is not None
            with tile.when(tile.equal(self.steps_done, 0)):
                start = scalar_constant(identity(stage.combiner, output.dtype), output.dtype)
                kept = [d for d, stride in enumerate(output.strides) if stride]
                tile.compute(output.pick(kept), [start], Body((output.dtype,)))
        lookups = [ref.lookups for ref in stage.refs]
        tile.compute(output, inputs, stage.body, stage.combiner, accumulate=self.accumulates, lookups=lookups)
