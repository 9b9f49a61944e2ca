"""Counts what one core does, kernel by kernel, and drives its clock."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from twc.dialects.core.elements import Array
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.instruction import Instruction
from twc.engines.protocol import CALLS, NANOSECONDS, CounterLayout, Timeline
from twc.engines.reference.core import ReferenceCore
from twc.engines.reference.timing import Access, Interval, ReferenceClock


class Executed(NamedTuple):
    """An opcode that has just run."""

    core: ReferenceCore
    position: int
    instruction: Instruction
    kernel: int | None
    """The position of the kernel call that it is part of."""
    span: Interval | None
    """None unless the target is timed."""
    result: Any
    accesses: Sequence[Access]


Observer = Callable[[Executed], None]


class Meter:
    def __init__(
        self,
        core: ReferenceCore,
        instructions: Sequence[Instruction],
        layout: CounterLayout,
        counters: Array,
        timeline: Timeline | None,
        observer: Observer | None,
        channels_free: list[int],
    ) -> None:
        self.core, self.layout, self.rows, self.observer = core, layout, counters[core.number], observer
        self.row = len(layout.rows)
        self.kernel: int | None = None
        self.uncharged = [0] * layout.shape[1]
        self.clock = None
        if core.target.timed:
            events, resolution = (
                (timeline.events[core.number], timeline.resolution) if timeline else (None, 1)
            )
            self.clock = ReferenceClock(
                core.target, instructions, self.uncharged, self.row, events, resolution, channels_free
            )
        self.accesses: list[Access] = []
        if self.clock or observer:
            core.accesses = self.accesses
        self.since = time.perf_counter_ns()

    def count(self, position: int, instruction: Instruction, result: Any) -> None:
        opcode = instruction.opcode
        if opcode is isa.Call and position in self.layout.rows:
            self.kernel, self.row = position, self.layout.rows[position]
            self.uncharged[CALLS] += 1
        self.uncharged[self.layout.columns[opcode, instruction.dtype, instruction.lanes]] += 1
        span = self.clock.step(instruction, self.accesses) if self.clock else None
        if self.clock:
            self.clock.state["row"] = self.row
        if self.observer:
            self.observer(
                Executed(self.core, position, instruction, self.kernel, span, result, self.accesses)
            )
        self.accesses.clear()
        if opcode is isa.Halt or (opcode is isa.Return and self.core.position - 1 in self.layout.rows):
            self._charge()

    def _charge(self) -> None:
        if self.clock:
            self.clock.charge()
        now = time.perf_counter_ns()
        self.uncharged[NANOSECONDS] = now - self.since
        self.rows[self.row] += self.uncharged
        self.uncharged[:] = [0] * len(self.uncharged)
        self.since, self.kernel = now, None
