"""One page on where a run's time went and what would help, down to each kernel's IR and opcodes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from twc.dialects.core.errors import Error
from twc.dialects.opcode.listing import listing
from twc.runtime.profile import Profile
from twc.runtime.program import Program
from twc.runtime.tables import Record, summary
from twc.sizing.choice.machines import time_field, told_apart
from twc.sizing.choice.verdict import listed
from twc.sizing.reports import profile_charts as charts
from twc.sizing.reports import profile_tables as tables
from twc.sizing.reports.cost_table import cost_table
from twc.sizing.reports.layers import Layer, aligned_layers, layers_of
from twc.sizing.reports.page import Markup, chart, folded, heading_of, section, table, tag, tiles, write_page
from twc.sizing.reports.terminal import advice, compared_totals
from twc.support.arguments import check_type

if TYPE_CHECKING:
    from twc.framework.ir_module import IR

_MOST_CODE_BYTES = 2_000_000
"""Of a whole page. The slowest layers' code comes first."""


class Run(NamedTuple):
    """What a page shows of one machine."""

    program: Program
    profile: Profile
    tile_texts: Mapping[str, str]
    changes: Sequence[Record]
    """As `twc.try_changes` gives them, or none."""


def _overview(run: Run) -> Iterator[Markup]:
    profile, totals = run.profile, run.profile.totals
    fields = ("tokens_per_second", "first_token_seconds", "bytes_per_token", "cycles")
    figures = {heading_of(field): totals.get(field) for field in fields} | {"ms": 1e3 * profile.seconds}
    yield tiles(figures | {heading_of(field): totals.get(field) for field in ("area_mm2", "power_mw")})
    yield tag("p", summary(profile.target, totals, profile.from_rtl))
    if "tokens_per_second" in totals:
        marked = "" if totals["has_values"] else " These are cycles without values: no weights were read."
        yield tag(
            "p", f"This page shows one step, after a prompt of {totals['prompt_tokens']:,} tokens.{marked}"
        )
    if not profile.target.timed:
        return
    parts = [section("What limits it", "", tables.limits(profile), tables.traffic(profile))]
    if run.changes:
        yield tag("section", tag("h2", advice(run.changes)), class_="answer")
        caption = "The model was compiled and run again with each one alone."
        parts.insert(0, section("Changes that were tried", caption, tables.changes(run.changes)))
    yield tag("div", *parts, class_="pair")


def _time(profile: Profile, layers: Sequence[Layer], prefix: str) -> Iterator[Markup]:
    caption = "What each layer's busiest unit did: it worked, or waited for another."
    if profile.from_rtl:
        caption = "In the colour of each layer's busiest unit."
    if not profile.target.timed:
        caption = (
            "Wall time while opcodes are counted. A target with a scratchpad has modelled cycles instead."
        )
    drawn = [
        chart(f"{prefix}kernels", "The slowest layers", caption, charts.time_per_layer(profile, layers), 420)
    ]
    if profile.target.timed:
        caption = "Each point is a layer with a contraction. The larger, the longer it takes."
        drawn.append(chart(f"{prefix}roofline", "Roofline", caption, charts.roofline(profile, layers), 420))
    caption = (
        f"{len(profile.kernels):,} kernels, in {len(layers):,} groups of the same sizes and tiles. "
        "(+2) means that two more nodes are fused in. Click a name for its kernels, or a heading to sort."
    )
    yield section(
        "Layers", caption, tables.layers(profile, layers, prefix), tag("div", *drawn, class_="pair")
    )
    if profile.timeline and profile.target.timed:
        caption = "The darker, the busier. Drag to zoom; point to see the kernel."
        height = 110 + 80 * min(profile.target.cores, 4)
        yield chart(f"{prefix}timeline", "Timeline", caption, charts.timeline(profile), height)


def _memory(run: Run, prefix: str) -> Markup:
    profile = run.profile
    caption = "Buffers alive during each kernel, without inputs, outputs and constants; those of one core."
    drawn = [
        chart(
            f"{prefix}memory", "Memory over time", caption, charts.memory_over_time(run.program, profile), 320
        )
    ]
    if not profile.buffers:
        return section("Memory", "", *drawn)
    caption = "A line for each buffer that kernels hand on, from its first use to its last."
    drawn.insert(
        0, chart(f"{prefix}buffers", "Each buffer's life", caption, charts.buffer_lives(profile), 320)
    )
    return section(
        "Where buffers live",
        "What is not on chip crosses the bus each time that a kernel uses it.",
        tables.buffers_by_memory(profile),
        tag("div", *drawn, class_="pair"),
    )


def _code(run: Run, layers: Sequence[Layer], prefix: str, room: int) -> Iterator[Markup]:
    program = run.program
    entries = {name: entry for entry, name in program.assembly.functions.items()}
    numbers = {x["function"]: number for number, layer in enumerate(layers, 1) for x in layer.kernels}
    for name, number in numbers.items():
        parts = [tag("p", "Left out, to keep the page small: twc compile --emit prints it.")]
        if room > 0:
            tile = tag("p", "Profile the model itself to see its tile IR.")
            tile = tag("pre", run.tile_texts[name]) if name in run.tile_texts else tile
            opcodes = tag("pre", listing(program.assembly, program.function_at(entries.get(name, 0))))
            if (size := len(tile) + len(opcodes)) <= room:
                parts, room = [tag("h3", "Tile IR"), tile, tag("h3", "Opcodes"), opcodes], room - size
        # A link to something inside a closed <details> opens it.
        inside = tag("div", *parts, id=f"{prefix}code-{name}")
        yield tag("details", tag("summary", f"{number}: {name}"), inside)


