"""A sweep's page: cycles against each cost of a machine, with the Pareto front."""

import math
import os
from collections.abc import Iterator, Sequence

from plotly import graph_objects as go

from twc.dialects.opcode.instruction import UNITS
from twc.runtime.profile import Record
from twc.sizing.reports.page import UNIT_COLOURS, Markup, chart, label, table, tag, write_page

_COSTS = {"multipliers": "multipliers", "on_chip_bytes": "on-chip bytes", "energy_pj": "energy in pJ"}
_SHOWN = ("cycles", "utilization", "limiting_unit", *_COSTS, "error", "slowest_kernel")


def pareto_front(rows: Sequence[Record], cost: str) -> list[Record]:
    """The rows that no other beats or equals in both that cost and cycles, cheapest first."""
    front: list[Record] = []
    for row in sorted(rows, key=lambda row: (row[cost], row["cycles"])):
        if row["cycles"] < (front[-1]["cycles"] if front else math.inf):
            front.append(row)
    return front


def _figure(rows: Sequence[Record], cost: str, keys: Sequence[str]) -> go.Figure:
    def coordinates(chosen: Sequence[Record]) -> dict[str, list[float]]:
        return {"x": [row[cost] for row in chosen], "y": [row["cycles"] for row in chosen]}

    figure = go.Figure()
    line = {"color": "#8892a0", "shape": "hv", "width": 1.5}
    figure.add_scatter(
        **coordinates(pareto_front(rows, cost)),
        name="Pareto front",
        mode="lines",
        line=line,
        hoverinfo="skip",
    )
    for unit in UNITS:
        if own := [row for row in rows if row["limiting_unit"] == unit]:
            texts = ["<br>".join(label(f"{key} = {row[key]}") for key in keys) for row in own]
            marker = {"color": UNIT_COLOURS[unit], "size": 10, "opacity": 0.8}
            figure.add_scatter(
                **coordinates(own), name=f"limited by {unit}", mode="markers", marker=marker, hovertext=texts
            )
    return figure.update_xaxes(
        type="log", dtick="D2", minorloglabels="complete", title=_COSTS[cost]
    ).update_yaxes(title="cycles", rangemode="tozero")


def _model_parts(number: int, rows: Sequence[Record], keys: Sequence[str]) -> Iterator[Markup]:
    charts: list[Markup] = []
    for cost, name in _COSTS.items():
        if known := [row for row in rows if row["cycles"] and row[cost]]:
            charts.append(
                chart(
                    f"{cost}-{number}", f"Cycles against {name}", rows[0]["model"], _figure(known, cost, keys)
                )
            )
    yield tag("div", *charts, class_="pair")
    if not any(row["energy_pj"] for row in rows):
        yield tag("p", "To see energy, give the target an [energy] table.")
    yield table(
        [*keys, *(field.replace("_", " ") for field in _SHOWN)],
        ([row[x] for x in (*keys, *_SHOWN)] for row in rows),
    )


def write_sweep_page(path: str | os.PathLike[str], rows: Sequence[Record], keys: Sequence[str]) -> None:
    """`keys` are those of the target that were varied."""
    models = dict.fromkeys(row["model"] for row in rows)
    groups = ([row for row in rows if row["model"] == model] for model in models)
    parts = [part for number, group in enumerate(groups) for part in _model_parts(number, group, keys)]
    write_page(path, f"Sweep of {', '.join(models)}", parts)
