"""How a tile's computation is cut into blocks for an in-order vector unit, and the cycles that it takes.

An opcode's result comes `latency` cycles after its end, so one chain of dependent opcodes leaves the unit
idle. A block is therefore several rows of one SIMD value each. The rows hide each other's latency, and share
the loads of the inputs that do not change from row to row, which makes a product register-blocked.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from twc.dialects.core.body import Body, Step
from twc.dialects.core.elements import FLOAT32, INT64, STORAGE_ONLY, DType, is_float
from twc.dialects.core.interface import ALIGNMENT
from twc.dialects.core.memo import per_compilation, per_sweep
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.view import Dimension, View, sorted_dimensions
from twc.dialects.opcode.instruction import MOST_REGISTERS_IN_GROUP
from twc.dialects.opcode.timing import reduction_cycles
from twc.dialects.target.description import Target
from twc.dialects.target.tables import VectorUnit
from twc.passes.kernel.stages import Stage

_MOST_ROWS = 8
_LOOP_CYCLES = 4
_EXPOSED_CYCLES = 36
"""The scalar work around a computation that leaves the unit's queue empty, so that nothing hides it."""
_LOOKUP_OPCODES = 3
"""To widen an index, check it and turn it into an offset."""
_MASK_OPCODES = 4
"""Scalar and vector opcodes that a trip needs to find its active lanes."""

# What decides between blocks that are about as fast, as shares of their time.
_PEELING_PENALTY = 0.03
"""For leftover iterations that need their own copy of the loop body."""
_ROW_PENALTY = 0.005
"""For each row's code."""
_NARROWNESS_PENALTY = 0.15
"""Divided by a group's registers: wide opcodes keep the unit busy while the scalar unit does other things."""


Lookups = tuple[tuple[int, int], ...]
"""Each input that is read at an index, with the input that holds the index."""


class _Opcodes(NamedTuple):
    """What one step of a body becomes."""

    simple: int
    slow: int = 0
    temporaries: int = 0
    """How many more values than its operands are alive inside it."""


_FUNCTIONS = {"exp": _Opcodes(16, 0, 2), "log": _Opcodes(26, 0, 4), "tanh": _Opcodes(13, 1, 2)}
_FUNCTIONS["erf"] = _Opcodes(13, 0, 2)
_INTEGER_DIVISIONS = {"floor_divide": _Opcodes(6, 1, 2), "modulo": _Opcodes(5, 1, 2)}
_FLOAT_DIVISIONS = {"floor_divide": _Opcodes(17, 3, 4), "modulo": _Opcodes(11, 1, 2)}


@dataclass(frozen=True)
class AtMost:
    """The size of a loop that is known only at run time."""

    bound: int

    def __mul__(self, factor: int) -> "AtMost":
        return AtMost(self.bound * factor)


class Blocking(NamedTuple):
    score: float
    """The cycles with penalties."""
    cycles: float
    vector: int
    """The loop that fills the lanes."""
    lanes: int
    row: int | None
    """The loop along which a block has `rows` rows. If it is `vector`, they are neighbouring SIMD values."""
    rows: int


class _Work(NamedTuple):
    """The opcodes of a body. A Counter has the cycles per register by element size, or per lane under 0."""

    per_row: Counter[int]
    per_block: Counter[int]
    row_opcodes: int
    block_opcodes: int
    depth: int
    """The longest chain of vector opcodes."""
    alive: int
    """The most SIMD values that one row holds at once."""
    shared: int
    """The SIMD inputs that all rows use."""
    widest: int


def _opcodes(step: Step, operand: DType) -> _Opcodes:
    """`operand` is the type of its last operand."""
    expanded = _FLOAT_DIVISIONS if is_float(operand) else _INTEGER_DIVISIONS
    if operand == FLOAT32 or operand in STORAGE_ONLY:
        expanded = expanded | _FUNCTIONS
    is_slow = OPERATIONS[step.operation].slow
    own = expanded.get(step.operation, _Opcodes(1 - is_slow, is_slow))
    if _is_widened(step, operand):
        return _Opcodes(own.simple + len(step.operands) + 1, own.slow, own.temporaries + 1)
    return own


