"""Range analysis: the values that the integers of a function of tile IR can have.

A value is known as an interval, or exactly, as an array with an entry for each time that its block runs.
Intervals are cheap and cover what is read from data. Arrays follow the quotients, remainders and branches of a
tiled or pipelined loop, where intervals are too coarse.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from twc.dialects.core.elements import Array, is_float, value_range
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.types import INDEX, dtype_of
from twc.dialects.scalar.lang.bounds import UNBOUNDED, Bounds, bounds_of, counter_bounds
from twc.dialects.scalar.ops import CheckIndexOp, ConstantOp, ElementwiseOp
from twc.dialects.tile.ops import ForOp, IfOp

Known: TypeAlias = Bounds | Array

FAR = 1 << 58
"""Positions within this distance of zero can be turned into bytes and added without overflow."""
LARGEST_LOOP_BOUND = 1 << 42
"""With larger bounds, counting the trips or sharing them among cores might overflow."""
_MOST_TRIPS = 1 << 22
"""Of one function's loops. Beyond that many, an index is known only as an interval."""
_TRIPS_AT_ONCE = 1 << 14


def magnitude(bounds: Bounds) -> int:
    return max(-bounds[0], bounds[1])


def type_bounds(value: SSAValue) -> Bounds:
    if is_float(dtype := dtype_of(value.type)):
        return UNBOUNDED
    low, high = value_range(dtype)
    return int(low), int(high)


class Ranges:
    """What is known in one block, which runs `count` times. `rows` says in which run of the outer block."""

    def __init__(
        self, known: dict[SSAValue, Known], outer: "Ranges | None" = None, rows: Array | None = None
    ) -> None:
        self.known, self.outer, self.rows = known, outer, rows
        self.count: int = len(rows) if rows is not None else outer.count if outer else 1
        self._bounds: dict[SSAValue, Bounds] = {}

    def __getitem__(self, value: SSAValue) -> Known:
        if (found := self.known.get(value)) is None:
            found = self.outer[value] if self.outer else type_bounds(value)
            if self.rows is not None and not isinstance(found, tuple):
                found = found[self.rows]
            self.known[value] = found
        return found

    def bounds(self, value: SSAValue) -> Bounds:
        if isinstance(found := self[value], tuple):
            return found
        if value not in self._bounds:
            self._bounds[value] = int(found.min()), int(found.max())
        return self._bounds[value]

    def exact(self, value: SSAValue) -> Array | None:
        if not isinstance(found := self[value], tuple):
            return found
        return np.asarray(found[0], dtype_of(value.type)) if found[0] == found[1] else None

    def define(self, op: ConstantOp | CheckIndexOp | ElementwiseOp) -> None:
        result = op.results[0]
        if is_float(dtype_of(result.type)):
            return
        if isinstance(op, ConstantOp):
            self.known[result] = int(op.value), int(op.value)
        elif isinstance(op, CheckIndexOp):
            self.known[result] = 0, max(self.bounds(op.operands[1])[1] - 1, 0)
        else:
            exact = self._evaluated(op)
            self.known[result] = self._interval(op) if exact is None else exact

    def _evaluated(self, op: ElementwiseOp) -> Known | None:
        operands: list[Array] = []
        for operand in op.operands:
            if (exact := self.exact(operand)) is None:
                return None
            operands.append(exact)
        try:
            values = op.operation.evaluate(operands, dtype_of(op.result.type))
        except ExecutionError:  # a division by zero, which stops the run
            return None
        return values if values.ndim else (int(values), int(values))

    def _interval(self, op: ElementwiseOp) -> Bounds:
        name, (lowest, highest) = op.operation.name, type_bounds(op.result)
        if any(is_float(dtype_of(x.type)) for x in op.operands):
            return lowest, highest
        operands = [self.bounds(x) for x in op.operands]
        if name in ("convert", "saturate"):
            low, high = operands[0]
        else:
            low, high = bounds_of(name, operands) if op.result.type == INDEX else UNBOUNDED
        return (low, high) if lowest <= low and high <= highest else (lowest, highest)

    def branch(self, condition: SSAValue, holds: bool) -> "Ranges | None":
        """What is known where the condition is true, or false. None if it never is."""
        if not isinstance(known := self[condition], tuple):
            rows = np.flatnonzero(known == holds)
            return Ranges({}, self, rows) if len(rows) else None
        inner = Ranges({}, self)
        return inner if known[0] <= holds <= known[1] and inner._assume(condition, holds) else None

    def _assume(self, condition: SSAValue, holds: bool) -> bool:
        """Narrow the intervals that the condition compares. False if that leaves one empty."""
        if not isinstance(op := condition.owner, ElementwiseOp) or op.operands[0].type != INDEX:
            return True
        match op.operation.name, holds:
            case ("less" | "less_equal") as name, True:
                return self._order(op.operands[0], op.operands[1], gap=name == "less")
            case ("less" | "less_equal") as name, False:
                return self._order(op.operands[1], op.operands[0], gap=name != "less")
            case ("equal", True) | ("not_equal", False):
                return self._order(*op.operands, gap=0) and self._order(*op.operands[::-1], gap=0)
            case _:
                return True

    def _order(self, lower: SSAValue, higher: SSAValue, *, gap: int) -> bool:
        """Take `lower + gap <= higher` as a fact."""
        a, b = self.bounds(lower), self.bounds(higher)
        narrowed = {lower: (a[0], min(a[1], b[1] - gap)), higher: (max(b[0], a[0] + gap), b[1])}
        self.known |= {x: bounds for x, bounds in narrowed.items() if isinstance(self[x], tuple)}
        return a[0] + gap <= b[1]


