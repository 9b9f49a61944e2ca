"""Support code that times the transfers of several cores in the order of modelled time.

When a transfer ends depends on the other cores, whose threads may be far behind. Values do not, so a core goes
on computing, and writes each block that it runs into a log. When the cores meet, because a log is full or a
kernel ends, core 0 times the logs, and always goes on with the core whose transfer is next.

A transfer's turn is its start times the number of cores, plus its core. A meter's `turn` is that of its core's
next transfer, or lower if that is not known yet.
"""

import ctypes
from enum import IntEnum

from twc.engines.native.cpu import Cpu
from twc.engines.native.ir import I1, I64, PTR, VOID, Function, Module, Value
from twc.engines.native.meter import Meter, Words
from twc.engines.native.state import Core, Record
from twc.engines.native.tape import Access, Step
from twc.engines.native.threads import BARRIER
from twc.engines.native.timing import TIME_STEPS

LOG_STEPS, MEET = EXPORTS = ("twc_log_steps", "twc_meet")

_LOG_WORDS = 1 << 16
_HEADER_WORDS = 2
"""An entry of a log is the block's first step and its end, and then a copy of its accesses."""
_ACCESS_WORDS = ctypes.sizeof(Access) // 8
_NEVER = (1 << 63) - 1


class Until(IntEnum):
    """What a core waits for at a meeting."""

    HALF_EMPTY = 0
    EMPTY = 1
    ALL_PARKED = 2
    """Every core is at a Barrier or a Halt, and every log is empty."""


def log_words(accesses: int) -> int:
    """The size of a log, half of which holds any block of a program with so many accesses."""
    return max(_LOG_WORDS, 2 * (_HEADER_WORDS + accesses * _ACCESS_WORDS))


def arbiter_module(cpu: Cpu) -> Module:
    module = Module(cpu)
    _log_steps(module.define(LOG_STEPS, I1, [PTR, I64, I64, I64], public=True))
    _meet(module.define(MEET, I1, [PTR, I64, I64], public=True))
    _time_log(module.define("time_log", VOID, [PTR, I64]))
    _time_all_logs(module.define("time_all_logs", VOID, [PTR]))
    return module


def _accesses_of(meter: Record, first: Value, last: Value) -> tuple[Value, Value]:
    """Where a block's accesses start in the table of all of them, and their length, both in words."""
    steps = Record(meter["steps"], Step)
    start = steps.at(first)["first_access"]
    return start * _ACCESS_WORDS, (steps.at(last - 1)["last_access"] - start) * _ACCESS_WORDS


def _logged(meter: Record) -> Value:
    return meter["log_end"] - meter["log_start"]


def _log_steps(f: Function) -> None:
    """Add a block to the core's log. Gives true if the run has stopped instead."""
    core, position, first, last = f.parameters
    meter = Record(Record(core, Core)["meter"], Meter)
    start, length = _accesses_of(meter, first, last)
    with f.when(meter["log_end"] + length + _HEADER_WORDS > meter["log_capacity"], rare=True):
        with f.when(f.call(MEET, I1, core, position, Until.HALF_EMPTY)):
            f.leave(f.constant(I1, True))
        f.call(
            "memmove", PTR, meter["log"], f.offset(meter["log"], meter["log_start"] * 8), _logged(meter) * 8
        )
        meter["log_start"], meter["log_end"] = 0, _logged(meter)
    entry = f.offset(meter["log"], meter["log_end"] * 8)
    Words(entry)[0], Words(entry)[1] = first, last
    f.call(
        "memcpy", PTR, f.offset(entry, _HEADER_WORDS * 8), f.offset(meter["accesses"], start * 8), length * 8
    )
    meter["log_end"] += length + _HEADER_WORDS
    f.leave(f.constant(I1, False))


def _time_log(f: Function) -> None:
    """Time a core's log to its end, or up to the first transfer whose turn is after the given one."""
    meter = Record(f.parameters[0], Meter)
    meter["last_turn"] = f.parameters[1]
    with f.forever() as done:
        f.jump_if(_logged(meter).equals(0), done)
        entry = f.offset(meter["log"], meter["log_start"] * 8)
        first, last = Words(entry)[0], Words(entry)[1]
        start, length = _accesses_of(meter, first, last)
        table = f.offset(entry, (start * -1 + _HEADER_WORDS) * 8)
        reached = f.call(TIME_STEPS, I64, meter.pointer, table, first + meter["steps_timed"], last)
        meter["steps_timed"] = f.select(reached < last, reached - first, 0)
        f.jump_if(reached < last, done)
        meter["log_start"] += length + _HEADER_WORDS
    f.leave()


def _time_all_logs(f: Function) -> None:
    """Go on until the next transfer may be one that its core has not run yet."""
    meters = Record(f.parameters[0], Meter)
    cores = meters["running_cores"]
    with f.forever() as done:
        earliest, second, chosen = f.variable(_NEVER), f.variable(_NEVER), f.variable(0)
        with f.range(0, cores) as number:
            meter = meters.at(number)
            turn = f.select(meter["is_parked"].differs(0) & _logged(meter).equals(0), _NEVER, meter["turn"])
            second.set(f.min(second.get(), f.max(earliest.get(), turn)))
            chosen.set(f.select(turn < earliest.get(), number, chosen.get()))
            earliest.set(f.min(earliest.get(), turn))
        meters["all_parked"] = f.cast("zext", earliest.get().equals(_NEVER), "i64")
        f.jump_if(_logged(meters.at(chosen.get())).equals(0), done)
        f.call("time_log", VOID, meters.at(chosen.get()).pointer, second.get())
    f.leave()


def _meet(f: Function) -> None:
    """Have the logs timed, until an `Until` holds. Gives true if the run has stopped instead."""
    core, position, until = f.parameters
    number, meter = Record(core, Core)["number"], Record(Record(core, Core)["meter"], Meter)
    parks = until.equals(Until.ALL_PARKED)
    most_logged = f.select(until.equals(Until.EMPTY), 0, meter["log_capacity"] >> 1)
    f.call("time_log", VOID, meter.pointer, -1)  # what comes before its first transfer needs no other core
    meter["is_parked"] = f.cast("zext", parks, "i64")
    with f.forever() as stopped:
        with f.when(~parks & (_logged(meter) <= most_logged)):
            f.leave(f.constant(I1, False))
        f.jump_if(f.call(BARRIER, I1, core, position), stopped)
        with f.when(number.equals(0)):
            f.call("time_all_logs", VOID, meter.pointer)
        f.jump_if(f.call(BARRIER, I1, core, position), stopped)
        with f.when(meter.at(number * -1)["all_parked"].differs(0)):
            f.leave(f.constant(I1, False))
    f.leave(f.constant(I1, True))
