"""The charts of a profile's page."""

from itertools import accumulate

import numpy as np
from plotly import graph_objects as go

from twc.dialects.opcode.instruction import UNITS
from twc.runtime.profile import Event, Profile, matrix_peak
from twc.runtime.program import Program
from twc.sizing.reports.page import UNIT_COLOURS, label

_MOST_CORES = 4
_TIME_STEPS = 1000
MEMORY_NAMES = {
    "main": "main memory",
    "scratchpad": "scratchpad",
    "accumulator": "accumulators",
    "shared_memory": "shared memory",
    "flash": "flash",
}


def _names(profile: Profile) -> list[str]:
    return [f"{number}: {label(kernel['name'])}" for number, kernel in enumerate(profile.kernels)]


def roofline(profile: Profile) -> go.Figure:
    target, figure = profile.target, go.Figure()
    assert target.dma is not None
    bandwidth = target.dma.bytes_per_cycle + (target.flash.bytes_per_cycle if target.flash else 0)
    points = [
        (
            kernel["macs"] / moved,
            kernel["macs"] / kernel["cycles"],
            name,
            kernel["limiting_unit"],
        )
        for name, kernel in zip(_names(profile), profile.kernels, strict=True)
        if kernel["macs"] and (moved := kernel["dram_traffic_bytes"] + kernel["flash_read_bytes"])
    ]
    peaks = {
        f"matrix {name}": float(matrix_peak(target, name))
        for name in (target.matrix.cycles_per_row if target.matrix else ())
    }
    peaks["vector"] = target.cores * target.lanes
    ridges = [peak / bandwidth for peak in peaks.values()]
    intensities = [*ridges, *(point[0] for point in points)]
    for (name, peak), ridge in zip(peaks.items(), ridges, strict=True):
        x = np.array([min(intensities) / 2, ridge, max(intensities) * 2])
        y = np.minimum(x * bandwidth, peak)
        style = {"mode": "lines+text", "line": {"color": "#8892a0", "width": 1}, "textposition": "top left"}
        figure.add_scatter(
            x=x, y=y, text=["", "", f"{name} peak"], showlegend=False, hoverinfo="skip", **style
        )
    for unit in UNITS:
        if own := [point for point in points if point[3] == unit]:
            x, y, names, _ = zip(*own, strict=True)
            marker = {"color": UNIT_COLOURS[unit], "size": 9, "opacity": 0.75}
            figure.add_scatter(
                x=x,
                y=y,
                hovertext=names,
                mode="markers",
                marker=marker,
                name=f"limited by {unit}",
                showlegend=True,
            )
    figure.update_xaxes(
        type="log",
        dtick="D2",
        minorloglabels="complete",
        title=f"multiply-adds per byte of main memory{' or flash' * bool(target.flash)}",
    )
    return figure.update_yaxes(
        type="log", dtick="D2", minorloglabels="complete", title="multiply-adds per cycle"
    )


def time_per_kernel(profile: Profile) -> go.Figure:
    kernels = profile.kernels
    gap = 0 if len(kernels) > 60 else 0.2
    figure = go.Figure(layout={"barmode": "stack", "bargap": gap, "legend_traceorder": "normal"})
    common = {"x": list(range(len(kernels))), "hovertext": _names(profile)}
    if not profile.target.timed:
        figure.add_bar(
            y=[kernel["seconds"] * 1e3 for kernel in kernels], marker_color=UNIT_COLOURS[None], **common
        )
        return figure.update_xaxes(title="kernel").update_yaxes(title="ms")
    field, state = ("cycles", "limits") if profile.from_rtl else ("working_cycles", "working")
    for unit in UNITS:
        if any(working := [kernel[field] * (kernel["limiting_unit"] == unit) for kernel in kernels]):
            figure.add_bar(y=working, name=f"{unit} {state}", marker_color=UNIT_COLOURS[unit], **common)
    for cause in (*UNITS, "barrier"):
        if any(waiting := [kernel[f"waiting_for_{cause}_cycles"] for kernel in kernels]):
            figure.add_bar(
                y=waiting,
                name=f"waiting for {cause}",
                marker_color=UNIT_COLOURS[cause],
                opacity=0.4,
                **common,
            )
    return figure.update_xaxes(title="kernel").update_yaxes(title="cycles")


def _busy_shares(events: list[Event], edges: np.ndarray) -> np.ndarray:
    """The share of each stretch between `edges` that the events keep busy."""
    times = [0, *(time for event in events for time in (event.start, event.end))]
    totals = np.cumsum([0, *(busy for event in events for busy in (0, event.busy))])
    return np.diff(np.interp(edges, times, totals)) / np.diff(edges)


def timeline(profile: Profile) -> go.Figure:
    """Shades rather than bars, since a bar thinner than a pixel would be drawn a pixel wide."""
    cores, names = range(min(profile.target.cores, _MOST_CORES)), _names(profile)
    tracks = [(core, unit) for core in cores for unit in ("dma", "matrix", "vector")]
    edges = np.linspace(0, profile.cycles or 1, _TIME_STEPS + 1)
    ends = np.cumsum([kernel["cycles"] for kernel in profile.kernels])
    running = [names[i] for i in np.searchsorted(ends, edges[:-1], "right").clip(max=len(names) - 1)]
    figure = go.Figure()
    for row, (core, unit) in enumerate(tracks):
        events = [event for event in profile.timeline if (event.core, event.track) == (core, unit)]
        figure.add_heatmap(
            x=edges,
            y=[row - 0.4, row + 0.4],
            z=[_busy_shares(events, edges).round(2)],
            text=[running],
            hovertemplate="%{text}<br>%{z:.0%} busy<extra></extra>",
            colorscale=["white", UNIT_COLOURS[unit]],
            zmin=0,
            zmax=1,
            showscale=False,
        )
    labels = [f"core {core} {unit}" if len(cores) > 1 else unit for core, unit in tracks]
    figure.update_yaxes(
        autorange="reversed",
        tickvals=list(range(len(tracks))),
        ticktext=labels,
        showgrid=False,
        zeroline=False,
    )
    return figure.update_xaxes(title="cycles")


def memory_over_time(program: Program, profile: Profile) -> go.Figure:
    figure, timed = go.Figure(), profile.target.timed
    lengths = (kernel["cycles"] if timed else kernel["seconds"] * 1e3 for kernel in profile.kernels)
    times = list(accumulate(lengths, initial=0))
    infos = [program.assembly.kernels.get(kernel["position"]) for kernel in profile.kernels]
    for space, name in MEMORY_NAMES.items():
        sizes = [dict(info.memory).get(space, 0) / 1024 if info else 0 for info in infos]
        if any(sizes) or space == "main":
            figure.add_scatter(
                x=times,
                y=sizes + sizes[-1:],
                hovertext=_names(profile),
                name=name,
                mode="lines",
                line_shape="hv",
                showlegend=True,
            )
    return figure.update_xaxes(title="cycles" if timed else "ms").update_yaxes(title="KB", rangemode="tozero")
