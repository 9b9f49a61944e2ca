"""How a tile's computation is cut into blocks for an in-order vector unit, and the cycles that it takes.

An opcode's result comes `latency` cycles after its end, so one chain of dependent opcodes leaves the unit
idle. A block is therefore several rows of one SIMD value each. The rows hide each other's latency, and share
the loads of the inputs that do not change from row to row, which makes a product register-blocked.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twc.dialects.core.body import Body
from twc.dialects.core.elements import FLOAT32, is_float
from twc.dialects.core.memo import per_compilation
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.view import Dimension, sorted_dimensions
from twc.dialects.opcode.instruction import MOST_REGISTERS_IN_GROUP
from twc.dialects.opcode.timing import reduction_cycles
from twc.dialects.target.description import Target, VectorUnit
from twc.passes.kernel.stages import Stage

_MOST_ROWS = 8
_LOOP_CYCLES = 4
_EXPANDED = {"exp": 16, "log": 26, "tanh": 20, "erf": 13, "floor_divide": 14, "modulo": 14}
"""About how many opcodes these become."""
_EXPANSION_VALUES = 2
"""How many more values are alive inside such an expansion."""

# What decides between blocks that are about as fast, as shares of their time.
_PEELING_PENALTY = 0.03
"""For leftover iterations that need their own copy of the loop body."""
_ROW_PENALTY = 0.005
"""For each row's code."""
_NARROWNESS_PENALTY = 0.15
"""Divided by a group's registers: wide opcodes keep the unit busy while the scalar unit does other things."""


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


def _is_fused(body: Body, position: int) -> bool:
    """Whether a step is a product that becomes part of a multiply-add."""
    users = [step for step in body.steps if position in step.operands]
    step = body.steps[position - len(body.inputs)]
    return step.operation == "multiply" and [user.operation for user in users] in ([], ["add"])


@per_compilation
def _work(
    body: Body, reduces: bool, along: tuple[int, ...], by_row: tuple[bool, ...], slow_cycles: int
) -> _Work:
    """`along` has each input's stride from lane to lane, with 2 for any but 0 and 1."""
    count = len(body.inputs)
    dtypes = [*body.inputs, *(step.dtype for step in body.steps)]
    is_simd, changes, depths = [bool(stride) for stride in along], list(by_row), [1] * count
    cycles, opcodes = (Counter[int](), Counter[int]()), [0, 0]
    for i in body.used_inputs:
        opcodes[changes[i]] += bool(along[i]) or changes[i] or reduces
        if along[i]:
            cycles[changes[i]][dtypes[i].itemsize if along[i] == 1 else 0] += 1

    last_use = {i: at for at, step in enumerate(body.steps, count) for i in step.operands}
    alive, peak = set[int](), 1
    for at, step in enumerate(body.steps, count):
        is_simd.append(any(is_simd[i] for i in step.operands))
        changes.append(any(changes[i] for i in step.operands))
        expands = step.operation in _EXPANDED and (step.dtype == FLOAT32 or not is_float(step.dtype))
        length = _EXPANDED[step.operation] if expands else int(bool(step.operands))
        length -= _is_fused(body, at) and (reduces or at in last_use)
        depths.append(length + max((depths[i] for i in step.operands if is_simd[i]), default=0))
        opcodes[changes[at]] += length
        if is_simd[at]:
            size = max(dtypes[i].itemsize for i in (at, *step.operands))
            cycles[changes[at]][size] += (
                slow_cycles if OPERATIONS[step.operation].slow and not expands else length
            )
            alive |= {i for i in step.operands if is_simd[i] and changes[i]}
            peak = max(peak, len(alive) + _EXPANSION_VALUES * expands)
            alive = {i for i in alive if last_use[i] > at} | ({at} if changes[at] else set())
    shared = sum(is_simd[i] and not changes[i] for i in body.used_inputs)
    widest = max(dtype.itemsize for dtype, simd in zip(dtypes, (*is_simd[:-1], True), strict=True) if simd)
    return _Work(cycles[1], cycles[0], opcodes[1], opcodes[0], depths[-1], peak, shared, widest)


@per_compilation
def _lane_counts(size: int, per_register: int) -> set[int]:
    """The whole loop if a group holds it, and narrow to wide groups that divide it where one does."""
    counts = {size} if size <= MOST_REGISTERS_IN_GROUP * per_register else set()
    for groups in ((1,), (2, 3), (4, 5, 3), (8, 7, 6)):
        options = [group * per_register for group in groups]
        counts.add(min(size, next((lanes for lanes in options if size % lanes == 0), options[0])))
    return counts


