"""The timing model as support code, which walks the tape and moves a core's clock on by each opcode."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from twc.dialects.opcode.timing import BLOCK_SHIFT, Channel
from twc.engines.clock import Clock, Side
from twc.engines.native.cpu import Cpu
from twc.engines.native.ir import I1, I64, PTR, VOID, Function, Module, Type, Value
from twc.engines.native.meter import Meter, Words
from twc.engines.native.state import Core, Record
from twc.engines.native.tape import Access, Rule, Step
from twc.engines.native.threads import BARRIER
from twc.engines.protocol import (
    ACCUMULATOR,
    BYTES_READ,
    BYTES_WRITTEN,
    DMA,
    FLASH,
    MAIN,
    MATRIX,
    MATRIX_MACS,
    SCALAR,
    VECTOR,
)

TIME_STEPS, END_KERNEL, TIMED_BARRIER = EXPORTS = ("twc_time_steps", "twc_end_kernel", "twc_timed_barrier")

_IN_METER = ("free", "accounted", "queue_heads", "event_counts", "span_starts", "span_ends", "spans_done")
_BESIDE_METER = (
    "queues",
    "channels_free",
    "fetch_cycles",
    "cached",
    "cached_at",
    "idle_before",
    "busy_after",
)


def timing_module(cpu: Cpu) -> Module:
    module = Module(cpu)
    _time_steps(module.define(TIME_STEPS, I64, [PTR, PTR, I64, I64], public=True))
    _end_kernel(module.define(END_KERNEL, VOID, [PTR], public=True))
    _barrier(module.define(TIMED_BARRIER, I1, [PTR, I64], public=True))
    _record(module.define("record", VOID, [PTR, I64, I64, I64]))
    _enter_line(module.define("enter_line", VOID, [PTR, I64]))
    return module


def _time_steps(f: Function) -> None:
    """Time a range of steps, with a table of their accesses. Gives the first step that it has not timed.

    It stops early at a transfer whose turn is after `last_turn`, as another core's may come before.
    """
    meter, accesses, first, last = f.parameters
    clock, index = _Clock(meter), f.variable(first)
    with f.forever() as done:
        f.jump_if(index.get() >= last, done)
        current = index.get()
        step = Record(clock.meter["steps"], Step).at(current)
        with f.when(step["line"].differs(clock.meter["line"]), rare=True):
            f.call("enter_line", VOID, meter, step["line"] - 1)
        # While no scalar is late, nothing can stall plain opcodes. Only a timeline tells them apart.
        none_late = clock.meter["scalars_ready"] <= clock.meter["next_issue"]
        at_once = (step["plain_steps"] > 0) & none_late & clock.meter["events"].equals(0)
        index.set(index.get() + f.select(at_once, step["plain_steps"], 1))
        with f.when(at_once):
            clock.issue_plain(step["plain_cycles"])
        with f.when(~at_once):
            clock.step(step, Record(accesses, Access), lambda: f.leave(current))
    f.leave(last)


def _end_kernel(f: Function) -> None:
    _Clock(f.parameters[0]).charge()
    f.leave()


def _barrier(f: Function) -> None:
    """The cores have met, with all their steps timed. Each reads the others' clocks, and they meet again."""
    core, position = Record(f.parameters[0], Core), f.parameters[1]
    clock, latest = _Clock(core["meter"]), f.variable(0)
    with f.range(0, clock.meter["running_cores"]) as other:
        latest.set(f.max(latest.get(), clock.meter.at(other - core["number"])["finish"]))
    stopped = f.call(BARRIER, I1, core.pointer, position)
    clock.leave_barrier(latest.get())
    f.leave(stopped)


def _record(f: Function) -> None:
    _Clock(f.parameters[0]).add_event(*f.parameters[1:])
    f.leave()


def _enter_line(f: Function) -> None:
    _Clock(f.parameters[0]).enter_line(f.parameters[1])
    f.leave()


