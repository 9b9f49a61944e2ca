"""How a CPU runs a contraction: which operand is broadcast, which is packed, and the block held in registers."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from twc.dialects.target import Target
from twc.passes.tile.stages import Ref, Stage

_MOST_ROWS = 14
_L1_WAY_BYTES = 4096
"""A page: first-level caches grow by ways, not by sets."""
_PIPES = 2
_LATENCY = 4
_L2_BYTES_PER_CYCLE = 22


class ProductPlan(NamedTuple):
    """`output[rows..., columns] = sum(lhs[rows..., summed...] * rhs[summed..., columns])`, for each `outer`."""

    rhs: int
    """The input that moves along the columns. The other one is the lhs."""
    outer: tuple[int, ...]
    rows: tuple[int, ...]
    columns: int
    summed: tuple[int, ...]
    lanes: int
    """The elements in one register."""
    panel: int
    """The columns of one register block, and so of one packed panel of the rhs."""
    most_rows: int
    register_bytes: int
    in_pairs: bool
    """Both operands are widened to 16 bits, and a 32-bit lane takes two steps of the sum at once."""
    in_groups: bool
    """The rhs is packed at run time, several panels at once."""

    def is_worth_packing(self, rows: int) -> bool:
        """Whether enough register blocks read a panel to pay for a copy at run time."""
        return rows > 2 * self.most_rows

    def block_rows(self, rows: int) -> int:
        """The height of register blocks that cut `rows` most evenly."""
        nearly_full = range(self.most_rows, self.most_rows * 3 // 4, -1)
        even = math.ceil(rows / math.ceil(rows / self.most_rows))
        return next((height for height in nearly_full if rows % height == 0), even)

    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """The modelled time of one rows x depth by depth x columns product."""

        def block(height: int, width: int) -> float:
            vectors = math.ceil(width / self.lanes)
            sums, loads = height * vectors, height + vectors
            streaming = vectors * self.register_bytes / _L2_BYTES_PER_CYCLE
            step = (
                max(sums / _PIPES, loads / _PIPES, _LATENCY, streaming)
                + 0.15 * loads
                + vectors * self.register_bytes / 256
                + 0.3
            )
            return step * depth + sums + 15

        def pieces(extent: int, size: int) -> list[tuple[int, int]]:
            return [(extent // size, size), (extent % size > 0, extent % size)]

        heights, widths = pieces(rows, self.block_rows(rows)), pieces(columns, self.panel)
        return sum(m * n * block(height, width) for m, height in heights for n, width in widths)


def paired(stage: Stage) -> Stage:
    """An 8-bit contraction with its last two steps as a dimension of their own, if they come out even."""
    if stage.contraction and stage.inputs[0].dtype.itemsize == 1:
        last = stage.contraction.summed[-1]
        if last == len(stage.extents) - 1 and stage.extents[last] % 2 == 0 and stage.extents[last] > 2:
            return stage.split(last, 2)
    return stage


def _rows_that_stay_cached(lhs: Ref, row: int, target: Target) -> int:
    """Rows that lie a large power of two apart compete for one set of L1, in which the rhs needs a way too."""
    sets = _L1_WAY_BYTES // math.gcd(lhs.strides[row] * lhs.dtype.itemsize, _L1_WAY_BYTES)
    ways = max(target.cache.l1_bytes // _L1_WAY_BYTES, 8)
    return min(sets * (ways - 1), _MOST_ROWS)


def plan_product(stage: Stage, constants: Collection[Any], target: Target) -> ProductPlan | None:
    """None if plain vector loops suit the stage better, as they do a dot product or a depthwise convolution."""
    if (roles := stage.contraction) is None or target.vector is None:
        return None
    kept = (*roles.batch, *roles.first, *roles.second)
    columns = min(kept, key=lambda d: abs(stage.output.strides[d]), default=None)
    if columns is None or columns in roles.batch:
        return None
    rhs = int(columns in roles.second)
    rows, others = (roles.first, roles.second) if rhs else (roles.second, roles.first)
    row_count = math.prod(stage.extents[d] for d in rows)
    is_constant = stage.inputs[rhs].buffer in constants
    if stage.inputs[rhs].strides[columns] != 1 and not is_constant and row_count < 4:
        return None

    outer = tuple(sorted(d for d in (*roles.batch, *others) if d != columns))
    registers, register_bytes = target.vector.registers, target.vector.register_bytes
    lanes = max(register_bytes // stage.output.dtype.itemsize, 1)
    depth = math.prod(stage.extents[d] for d in roles.summed)
    in_pairs = (
        stage.inputs[0].dtype.itemsize == 1 and len(roles.summed) > 1 and stage.extents[roles.summed[-1]] == 2
    )
    apart = _rows_that_stay_cached(stage.inputs[1 - rhs], rows[-1], target) if rows else _MOST_ROWS
    in_groups = not (is_constant or in_pairs)
    dimensions = rhs, outer, rows, columns, roles.summed
    plans = [
        ProductPlan(*dimensions, lanes, vectors * lanes, most_rows, register_bytes, in_pairs, in_groups)
        for vectors in (4, 3, 2, 1)
        # The sums share the registers with a row of the rhs, a broadcast of the lhs and a pair's product.
        if (most_rows := min((registers - vectors - 1 - in_pairs) // vectors, apart)) > 0
    ]
    height = stage.extents[rows[-1]] if rows else 1
    return min(plans, key=lambda plan: plan.cycles(height, stage.extents[columns], depth))
