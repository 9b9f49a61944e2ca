"""What is asked of a machine: requirements on the fields of its rows, and one field to make the best of."""

import math
import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from twc.dialects.core.errors import Error, did_you_mean
from twc.dialects.target.description import parse_value
from twc.runtime.tables import Record
from twc.sizing.choice.machines import Machine, is_number
from twc.support.arguments import check_type

_COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_REQUIREMENT = re.compile(rf"([\w.]+)\s*({'|'.join(_COMPARISONS)})\s*([^\s<>=].*)")
_LEAST = 1e-30
_SIZES = ("multipliers", "on_chip_bytes", "dram_gb_per_second")


def logarithm(value: float) -> float:
    return math.log(max(value, _LEAST))


class Requirement(NamedTuple):
    field: str
    comparison: str
    limit: Any
    text: str

    @staticmethod
    def parse(text: str) -> "Requirement":
        check_type("a requirement", text, str)
        if not (match := _REQUIREMENT.fullmatch(text.strip())):
            raise Error(
                f"{text!r} is no requirement: write a field, one of {' '.join(_COMPARISONS)} and a value, "
                "as in 'area_mm2<=0.5', in quotes on a command line"
            )
        field, comparison, spelling = match.groups()
        limit = parse_value(spelling)
        with suppress(ValueError):
            limit = float(spelling)
        requirement = Requirement(field, comparison, limit, f"{field}{comparison}{spelling}")
        if requirement.is_bound and not (is_number(limit) and math.isfinite(limit)):
            raise Error(f"the requirement {requirement.text!r} needs a plain number after {comparison}")
        return requirement

    @property
    def is_bound(self) -> bool:
        return self.comparison not in ("==", "!=")

    def holds(self, row: Record) -> bool:
        value = row.get(self.field)
        return (is_number(value) or not self.is_bound) and _COMPARISONS[self.comparison](value, self.limit)

    def excess(self, row: Record) -> float:
        """The logarithm of how many times too large or too small the value is. It is negative if there is room."""
        value = row.get(self.field)
        if not (self.is_bound and is_number(value)):
            return -1 if self.holds(row) else 1
        assert value is not None
        above = logarithm(value) - logarithm(self.limit)
        return above if "<" in self.comparison else -above


def size_of(machine: Machine, by_area: bool) -> tuple[float, ...]:
    """Orders machines by area, or if some have none by what they have."""
    return tuple(machine.known.get(name) or 0 for name in ("area_mm2",) * by_area + _SIZES)


@dataclass(frozen=True)
class Goal:
    requirements: tuple[Requirement, ...]
    field: str
    """What is made the best of, as its geometric mean over the models."""
    sign: int
    """1 if less is better, and -1 if more is."""
    time: str
    """The field that compares the machines' speeds: cycles, or seconds if their clocks differ."""
    is_stated: bool
    """Whether the user chose the field."""

    @staticmethod
    def parse(require: str | Iterable[str], minimize: str | None, maximize: str | None, time: str) -> "Goal":
        check_type("require", require, Iterable)
        if minimize is not None and maximize is not None:
            raise Error("give a field to minimize or one to maximize, not both")
        stated = maximize if minimize is None else minimize
        if stated is not None:
            check_type("the field to minimize or maximize", stated, str)
        requirements = tuple(map(Requirement.parse, [require] if isinstance(require, str) else require))
        field = time if stated is None else stated.strip()
        return Goal(requirements, field, 1 if maximize is None else -1, time, stated is not None)

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.field, self.time, *(each.field for each in self.requirements))))

    def check(self, row: Record, is_whole: bool = True) -> None:
        """Refuses fields that cannot be judged. A row that is not whole has only those of its machine."""
        if row["error"]:
            return
        numbers = [each.field for each in self.requirements if each.is_bound] + [self.field] * self.is_stated
        for name in (*numbers, *(each.field for each in self.requirements)):
            if name not in row:
                if is_whole:
                    hint = did_you_mean(name, row, f"; they have {', '.join(row)}")
                    raise Error(f"rows have no field {name!r}{hint}")
            elif row[name] is None and name.endswith(("area_mm2", "power_mw", "energy_pj")):
                raise Error(
                    f"{row['target']} has no {name}: it takes a scratchpad and a technology, "
                    "as in --set technology=7nm"
                )
            elif name in numbers and not is_number(row[name]):
                raise Error(f"{name} is no number on {row['target']}, but {row[name]!r}")
        for each in self.requirements:
            if is_number(row.get(each.field)) and not is_number(each.limit):
                raise Error(f"the requirement {each.text!r} needs a plain number after {each.comparison}")

    def unmet(self, row: Record) -> list[Requirement]:
        return [each for each in self.requirements if not each.holds(row)]

    def miss(self, machine: Machine, unmeasured: bool = False) -> float:
        """0 if every model meets every requirement, and more the further off. Unmeasured, as far as is known."""
        rows = [machine.known] if unmeasured or not machine.rows else machine.rows
        if any(row["error"] for row in rows):
            return math.inf
        return sum(
            max((each.excess(row) + 1e-9 for row in rows if not each.holds(row)), default=0)
            for each in self.requirements
            if each.field in rows[0]
        )

    def score(self, machine: Machine) -> float:
        """Less is better, and a difference of 0.01 is about 1%."""
        mean = machine.mean(self.field)
        return math.inf if mean is None else self.sign * logarithm(mean)

    def rank(self, machine: Machine, by_area: bool = True) -> tuple[Any, ...]:
        """The best comes first. Of equals, that is the smallest, and then the fastest."""
        time = machine.mean(self.time) or math.inf
        return self.miss(machine), self.score(machine), size_of(machine, by_area), time

    @property
    def superlative(self) -> str:
        best = "highest" if self.sign < 0 else "fewest" if self.field.endswith("s") else "lowest"
        return f"the {best} {self.field}"
