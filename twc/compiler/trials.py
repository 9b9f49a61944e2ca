"""Times a small program on the native engine with other answers to its doubtful decisions, and keeps the fastest.

The cost model can be a fifth out on a short kernel, and two machines would then get plans that differ by chance.
A long program is not tried: the errors of its many kernels cancel, and it would take too long to compile again.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from twc.dialects.core.errors import ExecutionError, TooSmallError
from twc.dialects.core.module import entry_function
from twc.dialects.core.shelf import remembered
from twc.dialects.target.description import Target
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tensor.dims import has_ranges
from twc.passes.pipeline import level_of
from twc.passes.schedule.accelerator.choices import Choices, Decision, Option
from twc.runtime.execution import Runtime
from twc.runtime.program import Program

_MOST_OPS = 120
_MOST_CYCLES = 20_000_000
_SHORT = 20_000
_FEW_KERNELS = 4
"""A program is tried if its estimate is `_SHORT`, or it has no more kernels than this."""
_MOST_KERNELS = 8
"""A long program with more kernels than this is tried on one core only, and not on each half."""
_LEAST_WORK = 300
"""A kernel with fewer cycles than this, besides DMA's latency, leaves nothing to choose."""
_MOST_REGROUPINGS = 2
_MOST_ROUNDS = 7
_PATIENCE = 4
"""A kernel keeps its schedule once this many in a row have not beaten it, unless it is far above its estimate."""

_DOUBT = 0.15
"""How much faster than its estimate an option may be, if none like it has been timed."""
_FAR = 0.22
"""How much faster a program may get through its trials."""
_UNLIKE = 3.0
"""Options whose traits are this far apart say little about each other."""
_LEAST_GAIN = 0.02
"""The share of the program's time that an option must promise, to be worth a trial."""

Answers = Mapping[Hashable, Option]
Lower = Callable[[Target, Choices], Program]
"""Compiles the program, for a target and with these choices."""


class Trial(NamedTuple):
    target: Target
    choices: Choices
    program: Program
    kernels: Counter[str]
    """The cycles of each function's calls."""

    @property
    def cycles(self) -> float:
        return self.kernels.total() or math.inf


def may_be_tried(module: ModuleOp, target: Target) -> bool:
    """Whether it is small, has its kernels still to be chosen, and takes the same time on any inputs."""
    if not target.timed or target.instructions or level_of(module) != "tensor":
        return False
    if has_ranges(entry_function(module)):
        return False
    ops = [op for function in module.ops if isinstance(function, FuncOp) for op in function.body.ops]
    is_small = len(ops) <= _MOST_OPS or target.cores > 1
    return is_small and not any(op.regions or isinstance(op, CustomOp) for op in ops)


def _schedules(choices: Choices) -> dict[Hashable, Decision]:
    return {key: decision for key, decision in choices.decisions.items() if decision.calls}


def _estimate(decision: Decision) -> float:
    return decision.preferred.cycles * len(decision.calls)


def is_doubtful(choices: Choices, target: Target) -> bool:
    assert target.dma is not None
    schedules = _schedules(choices).values()
    total = sum(map(_estimate, schedules))
    if total > (_MOST_CYCLES if len(schedules) <= _FEW_KERNELS else _SHORT):
        return False
    return any(
        each.preferred.cycles > _LEAST_WORK + 2 * target.dma.latency
        and _estimate(each) - each.preferred.fewest * len(each.calls) > _LEAST_GAIN * total
        and _estimate(each) * _DOUBT > _LEAST_GAIN * total
        for each in schedules
    )


def _timed(program: Program) -> Counter[str]:
    return remembered(("cycles", program.assembly, program.target), lambda: _simulated(program))


def _simulated(program: Program) -> Counter[str]:
    """Empty if the program fails on inputs of ones, as an index may, and on zeros, as a divisor does."""
    for filled in (np.ones, np.zeros):
        with suppress(ExecutionError):
            profile = Runtime(threads=1).profile(program, *(filled(x.shape, x.dtype) for x in program.inputs))
            return sum((Counter({x["function"]: x["cycles"]}) for x in profile.kernels), Counter[str]())
    return Counter()


@dataclass
class _Contest:
    """The options for one kernel's schedule, and the cycles of those that have been timed."""

    decision: Decision
    rivals: Sequence[Option]
    times: list[tuple[float, Option]]

    @property
    def best(self) -> tuple[float, Option]:
        return min(self.times, key=lambda timed: timed[0])

    def hope(self, option: Option) -> float:
        """The fewest cycles that it is likely to take, going by the errors of the estimates so far."""

        def by_analogy(cycles: float, other: Option) -> float:
            apart = math.dist(option.traits, other.traits) if option.kind == other.kind else _UNLIKE
            unlike, error = min(1, apart / _UNLIKE), cycles / other.cycles
            return option.cycles * (error - unlike * max(0, error - 1)) * (1 - unlike * _DOUBT)

        least, holder = self.best
        floor = option.fewest * min(1, least / holder.cycles)  # where estimates are too high, so may this be
        return max(floor, *(by_analogy(*timed) for timed in self.times))

    def challenger(self, total: float) -> Option | None:
        earlier = [cycles for cycles, _ in self.times[:-_PATIENCE]]
        least, holder = self.best
        if earlier and (1 - _LEAST_GAIN) * min(earlier) < least < (1 + _DOUBT / 2) * holder.cycles:
            return None
        option = min(self.rivals, key=self.hope, default=None)
        gain = (least - self.hope(option)) * len(self.decision.calls) if option else 0
        return option if gain > _LEAST_GAIN * total else None


