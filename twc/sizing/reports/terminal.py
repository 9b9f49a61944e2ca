"""The tables of sweeps and of comparisons, for a terminal. Their columns serve the pages too."""

from collections.abc import Mapping, Sequence
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.opcode.instruction import UNITS
from twc.runtime.profile import Profile
from twc.runtime.tables import Column, Record, format_table, printable
from twc.sizing.choice.machines import keys_in, spelled, time_field
from twc.sizing.choice.verdict import figure
from twc.sizing.reports.layers import aligned_layers

_LANGUAGE: list[Column] = [
    ("tokens/s", "tokens_per_second", figure),
    ("s to first token", "first_token_seconds", figure),
    ("bytes/token", "bytes_per_token", figure),
]
_SWEPT: list[Column] = [
    ("cycles", "cycles", figure),
    *_LANGUAGE,
    ("util", "utilization", "{:.2f}".format),
    ("limit", "limiting_unit", str),
    ("dram bytes", "dram_traffic_bytes", figure),
    ("flash bytes", "flash_read_bytes", figure),
    ("shared read", "shared_memory_read_bytes", figure),
    ("shared written", "shared_memory_written_bytes", figure),
    ("uJ", "energy_pj", lambda energy: f"{energy / 1e6:,.1f}"),
    ("mm2", "area_mm2", "{:.3f}".format),
    ("mW", "power_mw", "{:,.1f}".format),
]
_MILLISECONDS: Column = ("ms", "seconds", lambda seconds: f"{1e3 * seconds:,.3f}")
_COMPARED: list[Column] = [
    _MILLISECONDS,
    *_SWEPT,
    *((f"{unit} busy", f"{unit}_busy_cycles", figure) for unit in UNITS),
]
_NAME_WIDTH = 48
_LEAST_GAIN = 0.01


def _text(value: Any) -> str:
    return printable(spelled(value))


def _in_use(columns: Sequence[Column], rows: Sequence[Record]) -> list[Column]:
    return [column for column in columns if any(row.get(column[1]) for row in rows)]


def _cells(row: Record, columns: Sequence[Column]) -> list[str]:
    return [
        "-" if row.get(field) is None and show is not _text else show(row[field])
        for _, field, show in columns
    ]


def _format_rows(rows: Sequence[Record], first: Sequence[Column], asked: Sequence[str]) -> str:
    """Why a machine is refused, or does not qualify, follows its row."""
    columns = [*first, *_in_use([_MILLISECONDS] * ("seconds" in asked) + _SWEPT, rows)]
    known = {field for _, field, _ in columns}
    columns += [(name, name, figure) for name in asked if name not in known]
    table = format_table([[heading for heading, _, _ in columns], *(_cells(row, columns) for row in rows)])
    reasons = ["", *(row["error"] or (row.get("unmet") and f"fails {row['unmet']}") or "" for row in rows)]
    lines = zip(table.split("\n"), reasons, strict=True)
    return "\n".join(f"{line}  {printable(reason)}".rstrip() for line, reason in lines)


def format_sweep(rows: Sequence[Record], axes: Sequence[str], asked: Sequence[str]) -> str:
    """`asked` has the fields that must be shown."""
    first: list[Column] = [("model", "model", _text)]
    first += [("target", "target", _text)] * (len({row["target"] for row in rows}) > 1)
    first += [(axis, keys_in(axis)[0], _text) for axis in axes]
    return _format_rows(rows, first, asked)


def format_changes(rows: Sequence[Record], names_target: bool) -> str:
    first: list[Column] = [("target", "target", _text)] * names_target
    return _format_rows(rows, [*first, ("change", "change", _text)], [])


def advice(changes: Sequence[Record]) -> str:
    working = [row for row in changes if row["cycles"]]
    now = next((row for row in working if row["change"] is None), None)
    if now is None:
        raise Error("changes lacks the row of the machine as it is, which twc.try_changes gives")
    best = min(working, key=lambda row: row["cycles"])
    if (gain := 1 - best["cycles"] / now["cycles"]) < _LEAST_GAIN:
        return f"No single change saves {_LEAST_GAIN:.0%} of the cycles"
    area = ""
    if now.get("area_mm2"):
        growth = best["area_mm2"] / now["area_mm2"] - 1
        area = f", for {abs(growth):.0%} {'less' if growth < 0 else 'more'} area"
    return f"{best['change']} would help most: it saves {gain:.0%} of the cycles{area}"


def compared_totals(profiles: Mapping[str, Profile]) -> list[list[str]]:
    """A row for each figure, with its heading and then a cell for each profile."""
    totals = [profile.totals for profile in profiles.values()]
    columns = _in_use(_COMPARED, totals)
    rows = [[heading for heading, _, _ in columns], *(_cells(each, columns) for each in totals)]
    speeds = (f"{totals[0]['seconds'] / each['seconds']:.2f}x" if each["seconds"] else "-" for each in totals)
    return [["speed", *speeds], *map(list, zip(*rows, strict=True))]


def format_comparison(profiles: Mapping[str, Profile], top: int | None) -> str:
    """A column for each target: first the layers, the slowest first, and then the totals."""
    in_cycles = time_field(each.target for each in profiles.values()) == "cycles"
    heading, field, show = _SWEPT[0] if in_cycles else _MILLISECONDS
    rows = [[f"{heading} by layer", *map(printable, profiles)]]
    for name, times in aligned_layers(list(profiles.values()), field)[:top]:
        short = name if len(name) <= _NAME_WIDTH else f"...{name[3 - _NAME_WIDTH :]}"
        rows.append([printable(short), *(show(time) if time else "-" for time in times)])
    return format_table([*rows, [""] * len(rows[0]), *compared_totals(profiles)])
