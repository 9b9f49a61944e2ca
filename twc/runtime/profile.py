"""What a run cost, in total and kernel by kernel, worked out from an engine's counters."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from twc.costs.area import area_figures
from twc.costs.energy import ENERGY_FIELDS, POWER_PARTS, energy_figures, prices_of
from twc.dialects.core.elements import FLOAT32, INT64, Array
from twc.dialects.core.interface import KernelInfo
from twc.dialects.core.sizes import most_of, substituted
from twc.dialects.opcode.instruction import UNITS, Instruction
from twc.dialects.opcode.timing import channel_of
from twc.dialects.target.description import Target
from twc.dialects.target.tables import AREA_PARTS, MAC_TYPES, Energy
from twc.engines import protocol as column
from twc.engines.protocol import MEMORIES, STATES, CounterLayout, Timeline
from twc.runtime.buffers import buffer_records, memories_of
from twc.runtime.program import Program, kernel_name
from twc.runtime.tables import Record, format_kernels

JSON_FORMAT = 1

_MEMORY_NAMES = {memory: "dram" if memory == "main" else memory for memory in MEMORIES}
_TRAFFIC_COLUMNS = {
    f"{name}_{way}_bytes": first + index
    for index, name in enumerate(_MEMORY_NAMES.values())
    for way, first in (("read", column.BYTES_READ), ("written", column.BYTES_WRITTEN))
    if (name, way) != ("flash", "written")
}


class Event(NamedTuple):
    """A stretch of a timeline. Where short stretches were merged, `busy` is less than `end - start`."""

    core: int
    track: str
    """A unit, or "kernel"."""
    start: int
    end: int
    busy: int
    kernel: int
    """An index into `Profile.kernels`."""


@dataclass(frozen=True, eq=False, repr=False)
class Profile:
    """What `Runtime.profile` returns. What a target without a scratchpad cannot tell is None."""

    outputs: Any
    target: Target
    totals: Record
    kernels: list[Record]
    """A flat record for each kernel that ran, in program order, with the fields of `totals` and more."""
    kernel_opcode_counts: list[dict[str, int]]
    """For each of `kernels`, how often each opcode ran."""
    timeline: list[Event]
    from_rtl: bool = False
    """Whether its figures were measured on the target's Verilog. What that does not count is None."""
    buffers: Sequence[Record] = ()
    """On a timed target, a flat record for each buffer that a kernel was given: where it was, and when."""

    @property
    def cycles(self) -> int | None:
        return self.totals["cycles"]

    @property
    def seconds(self) -> float:
        """Modelled on a timed target, and measured on the others."""
        return self.totals["seconds"]

    @property
    def bound_cycles(self) -> int | None:
        return self.totals["bound_cycles"]

    @property
    def macs(self) -> int:
        return self.totals["macs"]

    @property
    def utilization(self) -> float | None:
        return self.totals["utilization"]

    @property
    def busy_cycles(self) -> dict[str, int | None]:
        """By unit, as a mean over the cores."""
        return {unit: self.totals[f"{unit}_busy_cycles"] for unit in UNITS}

    @property
    def limiting_unit(self) -> str | None:
        return self.totals["limiting_unit"]

    @property
    def dram_traffic_bytes(self) -> int | None:
        return self.totals["dram_traffic_bytes"]

    @property
    def energy_pj(self) -> float | None:
        return self.totals["energy_pj"]

    @property
    def power_mw(self) -> float | None:
        """The mean over the run."""
        return self.totals["power_mw"]

    @property
    def power_by_unit(self) -> dict[str, float | None]:
        return {part: self.totals[f"{part}_power_mw"] for part in POWER_PARTS}

    @property
    def area_mm2(self) -> float | None:
        return self.totals["area_mm2"]

    @property
    def area_by_unit(self) -> dict[str, float | None]:
        return {part: self.totals[f"{part}_area_mm2"] for part in AREA_PARTS}

    @property
    def opcode_counts(self) -> dict[str, int]:
        """How often each opcode ran, the commonest first."""
        return dict(sum(map(Counter, self.kernel_opcode_counts), Counter[str]()).most_common())

    def to_dict(self) -> Record:
        """Everything but the outputs and the timeline."""
        return {
            "format": JSON_FORMAT,
            "target": self.target.name,
            "from_rtl": self.from_rtl,
            **self.totals,
            "busy_cycles": self.busy_cycles,
            "opcode_counts": self.opcode_counts,
            "kernels": self.kernels,
            "buffers": list(self.buffers),
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        return format_kernels(self.target, self.kernels, self.totals, self.from_rtl)

    def __repr__(self) -> str:
        facts = f"{self.seconds * 1e3:.3g} ms, {self.totals['opcodes']:,} opcodes"
        if self.target.timed:
            utilization = "" if self.utilization is None else f", utilization {self.utilization:.2f}"
            facts = f"{self.cycles:,} cycles{utilization}, limited by {self.limiting_unit}"
        return f"<Profile on {self.target.name}: {facts}, {len(self.kernels)} kernels>"


def summarize(
    program: Program,
    outputs: Any,
    counters: Array,
    timeline: Timeline | None,
    from_rtl: bool = False,
    sizes: Mapping[str, int] | None = None,
    earlier: Sequence[tuple[Array, Mapping[str, int]]] = (),
) -> Profile:
    """`counters` and `timeline` are as an engine's `measure` leaves them.

    `earlier` has the counters and sizes of other runs, which are added to this one.
    """
    runs = [*earlier, (counters, sizes or {})]
    counters = sum((each for each, _ in earlier), counters)
    layout, target = CounterLayout.of(program.assembly), program.target
    positions: list[int | None] = [*layout.rows, None]
    # Kernels are timed by the core that ends last, so that their times add up to the program's.
    last_core = int(
        counters[:, :, column.CYCLES if target.timed else column.NANOSECONDS].sum(axis=1).argmax()
    )
    rows = [row for row in range(len(positions)) if counters[:, row, column.EXECUTED :].any()]

    prices, area = prices_of(target), area_figures(target)
    kernels: list[Record] = []
    works: list[KernelInfo] = []
    for row in rows:
        position, counted = positions[row], counters[:, row]
        calls = max(int(counted[:, column.CALLS].max()), 1)
        info = _issued_work(counted) if position is None else program.assembly.kernels[position]
        counts = [(int(each[:, row, column.CALLS].max()), own) for each, own in runs]
        parts = [_repeated(_at_sizes(info, own), count) for count, own in counts if count]
        works.append(_combined(parts or [info])._replace(buffers=info.buffers))
        figures = _figures(target, layout, works[-1], counted, last_core, prices) | area
        kernels.append({**_identity(program, position, info), "calls": calls, **figures})

    totals = _figures(target, layout, _combined(works), counters.sum(axis=1), last_core, prices) | area
    if target.timed:  # each kernel's split is that of its own limiting unit
        totals |= {field: sum(kernel[field] for kernel in kernels) for field in _SPLIT_FIELDS}
    opcode_counts = [_opcode_counts(layout, counters[:, row].sum(axis=0).tolist()) for row in rows]
    if from_rtl:
        _drop_unmeasured(totals, kernels)
    events = _events(timeline, rows)
    return Profile(outputs, target, totals, kernels, opcode_counts, events, from_rtl, buffer_records(works))


def _drop_unmeasured(totals: Record, kernels: list[Record]) -> None:
    """The hardware tells neither what a unit waits for nor what moves on chip."""
    on_chip = (field for field in _TRAFFIC_COLUMNS if not field.startswith(("dram", "flash")))
    unmeasured = dict.fromkeys(
        (*_SPLIT_FIELDS, *on_chip, "int8_macs_issued", "int16_macs_issued", *ENERGY_FIELDS)
    )
    for record in (totals, *kernels):
        record |= unmeasured
    for record in kernels:
        # Outside a kernel, the work is known only from what the matrix unit was given.
        if record["position"] is None and record["matrix_opcodes"]:
            for each in (totals, record):
                each |= dict.fromkeys(("macs", "bound_cycles", "utilization"))


# The work that was asked for


def _identity(program: Program, position: int | None, info: KernelInfo) -> Record:
    function = "main" if position is None else program.kernel_function(position)
    return {
        "name": kernel_name(info) or function,
        "nodes": ", ".join(info.nodes),
        "function": function,
        "position": position,
        "schedule": info.schedule,
        "stripe": " of ".join(map(str, info.stripe)) or None,
        **memories_of(info),
    }


def _issued_work(counted: Array) -> KernelInfo:
    """Of code outside any kernel, all that is known is what the matrix unit was given."""
    issued = counted[:, column.MATRIX_MACS : column.EXECUTED].sum(axis=0).tolist()
    by_type = tuple((name, count) for name, count in zip(MAC_TYPES, issued, strict=True) if count)
    return KernelInfo(macs=sum(issued), mac_types=by_type, matrix_macs=by_type)


def _at_sizes(info: KernelInfo, sizes: Mapping[str, int]) -> KernelInfo:
    """A size that is computed inside a loop or branch counts at its bound."""
    if not info.sized:
        return info
    real = {name: max(most_of(size), 0) for name, size in substituted(info.sized, sizes)}
    most = dict(info.mac_types)
    types, touched = (
        tuple((name, real.get(name, n)) for name, n in x) for x in (info.mac_types, info.touched)
    )
    on_matrix = tuple(
        (name, n * real[name] // most[name] if name in real else n) for name, n in info.matrix_macs
    )
    return info._replace(
        macs=sum(n for _, n in types), mac_types=types, touched=touched, matrix_macs=on_matrix
    )


def _repeated(info: KernelInfo, calls: int) -> KernelInfo:
    return info._replace(
        macs=info.macs * calls,
        mac_types=tuple((name, count * calls) for name, count in info.mac_types),
        matrix_macs=tuple((name, count * calls) for name, count in info.matrix_macs),
    )


def _combined(works: Sequence[KernelInfo]) -> KernelInfo:
    return KernelInfo(
        macs=sum(work.macs for work in works),
        mac_types=tuple(entry for work in works for entry in work.mac_types),
        matrix_macs=tuple(entry for work in works for entry in work.matrix_macs),
        touched=tuple(entry for work in works for entry in work.touched),
    )


def matrix_peak(target: Target, mac_type: str) -> Fraction:
    """Multiply-adds a cycle of all cores' matrix units."""
    matrix = target.matrix
    if matrix is None or mac_type not in matrix.cycles_per_row:
        return Fraction(0)
    return Fraction(target.cores * matrix.rows * matrix.columns, matrix.cycles_per_row[mac_type])


def _bound_cycles(target: Target, work: KernelInfo) -> int:
    vector_peak = target.cores * target.lanes
    computing = sum(count / (matrix_peak(target, name) + vector_peak) for name, count in work.mac_types)
    largest = dict(sorted(work.touched))  # what several kernels touch has to move only once
    moving = Counter[str]()
    for name, size in largest.items():
        moving["flash" if target.flash and name.startswith("constant") else "main"] += size
    times = (size / channel_of(target, memory).bytes_per_cycle for memory, size in moving.items())
    return math.ceil(max([computing, *times]))


def _utilization(target: Target, work: KernelInfo, cycles: int) -> float:
    peaks = [(count, matrix_peak(target, name)) for name, count in work.matrix_macs]
    return float(sum(count / peak for count, peak in peaks if peak) / cycles) if cycles else 0.0


# What the machine did

_SPLIT_FIELDS = (*(f"waiting_for_{state}_cycles" for state in STATES[: column.WORKING]), "working_cycles")

_TIMED_FIELDS = (
    *("cycles", "bound_cycles", "utilization", "limiting_unit"),
    *(f"{unit}_busy_cycles" for unit in UNITS),
    *_SPLIT_FIELDS,
    "dram_traffic_bytes",
    *_TRAFFIC_COLUMNS,
    *ENERGY_FIELDS,
)


def _figures(
    target: Target,
    layout: CounterLayout,
    work: KernelInfo,
    counted: Array,
    last_core: int,
    prices: Energy | None,
) -> Record:
    """`counted` has a row of counters for each core."""
    total: list[int] = counted.sum(axis=0).tolist()
    record: Record = {
        "cycles": None,
        "seconds": int(counted[last_core, column.NANOSECONDS]) / 1e9,
        "macs": work.macs,
        "state_bytes": sum(
            size for name, size in dict(sorted(work.touched)).items() if name.startswith("state")
        ),
        **dict.fromkeys(_TIMED_FIELDS),
        **_executions(layout, total),
    }
    if not target.timed:
        return record

    cycles = int(counted[last_core, column.CYCLES])
    busy = total[column.BUSY : column.SPENT]
    limiting = busy.index(max(busy))
    record |= {
        "cycles": cycles,
        "seconds": cycles / (target.clock_mhz * 1e6),
        "bound_cycles": _bound_cycles(target, work),
        "utilization": _utilization(target, work, cycles),
        "limiting_unit": UNITS[limiting],
        "dram_traffic_bytes": total[column.BYTES_READ] + total[column.BYTES_WRITTEN],
    }
    record |= {
        f"{unit}_busy_cycles": -(-time // target.cores) for unit, time in zip(UNITS, busy, strict=True)
    }
    record |= zip(_SPLIT_FIELDS, _split(counted, cycles, limiting), strict=True)
    record |= {field: total[index] for field, index in _TRAFFIC_COLUMNS.items()}
    on_matrix = dict[str, int](zip(MAC_TYPES, total[column.MATRIX_MACS : column.EXECUTED], strict=True))
    return record | energy_figures(prices, record, on_matrix)


def _split(counted: Array, cycles: int, unit: int) -> list[int]:
    """How a unit spent the cycles, on the core where it worked most."""
    first = column.SPENT + unit * len(STATES)
    splits = counted[counted[:, column.CYCLES] == cycles, first : first + len(STATES)]
    return splits[splits[:, column.WORKING].argmax()].tolist()


def _executions(layout: CounterLayout, total: list[int]) -> Record:
    by_unit = dict.fromkeys(UNITS, 0)
    issued = {**dict(zip(MAC_TYPES, total[column.MATRIX_MACS : column.EXECUTED], strict=True)), "other": 0}
    for (opcode, dtype, lanes), index in layout.columns.items():
        by_unit[Instruction(opcode, (), dtype, lanes).unit] += total[index]
        if opcode.name == "Fma" and (dtype, lanes) != (INT64, 1):  # those compute addresses
            issued["float32" if dtype == FLOAT32 else "other"] += total[index] * lanes
        elif opcode.operation and (products := opcode.operation.products):
            # A DotHalves that widens the sums of DotBytePairs counts too, as it takes a multiplier.
            issued["bfloat16" if dtype == FLOAT32 else "int8"] += products * total[index] * lanes
    return {
        "opcodes": sum(by_unit.values()),
        **{f"{unit}_opcodes": count for unit, count in by_unit.items()},
        **{f"{name}_macs_issued": count for name, count in issued.items()},
    }


def _opcode_counts(layout: CounterLayout, total: list[int]) -> dict[str, int]:
    counts = Counter[str]()
    for (opcode, _, _), index in layout.columns.items():
        counts[opcode.name] += total[index]
    return dict((+counts).most_common())


def _events(timeline: Timeline | None, rows: list[int]) -> list[Event]:
    if timeline is None:
        return []
    # What runs before the first kernel is called is charged to it.
    kernel_of_row = {row: index for index, row in enumerate(rows)}
    return [
        Event(core, track, start, end, busy, kernel_of_row.get(row, 0))
        for core, tracks in enumerate(timeline.events)
        for track, events in zip((*UNITS, "kernel"), tracks, strict=True)
        for start, end, busy, row in events[events[:, column.EVENT_BUSY] > 0].tolist()
    ]
