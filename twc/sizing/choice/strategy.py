"""Which machines a search tries.

Optuna's tree-structured Parzen estimator ranges over the whole grid. Once there are results, half of each batch
goes to the most promising neighbours of the best machines instead: under a budget the best is usually one trade
away from a good one, less of this for more of that. What is known of a machine without compiling costs no trial.

A batch depends only on the seed and the earlier batches. So the workers do not change the answer, and a search
with more trials begins with the same machines.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution
from optuna.trial import TrialState, create_trial

from twc.sizing.choice.forecast import Forecast, forecast
from twc.sizing.choice.goal import Goal
from twc.sizing.choice.machines import Grid, Machine, Point, is_number

_BATCH = 4
_RANDOM_TRIALS = 8
_LEADERS = 2
"""How many of the best machines have their neighbours considered."""
_MOST_WALKED = 5000
_DISQUALIFIED = 1e6


class _Axis:
    """The distinct values of an axis. Numbers stand in order, and other values are all neighbours."""

    def __init__(self, values: Sequence[object]) -> None:
        self.is_ordered = all(map(is_number, values))
        keys: list = list(values) if self.is_ordered else list(map(repr, values))
        self.indices = [index for _, index in sorted({key: i for i, key in enumerate(keys)}.items())]
        """Of the grid's values."""
        self.places = {index: place for place, index in enumerate(self.indices)}

    @property
    def distribution(self) -> BaseDistribution:
        count = len(self.indices)
        return IntDistribution(0, count - 1) if self.is_ordered else CategoricalDistribution(range(count))

    def steps(self, index: int) -> list[int]:
        """The values one step away. A long axis has long steps too."""
        if not self.is_ordered:
            return [other for other in self.indices if other != index]
        place, count = self.places[index], len(self.indices)
        lengths = [4**power for power in range(count.bit_length()) if 4**power <= max(count // 3, 1)]
        places = (place + sign * length for length in lengths for sign in (1, -1))
        return [self.indices[each] for each in places if 0 <= each < count]

    def coordinates(self, index: int) -> list[float]:
        if self.is_ordered:
            return [self.places[index] / max(len(self.indices) - 1, 1)]
        return [0.5 * (other == index) for other in self.indices]


def _new_study(seed: int) -> optuna.Study:
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)  # or it announces the study on stderr
    try:
        return optuna.create_study(sampler=sampler)
    finally:
        optuna.logging.set_verbosity(verbosity)


class _Search:
    def __init__(self, grid: Grid, goal: Goal, seed: int) -> None:
        self.grid, self.goal, self.study = grid, goal, _new_study(seed)
        self.axes = [_Axis(values) for values in grid.values]
        self.distributions = {str(number): axis.distribution for number, axis in enumerate(self.axes)}
        self.tried: list[Point] = []
        """The best first."""
        self.taken: set[Point] = set()

    def _steps(self, point: Point) -> Iterator[Point]:
        for number, axis in enumerate(self.axes):
            yield from ((*point[:number], index, *point[number + 1 :]) for index in axis.steps(point[number]))

    def _hopelessness(self, point: Point) -> float:
        """0 unless it is known without compiling that the machine cannot win, and more the further off it is."""
        machine, goal = self.grid[point], self.goal
        goal.check(machine.known, is_whole=False)
        miss = goal.miss(machine, unmeasured=True)
        if miss or goal.field not in machine.known or not self.tried:
            return miss
        leader = self.grid[self.tried[0]]
        return 0 if goal.miss(leader) else max(goal.score(machine) - goal.score(leader), 0)

    def _nearest_open(self, start: Point) -> Point | None:
        """Walks from a machine that is over the budget, or taken, to one that is neither."""
        order = itertools.count()
        waiting, seen = [(self._hopelessness(start), next(order), start)], {start}
        while waiting:
            hopelessness, _, point = heapq.heappop(waiting)
            if not hopelessness and point not in self.taken:
                return point
            for step in self._steps(point):
                if step not in seen and len(seen) < _MOST_WALKED + len(self.taken):
                    seen.add(step)
                    heapq.heappush(waiting, (self._hopelessness(step), next(order), step))
        return None

    def _sampled(self) -> Point | None:
        trial = self.study.ask(self.distributions)
        self.study.tell(trial, state=TrialState.FAIL)  # it is told of the machine that is tried in its place
        return self._nearest_open(
            tuple(axis.indices[trial.params[str(n)]] for n, axis in enumerate(self.axes))
        )

    def _leaders(self) -> list[Point]:
        """The best machines, and the one that misses the requirements most narrowly for a better score."""
        goal, working = self.goal, [point for point in self.tried if not self.grid[point].error]
        if not working or math.isinf(best := goal.score(self.grid[working[0]])):
            return []
        return working[:_LEADERS] + [point for point in working if goal.score(self.grid[point]) < best][:1]

    def _promising(self) -> list[Point]:
        """The open machines within two steps of the leaders, by the gain to be expected of them."""
        goal, leaders = self.goal, self._leaders() if len(self.tried) >= _RANDOM_TRIALS else []
        near = {step for leader in leaders for step in self._steps(leader)}
        near |= {further for step in near for further in self._steps(step)}
        if not (points := [point for point in sorted(near - self.taken) if not self._hopelessness(point)]):
            return []

        def forecast_of(result: Callable[[Machine], float]) -> Forecast:
            results = np.array([math.inf if (x := self.grid[p]).error else result(x) for p in self.tried])
            worst = results[np.isfinite(results)].max()  # which a machine that fails counts as
            return forecast(self._coordinates(self.tried), results.clip(max=worst), self._coordinates(points))

        best = self.grid[leaders[0]]
        if goal.miss(best):
            gains = np.ones(len(points))
        elif goal.field in best.known:
            gains = np.array([goal.score(best) - goal.score(self.grid[point]) for point in points])
        else:
            gains = forecast_of(goal.score).expected_gain(goal.score(best))
        for each in goal.requirements:
            if each.field not in best.known:
                gains *= forecast_of(lambda x, each=each: max(map(each.excess, x.rows))).chance_below(0)
        # Rounded, so that the last bits of another CPU's arithmetic do not decide between equals.
        return [points[index] for index in (-np.log(gains.clip(min=1e-300))).round(4).argsort(kind="stable")]

    def _coordinates(self, points: Sequence[Point]) -> np.ndarray:
        return np.array(
            [
                [x for axis, i in zip(self.axes, point, strict=True) for x in axis.coordinates(i)]
                for point in points
            ]
        )

    def _bases(self) -> list[Point]:
        """Those that lie on the grid, so that the winner is never worse than where the user started."""
        points = []
        for number, base in enumerate(self.grid.base_machines([])):
            wanted = zip(self.axes[1:], self.grid.axes.values(), base.settings.values(), strict=True)
            found = [next((i for i in axis.indices if values[i] == own), -1) for axis, values, own in wanted]
            points += [(number, *found)] * (-1 not in found)
        return [point for point in points if not self._hopelessness(point)]

    def next_batch(self) -> list[Point]:
        size = max(_BATCH, len(self.tried) // 10)
        batch = self._promising()[: size // 2] if self.tried else self._bases()
        self.taken.update(batch)
        while len(batch) < size and (point := self._sampled()):
            batch.append(point)
            self.taken.add(point)
        return batch

    def tell(self, batch: Sequence[Point]) -> None:
        for point in batch:
            miss, score = self.goal.rank(self.grid[point])[:2]
            value = _DISQUALIFIED + min(miss, _DISQUALIFIED) if miss else min(score, _DISQUALIFIED)
            params = {str(n): axis.places[point[n]] for n, axis in enumerate(self.axes)}
            self.study.add_trial(create_trial(params=params, distributions=self.distributions, value=value))
        self.tried = sorted([*self.tried, *batch], key=lambda point: self.goal.rank(self.grid[point]))


def explore(
    grid: Grid, goal: Goal, trials: int, seed: int, measure: Callable[[Sequence[Machine]], None]
) -> list[Machine]:
    """The machines that were measured. If none within the budget runs the models, the nearest that does is added."""
    search = _Search(grid, goal, seed)
    while (left := trials - len(search.tried)) and (batch := search.next_batch()[:left]):
        measure([grid[point] for point in batch])
        search.tell(batch)
    tried = [grid[point] for point in search.tried]
    if all(machine.error for machine in tried):
        for nearest in sorted((x for x in grid.made.values() if not x.rows), key=goal.rank)[:left]:
            if tried and nearest.target is None:
                break
            measure([nearest])
            tried.append(nearest)
            if not nearest.error:
                break
    return tried
