"""One page on where a run's time went, down to each kernel's IR and opcodes."""

import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from twc.dialects.core.errors import Error
from twc.dialects.opcode.instruction import UNITS
from twc.dialects.opcode.listing import listing
from twc.dialects.opcode.timing import channel_of
from twc.runtime.profile import Profile
from twc.runtime.program import Program
from twc.runtime.tables import summary, traffic_columns
from twc.sizing.reports import profile_charts as charts
from twc.sizing.reports.page import Markup, chart, table, tag, write_page
from twc.support.arguments import check_type

if TYPE_CHECKING:
    from twc.framework.ir_module import IR


_REMEDIES = {
    "matrix": "matrix.rows and matrix.columns",
    "vector": "vector.lanes",
    "dma": "the bytes_per_cycle of the busiest memory, and scratchpad.bytes",
    "scalar": "cores",
}


_PLACES = ("reads_from", "constants_in", "writes_to", "stripe")


def _limits(profile: Profile) -> Markup:
    cycles, total = Counter[str](), max(profile.cycles or 0, 1)
    for kernel in profile.kernels:
        cycles[kernel["limiting_unit"]] += kernel["cycles"]
    busy = profile.busy_cycles
    rows = [
        (unit, f"{(busy[unit] or 0) / total:.0%}", f"{cycles[unit] / total:.0%}", _REMEDIES[unit])
        for unit in sorted(UNITS, key=lambda unit: -cycles[unit])
    ]
    return table(["unit", "busy", "time in the kernels that it limits", "keys that speed it up"], rows)


def _memories(profile: Profile) -> Markup:
    target, totals, rows = profile.target, profile.totals, list[tuple[str, int, int, str]]()
    for memory, key, field in (("main", "dma", "dram"), ("flash",) * 3, ("shared_memory",) * 3):
        if getattr(target, key):
            read, written = totals[f"{field}_read_bytes"], totals.get(f"{field}_written_bytes", 0)
            most = channel_of(target, memory).bytes_per_cycle * max(profile.cycles or 0, 1)
            rows.append((charts.MEMORY_NAMES[memory], read, written, f"{float((read + written) / most):.0%}"))
    return table(["memory", "bytes read", "bytes written", "share of its bandwidth"], rows)


def _charts(program: Program, profile: Profile) -> Iterator[Markup]:
    caption = "Buffers alive during each kernel, without inputs, outputs and constants; those of one core."
    memory = chart("memory", "Memory over time", caption, charts.memory_over_time(program, profile), 280)
    if not profile.target.timed:
        caption = (
            "Wall time while opcodes are counted. A target with a scratchpad has modelled cycles instead."
        )
        yield from (chart("kernels", "Time per kernel", caption, charts.time_per_kernel(profile)), memory)
        return
    roofline = chart(
        "roofline", "Roofline", "Each point is a kernel with a contraction.", charts.roofline(profile)
    )
    caption = "What each kernel's busiest unit did: it worked, or waited for another."
    if profile.from_rtl:
        caption = "In the colour of each kernel's busiest unit."
    yield from (_limits(profile), _memories(profile))
    yield tag(
        "div",
        roofline,
        chart("kernels", "Time per kernel", caption, charts.time_per_kernel(profile)),
        class_="pair",
    )
    if profile.timeline:
        height = 110 + 80 * min(profile.target.cores, 4)
        yield chart(
            "timeline",
            "Timeline",
            "The darker, the busier. Drag to zoom; point to see the kernel.",
            charts.timeline(profile),
            height,
        )
    yield memory


def _kernels(profile: Profile) -> Markup:
    more_traffic = [field for _, field, _ in traffic_columns(profile.target)]
    fields = (
        ("cycles", "utilization", "limiting_unit", "dram_traffic_bytes", *more_traffic, *_PLACES)
        if profile.target.timed
        else ("seconds",)
    )
    rows = [
        (
            number,
            tag("details", tag("summary", kernel["name"]), tag("p", kernel["nodes"])),
            *(kernel[field] for field in (*fields, "macs", "schedule")),
            tag("a", kernel["function"], href=f"#code-{kernel['function']}"),
        )
        for number, kernel in enumerate(profile.kernels)
    ]
    return table(
        ["", "nodes", *(field.replace("_", " ") for field in fields), "macs", "schedule", "code"], rows
    )


def _buffers(profile: Profile) -> Iterator[Markup]:
    if profile.buffers:
        fields = ("name", "memory", "bytes", "first_kernel", "last_kernel")
        rows = [[buffer[field] for field in fields] for buffer in profile.buffers]
        listed = table([field.replace("_", " ") for field in fields], rows)
        yield tag(
            "section", tag("h2", "Buffers"), tag("details", tag("summary", "Where each one was"), listed)
        )


def _tile_texts(ir: "IR") -> dict[str, str]:
    # These load xDSL, which a page for a .twx does not need.
    from twc.dialects.core.module import functions
    from twc.framework.ir_module import IR

    check_type("ir", ir, IR)
    return {function.sym_name.data: str(function) for function in functions(ir.module)}


def _code(program: Program, profile: Profile, ir: "IR | None") -> Iterator[Markup]:
    texts = _tile_texts(ir) if ir is not None else {}
    entries = {name: entry for entry, name in program.assembly.functions.items()}
    for name in dict.fromkeys(kernel["function"] for kernel in profile.kernels):
        opcodes = listing(program.assembly, program.function_at(entries.get(name, 0)))
        tile = (
            tag("pre", texts[name])
            if name in texts
            else tag("p", "Profile the model itself to see its tile IR.")
        )
        # A link to something inside a closed <details> opens it.
        yield tag(
            "details",
            tag("summary", name),
            tag("h3", "Tile IR", id=f"code-{name}"),
            tile,
            tag("h3", "Opcodes"),
            tag("pre", opcodes),
        )


def write_report(
    path: str | os.PathLike[str],
    program: Program,
    profile: Profile,
    *,
    ir: "IR | None" = None,
    title: str = "Profile",
) -> None:
    """`ir` is the program's tile IR. The timeline is shown if the profile has one."""
    check_type("program", program, Program)
    check_type("profile", profile, Profile)
    check_type("title", title, str)
    positions = {kernel["position"] for kernel in profile.kernels}
    if profile.target != program.target or not positions <= (program.assembly.kernels.keys() or positions):
        raise Error("the profile is of another program")
    parts = [
        tag("p", summary(profile.target, profile.totals, profile.from_rtl)),
        *_charts(program, profile),
        tag("section", tag("h2", "Kernels"), _kernels(profile)),
        *_buffers(profile),
        tag(
            "section",
            tag("h2", "Code"),
            tag("p", "Kernels of one structure share it."),
            *_code(program, profile, ir),
        ),
    ]
    write_page(path, f"{title} on {profile.target.name}", parts)
