"""A loop that keeps something from every iteration."""

from collections.abc import Callable, Sequence

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.tracing import Trace

Step = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


def accumulate(count: int, initial: Sequence[Tensor], step: Step) -> tuple[list[Tensor], list[Tensor]]:
    """Repeat `state, emitted = step(i, *state)`. Gives the last state, and what was emitted, stacked."""
    carried = len(initial)
    trace = Trace(twct.constant(0), *initial)
    with trace.recording():
        state, emitted = step(*trace.arguments)
    if trace.defines_sizes_of(emitted):
        raise UnsupportedError("a loop cannot stack results whose sizes depend on each iteration's data")
    stacks = [twct.zeros(count, *x.shape, dtype=x.dtype) for x in emitted]
    if not count:
        return list(initial), stacks

    def body(i: Tensor, *values: Tensor) -> list[Tensor]:
        results = trace.replay([*state, *emitted], [i, *values[:carried]], checked=True)
        rows = zip(values[carried:], results[len(state) :], strict=True)
        return [*results[: len(state)], *(stack.at[i].set(row) for stack, row in rows)]

    results = list(twct.For(count, [*initial, *stacks], body))
    return results[:carried], results[carried:]
