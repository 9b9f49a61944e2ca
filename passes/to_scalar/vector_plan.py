"""Chooses the loops of a `tile.compute`: which dimension fills the lanes, and how much goes at once.

A timed target's vector unit runs in order, so its plan is the block of rows that is fastest by the timing
rules. An out-of-order core overlaps iterations by itself, and gets one SIMD value a trip, in the order of memory.
To transpose it gets four, which it loads together.
"""

import math
from typing import NamedTuple

import numpy as np

import twc.dialects.scalar.builder as sl
from twc.dialects.core.body import Body
from twc.dialects.core.elements import BOOL, FLOAT64, INT32, INT64
from twc.dialects.core.interface import ALIGNMENT, COMMON_SPACES
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.core.view import Dimension, merged_dimensions, sorted_dimensions
from twc.dialects.opcode.instruction import MOST_REGISTERS_IN_GROUP, NEIGHBOURING_COLUMNS
from twc.dialects.target.description import Target
from twc.dialects.target.tables import VectorUnit
from twc.passes.kernel.vector_cost import AtMost, best_blocking, lookups_of, loops_of
from twc.passes.scalar.float_functions import PERIODIC_FUNCTIONS
from twc.passes.to_scalar.loops import Buffer, byte_strides

_TYPICAL_SIZE = 64
"""Stands in for a size that is known only at run time, unless it has a bound of at most `_TIGHT_BOUND`."""
_TIGHT_BOUND = 1 << 20
_LARGEST_CPU_GROUP = 4
"""The most registers in one SIMD value on a CPU. More would only lengthen the code."""
_EXPANSION_REGISTERS = 3
"""How many registers the polynomial of a function such as exp keeps alive."""
_UNROLLED_STEPS = 36
"""A short reduction, such as a 3 x 3 window, is unrolled whole if it stays within this many steps."""
_UNROLLED_BLOCK_STEPS = 48
"""A reduction in blocks is unrolled while a trip stays within this many steps."""
_MOST_UNROLLED = 9
_SHORT_SUM = 16
"""A longer one is added up by itself before it joins earlier totals, which costs little and loses fewer digits."""
_MOST_TRANSPOSED_STEPS = 12
"""A longer body hides the time of its gathers, and is not worth compiling for four rows."""
_MOST_TRANSPOSED_LANES = 16


class Computation(NamedTuple):
    """A `tile.compute` with its operands lowered."""

    buffers: tuple[Buffer, ...]
    """The destination, then the inputs. A buffer whose strides are all 0 stands in for each scalar."""
    scalars: dict[int, sl.Value]
    body: Body
    combiner: Combiner | None = None
    accumulate: bool = False
    ordered: bool = False

    @property
    def steps(self) -> int:
        """About how many opcodes one point takes."""
        return len(self.body.steps) + len(self.buffers)


class VectorPlan(NamedTuple):
    """Loops, outermost first, around a block: `rows` SIMD values of `lanes` lanes. Strides count bytes."""

    outer: list[Dimension]
    vector: Dimension
    """It fills the lanes. If the destination does not move along it, its loop is the innermost instead."""
    inner: list[Dimension]
    row: Dimension
    """The rows lie along it. If it is `vector`, they are neighbouring SIMD values."""
    reduced: list[Dimension]
    lanes: int
    rows: int
    unroll: dict[int, int]
    """For a block of so many rows, how many points of the reduction a trip may hold."""
    spreads_rows: bool = False
    """A block takes rows that are far apart, because the stores of neighbours would wait for each other."""
    skips_lone_trips: bool = False
    """A reduction of one trip does not start from the combiner's identity."""
    masked_lanes: int = 0
    """If a run-time size goes in whole SIMD values first, the lanes of the masked ones that follow."""
    resumes_totals: bool = False
    """A reduction that accumulates starts from what the destination holds, and so adds nothing at its end."""
    interleaves: bool = False
    """The rows of a block fill a 32-bit word of the destination, and are stored as one."""
    repeats_rows: bool = False
    """The last block is whole too, and overlaps the one before."""