def _bytes(access: Record) -> Value:
    outer, inner, run = (access.pointer.function.max(access[name], 0) for name in ("outer", "inner", "run"))
    return outer * inner * run


def _span(access: Record) -> tuple[Value, Value]:
    """The lowest address of an access that is not empty, and the one after its highest."""
    f, low, high = access.pointer.function, access["address"], access["address"] + access["run"]
    for count in ("outer", "inner"):
        last = (access[count] - 1) * access[f"{count}_stride"]
        low, high = low + f.min(last, 0), high + f.max(last, 0)
    return low, high


def _memory(meter: Record, access: Record) -> Value:
    f, space = meter.pointer.function, access["space"]
    is_constant = f.compare("ult", access["address"] - meter["flash_start"], meter["flash_bytes"])
    return f.select(space.equals(MAIN) & is_constant & (access["run"] > 0), FLASH, space)


class _Side(Side):
    def __init__(self, meter: Record, step: Record, access: Record) -> None:
        self._f, self._meter, self._step, self._access = meter.pointer.function, meter, step, access
        borrows_main = access["is_tracked"].differs(0) & meter["local_fills"].equals(0)
        self.memory = self._f.select(borrows_main, MAIN, _memory(meter, access))
        self.is_write = access["is_write"]

    def bursts(self, channel: Channel) -> Value:
        f, access, is_block = self._f, self._access, self._step["rule"].equals(Rule.TRANSFER)
        run = f.select(is_block, access["run"], self._step["element_bytes"])
        count = f.variable(f.select(is_block, access["outer"] * access["inner"], 1) * channel.bursts(run))
        with f.when(is_block & self._meter["aligned_bursts"].differs(0) & access["is_tracked"].equals(0)):
            count.set(0)
            start = self._in_segment()
            with f.range(0, access["outer"]) as outer, f.range(0, access["inner"]) as inner:
                place = start + outer * access["outer_stride"] + inner * access["inner_stride"]
                count.set(count.get() + channel.aligned_bursts(place, run))
        return count.get()

    def workspace_span(self) -> tuple[Value, Value]:
        access = self._access
        counts = (
            access["space"].equals(MAIN) & self._in_segment().equals(access["address"]) & (_bytes(access) > 0)
        )
        low, high = _span(access)
        return self._f.select(counts, low, 0), self._f.select(counts, high, 0)

    def _in_segment(self) -> Value:
        """Its address, counted from the nearest start of a segment below it."""
        f, address, starts = self._f, self._access["address"], Words(self._meter["segment_starts"])
        offset = f.variable(address)
        with f.when(self._access["space"].equals(MAIN)), f.range(0, self._meter["segment_count"]) as index:
            offset.set(f.intrinsic("umin", offset.get(), address - starts[index]))
        return offset.get()


