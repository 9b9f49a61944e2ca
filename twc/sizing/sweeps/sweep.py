"""Compiles and profiles models afresh on each machine of a grid."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twc.compiler.cache import fingerprint, is_compiler_unchanged, is_unchanged, key_of
from twc.dialects.core.errors import Error, TargetError
from twc.dialects.target.description import Target, TargetLike
from twc.dialects.target.host import available_cores
from twc.dialects.target.keys import UnknownKeyError
from twc.framework.pass_manager import PassLike, resolve
from twc.runtime.profile import Record
from twc.sizing.reports.csv_file import write_csv
from twc.sizing.sweeps.jobs import Bundle, pack
from twc.sizing.sweeps.workers import on_dask, on_processes
from twc.support.arguments import as_array, check_type, whole_number
from twc.support.cache_folder import recall, remember
from twc.support.file_formats import Format
from twc.support.files import check_outputs, together
from twc.support.model_kinds import is_path, kind_of
from twc.support.progress import progress_bar

_MOST_WORKERS = 1 << 16
_FIRST_FIELDS = (
    "cycles",
    "utilization",
    "limiting_unit",
    "multipliers",
    "on_chip_bytes",
    "energy_pj",
    "slowest_kernel",
)


class _Point(NamedTuple):
    row: Record
    bundle: Bundle
    target: Target
    key: str | None
    """Under which its result is kept, so that an interrupted sweep resumes."""


def varied_keys(vary: Iterable[str]) -> list[str]:
    return [key.strip() for tied in vary for key in tied.split("+")]


def _is_list(values: Any) -> bool:
    return isinstance(values, Sequence) or (isinstance(values, np.ndarray) and values.ndim > 0)


def _grid(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for tied in vary:
        check_type("a key of vary", tied, str)
    keys = varied_keys(vary)
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise Error(f"{repeated[0]} is varied twice")
    for tied, values in vary.items():
        if isinstance(values, str) or not _is_list(values) or not len(values):
            raise Error(f"{tied} needs a list of at least one value")
    return [
        {
            key: value.item() if isinstance(value, np.generic) else value
            for tied, value in zip(vary, values, strict=True)
            for key in varied_keys([tied])
        }
        for values in itertools.product(*vary.values())
    ]


def _costs(target: Target) -> Record:
    matrix, sizes = target.matrix, target.on_chip_bytes
    multipliers = target.lanes + (matrix.rows * matrix.columns if matrix else 0)
    on_chip = target.cores * (sizes["scratchpad"] + sizes["accumulator"]) + sizes["shared_memory"]
    return {"multipliers": target.cores * multipliers, "on_chip_bytes": on_chip}


def _named(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    listed: Sequence[Any] = (
        models
        if isinstance(models, list) or (isinstance(models, tuple) and all(map(is_path, models)))
        else [models]
    )
    names = [Path(model).name if is_path(model) else f"model{i}" for i, model in enumerate(listed)]
    return {
        os.fspath(model) if names.count(name) > 1 else name: model
        for name, model in zip(names, listed, strict=True)
    }


def _bundles(
    named: Mapping[str, Any],
    shapes: Mapping[str, Any],
    state: Mapping[str, str] | None,
    passes: PassLike | Iterable[PassLike],
    inputs: Mapping[str, Any],
    seed: int,
    cache: bool,
) -> dict[str, tuple[Bundle, list[str] | None]]:
    """Each model with the shapes and inputs that it has, and digests of it all if its rows may be kept."""
    steps = resolve(passes)
    arrays = {name: as_array(name, value) for name, value in inputs.items()}
    bundles: dict[str, tuple[Bundle, list[str] | None]] = {}
    for name, model in named.items():
        if kind_of(model) == "program":
            raise Error(
                f"{name} is compiled already: a sweep compiles afresh for each machine, so give it the model"
            )
        before = fingerprint(model) if cache and not steps else None
        bundle, digests = pack(model, shapes, state, steps, arrays, seed), None
        if before and is_unchanged(model, before):
            data = (f"{key} {hashlib.sha256(x.tobytes()).hexdigest()}" for key, x in bundle.inputs.items())
            digests = [*before.digests, f"sweep row with seed {seed}", *data]
        bundles[name] = bundle, digests
    for name in inputs:
        if not any(name in bundle.inputs for bundle, _ in bundles.values()):
            raise Error(f"no model has an input {name!r}")
    for name in shapes:
        if not any(name in bundle.shapes for bundle, _ in bundles.values()):
            raise Error(f"no model has a dimension or input called {name!r} whose size can be chosen")
    return bundles


def _machine(base: Target, changes: Mapping[str, Any]) -> Target | str:
    """Or why there can be none."""
    try:
        return base.replace(changes)
    except UnknownKeyError:
        raise
    except TargetError as error:
        return str(error)


def _compute(points: Sequence[_Point], total: int, workers: int, scheduler: str | None) -> None:
    jobs = [(point.bundle, point.target) for point in points]
    results = on_processes(jobs, workers) if scheduler is None else on_dask(jobs, scheduler)
    with progress_bar() as progress, closing(results):
        progress.update("sweeping", total - len(jobs), total)
        for done, (position, result) in enumerate(results, total - len(jobs) + 1):
            points[position].row.update(result)
            if (key := points[position].key) and is_compiler_unchanged():
                remember(key, result)
            progress.update(f"{done} of {total} rows", done, total)


def sweep(
    models: Any,
    vary: Mapping[str, Sequence[Any]],
    target: TargetLike = "npu16",
    *,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    passes: PassLike | Iterable[PassLike] = "",
    workers: int | None = None,
    scheduler: str | None = None,
    csv: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    cache: bool = True,
    state: Mapping[str, str] | None = None,
) -> list[Record]:
    """A flat record for each model on each machine, with a profile's totals or an `error`.

    models: what `twc.lower` takes, a list of those, or a dict of them by name.
    vary: values by key of the target; "matrix.rows+matrix.columns" ties two keys together.
    state: as for `twc.lower`, for every model. Each run starts from the initial state.
    inputs: arrays by name. The others are seeded random data.
    workers, scheduler: how many local processes run it, or else the address of a Dask scheduler.
    cache: whether rows are kept as they finish, so that a sweep of files resumes.
    """
    if scheduler is not None:
        check_type("scheduler", scheduler, str)
        if workers is not None or not scheduler:
            raise Error("give either a number of local workers or the address of a scheduler")
    check_type("cache", cache, bool)
    workers = available_cores() if workers is None else whole_number("workers", workers, 1, _MOST_WORKERS)
    if not isinstance(seed, Integral) or seed < 0:
        raise Error(f"seed must be a whole number that is not negative, not {seed!r}")
    shapes, inputs = ({} if given is None else given for given in (shapes, inputs))
    for name, value in (("vary", vary), ("shapes", shapes), ("inputs", inputs)):
        check_type(name, value, Mapping)
    base, grid, named = Target.load(target), _grid(vary), _named(models)
    if not named:
        raise Error("a sweep needs at least one model")
    machines = [_machine(base, changes) for changes in grid]
    bundles = _bundles(named, shapes, state, passes, inputs, int(seed), cache)
    check_outputs((csv, Format.CSV), (html, Format.HTML))

    rows: list[Record] = []
    points: list[_Point] = []
    for name, (bundle, digests) in bundles.items():
        for changes, machine in zip(grid, machines, strict=True):
            rows.append(row := {"model": name, **changes, **dict.fromkeys(_FIRST_FIELDS), "error": None})
            if isinstance(machine, str):
                row["error"] = machine
                continue
            key = key_of(digests, machine, bundle.shapes, state) if digests and machine.timed else None
            result = recall(key) if key else None
            row.update(_costs(machine) | (result or {}))
            if result is None:
                points.append(_Point(row, bundle, machine, key))
    if points:
        _compute(points, len(rows), workers, scheduler)

    fields = dict.fromkeys(field for row in rows for field in row)
    rows = [fields | row for row in rows]
    with together():
        if csv is not None:
            write_csv(csv, rows)
        if html is not None:
            from twc.sizing.reports.sweep_page import write_sweep_page  # Plotly is slow to load

            write_sweep_page(html, rows, varied_keys(vary))
    return rows
