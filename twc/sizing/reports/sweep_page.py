"""A sweep's or a search's page: the machine to build and why, what the others would give, and every figure."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from twc.sizing.choice.machines import Machine, spelled
from twc.sizing.choice.verdict import Verdict, listed
from twc.sizing.reports.cost_table import cost_table
from twc.sizing.reports.page import Markup, chart, folded, heading_of, section, table, tag, tiles, write_page
from twc.sizing.reports.sweep_charts import Charts

_LANGUAGE = ("tokens_per_second", "first_token_seconds", "bytes_per_token")
_COSTS = ("area_mm2", "power_mw", "dram_gb_per_second", "energy_pj", "multipliers", "on_chip_bytes")
_OF_ONE_MODEL = ("utilization", "limiting_unit", "dram_traffic_bytes", "slowest_kernel")


def _models(verdict: Verdict) -> list[str]:
    return [row["model"] for row in verdict.shown.rows]


def _figures(verdict: Verdict, machine: Machine, model: int | None = None) -> dict[str, Any]:
    """By field. Of several models, a time is the geometric mean and a cost the highest."""
    goal, figures = verdict.goal, dict[str, Any]()
    means = (goal.field, goal.time, *_LANGUAGE)
    bounded = (each.field for each in goal.requirements if each.is_bound)
    for field in (*means, *_COSTS[:3], *bounded):
        own = machine.mean(field) if field in means else machine.most(field)
        figures[field] = own if model is None else machine.rows[model].get(field)
    return figures


def _answer(verdict: Verdict) -> Markup:
    shown = verdict.shown
    reasons = (tag("p", reason) for reason in verdict.reasons)
    figures = tiles({heading_of(field): value for field, value in _figures(verdict, shown).items()})
    headline = tag("h2", verdict.headline)
    return tag("section", headline, figures, *reasons, class_="answer" if verdict.winner else "answer none")


def _side_by_side(verdict: Verdict) -> Markup:
    machines, goal = list(verdict.roles), verdict.goal
    rows: list[list[Any]] = [["target", *(machine.base for machine in machines)]]
    rows += [[axis, *(_setting(machine, axis) for machine in machines)] for axis in verdict.shown.settings]
    figures = [_figures(verdict, machine) for machine in machines]
    rows += [[heading_of(field), *(each[field] for each in figures)] for field in figures[0]]
    if len(models := _models(verdict)) > 1:
        rows += [
            [f"{name}: {goal.time}", *(x.rows[i][goal.time] for x in machines)]
            for i, name in enumerate(models)
        ]
    rows.append(["fails", *map(_fails, machines)])
    headings = ["", *(" and ".join(roles) for roles in verdict.roles.values())]
    return table(headings, [row for row in rows if any(cell is not None for cell in row[1:])], sorts=False)


def _setting(machine: Machine, axis: str) -> Any:
    value = machine.settings[axis]
    return spelled(value) if value is None else value


def _fails(machine: Machine, model: int | None = None) -> str | None:
    rows = machine.rows if model is None else [machine.rows[model]]
    reasons = (row["error"] or row.get("unmet") for row in rows)
    return "; ".join(dict.fromkeys(filter(None, reasons))) or None


def _machines(verdict: Verdict, model: int | None) -> Markup:
    machines = list(dict.fromkeys([*verdict.ranked, *verdict.bases]))
    axes, has_bases = list(verdict.shown.settings), len({machine.base for machine in machines}) > 1
    details = [*_COSTS[-2:], *(() if model is None else _OF_ONE_MODEL)]
    rows = [
        [
            " and ".join(verdict.roles.get(machine, ())),
            machine.base if has_bases or not axes else None,
            *(_setting(machine, axis) for axis in axes),
            *_figures(verdict, machine, model).values(),
            _fails(machine, model),
            *(machine.rows[model or 0].get(field) for field in details),
        ]
        for machine in machines
    ]
    fields = ["", "target", *axes, *_figures(verdict, verdict.shown), "fails", *details]
    classes = ["chosen" if x is verdict.winner else "out" * bool(_fails(x, model)) for x in machines]
    return table([field if field in axes else heading_of(field) for field in fields], rows, classes)


def _fronts(charts: Charts, machines: Sequence[Machine], suffix: str) -> Markup:
    def is_known(cost: str) -> bool:
        return all(charts.value(machine, cost) for machine in machines)

    def differs(cost: str) -> bool:
        shown = [*machines, *charts.drawable(charts.verdict.bases)]
        return len({charts.value(machine, cost) for machine in shown}) > 1

    sizes = ["area_mm2"] if is_known("area_mm2") else ["multipliers", "on_chip_bytes"]
    # Machines with one bandwidth still differ in how much they move.
    traffic = "dram_gb_per_second" if differs("dram_gb_per_second") else "dram_traffic_bytes"
    costs = [cost for cost in (*sizes, "power_mw", traffic, "energy_pj") if is_known(cost)]
    names = [*["target"] * charts.has_several_bases, *charts.verdict.shown.settings]
    caption = (
        f"Labels give {' / '.join(names) or 'the target'}. No machine beats one on the line in both figures."
    )
    caption += " Faint machines fail a requirement." * bool(charts.verdict.goal.requirements)
    caption += " For area and power, give the target a technology." * (not is_known("area_mm2"))
    drawn = (
        chart(f"{cost}-{suffix}", f"Against {heading_of(cost)}", "", charts.front(cost)) for cost in costs
    )
    return section("What each cost buys", caption, tag("div", *drawn, class_="pair"))


def _views(verdict: Verdict, model: int | None) -> Iterator[Markup]:
    goal, suffix = verdict.goal, "all" if model is None else str(model)
    is_cost = goal.field in _COSTS or goal.field in verdict.shown.known
    charts = Charts(verdict, *((goal.time, 1) if is_cost else (goal.field, goal.sign)), model)
    if machines := charts.drawable(verdict.machines):
        yield _fronts(charts, machines, suffix)
        axes = enumerate(verdict.shown.settings)
        if curves := [
            chart(f"key{number}-{suffix}", axis, "", charts.curve(axis), 240 + 140 * charts.has_several_bases)
            for number, axis in axes
        ]:
            role = verdict.roles[verdict.shown][0]
            caption = f"A solid line changes that key alone in the {role} machine, which has the star. "
            caption += "A dotted one has the best that qualifies at each value. The square is the base."
            yield section("What each key buys", caption, tag("div", *curves, class_="many"))
    caption = "The best first. Click a heading to sort by it."
    yield section("Every machine" + " that was tried" * verdict.is_search, caption, _machines(verdict, model))


def write_sweep_page(path: str | os.PathLike[str], verdict: Verdict) -> None:
    models = _models(verdict)
    means = "Times are geometric means over the models, and power is the highest of them." * (len(models) > 1)
    contenders = [section("Side by side", means, _side_by_side(verdict))]
    named = {base.base: base for base in verdict.bases}
    if verdict.shown not in verdict.bases:
        named = {f"the {verdict.roles[verdict.shown][0]}": verdict.shown, **named}
    hungriest = {name: max(x.rows, key=lambda row: row["power_mw"] or 0) for name, x in named.items()}
    contenders += cost_table(hungriest)
    parts = [
        _answer(verdict),
        tag("div", *contenders, class_="pair"),
        *_views(verdict, None if models[1:] else 0),
    ]
    if models[1:]:
        parts.append(
            section("Model by model", "", *(folded(x, *_views(verdict, i)) for i, x in enumerate(models)))
        )
    write_page(path, f"{'Search' if verdict.is_search else 'Sweep'} for {listed(models)}", parts)
