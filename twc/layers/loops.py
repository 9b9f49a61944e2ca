"""A loop that keeps something from every iteration."""

from collections.abc import Callable, Sequence

import twc.tensor as twct
from twc.dialects.tensor.builder.checks import collected_checks
from twc.tensor import Tensor

Step = Callable[..., tuple[Sequence[Tensor], Sequence[Tensor]]]


def stand_ins(*tensors: Tensor) -> list[Tensor]:
    """Tensors of the same shapes and types with unknown values, to learn what a function would give."""
    return [twct.Placeholder(x.shape, dtype=x.dtype) for x in tensors]


def accumulate(count: int, initial: Sequence[Tensor], step: Step) -> tuple[list[Tensor], list[Tensor]]:
    """Repeat `state, emitted = step(i, *state)`. Gives the last state, and what was emitted, stacked."""
    carried = len(initial)
    with collected_checks():
        _, examples = step(*stand_ins(twct.constant(0), *initial))
    stacks = [twct.zeros(count, *x.shape, dtype=x.dtype) for x in examples]
    if not count:
        return list(initial), stacks

    def body(i: Tensor, *values: Tensor) -> list[Tensor]:
        state, emitted = step(i, *values[:carried])
        return [*state, *(stack.at[i].set(x) for stack, x in zip(values[carried:], emitted, strict=True))]

    results = list(twct.For(count, [*initial, *stacks], body))
    return results[:carried], results[carried:]
