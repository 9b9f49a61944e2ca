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

from twc.arguments import check_type, whole_number
from twc.cache import key_of
from twc.cache_folder import recall, remember
from twc.dialects.errors import Error, TargetError
from twc.dialects.target import Target, TargetLike
from twc.dialects.target_host import available_cores
from twc.dialects.target_keys import UnknownKeyError
from twc.files import check_path, together
from twc.model_kinds import is_path, kind_of
from twc.profile import Record
from twc.progress import progress_bar
from twc.reports.csv_file import write_csv
from twc.sweeps.jobs import pack
from twc.sweeps.workers import on_dask, on_processes

__all__ = ["sweep"]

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
    target: Target
    key: str | None
    """Under which its result is kept, so that an interrupted sweep resumes."""


def varied_keys(vary: Iterable[str]) -> list[str]:
    return [key.strip() for tied in vary for key in tied.split("+")]


def _grid(vary: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    for tied in vary:
        check_type("a key of vary", tied, str)
    keys = varied_keys(vary)
    if repeated := [key for key in keys if keys.count(key) > 1]:
        raise Error(f"{repeated[0]} is varied twice")
    for tied, values in vary.items():
        if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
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
    matrix, scratchpad = target.matrix, target.scratchpad
    multipliers = target.lanes + (matrix.rows * matrix.columns if matrix else 0)
    on_chip = (scratchpad.bytes if scratchpad else 0) + (matrix.accumulator_bytes if matrix else 0)
    return {"multipliers": target.cores * multipliers, "on_chip_bytes": target.cores * on_chip}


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


def _own_shapes(
    model: Any, shapes: Mapping[str, Any], inputs: Mapping[str, Any], is_alone: bool
) -> dict[str, Any] | None:
    """Of several models, each takes the names that it has. An input's array says its shape."""
    if kind_of(model) != "onnx":
        return dict(shapes) if shapes and is_alone else None
    from twc.onnx.loading import load_model

    declared = (load_model(Path(model)) if is_path(model) else model).graph.input
    names = {x.name for x in declared} | {d.dim_param for x in declared for d in x.type.tensor_type.shape.dim}
    own = {name: np.shape(array) for name, array in inputs.items() if name in names}
    return own | {name: size for name, size in shapes.items() if is_alone or name in names}


def sweep(
    models: Any,
    vary: Mapping[str, Sequence[Any]],
    target: TargetLike = "npu16",
    *,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    passes: str = "",
    workers: int | None = None,
    scheduler: str | None = None,
    csv: str | os.PathLike[str] | None = None,
    html: str | os.PathLike[str] | None = None,
    cache: bool = True,
) -> list[Record]:
    """A flat record for each model on each machine, with a profile's totals or an `error`.

    models: what `twc.lower` takes, a list of those, or a dict of them by name.
    vary: values by key of the target; "matrix.rows+matrix.columns" ties two keys together.
    inputs: arrays by name. The others are seeded random data.
    workers, scheduler: how many local processes run it, or else the address of a Dask scheduler.
    cache: whether rows are kept as they finish, so that a sweep of files resumes.
    """
    workers = available_cores() if workers is None else whole_number("workers", workers, 1, _MOST_WORKERS)
    if not isinstance(seed, Integral) or seed < 0:
        raise Error(f"seed must be a whole number that is not negative, not {seed!r}")
    shapes, inputs = ({} if given is None else given for given in (shapes, inputs))
    for name, value in (("vary", vary), ("shapes", shapes), ("inputs", inputs)):
        check_type(name, value, Mapping)
    for path in (path for path in (csv, html) if path is not None):
        check_path(path)
    base, grid, named = Target.load(target), _grid(vary), _named(models)
    arrays = {name: np.asarray(array) for name, array in inputs.items()}
    digests = {
        name: (str(x.dtype), x.shape, hashlib.sha256(x.tobytes()).hexdigest()) for name, x in arrays.items()
    }
    rows: list[Record] = []
    points: list[_Point] = []
    jobs: list[Any] = []
    for name, model in named.items():
        if kind_of(model) == "program":
            raise Error(
                f"{name} is compiled already: a sweep compiles afresh for each machine, so give it the model"
            )
        own_shapes, waiting = _own_shapes(model, shapes, arrays, len(named) == 1), len(points)
        for changes in grid:
            rows.append(row := {"model": name, **changes, **dict.fromkeys(_FIRST_FIELDS), "error": None})
            try:
                machine = base.replace(changes)
            except UnknownKeyError:
                raise
            except TargetError as error:
                row["error"] = str(error)
                continue
            compiled = key_of(model, machine, own_shapes) if cache and machine.timed else None
            key = compiled and f"sweep row of {compiled} {passes} {seed} {digests}"
            result = recall(key) if key else None
            row.update(_costs(machine) | (result or {}))
            if result is None:
                points.append(_Point(row, machine, key))
        if len(points) > waiting:
            bundle = pack(model, own_shapes, passes, arrays, seed)
            jobs += [(bundle, point.target) for point in points[waiting:]]

    used = {name for bundle, _ in jobs for name in bundle.inputs}
    if len(jobs) == len(rows) and (unknown := arrays.keys() - used):
        raise Error(f"no model has an input '{unknown.pop()}'")
    if jobs:
        results = on_dask(jobs, scheduler) if scheduler else on_processes(jobs, workers)
        with progress_bar() as progress, closing(results):
            progress.update("sweeping", len(rows) - len(jobs), len(rows))
            for done, (position, result) in enumerate(results, len(rows) - len(jobs) + 1):
                points[position].row.update(result)
                if key := points[position].key:
                    remember(key, result)
                progress.update(f"{done} of {len(rows)} rows", done, len(rows))

    fields = dict.fromkeys(field for row in rows for field in row)
    rows = [fields | row for row in rows]
    with together():
        if csv is not None:
            write_csv(csv, rows)
        if html is not None:
            from twc.reports.sweep_page import write_sweep_page  # Plotly is slow to load

            write_sweep_page(html, rows, varied_keys(vary))
    return rows
