"""The loops of one tile of a contraction on a CPU: blocks of the sum, groups of panels, register blocks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from twc.dialects.core.access import ceil_divide, row_major
from twc.dialects.core.view import dot, merged
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.passes.kernel.stages import Stage
from twc.passes.schedule.cpu.panels import constant_panel, lhs_rows, next_panel, tile_panels
from twc.passes.schedule.cpu.product_plan import ProductPlan, blocking

_PREFETCHING_BLOCKS = 4
_MOST_PREFETCHED_ROWS = 2
"""Beside one panel. More would compete with the register block's own loads."""


def _merged_rows(output: tl.View, lhs: tl.View) -> tuple[tl.View, tl.View]:
    """Rows that the nest keeps apart may still be one dimension within a tile. There is always one."""
    if all(isinstance(size, int) for size in output.shape[:-1]):
        output, lhs = merged([output, lhs], 0, len(output.extents) - 1)
    return (output, lhs) if len(output.extents) > 1 else (output[None], lhs[None])


def _row_blocks(
    plan: ProductPlan, output: tl.View, outer: Sequence[tl.Int]
) -> Iterator[tuple[tl.Span, tl.Int, int]]:
    """Loops over the register blocks. Gives each one's rows, and which of how many shares it prefetches."""
    *row_loops, most, _ = output.bounds
    if not isinstance(rows := output.shape[-2], int):
        # There may be few blocks, so the first ones prefetch a whole panel, and the last one can do so alone.
        height = min(plan.most_rows, most)
        shares = min(ceil_divide(most, height), _PREFETCHING_BLOCKS)
        if not isinstance(output.shape[-1], int):  # its edge columns take a second copy of the code already
            yield from ((own, 0, 1) for own in tl.cuts(output.extents[-2], height))
            return
        for row in tl.loop(0, rows - height, height) if most > height else ():
            yield tl.Span(height, height, row), tl.minimum(row // height, shares - 1), shares
        last = tl.maximum(rows - 1, 0) // height * height if most > height else 0
        for tallest, shortest in itertools.pairwise(plan.last_heights(height)):
            with tl.when(shortest < rows - last), tl.when(tallest == height or rows - last <= tallest):
                yield tl.Span(tl.minimum(rows - last, tallest), tallest, last), 0, 1
        return
    blocks = plan.row_blocks(rows)
    counts = [*row_loops, sum(count for count, _ in blocks)]
    first_block, first_row = dot(outer, row_major(counts)), 0
    for count, height in blocks:
        for block in tl.loop(count):
            yield tl.Span(height, height, first_row + block * height), first_block + block, math.prod(counts)
        first_block, first_row = first_block + count, first_row + count * height


def _next_rows(lhs: tl.View, number: tl.Int, count: int) -> list[tl.View]:
    """The rows of the following register block that are prefetched beside panel `number` of `count`."""
    height, (apart, *strides) = lhs.bounds[0], lhs.strides
    share = ceil_divide(height, count)
    first = height + number * share
    ahead = [lhs.strided(lhs.extents[1:], strides, (first + i) * apart) for i in range(share)]
    # A view at a fixed place must lie inside its buffer, and those after the last block do not.
    return [x for x in ahead if not isinstance(x.offset, int)]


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
        plan, extents = self.plan, output.extents
        output = output.permuted((*plan.outer, *plan.rows, plan.columns))
        lhs = inputs[1 - plan.rhs].permuted((*plan.outer, *plan.rows, *plan.summed))
        rhs = inputs[plan.rhs].permuted((*plan.outer, *plan.summed, plan.columns))
        for outer in tl.points([extents[d] for d in plan.outer]):
            out, left = output[outer], lhs[outer]
            out, left = _merged_rows(out, lhs_rows(left, plan))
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
        (*rows, all_columns), depths = output.bounds, rhs.extents[:-1]
        every_row = (slice(None),) * len(rows)
        for steps in tl.points(depths[:cut]):
            for depth in tl.cuts(depths[cut], size, even_if_empty=True):
                block = (*steps, depth)
                is_later = sum(steps, depth.start + self.accumulate) > 0
                for columns in tl.cuts(output.extents[-1], self._group_width(all_columns)):
                    column, group = columns.start, None
                    if self.shared:
                        first = (first_column + column) // plan.panel
                        panels = self.shared[(*corner, slice(first, None), *block)]
                    elif self.rhs_is_constant:
                        place = (*corner, *steps, depth.number)
                        group = constant_panel(self.stage, plan, self.blocking, place, first_column + column)
                        group = group.strided((depth, *group.shape[1:-1], columns), group.strides)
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

    def _streams(self, lhs: tl.View) -> bool:
        """Whether these rows are contiguous, and too many to stay in L2 from one group of panels to the next."""
        is_large = math.prod(lhs.bounds) * lhs.dtype.itemsize > self.target.cache.l2_bytes // 2
        return self.plan.in_groups and is_large and len(lhs.strides) == 2 and lhs.strides[1] == 1

    def _build_group(
        self,
        output: tl.View,
        lhs: tl.View,
        panels: tl.View,
        is_later: tl.Condition,
        constant: tl.View | None,
    ) -> None:
        """A register block's rows of the lhs stay in L1 while the group's panels pass by from L2."""
        plan, seven_bits = self.plan, self.plan.lane.operation == "dot_byte_pairs"
        if plan.matrix_cycles:  # there the weights stay, and all the rows pass by
            for columns in tl.cuts(output.extents[-1], plan.panel):
                panel = panels[columns.number, ..., columns.local]
                tl.matmul(output[..., columns], lhs, panel, is_later, on_matrix_unit=True)
            return
        panel_count = ceil_divide(output.bounds[-1], plan.panel)
        prefetches_rows = self._streams(lhs) and plan.most_rows <= panel_count * _MOST_PREFETCHED_ROWS
        for outer in tl.points(output.extents[:-2]):
            for own_rows, number, count in _row_blocks(plan, output, outer):
                key, ahead = (*outer, own_rows), []
                if constant:
                    per_line = self.target.cache.line_bytes // constant.dtype.itemsize // plan.lane.steps
                    ahead = next_panel(constant, self.blocking.size, max(per_line, 1), number, count)
                for columns in tl.cuts(output.extents[-1], plan.panel):
                    panel = panels[columns.number, ..., columns.local]
                    if prefetches_rows:
                        ahead = _next_rows(lhs[key], columns.number, panel_count)
                    tl.matmul(
                        output[(*key, columns)], lhs[key], panel, is_later, ahead, seven_bits=seven_bits
                    )
