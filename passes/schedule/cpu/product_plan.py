"""How a CPU runs a contraction: which operand is broadcast, which is packed, and what stays in registers and L2."""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from twc.dialects.core.elements import BFLOAT16
from twc.dialects.core.memo import per_compilation
from twc.dialects.core.sizes import is_static
from twc.dialects.core.view import dimensions
from twc.dialects.opcode.operand_rules import weights_suit
from twc.dialects.opcode.timing import matrix_type, row_cycles
from twc.dialects.target.description import Target
from twc.passes.kernel.lane_products import ONE_STEP, LaneProduct, lane_products
from twc.passes.kernel.stages import Nest, Stage
from twc.passes.schedule.cpu.transposes import lines_that_stay_cached

_MOST_ROWS = 14
_PIPES = 2
_LATENCY = 4
_L2_BYTES_PER_CYCLE = 22
_DEEPEST_BYTES = 3072
"""The most bytes of one lhs row in a block of the sum, so that a register block's rows stay in L1."""
_GROUP_COLUMNS = 128
"""A block of the sum is shallow enough for a group of panels to be this wide."""
_LARGEST_GROUP_BYTES = 256 << 10
"""A larger group of panels is no faster, and takes more workspace."""
_RAGGED_WEIGHTS = 1.03
"""A narrower last panel doubles the code of the register blocks, which adds up over a model's layers."""
_WIDENING = 0.6
"""The time to widen a register of bfloat16, in multiply-adds. The rows of a block share it."""
_STREAMS = 8
"""How many rows of a matrix the hardware's prefetcher follows at once."""
_MATRIX_UTILIZATION, _MATRIX_ROW_CYCLES, _MULTIPLY_CYCLES = 0.7, 4, 300
"""Rows come from L2, their sums are stored, and each multiply starts and drains the unit."""
_FEWEST_STREAMED, _FEWEST_MATRIX_ROWS, _FEWEST_MATRIX_BYTES = 7, 16, 64
"""With fewer rows for a multiply or for a block of weights, or with shorter ones, vectors are as fast."""
SAMPLED_POWERS = (0.3, 0.65)
"""One plan serves every size in a range, so it is also judged at these powers of the bounds."""
_FEWEST_SHARING_ROWS, _TYPICAL_ROWS, _TYPICAL_BOUND = 16, 128, 512
"""Weights are packed for a typical number of rows, so that a model's programs for other sizes can share them."""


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
    lane: LaneProduct
    """If it takes several steps at once, they are the last of the summed dimensions."""
    in_groups: bool
    """The rhs is packed at run time, several panels at once."""
    rows_vary: bool = False
    matrix_cycles: float = 0
    """If it runs on the matrix unit, that takes so long for each step of a row's sum with one panel."""

    def is_worth_packing(self, rows: int) -> bool:
        """Whether enough register blocks read a panel to pay for a copy at run time."""
        return rows > 2 * self.most_rows and not self.matrix_cycles

    def last_heights(self, height: int) -> list[int]:
        """Where the number of rows varies, the heights that the last register block can have, and then 0."""
        return [height, height // 2, 0] if height > 2 else [height, 0]

    def row_blocks(self, rows: int) -> list[tuple[int, int]]:
        """How many register blocks of which height: all alike if they can be, else differing by one row."""
        if self.rows_vary:
            whole, rest = divmod(rows - 1, self.most_rows)
            return [
                (whole, self.most_rows),
                (1, min(x for x in self.last_heights(self.most_rows) if x > rest)),
            ]
        nearly_full = range(self.most_rows, self.most_rows * 3 // 4, -1)
        fewest = math.ceil(rows / self.most_rows)
        count = next((rows // height for height in nearly_full if rows % height == 0), fewest)
        height, taller = divmod(rows, count)
        return [(taller, height + 1)] * bool(taller) + [(count - taller, height)]

    @per_compilation
    def cycles(self, rows: int, columns: int, depth: int) -> float:
        """The modelled time of one rows x depth by depth x columns product."""
        if self.matrix_cycles:
            streaming = rows * (depth * self.matrix_cycles / _MATRIX_UTILIZATION + _MATRIX_ROW_CYCLES)
            return math.ceil(columns / self.panel) * (streaming + _MULTIPLY_CYCLES)

        def block(height: int, width: int) -> float:
            vectors = math.ceil(width / self.lanes)
            sums, loads = height * vectors, height + vectors
            streaming = vectors * self.register_bytes / _L2_BYTES_PER_CYCLE
            step = (
                max(sums * self.lane.cycles / _PIPES, loads / _PIPES, _LATENCY, streaming)
                + 0.15 * loads
                + vectors * self.register_bytes / 256
                + 0.3
            )
            return step * depth / self.lane.steps + sums + 15

        widths = (columns // self.panel, self.panel), (columns % self.panel > 0, columns % self.panel)
        return sum(m * n * block(height, width) for m, height in self.row_blocks(rows) for n, width in widths)


def sampled(bound: int, power: float) -> int:
    return max(int(bound**power), 1)


def _lane_products(stage: Stage, target: Target, seven_bits: Collection[Any]) -> list[LaneProduct]:
    lhs, rhs = stage.inputs
    return lane_products(lhs.dtype, rhs.dtype, target, lhs.base in seven_bits or rhs.base in seven_bits)


def with_lane_steps(stage: Stage, target: Target, seven_bits: Collection[Any] = ()) -> Stage:
    """A contraction with the steps that a lane takes at once as a dimension of their own, if they come out even."""
    if stage.contraction is None or (last := stage.contraction.summed[-1]) in stage.varying:
        return stage
    for lane in _lane_products(stage, target, seven_bits) if last == len(stage.extents) - 1 else ():
        if stage.extents[last] == lane.steps and len(stage.contraction.summed) > 1:
            return stage
        if stage.extents[last] > lane.steps and stage.extents[last] % lane.steps == 0:
            return stage.split(last, lane.steps)
    return stage


def nest_with_lane_steps(nest: Nest, target: Target) -> Nest:
    return replace(nest, stages=tuple(with_lane_steps(x, target, nest.seven_bits) for x in nest.stages))


def _matrix_cycles(stage: Stage, rhs: int, rows: Sequence[int], columns: int, target: Target) -> float:
    """A plan's `matrix_cycles`, which is 0 if the product does not suit a matrix unit."""
    left, right, unit = stage.inputs[1 - rhs], stage.inputs[rhs], target.matrix_unit
    if (
        not unit
        or matrix_type(left.dtype) not in unit.cycles_per_row
        or not weights_suit(right.dtype, left.dtype)
    ):
        return 0
    if (
        stage.varying
        or not rows
        or stage.output.strides[columns] != 1
        or 2 * stage.extents[columns] < unit.columns
    ):
        return 0
    *_, (run, (stride,)) = dimensions(left.permuted(stage.reduced))
    is_long = stride == 1 and run * left.dtype.itemsize >= _FEWEST_MATRIX_BYTES
    heights = [stage.extents[d] for d in rows]
    is_tall = max(heights) >= _FEWEST_STREAMED and math.prod(heights) >= _FEWEST_MATRIX_ROWS
    return row_cycles(unit, left.dtype) / unit.rows if is_long and is_tall else 0


def plan_product(
    stage: Stage, constants: Collection[Any], target: Target, seven_bits: Collection[Any] = ()
) -> ProductPlan | None:
    """None if plain vector loops suit the stage better, as they do a dot product or a depthwise convolution."""
    if (roles := stage.contraction) is None or target.vector is None:
        return None
    if len(roles.summed) > 1 and not is_static(stage.lengths[d] for d in roles.summed):
        return None
    kept = (*roles.batch, *roles.first, *roles.second)
    columns = min(kept, key=lambda d: abs(stage.output.strides[d]), default=None)
    if columns is None or columns in roles.batch:
        return None
    rhs = int(columns in roles.second)
    rows, others = (roles.first, roles.second) if rhs else (roles.second, roles.first)
    row_count = math.prod(stage.extents[d] for d in rows)
    is_constant = stage.inputs[rhs].base in constants
    repays_packing = is_constant or row_count >= 4
    if stage.inputs[rhs].strides[columns] != 1 and not repays_packing:
        return None

    lhs = stage.inputs[1 - rhs]
    lhs_run = max(stage.extents[d] * (lhs.strides[d] == 1) for d in roles.summed)
    sum_fills_more_lanes = stage.extents[columns] * 4 < target.lanes <= lhs_run
    if sum_fills_more_lanes and is_constant and stage.output.dtype.kind == "f":
        return None

    outer = tuple(sorted(d for d in (*roles.batch, *others) if d != columns))
    registers, register_bytes = target.vector.registers, target.vector.register_bytes
    lanes = max(register_bytes // stage.output.dtype.itemsize, 1)
    depth = math.prod(stage.extents[d] for d in roles.summed)
    if target.cpu_matrix and (cycles := _matrix_cycles(stage, rhs, rows, columns, target)):
        block = lanes, target.cpu_matrix.columns, _MOST_ROWS, register_bytes, ONE_STEP
        return ProductPlan(rhs, outer, rows, columns, roles.summed, *block, not is_constant, False, cycles)
    steps = stage.extents[roles.summed[-1]] if len(roles.summed) > 1 and repays_packing else 1
    lane = next((x for x in _lane_products(stage, target, seven_bits) if x.steps == steps), ONE_STEP)
    row_bytes = lhs.strides[rows[-1]] * lhs.dtype.itemsize if rows else 1
    apart = min(lines_that_stay_cached(row_bytes, target), _MOST_ROWS)
    rows_vary = bool(rows) and rows[-1] in stage.varying
    in_groups = not (is_constant or lane.steps > 1)
    space = rhs, outer, rows, columns, roles.summed
    plans = [
        ProductPlan(*space, lanes, vectors * lanes, most_rows, register_bytes, lane, in_groups, rows_vary)
        for vectors in (4, 3, 2, 1)
        # The sums share the registers with a row of the rhs and a broadcast of the lhs.
        if (most_rows := min((registers - vectors - 1 - lane.spare_registers) // vectors, apart)) > 0
    ]
    height, width = stage.extents[rows[-1]] if rows else 1, stage.extents[columns]
    if is_constant and height >= _FEWEST_SHARING_ROWS and (rows_vary or len(rows) == 1):
        height = _TYPICAL_BOUND if rows_vary else _TYPICAL_ROWS
    ragged = _RAGGED_WEIGHTS if is_constant else 1
    heights = sorted({sampled(height, power) for power in (*SAMPLED_POWERS, 1)}) if rows_vary else [height]

    def cost(plan: ProductPlan) -> float:
        cycles = (
            statistics.geometric_mean([plan.cycles(x, width, depth) for x in heights])
            if rows_vary
            else plan.cycles(height, width, depth)
        )
        if stage.inputs[rhs].dtype == BFLOAT16 and plan.lane.steps == 1:
            cycles *= 1 + _WIDENING / min(plan.most_rows, height)
        return cycles * (ragged if width % plan.panel else 1)

    return min(plans, key=cost)


class Blocking(NamedTuple):
    """The part of a product's rhs that is held in L2 at a time."""

    cut: int
    """Which of the summed dimensions goes in blocks. Those before it go one step at a time."""
    size: int
    share: float
    """The fraction of the whole sum that one block covers."""
    columns: int
    """The width of a group of whole panels."""


def blocking(stage: Stage, plan: ProductPlan, target: Target) -> Blocking:
    """An rhs that is read in place goes a few rows at a time, so that it is read along them."""
    extents = [stage.extents[d] for d in plan.summed]
    itemsize = plan.lane.operand_type(stage.inputs[plan.rhs].dtype).itemsize
    l2_bytes = target.cache.l2_bytes
    room = min(l2_bytes // 2, _LARGEST_GROUP_BYTES) if plan.in_groups else l2_bytes // 6
    width = _GROUP_COLUMNS if plan.in_groups else plan.panel
    most = max(min(room // width, _DEEPEST_BYTES) // itemsize, 64)
    rows, columns = math.prod(stage.extents[d] for d in plan.rows), stage.extents[plan.columns]
    is_wide = columns > 4 * plan.panel and stage.inputs[plan.rhs].strides[plan.columns] == 1
    if plan.in_groups and is_wide and not (plan.is_worth_packing(rows) or plan.matrix_cycles):
        most = max(_STREAMS, 2 * rows)
    cut = next(i for i in range(len(extents)) if math.prod(extents[i + 1 :]) <= most)
    inner, extent = math.prod(extents[cut + 1 :]), extents[cut]
    fewest = math.ceil(extent / (most // inner))
    blocks = next((count for count in range(fewest, 2 * fewest) if extent % count == 0), fewest)
    size = math.ceil(extent / blocks)
    panel_bytes = size * inner * plan.panel * itemsize
    # About a quarter of L2 leaves room for the rows that pass through, and for the core's other thread.
    panels = min(room // panel_bytes, math.ceil(l2_bytes / 4 / panel_bytes)) if plan.in_groups else 1
    return Blocking(cut, size, size * inner / math.prod(extents), max(panels, 1) * plan.panel)
