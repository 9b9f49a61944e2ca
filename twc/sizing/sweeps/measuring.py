"""Gives machines their rows, from the cache or from the workers. A row is kept as soon as it is finished."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

from twc.compiler.cache import is_compiler_unchanged
from twc.runtime.profile import Record
from twc.sizing.choice.goal import Goal
from twc.sizing.choice.machines import Machine, keys_in
from twc.sizing.sweeps.jobs import Job
from twc.sizing.sweeps.models import Model
from twc.sizing.sweeps.workers import Run, Start
from twc.support.cache_folder import recall, remember
from twc.support.progress import progress_bar

Measure = Callable[[Sequence[Machine]], None]

_FIRST_FIELDS = (
    *("cycles", "utilization", "limiting_unit", "multipliers", "on_chip_bytes", "energy_pj"),
    *("slowest_kernel", "error", "seconds", "area_mm2", "power_mw", "dram_gb_per_second"),
)


def _blank_row(model: str, machine: Machine) -> Record:
    varied = {key: None for axis in machine.settings for key in keys_in(axis)}
    return {"model": model, **varied, **dict.fromkeys(_FIRST_FIELDS), **machine.known}


@contextmanager
def measuring(models: Mapping[str, Model], start: Start, goal: Goal, most_machines: int) -> Iterator[Measure]:
    """A function that measures a batch of machines, of which there will be `most_machines` in all."""
    total, done = most_machines * len(models), 0

    @cache
    def workers() -> Run:
        return stack.enter_context(start({name: model.workload for name, model in models.items()}, total))

    def finish(machine: Machine, row: Record, result: Record) -> None:
        nonlocal done
        row.update(result)
        if machine.is_on_grid:
            goal.check(row)
        if goal.requirements:
            row["unmet"] = ", ".join(each.text for each in goal.unmet(row)) or None
        done += 1
        progress.update(f"{done} of {total} rows", done, total)

    def measure(machines: Sequence[Machine]) -> None:
        jobs: list[Job] = []
        waiting: list[tuple[Machine, Record, str | None]] = []
        # Workers then have different models at a time, and find what the last machine left in the cache.
        for machine in machines:
            for name, model in models.items():
                machine.rows.append(row := _blank_row(name, machine))
                if machine.target is None:
                    finish(machine, row, {})
                elif (key := model.key(machine.target)) and (result := recall(key)):
                    finish(machine, row, result)
                else:
                    jobs.append(Job(name, machine.target, str(machine)))
                    waiting.append((machine, row, key))
        for position, result in workers()(jobs) if jobs else ():
            machine, row, key = waiting[position]
            if key and is_compiler_unchanged():
                remember(key, result)
            finish(machine, row, result)

    with progress_bar(also_piped=True) as progress, ExitStack() as stack:
        progress.update(f"0 of {total} rows", 0, total)
        yield measure
