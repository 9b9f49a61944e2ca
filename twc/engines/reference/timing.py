"""Moves a core's clock on by each opcode that it runs, and tracks when registers and memory are ready."""

import operator
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from twc.dialects.core.elements import FLOAT32, INT64, Array
from twc.dialects.core.interface import Space
from twc.dialects.opcode.instruction import UNITS, Instruction
from twc.dialects.opcode.timing import timing_of, transfer_cycles
from twc.dialects.target.description import Target
from twc.engines.clock import BLOCK_SHIFT, STATE, Clock
from twc.engines.protocol import BYTES_READ, BYTES_WRITTEN, KERNEL_TRACK, MATRIX, MATRIX_MACS, SCALAR, SPACES

BLOCK_BYTES = 1 << BLOCK_SHIFT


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


class Interval(NamedTuple):
    """The cycles in which an opcode started and was done."""

    start: int
    done: int


class ReferenceClock(Clock):
    def __init__(self, target: Target, counters: list[int], row: int, events: Array | None, resolution: int):
        self.target, self.counters, self.events = target, counters, events
        self.max, self.differs = max, operator.ne
        self.select = lambda condition, a, b: a if condition else b
        self.when = lambda condition: (None,) if condition else ()
        self.timing_of = cache(partial(timing_of, target=target))

        self.state = dict.fromkeys(STATE, 0) | {"row": row, "resolution": resolution}
        self.state["queue_depth"] = target.queue_depth
        self.state["overlap"] = bool(target.matrix and target.matrix.overlap)
        self.free, self.accounted, self.queue_heads = ([0] * len(UNITS) for _ in range(3))
        self.queues, self.event_counts = [0] * len(UNITS) * target.queue_depth, [0] * (KERNEL_TRACK + 1)
        self.ready = [0] * (target.scalar.registers + (target.vector.registers if target.vector else 0))
        sizes = {
            "scratchpad": target.scratchpad.bytes if target.scratchpad else 0,
            "accumulator": target.matrix.accumulator_bytes if target.matrix else 0,
        }
        self.written = {space: np.zeros(size // BLOCK_BYTES + 1, INT64) for space, size in sizes.items()}
        self.touched = {space: np.zeros_like(blocks) for space, blocks in self.written.items()}

    def step(self, instruction: Instruction, accesses: Sequence[Access]) -> Interval:
        """Time an opcode that has just made these accesses."""
        state, ready, cost = self.state, self.ready, instruction.opcode.cost
        name, cycles, latency, scalars, vectors, results = self.timing_of(instruction)
        unit = UNITS.index(name)
        if cost in ("transfer", "stream"):
            if accesses:
                cycles = self._sized_cycles(instruction, cycles, accesses)
            else:  # an empty one takes only the cycle of its issue
                unit, cycles, latency = SCALAR, 1, 0
        on_chip = [(access, access.blocks()) for access in accesses if access.space != "main"]
        hazard = max([0] + [self._hazard(unit, access, blocks) for access, blocks in on_chip])

        issue = max([state["next_issue"]] + [ready[register] for register in scalars])
        if unit == SCALAR:
            issue = max(issue, hazard)
            self.issue(issue, cycles)
            start, done = issue >> 3, state["next_issue"] + latency * 8
        else:
            data = max([hazard] + [ready[register] for register in vectors])
            start, done = self.enqueue(unit, issue, data, cycles, latency, cost == "stream")

        state["finish"] = max(state["finish"], state["next_issue"], done)
        for register in results:
            ready[register] = done
        for access, blocks in on_chip:
            touched = self.touched[access.space]
            touched[blocks] = np.maximum(touched[blocks], done)
            if access.is_write:
                self.written[access.space][blocks] = done
        for access in accesses:
            column = (BYTES_WRITTEN if access.is_write else BYTES_READ) + SPACES.index(access.space)
            self.counters[column] += len(access.starts) * access.run
        if cost == "drain":
            self.wait_until(done := state["finish"])
        return Interval(start, done >> 3)

    def _sized_cycles(self, instruction: Instruction, per_row: int, accesses: Sequence[Access]) -> int:
        """For a transfer or a multiply, whose sizes are known only now."""
        runs, run, dma = len(accesses[0].starts), accesses[0].run, self.target.dma
        if instruction.unit == "dma":
            assert dma is not None
            return transfer_cycles(runs, run, dma.burst_bytes, self.target.cores, dma.bytes_per_cycle)
        depth, columns = run // instruction.dtype.itemsize, accesses[-1].run // 4
        self.counters[MATRIX_MACS + (instruction.dtype == FLOAT32)] += runs * depth * columns
        return runs * per_row

    def _hazard(self, unit: int, access: Access, blocks: Array) -> int:
        times = (self.touched if access.is_write else self.written)[access.space][blocks]
        if unit == MATRIX and access.space == "accumulator":
            times = times[times & 7 != MATRIX]  # the unit keeps its own multiplies in order
        return int(times.max(initial=0))

    def latest_event(self, track: int) -> Array:
        assert self.events is not None
        return self.events[track, self.event_counts[track] - 1]

    def record(self, track: int, start: int, end: int) -> None:
        if self.events is not None and end != start:
            self.add_event(track, start, end)
