"""The loops of one tile of a contraction on a CPU: blocks of the sum, panels of the rhs, register blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twc.dialects.access import row_major
from twc.dialects.target import Target
from twc.dialects.tile import builder as tile
from twc.dialects.tile.buffer_type import layout_of
from twc.passes.tile.cache_model import depth_block
from twc.passes.tile.kernels import window
from twc.passes.tile.product_plan import ProductPlan
from twc.passes.tile.stages import Stage


def points(extents: Sequence[int]) -> Iterator[tuple[tile.Int, ...]]:
    """A nest of loops with steps of one."""
    if not extents:
        yield ()
        return
    for index in tile.loop(0, extents[0]):
        for rest in points(extents[1:]):
            yield (index, *rest)


def _static(buffer: tile.Buffer) -> list[int]:
    return [size for size in buffer.shape if isinstance(size, int)]


def _merged_rows(output: tile.Buffer, lhs: tile.Buffer) -> tuple[tile.Buffer, tile.Buffer]:
    """Rows that the nest keeps apart may still be one dimension within a tile."""
    for d in reversed(range(len(output.shape) - 2)):
        height, rows = _static(output)[d : d + 2]
        if rows == 1 or height == 1 or all(x.strides[d] == x.strides[d + 1] * rows for x in (output, lhs)):
            dropped = d + 1 if rows == 1 else d
            output, lhs = (
                x.view(
                    (*x.shape[:d], height * rows, *x.shape[d + 2 :]),
                    x.strides[:dropped] + x.strides[dropped + 1 :],
                )
                for x in (output, lhs)
            )
    return output, lhs


@dataclass
class ProductTiles:
    stage: Stage
    plan: ProductPlan
    rhs_is_constant: bool
    target: Target

    def __post_init__(self) -> None:
        self.cut, self.block, _ = depth_block(self.stage, self.plan, self.target)
        self.depths = [self.stage.extents[d] for d in self.plan.summed]

    def build(self, starts: Sequence[tile.Int], output: tile.Buffer, inputs: Sequence[tile.Buffer]) -> None:
        """For the tile whose corner in the stage's space is `starts`, given the windows on it."""
        plan, extents = self.plan, _static(output)
        output = output.pick((*plan.outer, *plan.rows, plan.columns))
        lhs = inputs[1 - plan.rhs].pick((*plan.outer, *plan.rows, *plan.summed))
        rhs = inputs[plan.rhs].pick((*plan.outer, *plan.summed, plan.columns))
        for outer in points([extents[d] for d in plan.outer]):
            out, left = output[outer], lhs[outer]
            if not plan.rows:
                out, left = (x.view((1, *x.shape), (0, *x.strides)) for x in (out, left))
            out, left = _merged_rows(out, left)
            corner = [starts[d] + index for d, index in zip(plan.outer, outer, strict=True)]
            self._build_matrix(out, left, rhs[outer], corner, starts[plan.columns])

    def _build_matrix(
        self,
        output: tile.Buffer,
        lhs: tile.Buffer,
        rhs: tile.Buffer,
        corner: list[tile.Int],
        first_column: tile.Int,
    ) -> None:
        every_row = (slice(None),) * (len(output.shape) - 1)
        for steps in points(self.depths[: self.cut]):
            for start, depth in tile.tiles(self.depths[self.cut], self.block):
                block = (*steps, slice(start, start + depth))
                is_later = sum(steps, start) > 0
                for column, width in tile.tiles(_static(output)[-1], self.plan.panel):
                    columns = slice(column, column + width)
                    if self.rhs_is_constant:
                        panel = self._packed(corner, (*steps, start // self.block), first_column + column)
                        panel = panel.view((depth, *panel.shape[1:-1], width), panel.strides)
                    else:
                        inner = (slice(None),) * (len(self.depths) - self.cut - 1)
                        panel = self._staged(rhs[(*block, *inner, columns)], output)
                    self._build_panel(
                        output[(*every_row, columns)], lhs[(*every_row, *block)], panel, is_later
                    )

    def _packed(self, corner: list[tile.Int], block: Sequence[tile.Int], column: tile.Int) -> tile.Buffer:
        """A panel of the constant rhs, which is laid out in the order that the loops reach the panels."""
        plan, rhs = self.plan, self.stage.inputs[self.plan.rhs]
        moving = [i for i, d in enumerate(plan.outer) if rhs.strides[d]]
        dimensions = (*(plan.outer[i] for i in moving), *plan.summed, plan.columns)
        inner = self.depths[self.cut + 1 :]
        units = (1,) * (len(moving) + self.cut)
        width = min(plan.panel, self.stage.extents[plan.columns])
        packed = tile.pack(
            window(rhs, self.stage.extents).pick(dimensions), (*units, self.block, *inner, width)
        )
        numbers = (*(corner[i] for i in moving), *block, *(0 for _ in inner), column // plan.panel)
        return packed[(*numbers, *(0 for _ in units))]

    def _staged(self, panel: tile.Buffer, output: tile.Buffer) -> tile.Buffer:
        """A contiguous copy of a panel, unless it is contiguous already or too few rows would use the copy."""
        shape, rows = _static(panel), math.prod(_static(output)[:-1])
        if panel.strides == row_major(shape) or (panel.strides[-1] == 1 and rows <= 2 * self.plan.most_rows):
            return panel
        staged = tile.alloc(shape, panel.dtype)
        tile.copy(staged, panel)
        return staged

    def _build_panel(
        self, output: tile.Buffer, lhs: tile.Buffer, panel: tile.Buffer, is_later: tile.Condition
    ) -> None:
        *row_loops, rows, _ = _static(output)
        height = self.plan.block_rows(rows)
        counts = [*row_loops, math.ceil(rows / height)]
        for outer in points(row_loops):
            for row, size in tile.tiles(rows, height):
                number = sum(
                    i * step for i, step in zip((*outer, row // height), row_major(counts), strict=True)
                )
                key = (*outer, slice(row, row + size))
                tile.matmul(
                    output[key], lhs[key], panel, is_later, self._next_panel(panel, number, math.prod(counts))
                )

    def _next_panel(self, panel: tile.Buffer, number: tile.Int, count: int) -> list[tile.Buffer]:
        """The share of the following packed panel that register block `number` of `count` prefetches."""
        if not self.rhs_is_constant:
            return []
        shape, width = _static(panel)[:-1], panel.strides[-2]
        size, total = self.block * panel.strides[0], layout_of(panel.root).size
        line = self.target.cache.line_bytes // panel.dtype.itemsize
        streams = math.ceil(width / line / count)
        step = math.ceil(width / count / streams)
        share = math.prod(shape) * step
        strides = [step * stride for stride in row_major(shape)]
        ahead = [panel.view(shape, strides, size + (number * streams + i) * share) for i in range(streams)]
        return [
            x for x in ahead if size < total and not (isinstance(x.offset, int) and x.offset + share > total)
        ]
