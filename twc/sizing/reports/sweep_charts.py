"""The charts of a sweep's or a search's page. A point is a machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from plotly import graph_objects as go

from twc.sizing.choice.machines import Machine, is_number, spelled
from twc.sizing.choice.verdict import Verdict, figure
from twc.sizing.reports.page import COLOURS, GREY, UNIT_COLOURS, heading_of, label, scale_of

Value = Callable[[Machine], Any]

_INK, _LIMIT = "#1c2430", "#d55e00"
_MOST_ALL_LABELLED = 32


def short(value: Any) -> str:
    """131072 as 128K."""
    for size, letter in ((1 << 20, "M"), (1 << 10, "K")):
        if type(value) is int and value >= size and value % size == 0:
            return f"{value // size}{letter}"
    return spelled(value)


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """The positions of the points that no other beats or equals in both figures, by the first. Less is better."""
    front: list[int] = []
    for position in sorted(range(len(points)), key=points.__getitem__):
        if points[position][1] < (points[front[-1]][1] if front else math.inf):
            front.append(position)
    return front


@dataclass
class Charts:
    """Of one model, or of the mean over them all."""

    verdict: Verdict
    field: str
    """What stands on the vertical axis."""
    sign: int
    """1 if less of it is better, and -1 if more is."""
    model: int | None

    def value(self, machine: Machine, field: str | None = None) -> Any:
        """Of several models, the vertical axis has the mean and a cost the highest."""
        if self.model is not None:
            return machine.rows[self.model].get(field or self.field)
        return machine.most(field) if field else machine.mean(self.field)

    def drawable(self, machines: Sequence[Machine]) -> list[Machine]:
        return [machine for machine in machines if self.value(machine) is not None]

    @property
    def has_several_bases(self) -> bool:
        return len({machine.base for machine in self.verdict.machines}) > 1

    def _label(self, machine: Machine) -> str:
        base = [machine.base] * (self.has_several_bases or not machine.settings)
        return label("/".join([*base, *map(short, machine.settings.values())]), 40)

    def _hover(self, machine: Machine) -> str:
        lines = [machine.base, *(f"{axis} = {spelled(value)}" for axis, value in machine.settings.items())]
        lines.append(f"{heading_of(self.field)}: {figure(self.value(machine))}")
        costs = {name: self.value(machine, name) for name in ("area_mm2", "power_mw")}
        lines += [f"{heading_of(name)}: {figure(value)}" for name, value in costs.items() if value]
        return "<br>".join(map(label, lines))

    def _add(self, drawing: go.Figure, machines: Sequence[Machine], x: Value, **style: Any) -> None:
        if machines:
            coordinates = {"x": list(map(x, machines)), "y": list(map(self.value, machines))}
            hover = {"hovertext": list(map(self._hover, machines)), "hoverinfo": "text"}
            drawing.add_scatter(**{"mode": "markers", **coordinates, **hover, **style})

    def _mark(self, drawing: go.Figure, x: Value, bases: Sequence[Machine]) -> None:
        verdict = self.verdict
        ring = {"symbol": "square-open", "size": 17, "color": _INK, "line_width": 1.5}
        self._add(drawing, self.drawable(bases), x, name="base", marker=ring)
        star = {"symbol": "star", "size": 17, "color": "#ffd500", "line": {"width": 1, "color": _INK}}
        self._add(
            drawing, self.drawable([verdict.shown]), x, name=verdict.roles[verdict.shown][0], marker=star
        )

    def _groups(self, machines: Sequence[Machine]) -> dict[str, tuple[str, list[Machine]]]:
        """By the name in the legend, a colour and its machines: those of a base, or else of a busiest unit."""
        bases = list(dict.fromkeys(machine.base for machine in self.verdict.machines))
        groups: dict[str, tuple[str, list[Machine]]] = {}
        for machine in machines:
            units = machine.values("limiting_unit")
            unit = max(units, key=units.count) if self.model is None else units[self.model]
            name, colour = f"limited by {unit}" if unit else "machines", UNIT_COLOURS[unit]
            if len(bases) > 1:
                name, colour = label(machine.base), COLOURS[bases.index(machine.base) % len(COLOURS)]
            groups.setdefault(name, (colour, []))[1].append(machine)
        return dict(sorted(groups.items()))

    def front(self, cost: str) -> go.Figure:
        def x(machine: Machine) -> float:
            return self.value(machine, cost)

        verdict, drawing = self.verdict, go.Figure()
        bases = [base for base in verdict.bases if x(base)]  # one may lack what the grid gives the others
        machines = self.drawable(list(dict.fromkeys([*verdict.machines, *bases])))
        front = [machines[i] for i in pareto_front([(x(m), self.sign * self.value(m)) for m in machines])]
        line = {"color": GREY, "shape": "hv", "width": 1.5}
        self._add(drawing, front, x, name="Pareto front", mode="lines", line=line, hoverinfo="skip")
        for name, (colour, own) in self._groups(machines).items():
            opacities = [0.25 if verdict.goal.miss(machine) else 0.85 for machine in own]
            self._add(drawing, own, x, name=name, marker={"color": colour, "size": 8, "opacity": opacities})
        self._mark(drawing, x, bases)

        # Where labels would overlap, the page keeps the earlier one.
        marked = self.drawable([verdict.shown, *bases])
        labelled = list(dict.fromkeys([*marked, *front, *machines * (len(machines) <= _MOST_ALL_LABELLED)]))
        xs, ys = ([value(machine) for machine in machines] for value in (x, self.value))
        self._add(
            drawing,
            labelled,
            x,
            mode="markers+text",
            marker={"opacity": 0, "size": [16 if machine in marked else 8 for machine in labelled]},
            text=list(map(self._label, labelled)),
            textposition="bottom left" if self.sign > 0 else "top left",  # where a front has no points
            textfont={
                "size": 11,
                "color": [_INK if machine in marked else "#566070" for machine in labelled],
            },
            cliponaxis=False,
            showlegend=False,
            hoverinfo="skip",
        )
        dashed = {"mode": "lines", "line": {"color": _LIMIT, "dash": "dash", "width": 1}, "hoverinfo": "skip"}
        for each in verdict.goal.requirements:
            if each.is_bound and each.field == cost:
                drawing.add_scatter(
                    x=[each.limit] * 2, y=[min(ys) / 9, max(ys) * 9], name=label(each.text), **dashed
                )
            elif each.is_bound and each.field == self.field and len(verdict.shown.rows) == 1:
                drawing.add_scatter(
                    x=[min(xs) / 9, max(xs) * 9], y=[each.limit] * 2, name=label(each.text), **dashed
                )
        drawing.update_xaxes(title=heading_of(cost), **scale_of(xs, before=0.3))
        return drawing.update_yaxes(title=heading_of(self.field), **scale_of(ys, 0.22, 0.14))

    def curve(self, axis: str) -> go.Figure:
        verdict, drawing = self.verdict, go.Figure()
        machines, centre = self.drawable(verdict.machines), verdict.shown
        everyone = [*machines, *self.drawable(verdict.bases)]
        values = {spelled(machine.settings[axis]): machine.settings[axis] for machine in everyone}
        order = sorted(values, key=lambda text: (0, values[text]) if is_number(values[text]) else (1, text))

        def x(machine: Machine) -> int:
            return order.index(spelled(machine.settings[axis]))

        self._add(drawing, machines, x, name="machines", marker={"color": GREY, "size": 6, "opacity": 0.35})
        bases = list(dict.fromkeys(machine.base for machine in verdict.machines))
        for number, base in enumerate(bases):
            own = sorted((machine for machine in machines if machine.base == base), key=x)
            whose = f"{label(base, 24)}: " * (len(bases) > 1)
            style = {"mode": "lines+markers", "line_color": COLOURS[number % len(COLOURS)]}
            alike = [m for m in own if m.settings | {axis: None} == centre.settings | {axis: None}]
            if len(alike) > 1:
                self._add(drawing, alike, x, name=f"{whose}only this key changed", **style)
            qualified = (machine for machine in own if not verdict.goal.miss(machine))
            best = {x(m): m for m in sorted(qualified, key=lambda m: -self.sign * self.value(m))}
            if len(best) > 1 and not set(best.values()) <= set(alike):
                name = f"{whose}the best{' that qualifies' * bool(verdict.goal.requirements)}"
                self._add(drawing, sorted(best.values(), key=x), x, name=name, line_dash="dot", **style)
        self._mark(drawing, x, verdict.bases)
        ticks = list(range(0, len(order), math.ceil(len(order) / 10)))
        texts = [label(short(values[order[tick]]), 20) for tick in ticks]
        drawing.update_xaxes(tickvals=ticks, ticktext=texts, zeroline=False, range=[-0.4, len(order) - 0.6])
        drawing.update_layout(showlegend=len(bases) > 1)  # otherwise the caption says it all
        return drawing.update_yaxes(title=heading_of(self.field), **scale_of(map(self.value, everyone)))
