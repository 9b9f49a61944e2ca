"""The clock of one core, for both engines: when opcodes issue and start, and where the time went.

The reference engine runs these methods on Python ints. The native engine runs them once, on the values of the
machine code that it is writing. So a decision is `select`, or `for _ in self.when(...)`, and never `if`.

A time is a stamp, `8 * cycle + cause`, where the cause is the unit that the time is due to. The latest of
several stamps therefore also says what is being waited for.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from twc.dialects.opcode.instruction import UNITS
from twc.dialects.opcode.timing import Channel
from twc.engines.protocol import (
    BARRIER,
    BUSY,
    CYCLES,
    DMA,
    EVENT_BUSY,
    EVENT_END,
    EVENT_ROW,
    EVENT_START,
    KERNEL_TRACK,
    MATRIX,
    SCALAR,
    SPENT,
    STATES,
    WORKING,
)

Integer: TypeAlias = Any
"""An int or a value of machine code."""

STATE = (
    "next_issue",  # stamps: the earliest that the next opcode can issue,
    "last_stall",  # the end of the latest wait to issue,
    "finish",  # and when everything issued so far is done
    "charged",  # cycles: up to which kernels have been charged,
    "matrix_started",  # when the latest matrix opcode started,
    "weights_loaded",  # when the latest weights were in place,
    "streamed",  # when the latest multiply's last row entered,
    "arrived",  # and when the latest transfer's data was there
)


class Clock(ABC):
    """An engine supplies the attributes."""

    state: Any
    """By name: STATE, the target's `queue_depth` and `overlap`, and the timeline's `row` and `resolution`."""
    counters: Any
    free: Any
    """For each unit, the cycle at which its latest work ends."""
    accounted: Any
    """For each unit, the cycle up to which its time has been counted."""
    queues: Any
    """For each unit, a ring of when its last `queue_depth` opcodes left the queue."""
    queue_heads: Any
    event_counts: Any
    channels_free: Any
    """For each memory, the cycle at which its latest transfer ends. All the cores share these."""

    max: Callable[..., Integer]
    select: Callable[[Any, Integer, Integer], Integer]
    differs: Callable[[Integer, Integer], Any]
    when: Callable[[Any], Iterable[None]]
    """A loop over it runs once if the condition holds, and otherwise not at all."""

    @abstractmethod
    def channel(self, memory: Integer) -> Channel: ...

    @abstractmethod
    def latest_event(self, track: Integer) -> Any:
        """Its columns in the timeline."""

    @abstractmethod
    def record(self, track: int, start: Integer, end: Integer) -> None:
        """Call `add_event` if there is a timeline and the span is not empty."""

    def issue(self, time: Integer, cycles: Integer) -> None:
        """Occupy the scalar unit, from a time that is no earlier than `next_issue`."""
        start = time >> 3
        for _ in self.when(start > self.state["next_issue"] >> 3):
            self.state["last_stall"] = time
            self.wait(SCALAR, time)
        self._work(SCALAR, start, start + cycles)
        self.state["next_issue"] = (start + cycles) * 8 + SCALAR

    def enqueue(
        self, unit: int, issue: Integer, ready: Integer, cycles: Integer, latency: Integer, streams: Any
    ) -> tuple[Integer, Integer]:
        """Hand a unit an opcode that could issue at `issue` and whose data is there at `ready`.

        `streams` says whether it is a multiply. Gives the cycle of its start, and the time when it is done.
        """
        head, depth = self.queue_heads[unit], self.state["queue_depth"]
        oldest = depth * unit + head
        issue = self.max(issue, self.queues[oldest])
        self.issue(issue, 1)
        ready = self.max((issue & -8) + SCALAR, ready)
        if unit == MATRIX:
            start, end, latency = self._start_matrix(ready >> 3, cycles, latency, streams)
        else:
            start = self.max(ready >> 3, self.free[unit])
            end = start + cycles
        self.queues[oldest] = start * 8 + unit
        self.queue_heads[unit] = self.select(head + 1 < depth, head + 1, 0)
        self.wait(unit, self.state["last_stall"])
        self.wait(unit, ready)
        self._work(unit, start, end)
        return start, (end + latency) * 8 + unit

    def transfer_start(self, issue: Integer, ready: Integer) -> Integer:
        """The cycle in which `transfer` would ask for its memories. It changes nothing."""
        oldest = self.queues[self.state["queue_depth"] * DMA + self.queue_heads[DMA]]
        return self.max(self.max(issue, oldest, ready) >> 3, self.free[DMA])

    def transfer(
        self, issue: Integer, ready: Integer, runs: Integer, run: Integer, first: Integer, second: Integer
    ) -> tuple[Integer, Integer]:
        """`enqueue` for DMA that needs the channels of two memories, or twice the same.

        A memory serves the cores in the order in which they ask. So an engine must make these calls, over all
        of its cores, in the order of `transfer_start`, and with equal starts the lowest core first.
        """
        start, free, has_two = (
            self.transfer_start(issue, ready),
            self.channels_free,
            self.differs(first, second),
        )
        granted = self.max(start, free[first], free[second])
        free[first] = granted + self.channel(first).transfer_cycles(runs, run)
        for _ in self.when(has_two):
            free[second] = granted + self.channel(second).transfer_cycles(runs, run)
        end = self.max(free[first], free[second])
        latency = self.select(has_two, self.channel(second).latency, 0) + self.channel(first).latency
        # One from a near memory does not overtake an earlier one, whose data it may be reading.
        self.state["arrived"] = arrived = self.max(end + latency, self.state["arrived"])
        return self.enqueue(DMA, issue, ready, end - start, arrived - end, False)

    def _start_matrix(
        self, ready: Integer, cycles: Integer, drain: Integer, streams: Any
    ) -> tuple[Integer, Integer, Integer]:
        """Its start, its end and the latency that follows. With overlap, weights load during a multiply."""
        state, select, overlap = self.state, self.select, self.state["overlap"] > 0
        unit_ready = select(overlap, state["weights_loaded"], self.free[MATRIX])
        start = self.max(ready, state["matrix_started"], unit_ready, select(streams, state["streamed"], 0))
        end = start + cycles
        state["matrix_started"] = start
        state["streamed"] = select(streams, end, state["streamed"])
        state["weights_loaded"] = select(streams, state["weights_loaded"], end)
        return start, end + select(overlap, 0, drain), select(overlap, drain, 0)

    def wait_until(self, time: Integer) -> None:
        """Leave every unit idle until a time that is no earlier than `finish`."""
        for unit in range(len(UNITS)):
            self.wait(unit, time)
        self.state["next_issue"] = self.state["finish"] = (time & -8) + SCALAR

    def leave_barrier(self, latest_finish: Integer) -> None:
        self.wait_until((latest_finish & -8) + BARRIER)

    def charge(self) -> None:
        """End a kernel: it takes the cycles up to when everything issued so far is done."""
        for unit in range(len(UNITS)):
            self.wait(unit, self.state["finish"])
        completion = self.state["finish"] >> 3
        self.counters[CYCLES] += completion - self.state["charged"]
        self.record(KERNEL_TRACK, self.state["charged"], completion)
        self.state["charged"] = completion

    def wait(self, unit: int, time: Integer) -> None:
        self._spend(unit, time & 7, time >> 3)

    def _work(self, unit: int, start: Integer, end: Integer) -> None:
        self._spend(unit, WORKING, end)
        start = self.max(start, self.free[unit])  # weights that load during a multiply add no busy time
        for _ in self.when(end > start):
            self.counters[BUSY + unit] += end - start
            self.free[unit] = end
            self.record(unit, start, end)

    def _spend(self, unit: int, state: Integer, until: Integer) -> None:
        accounted = self.accounted[unit]
        for _ in self.when(until > accounted):
            self.counters[state + (SPENT + unit * len(STATES))] += until - accounted
            self.accounted[unit] = until

    def add_event(self, track: Integer, start: Integer, end: Integer) -> None:
        """Add busy cycles to the timeline: to the latest event, if that is recent or runs on into them."""
        event, row = self.latest_event(track), self.state["row"]
        is_old = start >= event[EVENT_START] + self.state["resolution"]
        is_apart = self.differs(start, event[EVENT_END]) | self.differs(row, event[EVENT_ROW])
        for _ in self.when((self.event_counts[track] < 1) | (is_old & is_apart)):
            self.event_counts[track] += 1
            event = self.latest_event(track)
            event[EVENT_START], event[EVENT_ROW] = start, row
        event = self.latest_event(track)
        event[EVENT_END] = end
        event[EVENT_BUSY] += end - start
