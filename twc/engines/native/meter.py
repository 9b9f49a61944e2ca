"""What a core counts while it is measured, and the support code that charges the counts to kernels."""

import ctypes

from twc.dialects.opcode.instruction import UNITS
from twc.engines.clock import SETTINGS, STATE
from twc.engines.native.cpu import Cpu
from twc.engines.native.ir import I64, PTR, VOID, Function, Module, Operand, Value
from twc.engines.native.state import Record, fields
from twc.engines.native.threads import nanoseconds
from twc.engines.protocol import CALLS, EXECUTED, KERNEL_TRACK, NANOSECONDS

ENTER, CHARGE = EXPORTS = ("twc_enter", "twc_charge")


class Meter(ctypes.Structure):
    """One core's. `pending` has the counters up to EXECUTED since the last charge, and `visits` the rest."""

    _fields_ = (
        *fields(numbers="row row_length charged_nanoseconds block_count"),
        *fields(pointers="counters visits block_starts columns"),
        ("pending", ctypes.c_int64 * EXECUTED),
        # The rest is for timed targets. First come the tape and the target.
        *fields(pointers="steps accesses registers channels channels_free fetch_cycles segment_starts"),
        *fields(numbers=" ".join((*SETTINGS, "line_count segment_count"))),
        *fields(numbers="running_cores core_number flash_start flash_bytes"),
        *fields(numbers="accumulator_blocks resolution event_capacity"),
        # Then the state of the Clock, and when the last scalar register will be ready.
        *fields(numbers=" ".join((*STATE, "scalars_ready"))),
        *fields(pointers="ready queues written touched events cached cached_at idle_before busy_after"),
        *((name, ctypes.c_int64 * len(UNITS)) for name in ("queue_heads", "free", "accounted")),
        *((name, ctypes.c_int64 * 2) for name in ("span_starts", "span_ends", "spans_done")),
        ("event_counts", ctypes.c_int64 * (KERNEL_TRACK + 1)),
        # On several cores: the log of blocks that wait to be timed, and the order of transfers. See arbiter.py.
        *fields(pointers="log"),
        *fields(numbers="log_capacity log_start log_end steps_timed turn last_turn is_parked all_parked"),
        ("gap", ctypes.c_int64 * 8),
    )


class Words:
    """An array of i64 as machine code reaches it."""

    def __init__(self, pointer: Value) -> None:
        self._pointer, self._f = pointer, pointer.function

    def __getitem__(self, index: Operand) -> Value:
        return self._f.load(I64, self._f.offset(self._pointer, index * 8))

    def __setitem__(self, index: Operand, value: Operand) -> None:
        self._f.store(self._f.coerce(value), self._f.offset(self._pointer, index * 8))


def meter_module(cpu: Cpu) -> Module:
    module = Module(cpu)
    _enter(module.define(ENTER, VOID, [PTR, I64], public=True))
    _charge(module.define(CHARGE, VOID, [PTR], public=True))
    return module


def _enter(f: Function) -> None:
    meter = Record(f.parameters[0], Meter)
    meter["row"] = f.parameters[1]
    Words(meter.address("pending"))[CALLS] += 1
    f.leave()


def _charge(f: Function) -> None:
    meter = Record(f.parameters[0], Meter)
    pending, visits, starts = (
        Words(meter.address("pending")),
        Words(meter["visits"]),
        Words(meter["block_starts"]),
    )
    row = Words(f.offset(meter["counters"], meter["row"] * meter["row_length"] * 8))
    pending[NANOSECONDS] = nanoseconds(f) - meter["charged_nanoseconds"]
    with f.range(0, EXECUTED) as column:
        row[column] += pending[column]
        pending[column] = 0
    with f.range(0, meter["block_count"]) as block, f.when(visits[block].differs(0)):
        with f.range(starts[block], starts[block + 1]) as step:
            row[Words(meter["columns"])[step]] += visits[block]
        visits[block] = 0
    meter["charged_nanoseconds"] = nanoseconds(f)
    f.leave()