def _blockings(
    loops: tuple[Dimension, ...], body: Body, combines: bool, unit: VectorUnit, vector: int, row: int | None
) -> Iterator[Blocking]:
    size, (out_stride, *strides) = loops[vector]
    summed = math.prod(loop.size for d, loop in enumerate(loops) if not loop.strides[0] and d != vector)
    others = math.prod(
        loop.size for d, loop in enumerate(loops) if loop.strides[0] and d not in (vector, row)
    )
    reduces = summed > 1 or not out_stride
    along = tuple(stride if stride in (0, 1) else 2 for stride in strides)
    by_row = tuple(row is None or bool(loops[row].strides[i]) for i in range(1, len(strides) + 1))
    work = _work(body, reduces, along, by_row, unit.slow_cycles)

    for lanes in _lane_counts(size, max(1, unit.register_bytes // work.widest)):

        def registers(itemsize: int, lanes: int = lanes) -> int:
            return -(-lanes * itemsize // unit.register_bytes) if itemsize else lanes

        group, result = registers(work.widest), registers(body.dtype.itemsize)
        store = result if out_stride == 1 else lanes
        row_cycles = sum(registers(s) * n for s, n in work.per_row.items()) + (result if reduces else store)
        block_cycles = sum(registers(s) * n for s, n in work.per_block.items())
        room = unit.registers // group - work.shared
        is_product = reduces and work.shared and not work.per_row
        most = min(room - 1 if is_product else room // (work.alive + combines), _MOST_ROWS)
        if most < 1 and group > 1:
            continue
        vectors = size / lanes if size % lanes == 0 else size // lanes + max(0.5, size % lanes / lanes)
        length = 1 if row is None else size // lanes if row == vector else loops[row].size
        for rows in range(1, max(1, min(most, length)) + 1):
            chain = row_cycles + (work.depth + 1 - reduces) * unit.latency + (rows - 1) * group
            issue = rows * (work.row_opcodes + 1) + _LOOP_CYCLES
            if not reduces:
                trip, once = (
                    max(rows * row_cycles, chain, issue),
                    block_cycles + _LOOP_CYCLES,
                )
            else:
                trip = max(rows * row_cycles + block_cycles, chain, issue + work.block_opcodes)
                end = store if out_stride else result + reduction_cycles(unit) + 2
                trip *= summed * (1 if out_stride else vectors)
                trip, once = trip + rows * (result + end) + unit.latency + _LOOP_CYCLES, _LOOP_CYCLES
            cycles = others * (once + trip * math.ceil(length / rows))
            cycles *= vectors / (length if row == vector else 1) if out_stride else 1
            peeled = bool(length % rows) + bool(size % lanes)
            penalty = _PEELING_PENALTY * peeled + _ROW_PENALTY * rows + _NARROWNESS_PENALTY / group
            yield Blocking(cycles * (1 + penalty), cycles, vector, lanes, row, rows)


@per_compilation
def best_blocking(loops: tuple[Dimension, ...], body: Body, combines: bool, unit: VectorUnit) -> Blocking:
    """For at least one loop, with strides in elements. If it `combines`, each row also holds a running total."""
    contiguous = [d for d, loop in enumerate(loops) if 1 in loop.strides]
    longest = max(range(len(loops)), key=lambda d: loops[d].size)
    if all(loops[d].size < unit.lanes for d in contiguous):
        contiguous.append(longest)
    kept = [d for d, loop in enumerate(loops) if loop.strides[0]]
    options = (
        blocking
        for vector in dict.fromkeys(contiguous)
        for row in kept[-3:] or [None]
        for blocking in _blockings(loops, body, combines, unit, vector, row)
    )
    return min(options, key=lambda blocking: blocking.score)


@per_compilation
def _loops(sizes: tuple[int, ...], *strides: tuple[int, ...]) -> tuple[Dimension, ...]:
    return tuple(sorted_dimensions(sizes, *strides))


def vector_cycles(stage: Stage, sizes: Sequence[int], target: Target) -> float:
    """The time for a stage on chip, cut to these sizes."""
    loops, points = _loops(tuple(sizes), *(view.strides for view in stage.views)), math.prod(sizes)
    if target.vector is None or not loops:
        steps = (_EXPANDED.get(step.operation, bool(step.operands)) for step in stage.body.steps)
        return points * (sum(steps) + len(stage.views) + _LOOP_CYCLES)
    gathers = sum(bool(view.lookups) for view in stage.inputs)
    return best_blocking(loops, stage.body, bool(stage.combiner), target.vector).cycles + 2 * gathers * points


def fewest_vector_cycles(stage: Stage, target: Target) -> float:
    """The time if no lane were idle, no opcode waited, and inputs that repeat cost nothing."""
    if target.vector is None:
        return stage.points * max(1, len(stage.body.steps))
    changes = tuple(stage.contraction is None and all(view.strides) for view in stage.inputs)
    work = _work(
        stage.body, bool(stage.reduced), tuple(map(int, changes)), changes, target.vector.slow_cycles
    )
    moved = stage.body.dtype.itemsize + sum(size * cycles for size, cycles in work.per_row.items())
    return stage.points * moved / target.vector.register_bytes
