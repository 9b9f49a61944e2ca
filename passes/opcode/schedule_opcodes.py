"""Needs opcodes on temporaries. Leaves a timed target's basic blocks in an order that hides vector latency.

The vector unit starts its opcodes in order, so one that waits for a result holds up all behind it. Where
the next opcode would wait, the first later one that need not is moved ahead of it, if there are registers
for that. Transfers and matrix opcodes are never moved ahead: their places come from the tile schedule.
"""

from collections.abc import Iterator, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from twc.dialects.opcode.instruction import Instruction, Register
from twc.dialects.opcode.instruction_set import Barrier
from twc.dialects.opcode.lines import DEAD_ENDS, JUMPS, Invoke, Label, Line, Parameter
from twc.dialects.opcode.ops import read_lines, unallocated_functions, write_lines
from twc.dialects.opcode.timing import ignored_unit, timing_of
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.target.tables import VectorUnit
from twc.passes.opcode.demand import UNLIMITED, Demand, File
from twc.passes.opcode.dependences import Dependences
from twc.passes.opcode.flow import Flow

MOST_LINES_IN_REGION = 512
LOOKAHEAD = 96

_FIXED = JUMPS | DEAD_ENDS | {Label, Parameter, Invoke, Barrier}


def _regions(lines: Sequence[Line]) -> Iterator[range]:
    start = 0
    for position, line in enumerate(lines):
        if (is_fixed := line[0].opcode in _FIXED) or position - start == MOST_LINES_IN_REGION:
            yield range(start, position)
            start = position + is_fixed
    yield range(start, len(lines))


def _vector_cost(instruction: Instruction, target: Target) -> tuple[int, int]:
    """The cycles that it holds the unit, and the latency that follows. Any register will do for its result."""
    if instruction.opcode.has_destination:
        instruction = instruction._replace(operands=(Register("v", 0), *instruction.operands[1:]))
    timing = timing_of(instruction, target)
    return timing.cycles, timing.latency


class _Region:
    """Straight code. Its lines are known by their index in it."""

    def __init__(self, demand: Demand, positions: range, target: Target, vector: VectorUnit) -> None:
        self.demand, self.positions = demand, positions
        self.lines = demand.flow.lines[positions.start : positions.stop]
        self.units = [line[0].unit for line in self.lines]
        self.costs = [_vector_cost(line[0], target) if line[0].lanes > 1 else (1, 0) for line in self.lines]
        self.dependences = Dependences(
            self.lines, target.matrix_spaces, waits_for_blocks=not ignored_unit("vector", target)
        )
        results = (each for each in demand.flow.writes[positions.start : positions.stop] if each is not None)
        groups = {demand.size[each] for each in results if demand.file[each] == "v"}
        # Groups of mixed sizes leave gaps between them.
        gaps = max(groups) if len(groups) > 1 else 0
        self.limits: dict[File, int] = {"r": target.scalar.registers, "v": vector.registers - gaps}

    def heights(self) -> list[int]:
        """For each line, the cycles of the longest chain that starts with it."""
        heights = [0] * len(self.lines)
        for index in reversed(range(len(heights))):
            heights[index] += sum(self.costs[index])
            for each in self.dependences.waits_for[index]:
                heights[each] = max(heights[each], heights[index] if each < index else 0)
        return heights

    def best_order(self) -> list[Line]:
        orders = [_Order(self, None)]
        # Stores to one block wait for each other, so they must start early, between the other opcodes.
        if orders[0].waited and self.dependences.shares_blocks:
            orders.append(_Order(self, self.heights()))
        return min(orders, key=lambda order: order.vector_free).lines


class _Order:
    """Of the lines that wait least, takes the highest next, or without heights the first."""

    def __init__(self, region: _Region, heights: list[int] | None) -> None:
        self.region, self.heights = region, heights
        self.pending = list(range(len(region.lines)))
        self.done_at: dict[int, int] = {}
        self.issue = self.vector_free = self.waited = 0
        start, stop = region.positions.start, region.positions.stop
        self.pressure = {file: each[start:stop] for file, each in region.demand.pressure.items()}
        while self.pending:
            self._run(self.pending.pop(self._choose()))
        self.lines = [region.lines[index] for index in self.done_at]

    def _wait(self, index: int) -> int:
        """How long its unit would stand idle if the line came next."""
        ready = max(
            (self.done_at.get(each, 0) for each in self.region.dependences.waits_for[index]), default=0
        )
        earliest = max(self.issue, self.vector_free) if self.region.units[index] == "vector" else self.issue
        return max(0, ready - earliest)

    def _run(self, index: int) -> None:
        wait, (cycles, latency) = self._wait(index), self.region.costs[index]
        self.waited += wait
        if self.region.units[index] == "vector":
            self.vector_free = max(self.issue, self.vector_free) + wait + cycles
            self.done_at[index] = self.vector_free + latency
            self.issue += 1
        else:
            self.issue = self.done_at[index] = self.issue + wait + 1

    def _rank(self, index: int) -> tuple[int, int]:
        is_vector = self.region.units[index] == "vector"
        return self._wait(index), -(self.heights[index] if self.heights and is_vector else UNLIMITED)

    def _choose(self) -> int:
        """The place in `pending` of the next line."""
        best, least, best_growth = 0, self._rank(self.pending[0]), {}
        done, units, earlier = self.done_at.keys(), self.region.units, self.region.dependences.earlier
        for place, index in enumerate(self.pending[1:LOOKAHEAD], 1):
            if least == (0, -UNLIMITED):
                break
            is_free = units[index] in ("scalar", "vector") and done >= earlier[index]
            if (
                is_free
                and (rank := self._rank(index)) < least
                and (growth := self._growth(place)) is not None
            ):
                best, least, best_growth = place, rank, growth
        for file, registers in best_growth.items():
            for passed in self.pending[:best]:
                self.pressure[file][passed] += registers
        return best

    def _growth(self, place: int) -> dict[File, int] | None:
        """How many more registers the lines before it need if a line passes them. None: too many."""
        demand, start, passed = self.region.demand, self.region.positions.start, self.pending[:place]
        flow = demand.flow
        position = start + self.pending[place]
        dst, sources = flow.writes[position], flow.reads[position]
        growth: dict[File, int] = {"r": 0, "v": 0}
        if dst is not None and dst not in sources:
            growth[demand.file[dst]] += demand.size[dst]
        for source in demand.dying[position]:
            if source != dst and not any(source in flow.reads[start + each] for each in passed):
                growth[demand.file[source]] -= demand.size[source]
        for file, registers in growth.items():
            if (
                registers > 0
                and max(self.pressure[file][each] for each in passed) + registers > self.region.limits[file]
            ):
                return None
        return growth


def schedule(lines: Sequence[Line], target: Target, vector: VectorUnit) -> list[Line]:
    ordered = list(lines)
    regions = [region for region in _regions(lines) if sum(lines[each][0].lanes > 1 for each in region) > 2]
    if regions:
        demand = Demand(Flow(lines), target)
        for region in regions:
            ordered[region.start : region.stop] = _Region(demand, region, target, vector).best_order()
    return ordered


class ScheduleOpcodes(ModulePass):
    """Interleave independent vector opcodes, so that a timed target's vector unit does not wait."""

    name = "schedule-opcodes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = get_target(op)
        if not target.timed or target.vector is None:
            return
        for function in unallocated_functions(op):
            lines = read_lines(function)
            ordered = schedule(lines, target, target.vector)
            if any(new is not old for new, old in zip(ordered, lines, strict=True)):
                write_lines(function, ordered)