class Walker:
    """Visits each op that may run, with what is known there, and perhaps several times for parts of a loop."""

    def __init__(self, *, exactly: bool, enters: Callable[[Operation], bool] = lambda _: True) -> None:
        self.trips_left, self.enters = _MOST_TRIPS * exactly, enters

    def walk(self, block: Block, ranges: Ranges) -> Iterator[tuple[Operation, Ranges]]:
        for op in block.ops:
            if isinstance(op, ConstantOp | CheckIndexOp | ElementwiseOp):
                ranges.define(op)
                continue
            yield op, ranges
            if isinstance(op, ForOp) and self.enters(op):
                for inner in self._trips(op, ranges):
                    yield from self.walk(op.block, inner)
            elif isinstance(op, IfOp) and self.enters(op):
                for region, holds in zip(op.regions, (True, False), strict=True):
                    if region.block.first_op and (inner := ranges.branch(op.condition, holds)):
                        yield from self.walk(region.block, inner)

    def _trips(self, loop: ForOp, ranges: Ranges) -> Iterator[Ranges]:
        index, step = loop.block.args[0], loop.step
        start, stop = ranges.bounds(loop.start), ranges.bounds(loop.stop)
        if max(magnitude(start), magnitude(stop), step) > LARGEST_LOOP_BOUND:
            is_plain = step == 1 and not loop.parallel
            yield Ranges({index: counter_bounds(start, stop, 1) if is_plain else UNBOUNDED}, ranges)
            return
        first, last = (ranges.exact(x) if self.trips_left else None for x in (loop.start, loop.stop))
        if first is not None and last is not None:
            counts = np.broadcast_to(np.maximum((last - first + step - 1) // step, 0), ranges.count)
            if (total := int(counts.sum())) <= self.trips_left:
                self.trips_left -= total
                ends = np.cumsum(counts)
                origins = first - (ends - counts) * step
                for done in range(0, total, _TRIPS_AT_ONCE):
                    numbers = np.arange(done, min(done + _TRIPS_AT_ONCE, total))
                    rows = np.searchsorted(ends, numbers, side="right")
                    yield Ranges({index: origins[rows] + numbers * step}, ranges, rows)
                return
        if start[0] < stop[1]:
            yield Ranges({index: counter_bounds(start, stop, step)}, ranges)
