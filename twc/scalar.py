"""Scalar Lang: a lazy functional language of numbers and memory, close to the machine.

import twc, twc.scalar as sl
end = twc.Runtime().execute(sl.lower(sl.Halt(sl.Argument() + 20)), 10)   # end.status is 30
"""

from collections.abc import Callable, Sequence
from typing import Any

from twc.compiler import api
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.scalar import builder
from twc.dialects.scalar.builder import *  # noqa: F403
from twc.dialects.scalar.builder import Constant, Memory, Value, ValueLike, build_module
from twc.dialects.scalar.lang.programs import DEFAULT_WORDS
from twc.dialects.scalar.lang.values import promoting
from twc.dialects.target.description import TargetLike
from twc.runtime.program import Program

__all__ = [
    "LoadImmediate",
    "cos",
    "erf",
    "exp",
    "floor",
    "log",
    "lower",
    "maximum",
    "minimum",
    "sin",
    "sqrt",
    "tanh",
]
__all__ += builder.__all__

LoadImmediate = Constant


def lower(
    result: Memory | Value,
    target: "TargetLike | None" = None,
    *,
    inputs: Sequence[Any] | None = None,
    words: int = DEFAULT_WORDS,
) -> Program:
    """Compile a program that ends in `Halt`, a memory or a value.

    inputs: the arguments, in the order that the program is to take them.
    words: the size of its memory, in 64-bit words.
    """
    return api.lower(build_module(result, inputs, words), target)


def minimum(a: ValueLike, b: ValueLike) -> Value:
    """The smaller one, or NaN if either is."""
    return promoting("minimum", a, b)


def maximum(a: ValueLike, b: ValueLike) -> Value:
    """The larger one, or NaN if either is."""
    return promoting("maximum", a, b)


def _function(name: str) -> Callable[[ValueLike], Value]:
    def function(x: ValueLike) -> Value:
        return promoting(name, x)

    function.__name__, function.__doc__ = name, f"{OPERATIONS[name].summary} An integer becomes a float64."
    return function


cos, erf, exp, floor, log, sin, sqrt, tanh = map(
    _function, ("cos", "erf", "exp", "floor", "log", "sin", "sqrt", "tanh")
)
