"""The timing model as support code. It mirrors twc/engines/reference/timing.py, which explains it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from twc.dialects.opcode.instruction import UNITS
from twc.engines.native.cpu import Cpu
from twc.engines.native.ir import I1, I64, PTR, VOID, Function, Module, Operand, Type, Value
from twc.engines.native.meter import Meter, Words
from twc.engines.native.state import Core, Record
from twc.engines.native.tape import Access, Rule, Step
from twc.engines.native.threads import BARRIER as MEET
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

TIME_STEPS, END_KERNEL, TIMED_BARRIER = EXPORTS = ("twc_time_steps", "twc_end_kernel", "twc_timed_barrier")

BLOCK_SHIFT = 6
_ACCUMULATOR = SPACES.index("accumulator")


def timing_module(cpu: Cpu) -> Module:
    module = Module(cpu)
    _time_steps(module.define(TIME_STEPS, VOID, [PTR, I64, I64], public=True))
    _end_kernel(module.define(END_KERNEL, VOID, [PTR], public=True))
    _barrier(module.define(TIMED_BARRIER, I1, [PTR, I64], public=True))
    _record(module.define("record", VOID, [PTR, I64, I64, I64]))
    return module


def _time_steps(f: Function) -> None:
    meter, first, last = f.parameters
    clock, index = _Clock(meter), f.variable(first)
    with f.forever() as done:
        f.jump_if(index.get() >= last, done)
        step = Record(clock.meter["steps"], Step).at(index.get())
        # While no scalar is late, nothing can stall plain opcodes. Only a timeline tells them apart.
        none_late = clock.meter["scalars_ready"] <= clock.meter["next_issue"]
        at_once = (step["plain_steps"] > 0) & none_late & clock.meter["events"].equals(0)
        index.set(index.get() + f.select(at_once, step["plain_steps"], 1))
        with f.when(at_once):
            clock.issue_plain(step["plain_cycles"])
        with f.when(~at_once):
            clock.step(step)
    f.leave()


def _end_kernel(f: Function) -> None:
    clock = _Clock(f.parameters[0])
    meter = clock.meter
    for unit in range(len(UNITS)):
        clock.wait(unit, meter["finish"])
    completion = meter["finish"] >> 3
    clock.counters[CYCLES] += completion - meter["charged"]
    clock.record(KERNEL_TRACK, meter["charged"], completion)
    meter["charged"] = completion
    f.leave()


def _barrier(f: Function) -> None:
    """The cores meet twice, and in between each reads the others' clocks."""
    core, position = Record(f.parameters[0], Core), f.parameters[1]
    clock, latest = _Clock(core["meter"]), f.variable(0)
    with f.when(f.call(MEET, I1, core.pointer, position)):
        f.leave(f.constant(I1, True))
    with f.range(0, clock.meter["running_cores"]) as other:
        latest.set(f.max(latest.get(), clock.meter.at(other - core["number"])["finish"]))
    stopped = f.call(MEET, I1, core.pointer, position)
    clock.wait_until((latest.get() & -8) + BARRIER)
    f.leave(stopped)


def _record(f: Function) -> None:
    meter, (_, track, start, end) = Record(f.parameters[0], Meter), f.parameters
    counts, events = Words(meter.address("event_counts")), meter["events"]

    def latest() -> Words:
        return Words(f.offset(events, (track * meter["event_capacity"] + f.max(counts[track] - 1, 0)) * 32))

    event = latest()
    recent = start < event[EVENT_START] + meter["resolution"]
    runs_on = start.equals(event[EVENT_END]) & meter["row"].equals(event[EVENT_ROW])
    with f.when(counts[track].equals(0) | ~(recent | runs_on)):
        counts[track] += 1
        event = latest()
        event[EVENT_START], event[EVENT_ROW] = start, meter["row"]
    event = latest()
    event[EVENT_END] = end
    event[EVENT_BUSY] += end - start
    f.leave()


def _ceil_divide(a: Value, b: Value) -> Value:
    return (a + b - 1) // b


