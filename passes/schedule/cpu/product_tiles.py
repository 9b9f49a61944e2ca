"""The loops of one tile of a contraction on a CPU: blocks of the sum, groups of panels, register blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twc.dialects.core.access import row_major
from twc.dialects.target.description import Target
from twc.dialects.tile import builder as tile
from twc.passes.kernel.stages import Stage
from twc.passes.schedule.cpu.panels import constant_panel, next_panel, tile_panels, widened_rows
from twc.passes.schedule.cpu.product_plan import ProductPlan, blocking
from twc.passes.schedule.cpu.transposes import static_shape


def _merged_rows(output: tile.Buffer, lhs: tile.Buffer) -> tuple[tile.Buffer, tile.Buffer]:
    """Rows that the nest keeps apart may still be one dimension within a tile."""
    for d in reversed(range(len(output.shape) - 2)):
        height, rows = static_shape(output)[d : d + 2]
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


def _each_block(blocks: Sequence[tuple[int, int]]) -> Iterator[tuple[tile.Int, slice]]:
    """A loop for each (count, height), which gives each block's number and its rows."""
    first_block = first_row = 0
    for count, height in blocks:
        for (block,) in tile.points([count]):
            row = first_row + block * height
            yield first_block + block, slice(row, row + height)
        first_block, first_row = first_block + count, first_row + count * height


@dataclass
class ProductTiles:
    stage: Stage
    plan: ProductPlan
    target: Target
    rhs_is_constant: bool
    shared: tile.Buffer | None
    """The panels, if they are packed once for all tiles."""

    def __post_init__(self) -> None:
        self.blocking = blocking(self.stage, self.plan, self.target)

    def build(self, starts: Sequence[tile.Int], output: tile.Buffer, inputs: Sequence[tile.Buffer]) -> None:
        """For the tile whose corner in the stage's space is `starts`, given the windows on it."""
        plan, extents = self.plan, static_shape(output)
        output = output.pick((*plan.outer, *plan.rows, plan.columns))
        lhs = inputs[1 - plan.rhs].pick((*plan.outer, *plan.rows, *plan.summed))
        rhs = inputs[plan.rhs].pick((*plan.outer, *plan.summed, plan.columns))
        for outer in tile.points([extents[d] for d in plan.outer]):
            out, left = output[outer], lhs[outer]
            if not plan.rows:
                out, left = (x.view((1, *x.shape), (0, *x.strides)) for x in (out, left))
            out, left = _merged_rows(out, widened_rows(left) if plan.in_pairs else left)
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
        plan, (cut, size, *_) = self.plan, self.blocking
        (*rows, all_columns), depths = static_shape(output), static_shape(rhs)[:-1]
        every_row, inner = (slice(None),) * len(rows), (slice(None),) * (len(depths) - cut - 1)
        for steps in tile.points(depths[:cut]):
            for start, depth in tile.tiles(depths[cut], size):
                block = (*steps, slice(start, start + depth))
                is_later = sum(steps, start) > 0
                for column, width in tile.tiles(all_columns, self._group_width(all_columns)):
                    columns, group = slice(column, column + width), None
                    if self.shared:
                        first = (first_column + column) // plan.panel
                        panels = self.shared[(*corner, slice(first, None), *block)]
                    elif self.rhs_is_constant:
                        place = (*corner, *steps, start // size)
                        group = constant_panel(self.stage, plan, self.blocking, place, first_column + column)
                        group = group.view((depth, *group.shape[1:-1], width), group.strides)
                        panels = tile_panels(group, plan, self.target, rows=0)
                    else:
                        panels = tile_panels(
                            rhs[(*block, *inner, columns)], plan, self.target, math.prod(rows)
                        )
                    sums, left = output[(*every_row, columns)], lhs[(*every_row, *block)]
                    self._build_group(sums, left, panels, is_later, group)

    def _group_width(self, columns: int) -> int:
        """Groups that divide the whole panels evenly spare a copy of the code for the last one."""
        whole, most = columns // self.plan.panel, self.blocking.columns // self.plan.panel
        if whole <= most:
            return columns if most > 1 else self.plan.panel
        return next((n for n in range(most, most // 2, -1) if whole % n == 0), most) * self.plan.panel

    def _build_group(
        self,
        output: tile.Buffer,
        lhs: tile.Buffer,
        panels: tile.Buffer,
        is_later: tile.Condition,
        constant: tile.Buffer | None,
    ) -> None:
        """A register block's rows of the lhs stay in L1 while the group's panels pass by from L2."""
        plan, (*row_loops, rows, columns) = self.plan, static_shape(output)
        blocks = plan.row_blocks(rows)
        counts = [*row_loops, sum(count for count, _ in blocks)]
        every_step = (slice(None),) * (len(panels.shape) - 2)
        for outer in tile.points(row_loops):
            for block, own_rows in _each_block(blocks):
                key, ahead = (*outer, own_rows), []
                if constant:
                    number = sum(i * n for i, n in zip((*outer, block), row_major(counts), strict=True))
                    per_line = self.target.cache.line_bytes // constant.dtype.itemsize // (1 + plan.in_pairs)
                    ahead = next_panel(
                        constant, self.blocking.size, max(per_line, 1), number, math.prod(counts)
                    )
                for column, width in tile.tiles(columns, plan.panel):
                    panel = panels[(column // plan.panel, *every_step, slice(0, width))]
                    sums = output[(*key, slice(column, column + width))]
                    tile.matmul(sums, lhs[key], panel, is_later, ahead)