def _is_widened(step: Step, operand: DType) -> bool:
    return operand in STORAGE_ONLY and step.operation not in ("convert", "bitcast", "select")


def _is_fused(body: Body, position: int) -> bool:
    """Whether a step is a product that becomes part of a multiply-add."""
    users = [step for step in body.steps if position in step.operands]
    step = body.steps[position - len(body.inputs)]
    return step.operation == "multiply" and [user.operation for user in users] in ([], ["add"])


@per_sweep
def _work(
    body: Body,
    reduces: bool,
    along: tuple[int, ...],
    by_row: tuple[bool, ...],
    slow_cycles: int,
    lookups: Lookups = (),
) -> _Work:
    """`along` has each input's stride from lane to lane, with 2 for any but 0 and 1."""
    count = len(body.inputs)
    dtypes = [*body.inputs, *(step.dtype for step in body.steps)]
    is_simd, changes, depths = [bool(stride) for stride in along], list(by_row), [1] * count
    cycles, opcodes = (Counter[int](), Counter[int]()), [0, 0]
    gathered = {i for i, index in lookups if along[index]}
    for i, index in lookups:
        is_simd[i], changes[i] = is_simd[i] or i in gathered, True
        opcodes[True] += 1 + _LOOKUP_OPCODES
        if along[index]:
            cycles[True][INT64.itemsize] += _LOOKUP_OPCODES
            cycles[True][dtypes[index].itemsize if along[index] == 1 else 0] += 1
            depths[i] += _LOOKUP_OPCODES
    for i in body.used_inputs:
        opcodes[changes[i]] += bool(along[i]) or changes[i] or reduces
        if is_simd[i]:
            cycles[changes[i]][dtypes[i].itemsize if along[i] == 1 and i not in gathered else 0] += 1

    last_use = {i: at for at, step in enumerate(body.steps, count) for i in step.operands}
    alive, peak, widest = set[int](), 1, INT64.itemsize if gathered else body.dtype.itemsize
    for at, step in enumerate(body.steps, count):
        is_simd.append(any(is_simd[i] for i in step.operands))
        changes.append(any(changes[i] for i in step.operands))
        simple, slow, temporaries = (
            _opcodes(step, dtypes[step.operands[-1]]) if step.operands else _Opcodes(0)
        )
        simple -= _is_fused(body, at) and (reduces or at in last_use)
        length = simple + slow
        depths.append(length + max((depths[i] for i in step.operands if is_simd[i]), default=0))
        opcodes[changes[at]] += length
        if is_simd[at]:
            size = max(dtypes[i].itemsize for i in (at, *step.operands))
            size = max(size, FLOAT32.itemsize * _is_widened(step, dtypes[step.operands[-1]]))
            cycles[changes[at]][size] += simple + slow * slow_cycles
            widest = max(widest, size)
            alive |= {i for i in step.operands if is_simd[i] and changes[i]}
            peak = max(peak, len(alive) + temporaries)
            alive = {i for i in alive if last_use[i] > at} | ({at} if changes[at] else set())
    shared = sum(is_simd[i] and not changes[i] for i in body.used_inputs)
    widest = max([widest, *(dtype.itemsize for dtype, simd in zip(body.inputs, along, strict=True) if simd)])
    return _Work(
        cycles[1],
        cycles[0],
        opcodes[1],
        opcodes[0],
        depths[-1],
        peak + bool(gathered),
        shared + bool(gathered),
        widest,
    )


@per_sweep
def _lane_counts(size: int, per_register: int) -> set[int]:
    """The whole loop if a group holds it, and narrow to wide groups that divide it where one does."""
    counts = {size} if size <= MOST_REGISTERS_IN_GROUP * per_register else set()
    for groups in ((1,), (2, 3), (4, 5, 3), (8, 7, 6)):
        options = [group * per_register for group in groups]
        counts.add(min(size, next((lanes for lanes in options if size % lanes == 0), options[0])))
    return counts


