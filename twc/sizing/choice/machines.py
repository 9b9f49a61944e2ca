"""The machines of a sweep or a search: base targets, with a value for each key that is varied."""

import itertools
import math
import os
import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from twc.costs.area import area_figures
from twc.dialects.core.errors import Error, TargetError
from twc.dialects.target.description import Target, TargetLike
from twc.dialects.target.keys import UnknownKeyError, WrongTypeError, show
from twc.runtime.tables import Record
from twc.support.arguments import check_type

Point = tuple[int, ...]
"""The position of a base, and then of a value of each axis."""

Targets: TypeAlias = "TargetLike | Sequence[TargetLike] | Mapping[str, TargetLike]"

_MOST_VALUES = 100_000
USUAL_TECHNOLOGY = "7nm"


def keys_in(axis: str) -> list[str]:
    """An axis is a key, or several that are tied together with +."""
    return [key.strip() for key in axis.split("+")]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def value_of(target: Target, key: str) -> Any:
    value: Any = target
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value if isinstance(value, int | float | str | Mapping | None) else "..."


def spelled(value: Any) -> str:
    """As `--set` takes it."""
    return value if isinstance(value, str) else "none" if value is None else show(value)


def time_field(targets: Iterable[Target]) -> str:
    """Cycles can be compared only at one clock rate."""
    clocks = {target.clock_mhz if target.timed else None for target in targets}
    return "cycles" if len(clocks) == 1 and None not in clocks else "seconds"


def _costs(target: Target) -> Record:
    matrix, sizes = target.matrix_unit, target.on_chip_bytes
    multipliers = target.lanes + (matrix.rows * matrix.columns if matrix else 0)
    on_chip = target.cores * (sizes["scratchpad"] + sizes["accumulator"]) + sizes["shared_memory"]
    return {
        "multipliers": target.cores * multipliers,
        "on_chip_bytes": on_chip,
        "dram_gb_per_second": target.dma.bytes_per_cycle * target.clock_mhz / 1000 if target.dma else None,
        **area_figures(target),
    }


@dataclass(eq=False)
class Machine:
    base: str
    """The name of the target that it is a variant of."""
    settings: dict[str, Any]
    """Its value for each axis."""
    target: Target | None
    """None if there can be no such machine."""
    known: Record
    """The fields of its rows that take no compilation."""
    rows: list[Record] = field(default_factory=list)
    """One for each model, once it has been measured."""
    is_on_grid: bool = True
    """False for a base that is only there to be compared with."""

    @staticmethod
    def of(name: str, base: Target, settings: dict[str, Any]) -> "Machine":
        changes = {key: value for axis, value in settings.items() for key in keys_in(axis)}
        try:
            target = base.replace(changes)
        except UnknownKeyError:
            raise
        except TargetError as error:
            return Machine(name, settings, None, {"target": name, **changes, "error": str(error)})
        return Machine(name, settings, target, {"target": name, **changes, **_costs(target), "error": None})

    @property
    def error(self) -> str | None:
        return next((row["error"] for row in (self.known, *self.rows) if row["error"]), None)

    def values(self, name: str) -> list[Any]:
        return [row.get(name) for row in self.rows or [self.known]]

    def mean(self, name: str) -> float | None:
        """A field's geometric mean over the models, so that each counts the same whatever its size."""
        values = self.values(name)
        if not all(map(is_number, values)):
            return None
        if len(set(values)) == 1:
            return values[0]
        return statistics.geometric_mean(max(value, 1e-30) for value in values)

    def most(self, name: str) -> float | None:
        values = self.values(name)
        return max(values) if all(map(is_number, values)) else None

    def __str__(self) -> str:
        settings = ", ".join(f"{axis}={spelled(value)}" for axis, value in self.settings.items())
        return f"{self.base} with {settings}" if settings else self.base


def named_targets(targets: Targets) -> dict[str, Target]:
    """Each under its own name, or else its file's: a file that was edited often keeps the name that it had."""
    if isinstance(targets, Mapping):
        if not all(isinstance(each, str | os.PathLike | Target) for each in targets.values()):
            raise Error("a dict holds targets by name; twc.Target.from_dict makes a target of its keys")
        named = {str(name): Target.load(each) for name, each in targets.items()}
    else:
        sources: Sequence[Any] = targets if isinstance(targets, list | tuple) else [targets]
        loaded = [Target.load(source) for source in sources]
        own = [target.name for target in loaded]
        files = [x.name if isinstance(x, Target) else os.fspath(x) for x in sources]
        names = told_apart([name if own.count(name) == 1 else x for name, x in zip(own, files, strict=True)])
        named = dict(zip(names, loaded, strict=True))
    if not named:
        raise Error("give at least one target")
    return named


