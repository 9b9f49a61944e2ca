"""The loops of one tile of a contraction on a CPU: blocks of the sum, groups of panels, register blocks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from twc.dialects.access import Access, row_major
from twc.dialects.body import BodyBuilder
from twc.dialects.elements import INT16
from twc.dialects.target import Target
from twc.dialects.tile import builder as tile
from twc.dialects.tile.buffer_type import layout_of
from twc.passes.tile.cache_model import blocking
from twc.passes.tile.kernels import window
from twc.passes.tile.product_plan import ProductPlan
from twc.passes.tile.stages import Stage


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


def _widened(buffer: tile.Buffer) -> tile.Buffer:
    wide, body = tile.alloc(_static(buffer), INT16), BodyBuilder([buffer.dtype])
    tile.compute(wide, [buffer], body.finish(body.apply("convert", 0, dtype=INT16)))
    return wide


def _widened_rows(lhs: tile.Buffer) -> tile.Buffer:
    """A 16-bit copy with each pair side by side. Windows that overlap go on sharing their elements."""
    low, high = Access(lhs.strides).span(_static(lhs))
    if lhs.strides[-1] == 1 and high - low < math.prod(_static(lhs)):
        return _widened(lhs.view([high - low + 1], [1], low)).view(lhs.shape, lhs.strides, -low)
    return _widened(lhs)


@dataclass
class ProductTiles:
    stage: Stage
    plan: ProductPlan
    rhs_is_constant: bool
    target: Target

    def __post_init__(self) -> None:
        self.blocking = blocking(self.stage, self.plan, self.target)
        self.cut, self.block = self.blocking.cut, self.blocking.size
        self.depths = [self.stage.extents[d] for d in self.plan.summed]

    def build(self, starts: Sequence[tile.Int], output: tile.Buffer, inputs: Sequence[tile.Buffer]) -> None:
        """For the tile whose corner in the stage's space is `starts`, given the windows on it."""
        plan, extents = self.plan, _static(output)
        output = output.pick((*plan.outer, *plan.rows, plan.columns))
        lhs = inputs[1 - plan.rhs].pick((*plan.outer, *plan.rows, *plan.summed))
        rhs = inputs[plan.rhs].pick((*plan.outer, *plan.summed, plan.columns))
        for outer in tile.points([extents[d] for d in plan.outer]):
            out, left = output[outer], lhs[outer]
            if not plan.rows:
                out, left = (x.view((1, *x.shape), (0, *x.strides)) for x in (out, left))
            out, left = _merged_rows(out, _widened_rows(left) if plan.in_pairs else left)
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
        inner = (slice(None),) * (len(self.depths) - self.cut - 1)
        all_columns = _static(output)[-1]
        for steps in tile.points(self.depths[: self.cut]):
            for start, depth in tile.tiles(self.depths[self.cut], self.block):
                block = (*steps, slice(start, start + depth))
                is_later = sum(steps, start) > 0
                for column, width in tile.tiles(all_columns, self._group_width(all_columns)):
                    columns = slice(column, column + width)
                    if self.rhs_is_constant:
                        group = self._packed(corner, (*steps, start // self.block), first_column + column)
                        group = group.view((depth, *group.shape[1:-1], width), group.strides)
                    else:
                        group = rhs[(*block, *inner, columns)]
                    self._build_group(
                        output[(*every_row, columns)], lhs[(*every_row, *block)], group, is_later
                    )

    def _group_width(self, columns: int) -> int:
        """Groups that divide the whole panels evenly spare a copy of the code for the last one."""
        whole, most = columns // self.plan.panel, self.blocking.columns // self.plan.panel
        if whole <= most:
            return columns if most > 1 else self.plan.panel
        return next((n for n in range(most, most // 2, -1) if whole % n == 0), most) * self.plan.panel

    def _packed(self, corner: list[tile.Int], block: Sequence[tile.Int], column: tile.Int) -> tile.Buffer:
        """A panel of the constant rhs, which is laid out in the order that the loops reach the panels."""
        plan, rhs = self.plan, self.stage.inputs[self.plan.rhs]
        moving = [i for i, d in enumerate(plan.outer) if rhs.strides[d]]
        source = window(rhs, self.stage.extents).pick(
            (*(plan.outer[i] for i in moving), *plan.summed, plan.columns)
        )
        inner = self.depths[self.cut + 1 :]
        units = (1,) * (len(moving) + self.cut)
        tiles = (*units, self.block, *inner, min(plan.panel, self.stage.extents[plan.columns]))
        numbers = (*(corner[i] for i in moving), *block, *(0 for _ in inner), column // plan.panel)
        order = self._panel_order(len(tiles))
        packed = tile.pack(source.pick(order), [tiles[d] for d in order])
        panel = packed[(*(numbers[d] for d in order), *(0 for _ in units))]
        return panel.pick(self._panel_order(len(panel.shape)))

    def _panel_order(self, rank: int) -> list[int]:
        """Between [summed..., columns] and their order in memory, where a pair lies inside its column."""
        return [*range(rank - 2), rank - 1, rank - 2] if self.plan.in_pairs else list(range(rank))

    def _panels(self, group: tile.Buffer, rows: int) -> tile.Buffer:
        """As [panel, summed..., columns]: a contiguous copy, unless it is one or too few rows would use it."""
        if self.plan.in_pairs:
            order = self._panel_order(len(group.shape))
            group = _widened(group.pick(order)).pick(order)
        *depths, columns = _static(group)
        width = min(columns, self.plan.panel)
        shape = (math.ceil(columns / width), *depths, width)
        is_dense = group.strides[-1] == 1
        panels = group.view(shape, (width * group.strides[-1], *group.strides))
        if self.plan.in_pairs or self.rhs_is_constant or group.strides == row_major(shape[1:]):
            return panels
        if is_dense and not self.plan.is_worth_packing(rows):
            return panels
        staged = tile.alloc(shape, group.dtype)
        # Along the source's rows if it has them, which the hardware prefetches.
        for step in tile.points(depths) if is_dense else [(slice(None),) * len(depths)]:
            for column, size in tile.tiles(columns, width):
                key = (column // width, *step, slice(0, size))
                tile.copy(staged[key], panels[key])
        return staged

    def _build_group(
        self, output: tile.Buffer, lhs: tile.Buffer, group: tile.Buffer, is_later: tile.Condition
    ) -> None:
        """A register block's rows of the lhs stay in L1 while the group's panels pass by from L2."""
        *row_loops, rows, columns = _static(output)
        height = self.plan.block_rows(rows)
        counts = [*row_loops, math.ceil(rows / height)]
        panels = self._panels(group, math.prod(row_loops) * rows)
        every_step = (slice(None),) * (len(group.shape) - 1)
        for outer in tile.points(row_loops):
            for row, size in tile.tiles(rows, height):
                number = sum(
                    i * step for i, step in zip((*outer, row // height), row_major(counts), strict=True)
                )
                key = (*outer, slice(row, row + size))
                ahead = self._next_panel(group, number, math.prod(counts)) if self.rhs_is_constant else []
                for column, width in tile.tiles(columns, self.plan.panel):
                    panel = panels[(column // self.plan.panel, *every_step, slice(0, width))]
                    sums = output[(*key, slice(column, column + width))]
                    tile.matmul(sums, lhs[key], panel, is_later, ahead)

    def _next_panel(self, panel: tile.Buffer, number: tile.Int, count: int) -> list[tile.Buffer]:
        """The share of the following packed panel that register block `number` of `count` prefetches."""
        shape = _static(panel)[:-1]
        size, total = self.block * panel.strides[0], layout_of(panel.root).size
        width = size // self.block // math.prod(shape[1:])
        steps_per_line = self.target.cache.line_bytes // panel.dtype.itemsize // (1 + self.plan.in_pairs)
        streams = math.ceil(width / steps_per_line / count)
        step = math.ceil(width / count / streams)
        share = math.prod(shape) * step
        strides = [step * stride for stride in row_major(shape)]
        ahead = [panel.view(shape, strides, size + (number * streams + i) * share) for i in range(streams)]
        return [
            x for x in ahead if size < total and not (isinstance(x.offset, int) and x.offset + share > total)
        ]