def _size(dimension: Dimension) -> int:
    if isinstance(dimension.size, int):
        return dimension.size
    bound = dimension.size.bounds[1]
    return int(bound) if 0 < bound <= _TIGHT_BOUND else _TYPICAL_SIZE


def _registers_per_lane_group(body: Body) -> int:
    """The most values alive at once, with every input read just before its first use."""
    count = len(body.inputs)
    first = {i: at for at, step in reversed(list(enumerate(body.steps))) for i in step.operands if i < count}
    first |= {count + at: at + 1 for at, step in enumerate(body.steps) if step.operands}
    last = {i: at for at, step in enumerate(body.steps) for i in step.operands}
    peak = 1
    for at, step in enumerate(body.steps):
        if step.operands:
            operation = OPERATIONS[step.operation]
            extra = _EXPANSION_REGISTERS if operation.library or not operation.primitive else 0
            peak = max(peak, extra + sum(start <= at <= last.get(i, at) for i, start in first.items()))
    return peak


def _is_indexed(computation: Computation, operand: int, along: Dimension) -> bool:
    return any(along.strides[lookup.operand + 1] for lookup in computation.buffers[operand].lookups)


def _cost_per_point(computation: Computation, along: Dimension, lanes: int) -> float:
    size = _size(along)
    vectors = math.ceil(size / lanes)
    cost = 2.0 + vectors * sum(bool(step.operands) for step in computation.body.steps)
    for position, (buffer, stride) in enumerate(zip(computation.buffers, along.strides, strict=True)):
        scattered = stride not in (0, buffer.dtype.itemsize) or _is_indexed(computation, position, along)
        cost += size * (1.5 if position == 0 else 1) if scattered else vectors * bool(stride)
    return (cost + (3 * math.log2(lanes) if along.strides[0] == 0 else 0)) / size


def has_narrow_offsets(computation: Computation, operand: int, target: Target) -> bool:
    """Whether its lookups can be done in 32 bits, which takes half the registers."""
    buffer = computation.buffers[operand]
    reach = sum(abs(lookup.stride) * lookup.size for lookup in buffer.lookups) + 64 * max(
        map(abs, buffer.strides), default=0
    )
    indices = (computation.body.inputs[lookup.operand] for lookup in buffer.lookups)
    return (
        not target.timed
        and reach * buffer.dtype.itemsize < 2**31
        and all(np.can_cast(x, INT32) for x in indices)
    )


