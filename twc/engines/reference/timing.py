"""The timing model of one core: a few timestamps, updated once per opcode. docs/timing.md gives the rules.

Every time here is a stamp, `8 * cycle + cause`, where the cause is the unit that the time is due to. The
latest of several stamps therefore also says what is being waited for. The native engine mirrors this file.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT64, Array
from twc.dialects.core.interface import Space
from twc.dialects.opcode.custom import CustomOpcode
from twc.dialects.opcode.instruction import UNITS, Instruction, Register, group_size
from twc.dialects.target.description import Target
from twc.engines.protocol import (
    BARRIER,
    BUSY,
    BYTES_READ,
    BYTES_WRITTEN,
    CYCLES,
    DMA,
    EVENT_BUSY,
    EVENT_END,
    EVENT_ROW,
    EVENT_START,
    KERNEL_TRACK,
    MATRIX,
    MATRIX_MACS,
    SCALAR,
    SPACES,
    SPENT,
    STATES,
    VECTOR,
    WORKING,
)

BLOCK_BYTES = 64


def stamp(cycle: int, cause: int) -> int:
    return 8 * cycle + cause


def cycle_of(time: int) -> int:
    return time >> 3


def cause_of(time: int) -> int:
    return time & 7


class Access(NamedTuple):
    """Runs of equal length that an opcode has read or written."""

    space: Space
    is_write: bool
    starts: Array
    run: int

    def blocks(self) -> Array:
        """The blocks that it touches, perhaps more than once."""
        if self.run == 0:
            return np.zeros(0, INT64)
        steps = np.append(np.arange(0, self.run, BLOCK_BYTES), self.run - 1)
        return ((self.starts[:, None] + steps) // BLOCK_BYTES).reshape(-1)


class Span(NamedTuple):
    """The cycles in which an opcode started and was done."""

    start: int
    done: int


class Clock:
    def __init__(self, target: Target, counters: list[int], row: int, events: Array | None, resolution: int):
        self.target = target
        self.counters = counters
        self.row = row
        self.events = events
        self.resolution = resolution
        self.event_counts = [0] * (KERNEL_TRACK + 1)

        self.next_issue = 0
        self.last_stall = 0
        self.finish = 0  # when everything issued so far is done
        self.charged = 0  # the cycle up to which kernels have been charged
        self.scalar_ready = [0] * target.scalar.registers
        self.vector_ready = [0] * (target.vector.registers if target.vector else 0)
        # When each of a unit's last `queue_depth` opcodes left the queue.
        self.queues = [deque([0] * target.queue_depth, target.queue_depth) for _ in UNITS]
        self.free = [0] * len(UNITS)  # cycles, as are the next three
        self.weights_loaded = 0
        self.streamed = 0
        self.accounted = [0] * len(UNITS)
        sizes = {
            "scratchpad": target.scratchpad.bytes if target.scratchpad else 0,
            "accumulator": target.matrix.accumulator_bytes if target.matrix else 0,
        }
        self.written = {space: np.zeros(size // BLOCK_BYTES + 1, INT64) for space, size in sizes.items()}
        self.touched = {space: np.zeros_like(blocks) for space, blocks in self.written.items()}

    def step(self, instruction: Instruction, accesses: Sequence[Access]) -> Span:
        """Time an opcode that has just made these accesses."""
        unit = self._unit_of(instruction, accesses)
        on_chip = [(access, access.blocks()) for access in accesses if access.space != "main"]
        hazard = max((self._hazard(unit, access, blocks) for access, blocks in on_chip), default=0)

        issue = max([self.next_issue, *self._sources_ready(instruction, "r")])
        if unit == SCALAR:
            cycles, latency = self._scalar_cost(instruction)
            start = cycle_of(max(issue, hazard))
            self._issue(max(issue, hazard), cycles)
            done = self.next_issue + stamp(latency, 0)
        else:
            issue = max(issue, self.queues[unit][0])
            self._issue(issue, 1)
            ready = max([stamp(cycle_of(issue), SCALAR), hazard, *self._sources_ready(instruction, "v")])
            start, end, latency = self._schedule(unit, instruction, accesses, cycle_of(ready))
            self.queues[unit].append(stamp(start, unit))
            self._wait(unit, self.last_stall)
            self._wait(unit, ready)
            self._work(unit, start, end)
            done = stamp(end + latency, unit)

        self.finish = max(self.finish, self.next_issue, done)
        self._set_result_ready(instruction, done)
        for access, blocks in on_chip:
            touched = self.touched[access.space]
            touched[blocks] = np.maximum(touched[blocks], done)
            if access.is_write:
                self.written[access.space][blocks] = done
        for access in accesses:
            column = (BYTES_WRITTEN if access.is_write else BYTES_READ) + SPACES.index(access.space)
            self.counters[column] += len(access.starts) * access.run
        if instruction.opcode.cost == "drain":
            self.wait_until(self.finish)
            return Span(start, cycle_of(self.finish))
        return Span(start, cycle_of(done))

    def wait_until(self, time: int) -> None:
        """Leave every unit idle until a time that is no earlier than `finish`."""
        for unit in range(len(UNITS)):
            self._wait(unit, time)
        self.next_issue = self.finish = stamp(cycle_of(time), SCALAR)

    def leave_barrier(self, latest_cycle: int) -> None:
        self.wait_until(stamp(latest_cycle, BARRIER))

    def charge(self) -> None:
        """End a kernel: it takes the cycles up to when everything issued so far is done."""
        for unit in range(len(UNITS)):
            self._wait(unit, self.finish)
        completion = cycle_of(self.finish)
        self.counters[CYCLES] += completion - self.charged
        self._record(KERNEL_TRACK, self.charged, completion)
        self.charged = completion

    # When an opcode may start

    def _unit_of(self, instruction: Instruction, accesses: Sequence[Access]) -> int:
        unit = UNITS.index(instruction.unit)
        if unit == SCALAR:
            return DMA if any(access.space == "main" for access in accesses) else SCALAR
        # An empty transfer or multiply makes no access, and takes only the cycle of its issue.
        return unit if accesses or unit == VECTOR else SCALAR

    def _sources_ready(self, instruction: Instruction, file: str) -> list[int]:
        ready = self.scalar_ready if file == "r" else self.vector_ready
        return [
            max(ready[value.number : value.number + self._covers(instruction, position)])
            for position, value in enumerate(instruction.operands)
            if isinstance(value, Register)
            and value.file == file
            and instruction.opcode.operands[position].role == "source"
        ]

    def _set_result_ready(self, instruction: Instruction, done: int) -> None:
        if instruction.opcode.has_destination:
            file, first = instruction.operands[0]
            ready, count = (
                self.scalar_ready if file == "r" else self.vector_ready,
                self._covers(instruction, 0),
            )
            ready[first : first + count] = [done] * count

    def _covers(self, instruction: Instruction, position: int) -> int:
        """How many registers an operand covers; an immediate or a setting counts as one."""
        value = instruction.operands[position]
        if not isinstance(value, Register) or value.file == "r":
            return 1
        return group_size(*instruction.type_of(instruction.opcode.operands[position]), self.target.lanes)

    def _hazard(self, unit: int, access: Access, blocks: Array) -> int:
        times = (self.touched if access.is_write else self.written)[access.space][blocks]
        if unit == MATRIX and access.space == "accumulator":
            times = times[times & 7 != MATRIX]  # the unit keeps its own multiplies in order
        return int(times.max(initial=0))

    # How long it takes: each of these gives its start, its end and the latency that follows

    def _schedule(
        self, unit: int, instruction: Instruction, accesses: Sequence[Access], ready: int
    ) -> tuple[int, int, int]:
        if unit == MATRIX:
            return self._schedule_matrix(instruction, accesses, ready)
        cycles, latency = (
            self._vector_cost(instruction) if unit == VECTOR else self._dma_cost(instruction, accesses)
        )
        start = max(ready, self.free[unit])
        return start, start + cycles, latency

    def _scalar_cost(self, instruction: Instruction) -> tuple[int, int]:
        if isinstance(instruction.opcode, CustomOpcode):
            return instruction.opcode.definition.cost_on(self.target)
        return self.target.scalar.slow_cycles if instruction.opcode.cost == "slow" else 1, 0

    def _vector_cost(self, instruction: Instruction) -> tuple[int, int]:
        vector, cost = self.target.vector, instruction.opcode.cost
        assert vector is not None
        if cost == "indexed" or (cost == "access" and instruction.get("stride") is not None):
            return instruction.lanes, vector.latency
        if instruction.opcode.name == "Slice":
            return self._covers(instruction, 0), vector.latency
        cycles = max(
            group_size(instruction.dtype, instruction.lanes, vector.lanes),
            *(self._covers(instruction, position) for position in range(len(instruction.operands))),
        )
        if isinstance(instruction.opcode, CustomOpcode):
            each, latency = instruction.opcode.definition.cost_on(self.target)
            return cycles * each, latency
        if cost == "slow":
            cycles *= vector.slow_cycles
        if cost == "reduction":
            cycles += vector.lanes.bit_length() - 1
        return cycles, vector.latency

    def _dma_cost(self, instruction: Instruction, accesses: Sequence[Access]) -> tuple[int, int]:
        dma, access = self.target.dma, accesses[0]
        assert dma is not None
        bursts = len(access.starts) * -(-access.run // dma.burst_bytes) if instruction.unit == "dma" else 1
        return -(-bursts * dma.burst_bytes * self.target.cores // dma.bytes_per_cycle), dma.latency

    def _schedule_matrix(
        self, instruction: Instruction, accesses: Sequence[Access], ready: int
    ) -> tuple[int, int, int]:
        matrix, is_float = self.target.matrix, instruction.dtype == FLOAT32
        assert matrix is not None
        per_row = matrix.cycles_per_row["float32" if is_float else "int8"]
        in_order = cycle_of(self.queues[MATRIX][-1])
        start = max(ready, in_order, self.weights_loaded if matrix.overlap else self.free[MATRIX])
        if instruction.opcode.cost == "weights":
            self.weights_loaded = start + matrix.rows * per_row
            return start, self.weights_loaded, 0

        source, result = accesses[0], accesses[-1]
        rows, depth, columns = len(source.starts), source.run // instruction.dtype.itemsize, result.run // 4
        self.counters[MATRIX_MACS + is_float] += rows * depth * columns
        start = max(start, self.streamed)
        self.streamed = start + rows * per_row
        drain = matrix.rows + matrix.columns - 2
        return (start, self.streamed, drain) if matrix.overlap else (start, self.streamed + drain, 0)

    # Where the time went

    def _issue(self, time: int, cycles: int) -> None:
        start = cycle_of(time)
        if start > cycle_of(self.next_issue):
            self.last_stall = time
            self._wait(SCALAR, time)
        self._work(SCALAR, start, start + cycles)
        self.next_issue = stamp(start + cycles, SCALAR)

    def _wait(self, unit: int, time: int) -> None:
        self._spend(unit, cause_of(time), cycle_of(time))

    def _work(self, unit: int, start: int, end: int) -> None:
        self._spend(unit, WORKING, end)
        start = max(start, self.free[unit])  # weights that load during a multiply add no busy time
        if end > start:
            self.counters[BUSY + unit] += end - start
            self.free[unit] = end
            self._record(unit, start, end)

    def _spend(self, unit: int, state: int, until: int) -> None:
        if until > self.accounted[unit]:
            self.counters[SPENT + unit * len(STATES) + state] += until - self.accounted[unit]
            self.accounted[unit] = until

    def _record(self, track: int, start: int, end: int) -> None:
        """Add busy cycles to the timeline: to the latest event, if that is recent or runs on into them."""
        if self.events is None or end == start:
            return
        count = self.event_counts[track]
        event = self.events[track, count - 1]
        recent = start < event[EVENT_START] + self.resolution
        if count == 0 or not (recent or (start == event[EVENT_END] and self.row == event[EVENT_ROW])):
            event = self.events[track, count]
            event[EVENT_START], event[EVENT_ROW] = start, self.row
            self.event_counts[track] += 1
        event[EVENT_END] = end
        event[EVENT_BUSY] += end - start
