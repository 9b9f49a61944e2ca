"""The loops of one tile of a contraction on a CPU: blocks of the sum, groups of panels, register blocks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twc.dialects.core.access import row_major
from twc.dialects.core.view import merged
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.passes.kernel.stages import Stage
from twc.passes.schedule.cpu.panels import constant_panel, next_panel, tile_panels, widened_rows
from twc.passes.schedule.cpu.product_plan import ProductPlan, blocking


def _merged_rows(output: tl.View, lhs: tl.View) -> tuple[tl.View, tl.View]:
    """Rows that the nest keeps apart may still be one dimension within a tile. There is always one."""
    output, lhs = merged([output, lhs], 0, len(output.extents) - 1)
    return (output, lhs) if len(output.extents) > 1 else (output[None], lhs[None])


def _each_block(blocks: Sequence[tuple[int, int]]) -> Iterator[tuple[tl.Int, slice]]:
    """A loop for each (count, height), which gives each block's number and its rows."""
    first_block = first_row = 0
    for count, height in blocks:
        for block in tl.loop(count):
            row = first_row + block * height
            yield first_block + block, slice(row, row + height)
        first_block, first_row = first_block + count, first_row + count * height


@dataclass
class ProductTiles:
    stage: Stage
    plan: ProductPlan
    target: Target
    rhs_is_constant: bool
    shared: tl.View | None
    """The panels, if they are packed once for all tiles."""
    accumulate: tl.Int = 0
    """1 to add to what the output holds."""

    def __post_init__(self) -> None:
        self.blocking = blocking(self.stage, self.plan, self.target)

    def build(self, starts: Sequence[tl.Int], output: tl.View, inputs: Sequence[tl.View]) -> None:
        """For the tile whose corner in the stage's space is `starts`, given the windows on it."""
        plan, extents = self.plan, output.bounds
        output = output.permuted((*plan.outer, *plan.rows, plan.columns))
        lhs = inputs[1 - plan.rhs].permuted((*plan.outer, *plan.rows, *plan.summed))
        rhs = inputs[plan.rhs].permuted((*plan.outer, *plan.summed, plan.columns))
        for outer in tl.points([extents[d] for d in plan.outer]):
            out, left = output[outer], lhs[outer]
            out, left = _merged_rows(out, widened_rows(left) if plan.in_pairs else left)
            corner = [starts[d] + index for d, index in zip(plan.outer, outer, strict=True)]
            self._build_matrix(out, left, rhs[outer], corner, starts[plan.columns])

    def _build_matrix(
        self,
        output: tl.View,
        lhs: tl.View,
        rhs: tl.View,
        corner: list[tl.Int],
        first_column: tl.Int,
    ) -> None:
        plan, (cut, size, *_) = self.plan, self.blocking
        (*rows, all_columns), depths = output.bounds, rhs.bounds[:-1]
        every_row = (slice(None),) * len(rows)
        for steps in tl.points(depths[:cut]):
            for start, depth in tl.tiles(depths[cut], size):
                block = (*steps, slice(start, start + depth))
                is_later = sum(steps, start + self.accumulate) > 0
                for column, width in tl.tiles(all_columns, self._group_width(all_columns)):
                    columns, group = slice(column, column + width), None
                    if self.shared:
                        first = (first_column + column) // plan.panel
                        panels = self.shared[(*corner, slice(first, None), *block)]
                    elif self.rhs_is_constant:
                        place = (*corner, *steps, start // size)
                        group = constant_panel(self.stage, plan, self.blocking, place, first_column + column)
                        group = group.strided((depth, *group.shape[1:-1], width), group.strides)
                        panels = tile_panels(group, plan, self.target, rows=0)
                    else:
                        panels = tile_panels(rhs[(*block, ..., columns)], plan, self.target, math.prod(rows))
                    sums, left = output[..., columns], lhs[(*every_row, *block)]
                    self._build_group(sums, left, panels, is_later, group)

    def _group_width(self, columns: int) -> int:
        """Groups that divide the whole panels evenly spare a copy of the code for the last one."""
        whole, most = columns // self.plan.panel, self.blocking.columns // self.plan.panel
        if whole <= most:
            return columns if most > 1 else self.plan.panel
        return next((n for n in range(most, most // 2, -1) if whole % n == 0), most) * self.plan.panel

    def _build_group(
        self,
        output: tl.View,
        lhs: tl.View,
        panels: tl.View,
        is_later: tl.Condition,
        constant: tl.View | None,
    ) -> None:
        """A register block's rows of the lhs stay in L1 while the group's panels pass by from L2."""
        plan, (*row_loops, rows, columns) = self.plan, output.bounds
        blocks = plan.row_blocks(rows)
        counts = [*row_loops, sum(count for count, _ in blocks)]
        for outer in tl.points(row_loops):
            for block, own_rows in _each_block(blocks):
                key, ahead = (*outer, own_rows), []
                if constant:
                    number = sum(i * n for i, n in zip((*outer, block), row_major(counts), strict=True))
                    per_line = self.target.cache.line_bytes // constant.dtype.itemsize // (1 + plan.in_pairs)
                    ahead = next_panel(
                        constant, self.blocking.size, max(per_line, 1), number, math.prod(counts)
                    )
                for column, width in tl.tiles(columns, plan.panel):
                    panel = panels[column // plan.panel, ..., :width]
                    sums = output[(*key, slice(column, column + width))]
                    tl.matmul(sums, lhs[key], panel, is_later, ahead)
