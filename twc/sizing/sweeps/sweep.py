"""Compiles and profiles models afresh on each machine of a grid."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Precision
from twc.framework.pass_manager import PassLike
from twc.sizing.choice.goal import Goal
from twc.sizing.choice.machines import Grid, Targets
from twc.sizing.choice.verdict import Verdict
from twc.sizing.sweeps.measuring import measuring
from twc.sizing.sweeps.models import prepare
from twc.sizing.sweeps.results import Outputs, Rows, rows_of
from twc.sizing.sweeps.workers import choose_workers
from twc.support.files import FilePath

_MOST_MACHINES = 100_000


def sweep(
    models: Any,
    vary: Mapping[str, Sequence[Any]],
    target: Targets = "npu16",
    *,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    seed: int = 0,
    passes: PassLike | Iterable[PassLike] = "",
    workers: int | None = None,
    scheduler: str | None = None,
    csv: FilePath | None = None,
    html: FilePath | None = None,
    cache: bool = True,
    state: Mapping[str, str] | None = None,
    precision: Precision | None = None,
    require: str | Iterable[str] = (),
    minimize: str | None = None,
    maximize: str | None = None,
) -> Rows:
    """A flat record for each model on each machine, with a profile's totals or an `error`.

    models: what `twc.lower` takes, a list of those, or a dict of them by name.
    vary: values by key of the target; "matrix.rows+matrix.columns" ties two keys together.
    target: the base machine, a list of them, or a dict of them by name.
    state, precision: as for `twc.lower`, for every model. Each run starts from the initial state.
    inputs: arrays by name. The others are seeded random data.
    workers, scheduler: how many local processes run it, or else the address of a Dask scheduler.
    cache: whether kernels are kept, and rows as they finish, so that a sweep of files resumes.
    require, minimize, maximize: as for `twc.search`. They choose the machine to recommend, and leave out no row.
    """
    start, grid = choose_workers(workers, scheduler), Grid(target, vary)
    goal = Goal.parse(require, minimize, maximize, grid.time_field)
    grid.provide(goal.fields)
    if grid.size > _MOST_MACHINES:
        raise Error(
            f"this grid has {grid.size:,} machines, and a sweep takes at most {_MOST_MACHINES:,}: search it instead"
        )
    machines = [grid[point] for point in grid.points()]
    for machine in machines:
        goal.check(machine.known, is_whole=False)
    prepared = prepare(models, shapes, inputs, seed, passes, cache, state, precision)
    (outputs := Outputs(csv, html)).check()

    bases = [base for base in grid.base_machines(machines) if base in machines or html is not None]
    measured = list(dict.fromkeys([*machines, *bases]))
    with measuring(prepared, start, goal, len(measured)) as measure:
        measure(measured)
    verdict = Verdict(goal, machines, bases, grid, is_search=False)
    rows = rows_of((machine.rows[model] for model in range(len(prepared)) for machine in machines), verdict)
    outputs.write(rows, verdict)
    return rows