def told_apart(names: Sequence[str]) -> list[str]:
    if len(set(names)) == len(names):
        return list(names)
    return [f"{name} ({number})" for number, name in enumerate(names, 1)]


def _is_list(values: Any) -> bool:
    return isinstance(values, Sequence) or (isinstance(values, np.ndarray) and values.ndim > 0)


class Grid:
    """Every combination of a base and of the values. A machine is made when it is first asked for."""

    def __init__(self, targets: Targets, vary: Mapping[str, Sequence[Any]]) -> None:
        check_type("vary", vary, Mapping)
        for axis, values in vary.items():
            check_type("a key of vary", axis, str)
            if isinstance(values, str) or not _is_list(values) or not len(values[:1]):
                raise Error(f"{axis} needs a list of at least one value")
            if len(values[: _MOST_VALUES + 1]) > _MOST_VALUES:
                raise Error(f"{axis} has more than {_MOST_VALUES:,} values")
        keys = [key for axis in vary for key in keys_in(axis)]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise Error(f"{repeated[0]} is varied twice")
        for position, key in enumerate(keys):
            if inner := [x for x in keys[:position] if x.startswith(f"{key}.")]:
                raise Error(f"{inner[0]} is varied twice: it is also part of {key}")
        self.bases = named_targets(targets)
        self.axes = {
            axis: [value.item() if isinstance(value, np.generic) else value for value in values]
            for axis, values in vary.items()
        }
        self.made: dict[Point, Machine] = {}
        self.assumes_technology = False

    @property
    def values(self) -> list[list[Any]]:
        """What each position of a Point chooses from."""
        return [list(self.bases), *self.axes.values()]

    def provide(self, fields: Sequence[str]) -> None:
        """Gives a technology to the bases whose rows would otherwise lack one of these fields."""
        needs_area = any(name.endswith("area_mm2") for name in fields)
        needs_energy = any(name.endswith(("power_mw", "energy_pj")) for name in fields)
        for name, base in self.bases.items():
            is_open = base.timed and base.technology is None and not self._varies("technology")
            if is_open and (needs_area or (needs_energy and not (base.energy or self._varies("energy")))):
                self.bases[name] = base.replace({"technology": USUAL_TECHNOLOGY})
                self.assumes_technology = True

    def check_types(self) -> None:
        """A search shows no row for an impossible machine, so a slip such as 32K would go unseen."""
        for base, (axis, values) in itertools.product(self.bases.values(), self.axes.items()):
            for value in {type(value): value for value in values}.values():
                try:
                    base.replace(dict.fromkeys(keys_in(axis), value))
                except WrongTypeError:
                    raise
                except TargetError:
                    pass  # it may make a machine together with the other axes

    def _varies(self, name: str) -> bool:
        """A key, or any key of a table."""
        return any(key.partition(".")[0] == name for axis in self.axes for key in keys_in(axis))

    @property
    def size(self) -> int:
        return math.prod(map(len, self.values))

    def points(self) -> Iterator[Point]:
        return itertools.product(*(range(len(values)) for values in self.values))

    def __getitem__(self, point: Point) -> Machine:
        if point not in self.made:
            name, *chosen = (values[index] for values, index in zip(self.values, point, strict=True))
            self.made[point] = Machine.of(name, self.bases[name], dict(zip(self.axes, chosen, strict=True)))
        return self.made[point]

    def base_machines(self, among: Iterable[Machine]) -> list[Machine]:
        """The bases as they stand. One that is among those machines is not made a second time."""
        among, found = list(among), list[Machine]()
        for name, base in self.bases.items():
            plain = Machine.of(name, base, {})
            plain.is_on_grid = False
            for axis in self.axes:
                first, *others = own = [value_of(base, key) for key in keys_in(axis)]
                is_alike = all(other == first for other in others)
                plain.settings[axis] = first if is_alike else "+".join(map(spelled, own))
                plain.known |= zip(keys_in(axis), own, strict=True)
            found.append(next((x for x in among if (x.base, x.target) == (name, base)), plain))
        return found

    @property
    def time_field(self) -> str:
        return "seconds" if self._varies("clock_mhz") else time_field(self.bases.values())