def _cycles_each(decision: Decision, trial: Trial) -> float:
    return sum(trial.kernels[name] for name in set(decision.calls)) / len(decision.calls)


def _fastest(trials: Iterable[Trial | None]) -> Trial:
    return min(filter(None, trials), key=lambda trial: trial.cycles)


@dataclass
class _Trials:
    lower: Lower

    def run(self, target: Target, answers: Answers) -> Trial | None:
        choices = Choices(answers)
        try:
            program = self.lower(target, choices)
        except TooSmallError:  # its spilled registers found no room
            return None
        trial = Trial(target, choices, program, _timed(program))
        return trial if trial.kernels else None

    def regrouped(self, best: Trial) -> Trial:
        """With the decisions that change the kernels reversed, one at a time and the closest first."""
        gains: list[tuple[float, Hashable, Option]] = []
        for key, decision in best.choices.decisions.items():
            options = () if decision.calls else decision.rivals(math.inf)
            for taken, other in itertools.permutations(options, 2):
                if taken.value == decision.preferred.value:
                    hope = max(other.fewest, other.cycles * (1 - _DOUBT / 2))
                    gains.append((taken.cycles - hope, key, other))
        for gain, key, option in sorted(gains, key=lambda rival: -rival[0])[:_MOST_REGROUPINGS]:
            if gain > _LEAST_GAIN * best.cycles and key in best.choices.decisions:
                best = _fastest([best, self.run(best.target, {**best.choices.answers, key: option})])
        return best

    def rescheduled(self, first: Trial) -> Trial:
        """Each round times one more schedule for every kernel that may yet gain."""
        contests: dict[Hashable, _Contest] = {}
        for key, decision in _schedules(first.choices).items():
            cycles, calls = _cycles_each(decision, first), len(decision.calls)
            floor = decision.preferred.fewest * min(1, cycles / decision.preferred.cycles)
            if (cycles - floor) * calls > _LEAST_GAIN * first.cycles:
                rivals = decision.rivals(max(cycles, decision.preferred.cycles) / (1 - _DOUBT))
                contests[key] = _Contest(decision, rivals, [(cycles, decision.preferred)])

        trials, tried = [first], [{key: contest.best[1] for key, contest in contests.items()}]
        for left in reversed(range(_MOST_ROUNDS + 1)):
            total = _fastest(trials).cycles
            options = {key: (left and x.challenger(total)) or x.best[1] for key, x in contests.items()}
            if options in tried or not (
                trial := self.run(first.target, {**first.choices.answers, **options})
            ):
                break
            trials.append(trial)
            tried.append(options)
            for key, contest in contests.items():
                contest.times.append((_cycles_each(contest.decision, trial), options[key]))
        return _fastest(trials)

    def improved(self, first: Trial) -> Trial:
        return self.rescheduled(self.regrouped(first)) if is_doubtful(first.choices, first.target) else first


def _work(choices: Choices) -> float:
    return sum(x.preferred.value.work * len(x.calls) for x in _schedules(choices).values())


def fewer_cores(choices: Choices, target: Target) -> list[int]:
    """The counts among half the cores, half of those and so on, that could run the program as fast.

    A machine thus makes the trials of the one with half its cores. One core also needs no barriers, and can keep a
    result in its scratchpad for the next kernel.
    """
    schedules = list(_schedules(choices).values())
    halves = [target.cores >> shift for shift in range(1, target.cores.bit_length())]
    if len(schedules) > _MOST_KERNELS and not is_doubtful(choices, target):
        halves = halves[-1:]
    total = sum(map(_estimate, schedules))
    # Much of a short kernel's work is for the tiles and transfers that fewer cores would do without.
    most = total * (2 if total < _SHORT else 1 + 2 * _DOUBT)
    return [cores for cores in halves if _work(choices) < most * cores]


def are_worthwhile(choices: Choices, target: Target) -> bool:
    return is_doubtful(choices, target) or bool(fewer_cores(choices, target))


def fastest_trial(lower: Lower, target: Target, choices: Choices, program: Program) -> Trial:
    """`program` is what `lower` has given for the target, with the `choices` that the passes preferred."""
    trials, first = _Trials(lower), Trial(target, choices, program, _timed(program))
    if not first.kernels:
        return first
    from twc.passes.schedule.accelerator.search import on_cores  # which a CPU's compile does without

    smaller = (trials.run(on_cores(target, cores), {}) for cores in reversed(fewer_cores(choices, target)))
    starts = [*filter(None, smaller), first]
    least = _fastest(starts).cycles
    return _fastest(trials.improved(x) for x in starts if x.cycles * (1 - _FAR) < least)
