"""Straight-line code, as in a structured op's body and in a user's instruction."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_T = TypeVar("_T")


def replay(steps: Sequence[Any], inputs: Sequence[_T], run_step: Callable[[Any, list[_T]], _T]) -> _T:
    """The last value. A step's `operands` are positions among the inputs and then the earlier steps' results."""
    values = list(inputs)
    for step in steps:
        values.append(run_step(step, [values[position] for position in step.operands]))
    return values[-1]