def _blockings(
    loops: Sequence[Dimension],
    body: Body,
    combines: bool,
    unit: VectorUnit,
    vector: int,
    row: int | None,
    is_masked: bool,
    lookups: Lookups,
) -> Iterator[Blocking]:
    size, (out_stride, *strides) = loops[vector]
    summed = math.prod(loop.size for d, loop in enumerate(loops) if not loop.strides[0] and d != vector)
    others = math.prod(
        loop.size for d, loop in enumerate(loops) if loop.strides[0] and d not in (vector, row)
    )
    reduces = summed > 1 or not out_stride
    along = tuple(stride if stride in (0, 1) else 2 for stride in strides)
    by_row = tuple(row is None or bool(loops[row].strides[i]) for i in range(1, len(strides) + 1))
    work = _work(body, reduces, along, by_row, unit.slow_cycles, lookups)

    for lanes in _lane_counts(size, max(1, unit.register_bytes // work.widest)):

        def registers(itemsize: int, lanes: int = lanes) -> int:
            return -(-lanes * itemsize // unit.register_bytes) if itemsize else lanes

        group, result = registers(work.widest), registers(body.dtype.itemsize)
        store = result if out_stride == 1 else lanes
        row_cycles = sum(registers(s) * n for s, n in work.per_row.items()) + (result if reduces else store)
        block_cycles = sum(registers(s) * n for s, n in work.per_block.items())
        room = unit.registers // group - work.shared
        is_product = reduces and work.shared and not work.per_row
        # The lanes past the end must not count in a sum, or divide by zero.
        if selects := is_masked and (not out_stride or body.can_trap):
            row_cycles, block_cycles, room = row_cycles + result, block_cycles + result, room - 1
        most = min(room - 1 if is_product else room // (work.alive + combines), _MOST_ROWS)
        if most < 1 and group > 1:
            continue
        whole, rest = (math.ceil(size / lanes), 0) if is_masked else divmod(size, lanes)
        length = 1 if row is None else whole if row == vector else loops[row].size
        row_bytes = 0 if row is None else abs(loops[row].strides[0]) * body.dtype.itemsize
        row_bytes *= lanes if row == vector else 1
        for rows in range(1, max(1, min(most, length)) + 1):
            busy = rows * row_cycles + block_cycles * reduces
            waits = (work.depth + 1 - reduces + selects) * unit.latency
            issue = rows * (work.row_opcodes + 1 + selects) + _LOOP_CYCLES + _MASK_OPCODES * is_masked
            issue += work.block_opcodes * reduces
            # Stores to one block of memory wait for each other, and a block's rows can be only so far apart.
            shared = max(0, 1 - row_bytes * (1 if reduces else length // rows) / ALIGNMENT)
            stalls = (rows - 1) * unit.latency * shared * (out_stride > 1)
            trip = max(busy, row_cycles + waits + (rows - 1) * group, issue)
            # The narrower values of the rest take fewer cycles, but wait as long.
            last = max(busy * rest / lanes, row_cycles * rest / lanes + waits, issue) if rest else 0
            trips = math.ceil(length / rows)
            if not reduces:
                trip, last, once = trip + stalls, last + stalls * bool(rest), block_cycles + _LOOP_CYCLES
            else:
                end = rows * (result + (store if out_stride else result + reduction_cycles(unit) + 2))
                end, once = end + stalls + unit.latency + _LOOP_CYCLES, _LOOP_CYCLES
                trip = summed * trip * (1 if out_stride else whole) + end
                last = summed * last + end if rest else 0
            if row == vector:
                cycles = others * (once + trip * trips + last / (rows if trip == busy else 1))
            else:
                values = whole if out_stride else 1
                cycles = others * (once * (values + bool(rest)) + (trip * values + last) * trips)
            peeled = bool(length % rows) + bool(rest)
            penalty = _PEELING_PENALTY * peeled + _ROW_PENALTY * rows + _NARROWNESS_PENALTY / group
            exposed = _EXPOSED_CYCLES * (issue > busy and trips > 1)
            yield Blocking(cycles * (1 + penalty), cycles + exposed, vector, lanes, row, rows)


@per_sweep
def best_blocking(
    loops: tuple[Dimension, ...], body: Body, combines: bool, unit: VectorUnit, lookups: Lookups
) -> Blocking:
    """For at least one loop, with strides in elements. If it `combines`, each row also holds a running total."""
    ragged = [isinstance(loop.size, AtMost) for loop in loops]
    loops = tuple(x._replace(size=x.size.bound) if isinstance(x.size, AtMost) else x for x in loops)
    contiguous = [d for d, loop in enumerate(loops) if 1 in loop.strides]
    longest = max(range(len(loops)), key=lambda d: loops[d].size)
    if all(loops[d].size < unit.lanes for d in contiguous):
        contiguous.append(longest)
    kept = [
        d
        for d, loop in enumerate(loops)
        if loop.strides[0] and not (ragged[d] and (lookups or body.can_trap))
    ]
    options = (
        blocking
        for vector in dict.fromkeys(contiguous)
        for row in kept[-3:] or [None]
        for blocking in _blockings(loops, body, combines, unit, vector, row, ragged[vector], lookups)
    )
    return min(options, key=lambda blocking: blocking.score)


def lookups_of(inputs: Sequence[View[Any, Any]]) -> Lookups:
    return tuple([(i, lookup.operand) for i, view in enumerate(inputs) for lookup in view.lookups])


def loops_of(shape: Sequence[Any], *strides: Sequence[int]) -> tuple[Dimension, ...]:
    """Outermost first. A sum of run-time length comes first and is not merged, so that others can be unrolled."""
    apart = [d for d, size in enumerate(shape) if not isinstance(size, int) and not strides[0][d]]
    others = sorted_dimensions([1 if d in apart else size for d, size in enumerate(shape)], *strides)
    return (*(Dimension(shape[d], tuple(own[d] for own in strides)) for d in apart), *others)


_loops_of = per_sweep(loops_of)


@per_compilation
def _scalar_cycles(body: Body, slow_cycles: int) -> int:
    dtypes = [*body.inputs, *(step.dtype for step in body.steps)]
    counts = (_opcodes(step, dtypes[step.operands[-1]]) for step in body.steps if step.operands)
    return sum(simple + slow * slow_cycles for simple, slow, _ in counts)


def vector_cycles(stage: Stage, sizes: Sequence[int], target: Target, ragged: Collection[int] = ()) -> float:
    """The time for a stage on chip, cut to these sizes. Along `ragged` they may be less at run time."""
    shape = (AtMost(size) if d in ragged else size for d, size in enumerate(sizes)) if ragged else sizes
    loops, points = _loops_of(tuple(shape), *[view.strides for view in stage.views]), math.prod(sizes)
    if target.vector is None or not loops:
        cycles = _scalar_cycles(stage.body, target.scalar.slow_cycles)
        return points * (cycles + len(stage.views) + _LOOP_CYCLES)
    return best_blocking(
        loops, stage.body, bool(stage.combiner), target.vector, lookups_of(stage.inputs)
    ).cycles


def fewest_vector_cycles(stage: Stage, target: Target) -> float:
    """The time if no lane were idle, no opcode waited, and inputs that repeat cost nothing."""
    if target.vector is None:
        return stage.points * max(1, len(stage.body.steps))
    moving = [d for d, extent in enumerate(stage.extents) if extent > 1]
    changes = tuple(not stage.contraction and all(view.strides[d] for d in moving) for view in stage.inputs)
    work = _work(
        stage.body, bool(stage.reduced), tuple(map(int, changes)), changes, target.vector.slow_cycles
    )
    moved = stage.body.dtype.itemsize + sum(size * cycles for size, cycles in work.per_row.items())
    return stage.points * moved / target.vector.register_bytes