def _parts(run: Run, prefix: str, code_bytes: int) -> list[Markup]:
    """`prefix` tells the ids of one machine's charts from another's."""
    profile, layers = run.profile, layers_of(run.profile)
    lists = [folded("Every kernel, in order", tables.kernels(profile))]
    lists += [folded("Every buffer", tables.buffers(profile))] if profile.buffers else []
    lists.append(folded("Each layer's code", *_code(run, layers, prefix, code_bytes)))
    return [
        *_overview(run),
        *_time(profile, layers, prefix),
        _memory(run, prefix),
        *cost_table({"": profile.totals}),
        section("In full", "", *lists),
    ]


def _comparison(runs: Mapping[str, Run]) -> Iterator[Markup]:
    profiles = {name: run.profile for name, run in runs.items()}
    (fastest, best), *others = sorted(profiles.items(), key=lambda named: named[1].seconds)
    speeds = [f"{x.seconds / best.seconds:.2f}x as fast as {name}" for name, x in others if best.seconds]
    advised = (tag("p", f"On {name}: {advice(run.changes)}.") for name, run in runs.items() if run.changes)
    yield tag("section", tag("h2", f"{fastest} is the fastest: {listed(speeds)}"), *advised, class_="answer")
    totals = section("Side by side", "", table(["", *profiles], compared_totals(profiles), sorts=False))
    yield tag("div", totals, *cost_table({name: x.totals for name, x in profiles.items()}), class_="pair")
    field = time_field(each.target for each in profiles.values())
    layers = aligned_layers(list(profiles.values()), field)
    rows = [
        [number, name, *(time or None for time in times)] for number, (name, times) in enumerate(layers, 1)
    ]
    yield section(
        "Layer by layer",
        f"In {field}. Where a machine fuses nodes otherwise, a kernel counts for the layer that it is most like.",
        chart("compared", "The slowest layers", "", charts.compared_layers(list(profiles), layers, field)),
        table(["", "layer", *profiles], rows),
    )


def write_runs(path: str | os.PathLike[str], runs: Mapping[str, Run], title: str) -> None:
    if len(runs) == 1:
        parts = _parts(next(iter(runs.values())), "", _MOST_CODE_BYTES)
    else:
        code_bytes = _MOST_CODE_BYTES // len(runs) ** 2  # the rest of each machine's part takes room too
        each = (
            folded(name, *_parts(run, f"t{i}-", code_bytes)) for i, (name, run) in enumerate(runs.items())
        )
        parts = [*_comparison(runs), section("Machine by machine", "", *each)]
    write_page(path, f"{title} on {listed(list(runs))}", parts)


def tile_texts(ir: "IR", program: Program) -> dict[str, str]:
    """By function. A kernel is left out if the program has other tiles, as when it needed room for spills."""
    # These load xDSL, which a page for a .twx does not need.
    from twc.dialects.core.module import KERNEL_INFO, functions
    from twc.framework.ir_module import IR

    check_type("ir", ir, IR)
    schedules = {info.schedule for op in ir.module.walk() if (info := KERNEL_INFO.get(op))}
    kernels = program.assembly.kernels.items()
    retiled = {
        program.kernel_function(position) for position, info in kernels if info.schedule not in schedules
    }
    return {name: str(x) for x in functions(ir.module) if (name := x.sym_name.data) not in retiled}


def _run(program: Any, profile: Any, ir: Any, changes: Any) -> Run:
    check_type("program", program, Program)
    check_type("profile", profile, Profile)
    positions = {kernel["position"] for kernel in profile.kernels}
    if profile.target != program.target or not positions <= (program.assembly.kernels.keys() or positions):
        raise Error("the profile is of another program")
    changes = [] if changes is None else changes
    if not isinstance(changes, list) or not all(isinstance(x, dict) and "change" in x for x in changes):
        raise Error("changes takes the rows of twc.try_changes")
    return Run(program, profile, {} if ir is None else tile_texts(ir, program), changes)


def write_report(
    path: str | os.PathLike[str],
    program: Program | Sequence[Program],
    profile: Profile | Sequence[Profile],
    *,
    ir: "IR | Sequence[IR] | None" = None,
    title: str = "Profile",
    changes: Sequence[Record] | Sequence[Sequence[Record]] | None = None,
) -> None:
    """`ir` is the program's tile IR, and `changes` what `twc.try_changes` gave for its model and machine.

    The timeline is shown if the profile has one. To compare machines, give a list for each of the four.
    """
    check_type("title", title, str)
    if not isinstance(program, list | tuple):
        runs = [_run(program, profile, ir, changes)]
    else:
        others: list[Any] = [[None] * len(program) if x is None else x for x in (profile, ir, changes)]
        if not program or not all(isinstance(x, list | tuple) and len(x) == len(program) for x in others):
            raise Error("to compare machines, give a list of programs and as many profiles")
        runs = [_run(*each) for each in zip(program, *others, strict=True)]
    names = told_apart([run.program.target.name for run in runs])
    write_runs(path, dict(zip(names, runs, strict=True)), title)
