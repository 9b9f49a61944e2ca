"""Finds the best machine of a grid under requirements, by trying only some of its machines."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twc.dialects.core.interface import Precision
from twc.framework.pass_manager import PassLike
from twc.sizing.choice.goal import Goal
from twc.sizing.choice.machines import Grid, Targets
from twc.sizing.choice.strategy import explore
from twc.sizing.choice.verdict import Verdict
from twc.sizing.sweeps.measuring import measuring
from twc.sizing.sweeps.models import prepare
from twc.sizing.sweeps.results import Outputs, Rows, UnmetError, rows_of
from twc.sizing.sweeps.workers import choose_workers
from twc.support.arguments import whole_number
from twc.support.files import FilePath

_MOST_TRIALS = 10_000


def search(
    models: Any,
    vary: Mapping[str, Sequence[Any]],
    target: Targets = "npu16",
    *,
    require: str | Iterable[str] = (),
    minimize: str | None = None,
    maximize: str | None = None,
    trials: int = 60,
    seed: int = 0,
    output: FilePath | None = None,
    csv: FilePath | None = None,
    html: FilePath | None = None,
    shapes: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    state: Mapping[str, str] | None = None,
    precision: Precision | None = None,
    passes: PassLike | Iterable[PassLike] = "",
    workers: int | None = None,
    scheduler: str | None = None,
    cache: bool = True,
) -> Rows:
    """The rows of the machines that were tried, the best machine's first. Raises UnmetError if none will do.

    require: conditions on fields of a row, such as "area_mm2<=0.5", which every model must meet.
    minimize, maximize: a field, taken as its geometric mean over the models. The default is to minimize cycles,
        or seconds if the machines' clocks differ.
    trials: the most machines to compile for.
    seed: of the search alone. Inputs that are not given are those of a sweep's seed 0, so all seeds share rows.
    output: a target file to write the winner to.

    The other parameters are those of `twc.sweep`, whose kept rows it shares.
    """
    start, grid = choose_workers(workers, scheduler), Grid(target, vary)
    goal = Goal.parse(require, minimize, maximize, grid.time_field)
    grid.provide(goal.fields)
    grid.check_types()
    trials = whole_number("trials", trials, 1, _MOST_TRIALS)
    seed = whole_number("seed", seed, 0, 2**32 - 1)
    for base in range(len(grid.bases)):  # so that a wrong key is refused before anything is imported
        goal.check(grid[(base, *[0] * len(grid.axes))].known, is_whole=False)
    prepared = prepare(models, shapes, inputs, 0, passes, cache, state, precision)
    (outputs := Outputs(csv, html, output)).check()

    extra = len(grid.bases) * (html is not None)
    with measuring(prepared, start, goal, min(trials, grid.size) + extra) as measure:
        machines = explore(grid, goal, trials, seed, measure)
        bases = [base for base in grid.base_machines(machines) if base.rows or html is not None]
        measure([base for base in bases if not base.rows])
    verdict = Verdict(goal, machines, bases, grid, is_search=True)
    rows = rows_of((row for machine in verdict.ranked for row in machine.rows), verdict)
    outputs.write(rows, verdict)
    if verdict.winner is None:
        error = UnmetError(" ".join([f"n{verdict.headline[1:]}.", *verdict.reasons]))
        error.rows = rows
        raise error
    return rows