class _Clock(Clock):
    """Writes the code that moves one core's clock on."""

    def __init__(self, meter: Value) -> None:
        self.f = meter.function
        self.state = self.meter = Record(meter, Meter)
        self.max, self.select, self.differs, self.when = self.f.max, self.f.select, Value.differs, self._when
        self.min, self.each, self.greatest = self.f.min, self._each, self._greatest
        self.counters = Words(self.meter.address("pending"))
        for name in _IN_METER:
            setattr(self, name, Words(self.meter.address(name)))
        for name in _BESIDE_METER:
            setattr(self, name, Words(self.meter[name]))

    def _when(self, condition: Value) -> Iterator[None]:
        with self.f.when(condition):
            yield

    def _each(self, first: Value, last: Value) -> Iterator[Value]:
        with self.f.range(first, last) as index:
            yield index

    def _greatest(self, count: Value, function: Callable[[Value], Value]) -> Value:
        greatest = self.f.variable(0)
        with self.f.range(0, count) as index:
            greatest.set(self.f.max(greatest.get(), function(index)))
        return greatest.get()

    def channel(self, memory: Value) -> Channel:
        words, count = Words(self.meter["channels"]), len(Channel._fields)
        return Channel._make(words[memory * count + field] for field in range(count))

    def latest_event(self, track: Value) -> Words:
        index = track * self.meter["event_capacity"] + self.f.max(self.event_counts[track] - 1, 0)
        return Words(self.f.offset(self.meter["events"], index * 32))

    def record(self, track: int, start: Value, end: Value) -> None:
        with self.f.when(self.meter["events"].differs(0) & end.differs(start), rare=True):
            self.f.call("record", VOID, self.meter.pointer, track, start, end)

    def step(self, step: Record, accesses: Record, give_way: Callable[[], None]) -> None:
        f, meter, rule = self.f, self.meter, step["rule"]
        unit, hazard, done = f.variable(step["unit"]), f.variable(0), f.variable(0)
        first = accesses.at(step["first_access"])
        # An empty transfer or multiply takes only the cycle of its issue.
        with f.when(rule.equals(Rule.TRANSFER)), f.when(_bytes(first).equals(0)):
            unit.set(SCALAR)
        with f.when(rule.equals(Rule.STREAM)), f.when(first["inner"] <= 0):
            unit.set(SCALAR)
        with self._accesses(step, accesses) as access:
            hazard.set(f.max(hazard.get(), self._hazard(step["ignored"], access)))

        issue = self._ready(meter["next_issue"], step["scalars"], step["vectors"])
        with f.when(unit.get().equals(SCALAR)):
            is_empty = step["unit"].differs(SCALAR)
            self.issue(f.max(issue, hazard.get()), f.select(is_empty, 1, step["cycles"]))
            done.set(meter["next_issue"] + f.select(is_empty, 0, step["latency"]) * 8)
        for queued in (VECTOR, MATRIX):
            with f.when(unit.get().equals(queued)):
                data = self._ready(hazard.get(), step["vectors"], step["results"])
                cycles, streams = self._cycles(queued, step, first), rule.equals(Rule.STREAM)
                done.set(self.enqueue(queued, issue, data, cycles, step["latency"], streams)[1])
        with f.when(unit.get().equals(DMA)):
            meter["turn"] = (
                self.transfer_start(issue, hazard.get()) * meter["running_cores"] + meter["core_number"]
            )
            with f.when(meter["turn"] > meter["last_turn"]):
                give_way()
            done.set(self._transfer(step, first, accesses.at(step["last_access"] - 1), issue, hazard.get()))

        self._complete(step, accesses, done.get())
        with f.when(rule.equals(Rule.DRAIN), rare=True):
            self.wait_until(meter["finish"])

    def issue_plain(self, cycles: Value) -> None:
        self.issue(self.meter["next_issue"], cycles)
        self.meter["finish"] = self.f.max(self.meter["finish"], self.meter["next_issue"])

    def _transfer(self, step: Record, first: Record, last: Record, issue: Value, ready: Value) -> Value:
        """A block, or the one element of a scalar access. The sides that are not the core's own need a channel."""
        ends = [(first, last), (last, first)]
        sides = (
            self.f.select(own["is_tracked"].differs(0), other.pointer, own.pointer) for own, other in ends
        )
        return self.transfer(
            issue, ready, *(_Side(self.meter, step, Record(each, Access)) for each in sides)
        )[1]

    def _cycles(self, unit: int, step: Record, source: Record) -> Value:
        """The size of a multiply is known only when it runs."""
        f, cycles = self.f, self.f.variable(step["cycles"])
        if unit == MATRIX:
            with f.when(step["rule"].equals(Rule.STREAM)):
                rows, columns = source["inner"], source.at(1)["run"] >> 2
                depth = source["run"] >> (step["element_bytes"] >> 1)  # divides by 1, 2 or 4
                self.counters[step["mac_type"] + MATRIX_MACS] += rows * depth * columns
                cycles.set(rows * step["cycles"])
        return cycles.get()

    def _complete(self, step: Record, accesses: Record, done: Value) -> None:
        f, meter = self.f, self.meter
        meter["finish"] = f.max(meter["finish"], meter["next_issue"], done)
        ready, registers = Words(meter["ready"]), Words(meter["registers"])
        meter["scalars_ready"] = f.max(meter["scalars_ready"], done * step["gives_scalar"])
        with f.range(step["results"], step["end"]) as index:
            ready[registers[index]] = done
        with self._accesses(step, accesses) as access:
            self._mark(access, done)

    # What an opcode reads and writes

    def _ready(self, earliest: Value, first: Value, last: Value) -> Value:
        f, time = self.f, self.f.variable(earliest)
        ready, registers = Words(self.meter["ready"]), Words(self.meter["registers"])
        with f.range(first, last) as index:
            time.set(f.max(time.get(), ready[registers[index]]))
        return time.get()

    def _hazard(self, ignored: Value, access: Record) -> Value:
        f, latest = self.f, self.f.variable(0)
        times = f.select(access["is_write"].differs(0), self.meter["touched"], self.meter["written"])

        def visit(offset: Value, type: Type) -> None:
            time = f.load(type, f.offset(times, offset))
            counted = f.select((time & 7).equals(f.splat(ignored, type.lanes)), 0, time)
            latest.set(f.max(latest.get(), f.reduce("smax", counted)))

        self._visit_blocks(access, visit)
        return latest.get()

    def _mark(self, access: Record, done: Value) -> None:
        f, is_write = self.f, access["is_write"].differs(0)
        touched, written = self.meter["touched"], self.meter["written"]
        memory = f.variable(access["space"])
        with f.when(access["space"].equals(MAIN)):
            memory.set(_memory(self.meter, access))
        self.counters[f.select(is_write, BYTES_WRITTEN, BYTES_READ) + memory.get()] += _bytes(access)

        def visit(offset: Value, type: Type) -> None:
            place, time = f.offset(touched, offset), f.splat(done, type.lanes)
            f.store(f.max(f.load(type, place), time), place)
            with f.when(is_write):
                f.store(time, f.offset(written, offset))

        self._visit_blocks(access, visit)

    @contextmanager
    def _accesses(self, step: Record, accesses: Record) -> Iterator[Record]:
        with self.f.range(step["first_access"], step["last_access"]) as index:
            yield accesses.at(index)

    def _tracked_runs(self, access: Record) -> list[Value]:
        """The address, run and two counts. Where gaps count, it is one run."""
        runs = [self.f.variable(access[name]) for name in ("address", "run", "outer", "inner")]
        with self.f.when(self.meter["span_hazards"].differs(0)):
            low, high = _span(access)
            for variable, value in zip(runs, (low, high - low, 1, 1), strict=True):
                variable.set(value)
        return [each.get() for each in runs]

    def _visit_blocks(self, access: Record, visit: Callable[[Value, Type], None]) -> None:
        """Call `visit` with the byte offset of each tracked block's time, or of a vector of adjacent ones."""
        f, space = self.f, access["space"]
        with f.when(access["is_tracked"].differs(0) & (_bytes(access) > 0)):
            # The accumulators' blocks are numbered first.
            before = f.select(space.equals(ACCUMULATOR), 0, self.meter["accumulator_blocks"])
            address, run, outers, runs = self._tracked_runs(access)
            address += before << BLOCK_SHIFT
            stride, outer_stride = access["inner_stride"], access["outer_stride"]
            # Runs with less than a block between them touch the same blocks as one long run.
            merges = (stride >= 0) & (stride - run < 1 << BLOCK_SHIFT)
            run, runs = f.select(merges, run + (runs - 1) * stride, run), f.select(merges, 1, runs)
            in_columns = (runs > 1) & (stride & (1 << BLOCK_SHIFT) - 1).equals(0)

            def blocks_of(start: Value) -> tuple[Value, Value]:
                return start >> BLOCK_SHIFT, ((start + run - 1) >> BLOCK_SHIFT) + 1

            with f.range(0, outers) as outer:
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
