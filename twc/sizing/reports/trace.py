"""A profile in Chrome's Trace Event format, which Perfetto opens: a process per core, a thread per unit."""

import json
import os
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.opcode.instruction import UNITS
from twc.runtime.profile import Profile
from twc.runtime.tables import traffic_columns
from twc.support.arguments import check_type
from twc.support.file_formats import Format
from twc.support.files import write_text

_TRACKS = ("kernel", *UNITS)


def _slice(name: str, core: int, track: str, start: float, length: float, **facts: Any) -> dict[str, Any]:
    where = {"pid": core, "tid": _TRACKS.index(track)}
    return {"name": name, "cat": track, "ph": "X", "ts": start, "dur": length, **where, "args": facts}


def _slices(profile: Profile) -> list[dict[str, Any]]:
    """In microseconds. Where stretches were merged, a slice is as long as their busy time."""
    if not profile.target.timed:
        slices, start = list[dict[str, Any]](), 0.0
        for kernel in profile.kernels:
            slices.append(_slice(kernel["name"], 0, "kernel", start, kernel["seconds"] * 1e6))
            start += slices[-1]["dur"]
        return slices
    if not profile.timeline:
        raise Error("this profile has no timeline: ask for one with runtime.profile(..., timeline=4000)")
    clock = profile.target.clock_mhz
    fields = ["dram_traffic_bytes", *(field for _, field, _ in traffic_columns(profile.target))]
    traffic = [{field: kernel[field] for field in fields} for kernel in profile.kernels]
    return [
        _slice(
            profile.kernels[kernel]["name"],
            core,
            track,
            start / clock,
            busy / clock,
            cycles=busy,
            start_cycle=start,
            **(traffic[kernel] if track == "kernel" else {}),
        )
        for core, track, start, _, busy, kernel in profile.timeline
    ]


def write_trace(path: str | os.PathLike[str], profile: Profile) -> None:
    check_type("profile", profile, Profile)
    slices = _slices(profile)
    names = [
        {"name": kind, "ph": "M", "pid": core, "tid": thread, "args": {"name": name}}
        for core, thread in sorted({(each["pid"], each["tid"]) for each in slices})
        for kind, name in (("process_name", f"core {core}"), ("thread_name", _TRACKS[thread]))
    ]
    facts = {"target": profile.target.name, "clock_mhz": profile.target.clock_mhz}
    trace = {"traceEvents": names + slices, "displayTimeUnit": "ns", "otherData": facts}
    write_text(path, json.dumps(trace), Format.JSON)
