"""The charts of a profile's page."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from plotly import graph_objects as go

from twc.dialects.opcode.instruction import UNITS
from twc.runtime.profile import Event, Profile, matrix_peak
from twc.runtime.program import Program
from twc.sizing.reports.layers import Layer
from twc.sizing.reports.page import COLOURS, GREY, UNIT_COLOURS, label, scale_of

_MOST_CORES = 4
_MOST_LAYERS = 24
_TIME_STEPS = 1000
MEMORY_NAMES = {
    "main": "main memory",
    "scratchpad": "scratchpad",
    "accumulator": "accumulators",
    "shared_memory": "shared memory",
    "flash": "flash",
}
_MEMORY_COLOURS = dict(
    zip(MEMORY_NAMES, ("#d55e00", "#0072b2", "#56b4e9", "#6b5b95", "#444444"), strict=True)
)


def _names(profile: Profile) -> list[str]:
    return [f"{number}: {label(kernel['name'])}" for number, kernel in enumerate(profile.kernels)]


def roofline(profile: Profile, layers: Sequence[Layer]) -> go.Figure:
    target, figure = profile.target, go.Figure()
    assert target.dma is not None
    bandwidth = target.dma.bytes_per_cycle + (target.flash.bytes_per_cycle if target.flash else 0)
    points = [
        (macs / moved, macs / layer.total("cycles"), number, layer)
        for number, layer in enumerate(layers, 1)
        if (macs := layer.total("macs"))
        and (moved := layer.total("dram_traffic_bytes") + layer.total("flash_read_bytes"))
    ]
    peaks = {
        f"matrix {name}": float(matrix_peak(target, name))
        for name in (target.matrix.cycles_per_row if target.matrix else ())
    }
    peaks["vector"] = target.cores * target.lanes
    ridges = [peak / bandwidth for peak in peaks.values()]
    intensities = [*ridges, *(point[0] for point in points)]
    ends = min(intensities) / 2, max(intensities) * 2
    for (name, peak), ridge in zip(peaks.items(), ridges, strict=True):
        x = np.array([ends[0], ridge, ends[1]])
        style = {
            "mode": "lines",
            "line": {"color": GREY, "width": 1},
            "showlegend": False,
            "hoverinfo": "skip",
        }
        figure.add_scatter(x=x, y=np.minimum(x * bandwidth, peak), **style)
        place = {"x": np.log10(ridge), "y": np.log10(peak), "xanchor": "right", "yanchor": "bottom"}
        figure.add_annotation(text=name, showarrow=False, font={"size": 11, "color": GREY}, **place)
    for unit in UNITS:
        if own := [point for point in points if point[3].commonest("limiting_unit") == unit]:
            x, y, numbers, members = zip(*own, strict=True)
            sizes = [6 + 14 * (layer.total("cycles") / layers[0].total("cycles")) ** 0.5 for layer in members]
            figure.add_scatter(
                x=x,
                y=y,
                text=list(map(str, numbers)),
                textposition="bottom center",
                textfont_size=11,
                hovertext=[f"{number}: {label(layer.name)}" for *_, number, layer in own],
                hoverinfo="text",
                mode="markers+text",
                marker={"color": UNIT_COLOURS[unit], "size": sizes, "opacity": 0.7},
                name=f"limited by {unit}",
                showlegend=True,
            )
    title = f"multiply-adds per byte of main memory{' or flash' * bool(target.flash)}"
    figure.update_xaxes(title=title, **scale_of([ends[0] / 2, ends[1]], 0, 0))
    rates = [ends[0] * bandwidth / 2, *peaks.values(), *(point[1] for point in points)]
    return figure.update_yaxes(title="multiply-adds per cycle", **scale_of(rates))


def _by_number(figure: go.Figure, field: str) -> go.Figure:
    figure.update_xaxes(title="layer, as numbered in the table", type="category", tickangle=0)
    return figure.update_yaxes(title=field)


def time_per_layer(profile: Profile, layers: Sequence[Layer]) -> go.Figure:
    layers = layers[:_MOST_LAYERS]
    figure = go.Figure(layout={"barmode": "stack", "legend_traceorder": "normal"})
    common = {"x": list(range(1, len(layers) + 1)), "hovertext": [label(layer.name) for layer in layers]}
    if not profile.target.timed:
        figure.add_bar(
            y=[layer.total("seconds") * 1e3 for layer in layers], marker_color=COLOURS[0], **common
        )
        return _by_number(figure, "ms")
    field, state = ("cycles", "limits") if profile.from_rtl else ("working_cycles", "working")
    for unit in UNITS:
        working = [sum(x[field] for x in layer.kernels if x["limiting_unit"] == unit) for layer in layers]
        if any(working):
            figure.add_bar(y=working, name=f"{unit} {state}", marker_color=UNIT_COLOURS[unit], **common)
    for cause in (*UNITS, "barrier"):
        if any(waiting := [layer.total(f"waiting_for_{cause}_cycles") for layer in layers]):
            faint = {"marker_color": UNIT_COLOURS[cause], "opacity": 0.4}
            figure.add_bar(y=waiting, name=f"waiting for {cause}", **faint, **common)
    return _by_number(figure, "cycles")


def compared_layers(
    targets: Sequence[str], layers: Sequence[tuple[str, list[float]]], field: str
) -> go.Figure:
    layers, figure = layers[: _MOST_LAYERS // 2], go.Figure()
    common = {"x": list(range(1, len(layers) + 1)), "hovertext": [label(name) for name, _ in layers]}
    for column, target in enumerate(targets):
        colour = COLOURS[column % len(COLOURS)]
        figure.add_bar(
            y=[times[column] for _, times in layers], name=label(target), marker_color=colour, **common
        )
    return _by_number(figure, field)


def _busy_shares(events: list[Event], edges: np.ndarray) -> np.ndarray:
    """The share of each stretch between `edges` that the events keep busy."""
    times = [0, *(time for event in events for time in (event.start, event.end))]
    totals = np.cumsum([0, *(busy for event in events for busy in (0, event.busy))])
    return np.diff(np.interp(edges, times, totals)) / np.diff(edges)


def timeline(profile: Profile) -> go.Figure:
    """Shades rather than bars, since a bar thinner than a pixel would be drawn a pixel wide."""
    cores, names = range(min(profile.target.cores, _MOST_CORES)), _names(profile)
    working = {event.track for event in profile.timeline}
    tracks = [(core, unit) for core in cores for unit in reversed(UNITS) if unit in working]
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


def buffer_lives(profile: Profile) -> go.Figure:
    figure, times = go.Figure(), list(accumulate((kernel["cycles"] for kernel in profile.kernels), initial=0))
    buffers = [x for x in profile.buffers if x["bytes"] and not x["name"].startswith("constant")]
    for space, name in MEMORY_NAMES.items():
        if own := [buffer for buffer in buffers if buffer["memory"] == space]:
            figure.add_scatter(
                x=[
                    time
                    for x in own
                    for time in (times[x["first_kernel"]], times[x["last_kernel"] + 1], None)
                ],
                y=[size for x in own for size in (x["bytes"] / 1024, x["bytes"] / 1024, None)],
                hovertext=[label(x["name"]) for x in own for _ in range(3)],
                name=name,
                mode="lines+markers",
                marker={"symbol": "line-ns-open", "size": 8},
                line={"color": _MEMORY_COLOURS[space], "width": 3},
                opacity=0.7,
                showlegend=True,
            )
    figure.update_yaxes(title="KB", **scale_of([x["bytes"] / 1024 for x in buffers] or [1]))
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
                line_color=_MEMORY_COLOURS[space],
                line_shape="hv",
                showlegend=True,
            )
    return figure.update_xaxes(title="cycles" if timed else "ms").update_yaxes(title="KB", rangemode="tozero")