class _Clock:
    """Writes the code that moves one core's clock on."""

    def __init__(self, meter: Value) -> None:
        self.f, self.meter = meter.function, Record(meter, Meter)
        self.counters = Words(self.meter.address("pending"))
        self.free, self.accounted = Words(self.meter.address("free")), Words(self.meter.address("accounted"))

    def step(self, step: Record) -> None:
        f, meter, rule = self.f, self.meter, step["rule"]
        unit, hazard, done = f.variable(step["unit"]), f.variable(0), f.variable(0)
        first = Record(meter["accesses"], Access).at(step["first_access"])
        with f.when(rule.equals(Rule.TRANSFER)), f.when(self._bytes(first).equals(0)):
            unit.set(SCALAR)
        with f.when(rule.equals(Rule.STREAM)), f.when(first["inner"] <= 0):
            unit.set(SCALAR)
        with self._accesses(step) as access:
            hazard.set(f.max(hazard.get(), self._hazard(unit.get(), access)))

        issue = self._ready(meter["next_issue"], step["scalars"], step["vectors"])
        with f.when(unit.get().equals(SCALAR)):
            self._issue(f.max(issue, hazard.get()), f.select(step["unit"].equals(SCALAR), step["cycles"], 1))
            done.set(meter["next_issue"] + step["latency"] * 8)
        for queued in (VECTOR, MATRIX, DMA):
            with f.when(unit.get().equals(queued)):
                done.set(self._enqueue(queued, step, first, issue, hazard.get()))

        self._complete(step, done.get())
        with f.when(rule.equals(Rule.DRAIN), rare=True):
            self.wait_until(meter["finish"])

    def issue_plain(self, cycles: Value) -> None:
        self._issue(self.meter["next_issue"], cycles)
        self.meter["finish"] = self.f.max(self.meter["finish"], self.meter["next_issue"])

    def _enqueue(self, unit: int, step: Record, first: Record, issue: Value, hazard: Value) -> Value:
        f, meter, heads = self.f, self.meter, Words(self.meter.address("queue_heads"))
        queues, head, depth = Words(meter["queues"]), heads[unit], meter["queue_depth"]
        oldest = depth * unit + head
        issue = f.max(issue, queues[oldest])
        self._issue(issue, 1)
        ready = self._ready(f.max((issue & -8) + SCALAR, hazard), step["vectors"], step["results"])
        if unit == MATRIX:
            start, end, latency = self._schedule_matrix(step, first, ready >> 3)
        else:
            start = f.max(ready >> 3, self.free[unit])
            end = start + (step["cycles"] if unit == VECTOR else self._dma_cycles(step, first))
            latency = step["latency"] if unit == VECTOR else meter["dma_latency"]
        queues[oldest] = start * 8 + unit
        heads[unit] = f.select((head + 1).equals(depth), 0, head + 1)
        self.wait(unit, meter["last_stall"])
        self.wait(unit, ready)
        self._work(unit, start, end)
        return (end + latency) * 8 + unit

    def _complete(self, step: Record, done: Value) -> None:
        f, meter = self.f, self.meter
        meter["finish"] = f.max(meter["finish"], meter["next_issue"], done)
        ready, registers = Words(meter["ready"]), Words(meter["registers"])
        meter["scalars_ready"] = f.max(meter["scalars_ready"], done * step["gives_scalar"])
        with f.range(step["results"], step["end"]) as index:
            ready[registers[index]] = done
        with self._accesses(step) as access:
            self._mark(access, done)

    def wait_until(self, time: Value) -> None:
        for unit in range(len(UNITS)):
            self.wait(unit, time)
        self.meter["next_issue"] = self.meter["finish"] = (time & -8) + SCALAR

    # What an opcode reads and writes

    def _ready(self, earliest: Value, first: Value, last: Value) -> Value:
        f, time = self.f, self.f.variable(earliest)
        ready, registers = Words(self.meter["ready"]), Words(self.meter["registers"])
        with f.range(first, last) as index:
            time.set(f.max(time.get(), ready[registers[index]]))
        return time.get()

    def _hazard(self, unit: Value, access: Record) -> Value:
        f, latest = self.f, self.f.variable(0)
        times = f.select(access["is_write"].differs(0), self.meter["touched"], self.meter["written"])
        ignored = f.select(unit.equals(MATRIX) & access["space"].equals(_ACCUMULATOR), MATRIX, -1)

        def visit(offset: Value, type: Type) -> None:
            time = f.load(type, f.offset(times, offset))
            counted = f.select((time & 7).equals(f.splat(ignored, type.lanes)), 0, time)
            latest.set(f.max(latest.get(), f.reduce("smax", counted)))

        self._visit_blocks(access, visit)
        return latest.get()

    def _mark(self, access: Record, done: Value) -> None:
        f, is_write = self.f, access["is_write"].differs(0)
        touched, written = self.meter["touched"], self.meter["written"]
        self.counters[f.select(is_write, BYTES_WRITTEN, BYTES_READ) + access["space"]] += self._bytes(access)

        def visit(offset: Value, type: Type) -> None:
            place, time = f.offset(touched, offset), f.splat(done, type.lanes)
            f.store(f.max(f.load(type, place), time), place)
            with f.when(is_write):
                f.store(time, f.offset(written, offset))

        self._visit_blocks(access, visit)

    @contextmanager
    def _accesses(self, step: Record) -> Iterator[Record]:
        with self.f.range(step["first_access"], step["last_access"]) as index:
            yield Record(self.meter["accesses"], Access).at(index)

    def _bytes(self, access: Record) -> Value:
        outer, inner, run = (self.f.max(access[name], 0) for name in ("outer", "inner", "run"))
        return outer * inner * run

    def _visit_blocks(self, access: Record, visit: Callable[[Value, Type], None]) -> None:
        """Call `visit` with the byte offset of each tracked block's time, or of a vector of adjacent ones."""
        f, space = self.f, access["space"]
        with f.when(access["is_tracked"].differs(0) & (self._bytes(access) > 0)):
            # The accumulators' blocks are numbered first.
            before = f.select(space.equals(_ACCUMULATOR), 0, self.meter["accumulator_blocks"])
            address, run = access["address"] + (before << BLOCK_SHIFT), access["run"]
            runs, stride, outer_stride = access["inner"], access["inner_stride"], access["outer_stride"]
            # Runs with less than a block between them touch the same blocks as one long run.
            merges = (stride >= 0) & (stride - run < 1 << BLOCK_SHIFT)
            run, runs = f.select(merges, run + (runs - 1) * stride, run), f.select(merges, 1, runs)
            in_columns = (runs > 1) & (stride & (1 << BLOCK_SHIFT) - 1).equals(0)

            def blocks_of(start: Value) -> tuple[Value, Value]:
                return start >> BLOCK_SHIFT, ((start + run - 1) >> BLOCK_SHIFT) + 1

            with f.range(0, access["outer"]) as outer:
                start = address + outer * outer_stride
                with f.when(in_columns), f.range(*blocks_of(start)) as block, f.range(0, runs) as row:
                    visit((block + row * (stride >> BLOCK_SHIFT)) * 8, I64)
                with f.when(~in_columns), f.range(0, runs) as row:
                    first, last = blocks_of(start + row * stride)
                    lanes = f.cpu.vector_bytes // 8
                    middle = first + ((last - first) & -lanes)
                    with f.range(first, middle, lanes) as block:
                        visit(block * 8, I64.with_lanes(lanes))
                    with f.range(middle, last) as block:
                        visit(block * 8, I64)

    # How long it takes

    def _dma_cycles(self, step: Record, access: Record) -> Value:
        meter, burst = self.meter, self.meter["burst_bytes"]
        bursts = access["outer"] * access["inner"] * _ceil_divide(access["run"], burst)
        bursts = self.f.select(step["rule"].equals(Rule.BURST), 1, bursts)
        return _ceil_divide(bursts * burst * meter["target_cores"], meter["bytes_per_cycle"])

    def _schedule_matrix(self, step: Record, source: Record, ready: Value) -> tuple[Value, Value, Value]:
        f, meter, per_row = self.f, self.meter, step["cycles"]
        overlap, drain = meter["overlap"].differs(0), meter["matrix_drain"]
        earliest = f.max(
            ready, meter["matrix_started"], f.select(overlap, meter["weights_loaded"], self.free[MATRIX])
        )
        start, end, latency = f.variable(earliest), f.variable(0), f.variable(0)
        with f.when(step["rule"].equals(Rule.WEIGHTS)):
            meter["weights_loaded"] = earliest + meter["matrix_rows"] * per_row
            end.set(meter["weights_loaded"])
        with f.when(step["rule"].equals(Rule.STREAM)):
            rows, is_float = source["inner"], step["element_bytes"].equals(4)
            depth, columns = f.select(is_float, source["run"] >> 2, source["run"]), source.at(1)["run"] >> 2
            self.counters[f.cast("zext", is_float, "i64") + MATRIX_MACS] += rows * depth * columns
            start.set(f.max(earliest, meter["streamed"]))
            meter["streamed"] = start.get() + rows * per_row
            end.set(meter["streamed"] + f.select(overlap, 0, drain))
            latency.set(f.select(overlap, drain, 0))
        meter["matrix_started"] = start.get()
        return start.get(), end.get(), latency.get()

    # Where the time went

    def _issue(self, time: Value, cycles: Operand) -> None:
        start = time >> 3
        with self.f.when(start > self.meter["next_issue"] >> 3):
            self.meter["last_stall"] = time
            self.wait(SCALAR, time)
        self._work(SCALAR, start, start + cycles)
        self.meter["next_issue"] = (start + cycles) * 8 + SCALAR

    def wait(self, unit: int, time: Value) -> None:
        self._spend(unit, time & 7, time >> 3)

    def _work(self, unit: int, start: Value, end: Value) -> None:
        self._spend(unit, WORKING, end)
        start = self.f.max(start, self.free[unit])
        with self.f.when(end > start):
            self.counters[BUSY + unit] += end - start
            self.free[unit] = end
            self.record(unit, start, end)

    def _spend(self, unit: int, state: Operand, until: Value) -> None:
        accounted = self.accounted[unit]
        with self.f.when(until > accounted):
            self.counters[state + (SPENT + unit * len(STATES))] += until - accounted
            self.accounted[unit] = until

    def record(self, track: int, start: Value, end: Value) -> None:
        with self.f.when(self.meter["events"].differs(0) & end.differs(start), rare=True):
            self.f.call("record", VOID, self.meter.pointer, track, start, end)