def _lane_count(computation: Computation, along: Dimension, target: Target) -> int:
    assert target.vector is not None
    body = computation.body
    indexed = [
        position for position in range(len(along.strides)) if _is_indexed(computation, position, along)
    ]
    moving = [dtype for dtype, stride in zip(body.inputs, along.strides[1:], strict=True) if stride]
    types = [*moving, body.dtype, *(step.dtype for step in body.steps)]
    types += [INT32 if has_narrow_offsets(computation, position, target) else INT64 for position in indexed]
    types += [FLOAT64 for step in body.steps if step.operation in PERIODIC_FUNCTIONS and not target.timed]
    widest = max(dtype.itemsize for dtype in types)
    per_register = target.vector.register_bytes // widest
    alive = _registers_per_lane_group(body) + 2 * bool(computation.combiner) + 2 * bool(indexed)
    room = (target.vector.registers - (0 if target.timed else 4)) // alive
    most = max(min(room, MOST_REGISTERS_IN_GROUP if target.timed else _LARGEST_CPU_GROUP), 1)
    if (isinstance(along.size, int) or target.timed) and _size(along) <= most * per_register:
        return _size(along)
    # A group that divides the size spares the copy of the loop body for the rest.
    dividing = (group for group in range(most, most // 2, -1) if _size(along) % (group * per_register) == 0)
    return next(dividing, most) * per_register


def _crossing(computation: Computation, vector: Dimension, kept: list[Dimension]) -> Dimension | None:
    """A dimension that is contiguous in an input which would be gathered along `vector`."""
    buffers = computation.buffers
    if computation.combiner or computation.ordered or any(buffer.lookups for buffer in buffers):
        return None
    if computation.steps > _MOST_TRANSPOSED_STEPS or not isinstance(vector.size, int):
        return None
    sizes = [buffer.dtype.itemsize for buffer in buffers]
    gathered = [i for i in range(1, len(sizes)) if abs(vector.strides[i]) > NEIGHBOURING_COLUMNS * sizes[i]]
    found = (
        d for d in kept for i in gathered if d.strides[i] == sizes[i] and _size(d) >= NEIGHBOURING_COLUMNS
    )
    return next(found, None)


def _filters_outgrow_l1(
    computation: Computation,
    vector: Dimension,
    kept: list[Dimension],
    reduced: list[Dimension],
    target: Target,
) -> bool:
    """Whether to take some channels through all positions before the next, as in a wide depthwise convolution."""
    if target.timed or not (vector.strides[0] and kept and reduced):
        return False
    inputs = list(enumerate(computation.buffers))[1:]
    has_filters = any(vector.strides[i] and not any(d.strides[i] for d in kept) for i, _ in inputs)
    size = math.prod(map(_size, (vector, *reduced))) * sum(x.dtype.itemsize for _, x in inputs)
    return has_filters and size > target.cache.l1_bytes


def _plan_interleaved(computation: Computation, loops: list[Dimension], lanes: int) -> VectorPlan | None:
    """For contiguous inputs whose narrow results take turns in the destination, as the steps of a lane do."""
    out, *inputs = computation.buffers
    if (
        len(loops) < 2
        or computation.combiner
        or computation.ordered
        or any(x.lookups for x in (out, *inputs))
    ):
        return None
    (*outer, vector, row), size = loops, out.dtype.itemsize
    if not isinstance(row.size, int) or (row.size * size, row.strides[0], vector.strides[0]) != (4, size, 4):
        return None
    if row.size == 1 or out.dtype == BOOL or _size(vector) < 4:
        return None
    if any(stride not in (0, x.dtype.itemsize) for x, stride in zip(inputs, vector.strides[1:], strict=True)):
        return None
    return VectorPlan(outer, vector, [], row, [], lanes, row.size, {row.size: 1}, interleaves=True)


def _plan_single_values(computation: Computation, target: Target, has_vectors: bool) -> VectorPlan:
    buffers, ordered = computation.buffers, computation.ordered
    loops = (merged_dimensions if ordered else sorted_dimensions)(
        buffers[0].shape, *map(byte_strides, buffers)
    )
    if has_vectors and not target.timed and (plan := _plan_interleaved(computation, loops, target.lanes)):
        return plan
    options = [d for d in reversed(loops) if has_vectors and _size(d) > 0]
    if ordered:  # only points that follow each other, and write different places, can go at once
        options = [
            d for d in options if d is loops[-1] and d.strides[0] and not _is_indexed(computation, 0, d)
        ]
    single = Dimension(1, (1,) + (0,) * (len(buffers) - 1))
    vector, lanes = single, 1
    if options:
        if not target.timed and not any(any(buffer.strides) for buffer in buffers[1:]):
            options = options[:2]  # a thin border is filled in the order of memory
        vector = min(options, key=lambda d: _cost_per_point(computation, d, target.lanes))
        lanes = _lane_count(computation, vector, target)
    kept = [d for d in loops if d is not vector and (d.strides[0] or ordered)]
    reduced = [d for d in loops if d is not vector and not (d.strides[0] or ordered)]
    if lanes >= 4 and not target.timed and (row := _crossing(computation, vector, kept)):
        rows, outer = NEIGHBOURING_COLUMNS, [d for d in kept if d is not row]
        is_roomy = _registers_per_lane_group(computation.body) < 2 and buffers[0].dtype.itemsize <= 4
        lanes = min(1 << lanes.bit_length() - 1, target.lanes * (1 + is_roomy), _MOST_TRANSPOSED_LANES)
        plan = VectorPlan(outer, vector, [], row, [], lanes, rows, dict.fromkeys(range(1, rows + 1), 1))
        # Fewer rows would be gathered. A second input may be the destination, and cannot be read again.
        return plan._replace(repeats_rows=len(buffers) == 2)
    unroll = _UNROLLED_STEPS // computation.steps
    if not vector.strides[0] or math.prod(map(_size, reduced)) > unroll:
        unroll = 1
    # Masked stores are slow on some CPUs, and a short row would leave most of a wide value empty.
    rest = 0 if target.timed else min(lanes, target.lanes)
    outer, inner = (
        ([], kept) if _filters_outgrow_l1(computation, vector, kept, reduced, target) else (kept, [])
    )
    return VectorPlan(
        outer, vector, inner, single, reduced, lanes, rows=1, unroll={1: unroll}, masked_lanes=rest
    )


def _plan_blocks(computation: Computation, unit: VectorUnit) -> VectorPlan | None:
    """None if there is an order to keep, or nothing to loop over."""
    buffers = computation.buffers
    found = loops_of(buffers[0].shape, *(buffer.strides for buffer in buffers))
    if computation.ordered or not found or any(_size(x) < 1 for x in found):
        return None
    bounded = tuple(x if isinstance(x.size, int) else x._replace(size=AtMost(_size(x))) for x in found)
    best = best_blocking(bounded, computation.body, bool(computation.combiner), unit, lookups_of(buffers[1:]))

    loops = [
        Dimension(size, tuple(stride * x.dtype.itemsize for stride, x in zip(own, buffers, strict=True)))
        for size, own in found
    ]
    vector, row = (
        loops[best.vector],
        Dimension(1, (0,) * len(buffers)) if best.row is None else loops[best.row],
    )
    kept = [x for x in loops if x is not vector and x is not row and x.strides[0]]
    reduced = [x for x in loops if x is not vector and not x.strides[0]]
    # Where neighbouring rows read overlapping windows, unrolling the taps shares their loads.
    taps, along = reduced[-1] if reduced and vector.strides[0] else (1, row.strides)
    slides = any(tap and tap == step for tap, step in zip(along, row.strides, strict=True))
    least = taps if slides and isinstance(taps, int) and taps <= _MOST_UNROLLED else 1
    budget = _UNROLLED_BLOCK_STEPS // computation.steps
    unroll = {rows: min(max(budget // rows, least), _MOST_UNROLLED) for rows in range(1, best.rows + 1)}
    spreads = not reduced and row.strides[0] * (best.lanes if row is vector else 1) % ALIGNMENT != 0
    # Lanes are the outermost loop, so that a value per channel stays in registers for all the rows.
    outer, inner = ([], kept) if vector.strides[0] else (kept, [])
    plan = VectorPlan(outer, vector, inner, row, reduced, best.lanes, best.rows, unroll, spreads, True)
    is_short = math.prod(map(_size, reduced)) <= _SHORT_SUM
    return plan._replace(resumes_totals=bool(vector.strides[0]) and is_short)


def plan_vectors(computation: Computation, target: Target) -> VectorPlan:
    # A timed target's vector unit reaches only its core's own memories.
    out_of_reach = target.timed and any(buffer.space in COMMON_SPACES for buffer in computation.buffers)
    unit = None if out_of_reach else target.vector
    blocks = _plan_blocks(computation, unit) if unit and target.timed else None
    return blocks or _plan_single_values(computation, target, has_vectors=unit is not None)
