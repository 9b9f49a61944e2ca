"""A task's product or computation, built a part at a time on the tiles that are on chip.

A tile at a ragged edge is computed whole, which keeps sizes static. What lies past the edge is undefined, so
only sums and what could stop the program are cut short.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import SSAValue

from twc.dialects.core.body import Body
from twc.dialects.core.operations import identity
from twc.dialects.tile import builder as tile
from twc.dialects.tile.builder import Buffer, Int
from twc.dialects.tile.index import scalar_constant
from twc.passes.kernel.stages import Ref
from twc.passes.schedule.accelerator.cost_model import Cut
from twc.passes.schedule.accelerator.plan import Task
from twc.passes.schedule.accelerator.positions import Position, digits, settled
from twc.passes.schedule.accelerator.products import Product, Span
from twc.passes.schedule.accelerator.transfers import Transfers, dot


def _clamped(size: Int, most: int) -> Int:
    return tile.maximum(tile.minimum(size, most), 0)


class Parts:
    """Making it builds what all the parts of a step share, so that belongs outside their loop."""

    def __init__(
        self, task: Task, cut: Cut, position: Position, transfers: Transfers, location: LocationAttr
    ) -> None:
        self.task, self.cut, self.position, self.location = task, cut, position, location
        self.grid, workload = transfers.grid, transfers.plan.workload
        self.roles, self.places = workload.roles[task.number], workload.places[task.number]
        self.steps_done = settled(position.step_in_tile) if task.steps > 1 else 0
        self.corners = [
            None if ref.buffer is None else self._corner(ref, transfers) for ref in task.stage.refs
        ]

    def _corner(self, ref: Ref, transfers: Transfers) -> Buffer:
        slot = transfers.slot(ref.buffer, self.position)
        offset = slot.offset
        if not ref.buffer.is_input:  # it is on chip whole, so it is entered at the step's place in the sum
            summed = ((d, place) for d, place in self.places.items() if d >= self.grid.loops)
            offset += sum(self.position.starts[place] * ref.strides[d] for d, place in summed)
        return Buffer(slot.root, (), (), settled(offset) + ref.offset)

    def run(self, number: Int) -> None:
        starts = [
            index * size for index, size in zip(digits(number, self.cut.counts), self.cut.part, strict=True)
        ]
        with tile.at(self.location):
            if self.task.product:
                self._multiply(self.task.product, starts)
            else:
                self._compute(starts)

    def _multiply(self, product: Product, starts: Sequence[Int]) -> None:
        roles, places = self.roles, self.places
        assert roles is not None

        def measured(span: Span, start: Int, part: int) -> tuple[Int, Span]:
            if span.ragged is not None:
                return _clamped(self.position.size(places[span.ragged]) - start, part), span
            return tile.minimum(span.size - start, part) if span.size % part else part, span

        def view(operand: int, role: int, shape: Sequence[tuple[Int, Span]]) -> Buffer:
            corner, offset = (
                self.corners[operand],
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

    def _compute(self, starts: Sequence[Int]) -> None:
        stage, cut, grid, accumulates = self.task.stage, self.cut, self.grid, self.task.steps > 1
        starts = [
            tile.minimum(start, size - part) if size % part else start
            for start, size, part in zip(starts, cut.sizes, cut.part, strict=True)
        ]
        sizes: list[Int] = list(cut.part)
        may_fail = stage.body.can_trap or any(ref.lookups for ref in stage.inputs)
        for d, place in self.places.items():
            if d >= grid.loops:
                sizes[d] = self.position.size(place)
            elif may_fail and grid.extents[d] % grid.tile[d]:
                sizes[d] = _clamped(self.position.size(d) - starts[d], cut.part[d])

        def window(ref: Ref, corner: Buffer | None) -> Buffer | SSAValue:
            if corner is None:
                return scalar_constant(0, ref.dtype)
            return corner.view(sizes, ref.strides, dot(starts, ref.strides))

        output, *inputs = map(window, stage.refs, self.corners)
        assert isinstance(output, Buffer)
        if accumulates:
            assert stage.combiner is not None
            with tile.when(tile.equal(self.steps_done, 0)):
                start = scalar_constant(identity(stage.combiner, output.dtype), output.dtype)
                kept = [d for d, stride in enumerate(output.strides) if stride]
                tile.compute(output.pick(kept), [start], Body((output.dtype,)))
        lookups = [ref.lookups for ref in stage.refs]
        tile.compute(output, inputs, stage.body, stage.combiner, accumulate=accumulates, lookups=lookups)
