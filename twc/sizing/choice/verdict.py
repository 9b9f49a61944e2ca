"""The machine to recommend, and the reasons in words."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from twc.sizing.choice.goal import Goal, size_of
from twc.sizing.choice.machines import USUAL_TECHNOLOGY, Grid, Machine, is_number, spelled

_MOST_COMPARED = 4
_CLOSE = 0.05
"""A machine within this share of the best is as good, and is preferred if it is smaller."""


def figure(value: Any) -> str:
    if not is_number(value):
        return spelled(value)
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


@dataclass(frozen=True)
class Verdict:
    goal: Goal
    machines: Sequence[Machine]
    """Those that have been measured, and may be chosen."""
    bases: Sequence[Machine]
    """The targets that they are variants of, if those have been measured."""
    grid: Grid
    is_search: bool

    @cached_property
    def _by_area(self) -> bool:
        return all(machine.known["area_mm2"] is not None for machine in self.machines if machine.target)

    @cached_property
    def ranked(self) -> list[Machine]:
        return sorted(self.machines, key=lambda machine: self.goal.rank(machine, self._by_area))

    @cached_property
    def qualified(self) -> list[Machine]:
        return [machine for machine in self.ranked if not self.goal.miss(machine)]

    @cached_property
    def frugal(self) -> Machine | None:
        """The smallest that is about as good as the best."""
        most = self.goal.score(self.ranked[0]) + math.log1p(_CLOSE)
        close = (machine for machine in self.qualified if self.goal.score(machine) <= most)
        return min(close, key=lambda machine: size_of(machine, self._by_area), default=None)

    @property
    def _is_asked(self) -> bool:
        return self.is_search or self.goal.is_stated or bool(self.goal.requirements)

    @property
    def winner(self) -> Machine | None:
        """With no budget the best is simply the largest, so then it is the frugal one."""
        return self.qualified[0] if self.qualified and self._is_asked else self.frugal

    @property
    def shown(self) -> Machine:
        """The winner, or else the nearest."""
        return self.winner or self.ranked[0]

    @property
    def roles(self) -> dict[Machine, list[str]]:
        """The machines that a reader would hold against each other."""
        roles = {self.shown: ["recommended" if self.winner else "nearest"]}
        if self.winner:
            roles.setdefault(self.ranked[0], [self.goal.superlative.removeprefix("the ")])
            roles.setdefault(self.frugal or self.winner, [f"smallest within {_CLOSE:.0%}"])
        for name in dict.fromkeys(machine.base for machine in self.machines if machine.settings):
            roles.setdefault(next(x for x in self.ranked if x.base == name), [f"best of {name}"])
        for base in self.bases:
            roles.setdefault(base, []).append("base")
        return roles

    @property
    def headline(self) -> str:
        if self.winner:
            return f"Recommended: {self.winner}"
        tried = " that was tried" * self.is_search
        if self.shown.error:
            return f"No machine{tried * (len(self.machines) < self.grid.size)} can run every model"
        failed = {each.text: None for row in self.shown.rows for each in self.goal.unmet(row)}
        others = " together with the other requirements" * (len(failed) < len(self.goal.requirements))
        cannot_run = any(x.error and not self.goal.miss(x, unmeasured=True) for x in self.machines)
        return (
            f"No machine{tried} meets {listed(list(failed))}{others}{' and can run every model' * cannot_run}"
        )

    @property
    def reasons(self) -> list[str]:
        reasons = list(self._for_winner(self.winner) if self.winner else self._for_nearest(self.shown))
        impossible = [x for x in self.grid.made.values() if x.target is None and not x.rows]
        if impossible and self.shown.target:
            reasons.append(
                f"Impossible machines were left out, such as {impossible[0]}: {impossible[0].error}."
            )
        assumed = f"A target without a technology was taken to be in {USUAL_TECHNOLOGY}."
        return reasons + [assumed] * self.grid.assumes_technology

    def __str__(self) -> str:
        return "\n".join([f"{self.headline}.", *self.reasons])

    def _for_nearest(self, nearest: Machine) -> Iterator[str]:
        if nearest.error:
            model = next(row["model"] for row in nearest.rows if row["error"])
            is_one_of_several = nearest.target and len(nearest.rows) > 1
            yield f"{f'For {model} on' if is_one_of_several else 'On'} {nearest}: {nearest.error}."
            return
        facts: list[str] = []
        for each in self.goal.requirements:
            if failing := [row for row in nearest.rows if not each.holds(row)]:
                worst = max(failing, key=each.excess)
                whose = f" for {worst['model']}" * (len(nearest.rows) > 1 and each.field not in nearest.known)
                value = worst[each.field]
                rounds_to_limit = value != each.limit and figure(value) == figure(each.limit)
                facts.append(f"{each.field} = {value if rounds_to_limit else figure(value)}{whose}")
        yield f"The nearest is {nearest}, which has {listed(facts)}."

    def _for_winner(self, winner: Machine) -> Iterator[str]:
        goal, best, count = self.goal, self.ranked[0], len(self.machines)
        among = (
            f"the {count:,} machine{'s' * (count > 1)}" + f" tried out of {self.grid.size:,}" * self.is_search
        )
        if goal.requirements:
            texts = listed([each.text for each in goal.requirements])
            yield f"Of {among}, {len(self.qualified):,} meet{'s' * (len(self.qualified) == 1)} {texts}."
            among = "those"
        value = figure(winner.mean(goal.field))
        if len(winner.rows) > 1 and goal.field not in winner.known:
            value += " as a geometric mean over the models"
        if winner is best:
            yield f"Of {among}, it has {goal.superlative}: {value}."
        else:
            yield f"Of {among}, it is the smallest within {_CLOSE:.0%} of {goal.superlative}, with {value}."
        for other, roles in list(self.roles.items())[: _MOST_COMPARED + 1]:
            if other is winner:
                if "base" in roles and other.settings:
                    yield f"That is {other.base} as it stands."
            elif ratios := self._ratios(winner, other):
                name = other.base if "base" in roles else f"the {roles[0]}"
                unmet = (x for row in other.rows for x in goal.unmet(row) if row.get(x.field) is not None)
                failed = listed(list(dict.fromkeys(each.text for each in unmet)))
                yield f"Against {name}, {failed and f'which fails {failed}, '}it has {ratios}."
        if units := Counter(filter(None, winner.values("limiting_unit"))):
            counts = [unit + f" for {n} of the models" * (len(units) > 1) for unit, n in units.most_common()]
            yield f"Its busiest unit is {listed(counts)}."
        if False in winner.values("has_values"):
            yield "These are cycles without values: a language model was sized without its weights."

    def _ratios(self, machine: Machine, other: Machine) -> str:
        have_areas = machine.most("area_mm2") and other.most("area_mm2")
        costs = ("area_mm2", "power_mw") if have_areas else ("multipliers", "on_chip_bytes")
        ratios: list[str] = []
        for name in dict.fromkeys((self.goal.field, self.goal.time, *costs)):
            ours, theirs = (x.most(name) if name in costs else x.mean(name) for x in (machine, other))
            if ours and theirs:
                ratios.append(f"{ours / theirs:.2f}x the {name.removesuffix('_mm2').removesuffix('_mw')}")
        return "" if other.error else listed(ratios)
