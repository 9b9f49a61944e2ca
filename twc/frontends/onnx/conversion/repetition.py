"""A loop with a count and a condition, as one For.

Scan outputs need the number of iterations when compiling. It often follows from counters in the loop's state,
so the part of the state that depends on no data is run ahead.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from twc.dialects.core.errors import Error, ExecutionError, UnsupportedError
from twc.dialects.core.memo import cached_property
from twc.dialects.core.sizes import greatest
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.loops import accumulate
from twc.frontends.layers.tracing import Trace
from twc.frontends.onnx.conversion.static import NotConstantError, guessing, is_surely, known_ints

MOST_UNROLLED = 1024
MOST_RUN_AHEAD = 100_000

NO_COUNT = 2**63 - 1
WHILE_COUNT = 2**31 - 1
"""Exporters give a while loop a count of at least this."""


class Iteration(NamedTuple):
    goes_on: Tensor
    state: list[Tensor]
    emitted: list[Tensor]


class Forecast(NamedTuple):
    iterations: int
    last: dict[int, Tensor]
    """By position, the state that depends on no data."""


class _TracedLoop:
    def __init__(self, initial: Sequence[Tensor], step: Callable[..., Iteration]) -> None:
        self.initial, first = list(initial), [twct.constant(0), *initial]
        self.trace = trace = Trace(*first)
        with trace.recording(), guessing(lambda x: trace.replay([x], first)[0]) as self.guesses:
            self.goes_on, self.state, self.emitted = step(*trace.arguments)

    @cached_property
    def _marked_state(self) -> list[Tensor]:
        """The initial state, with a constant only where no iteration makes it depend on data."""
        state = self.initial
        while True:
            pairs = list(zip(state, self.trace.replay(self.state, [twct.constant(0), *state]), strict=True))
            if all(new.is_constant for old, new in pairs if old.is_constant):
                return state
            state = [old if new.is_constant else new for old, new in pairs]

    def is_free_of_data(self, x: Tensor) -> bool:
        return self.trace.replay([x], [twct.constant(0), *self._marked_state])[0].is_constant

    def run_ahead(self, count: int, goes_on: Tensor) -> Forecast | None:
        """Nothing if a guess fails in some iteration, or a counter leaves the bounds of what it indexes."""
        holds = reduce(twct.logical_and, self.guesses, twct.constant(True))
        if not self.is_free_of_data(holds):
            return None
        counters = {k: x for k, x in enumerate(self._marked_state) if x.is_constant}
        needed = [goes_on & holds, holds, *(self.state[k] for k in counters)]

        def body(i: Tensor, _done: Tensor, _going: Tensor, _held: Tensor, *values: Tensor) -> list[Tensor]:
            state = dict(enumerate(self._marked_state)) | dict(zip(counters, values, strict=True))
            return [i + 1, *self.trace.replay(needed, [i, *state.values()])]

        done, _, held, *last = twct.For(count, (0, True, True, *counters.values()), body, keep_going=1)
        try:
            if not held.item():
                return None
        except ExecutionError:
            return None
        return Forecast(int(done), {k: twct.constant(x.numpy()) for k, x in zip(counters, last, strict=True)})

    def run_counted(self, count: int) -> tuple[list[Tensor], list[Tensor]]:
        def step(*arguments: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            results = self.trace.replay([*self.state, *self.emitted], arguments, checked=True)
            return results[: len(self.state)], results[len(self.state) :]

        return accumulate(count, self.initial, step)

    def run_while(self, count: Tensor, going: Tensor) -> list[Tensor]:
        if self.state and is_surely(self.goes_on):
            return self._run_for(twct.maximum(twct.where(going, count, 0), 0))

        def body(i: Tensor, _going: Tensor, *state: Tensor) -> list[Tensor]:
            return self.trace.replay([self.goes_on, *self.state], [i, *state], checked=True)

        return list(twct.For(count, (going, *self.initial), body, keep_going=0)[1:])

    def _run_for(self, count: Tensor) -> list[Tensor]:
        return list(
            twct.For(count, self.initial, lambda *xs: self.trace.replay(self.state, xs, checked=True))
        )


def repeat(
    count: Tensor, going: Tensor, initial: Sequence[Tensor], step: Callable[..., Iteration]
) -> tuple[list[Tensor], list[Tensor]]:
    """The last state, and what was emitted, stacked. Raises NotConstantError if one For cannot do it."""
    loop = _TracedLoop(initial, step)
    needs_count, never_stops = bool(loop.emitted or loop.guesses), is_surely(loop.goes_on)
    if not (count.is_constant and going.is_constant):
        if loop.emitted and never_stops and is_surely(going) and not loop.guesses:
            (size,) = known_ints(count, "M")
            return loop.run_counted(greatest(size, 0))
        if needs_count:
            raise NotConstantError("its count depends on data")
        return loop.run_while(count, going), []
    most = int(count)
    if never_stops and most >= NO_COUNT - 1:
        raise Error("it never ends, since its condition is always true")
    stops_on_data = not never_stops and not loop.is_free_of_data(loop.goes_on)
    if stops_on_data and (loop.emitted or (loop.guesses and most > MOST_RUN_AHEAD)):
        raise NotConstantError("its end depends on data")
    forecast = None
    if loop.guesses or (loop.emitted and not never_stops):
        goes_on = twct.constant(True) if stops_on_data else loop.goes_on
        if (forecast := loop.run_ahead(min(most, MOST_RUN_AHEAD + 1), goes_on)) is None:
            raise NotConstantError("its shapes change")
        if forecast.iterations > MOST_RUN_AHEAD:
            raise UnsupportedError(
                f"a loop whose counters decide a shape runs at most {MOST_RUN_AHEAD:,} times"
            )
    elif most >= WHILE_COUNT and not never_stops and not stops_on_data:
        # Later nodes may take a shape from the counter of a short while loop.
        short = loop.run_ahead(MOST_UNROLLED + 1, loop.goes_on)
        forecast = short if short and short.iterations <= MOST_UNROLLED else None
    if forecast is None or stops_on_data:
        return loop.run_counted(most) if loop.emitted else (loop.run_while(count, going), [])
    last, stacks = loop.run_counted(forecast.iterations)
    return [forecast.last.get(k, x) for k, x in enumerate(last)], stacks
