"""A tensor program as a graph of values, each with the array that NumPy gives.

Sums may be reordered, so float arithmetic gets only "tame" operands, small multiples of one half, on which any
order gives the same bits. Results of exp, softmax and the like are inexact: they are compared with a tolerance
and never reach an op that could magnify a last-bit difference, such as a comparison.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import ml_dtypes
import numpy as np

import twc.tensor as twct

TOLERANCE = 2e-5


def kind(dtype):
    return "f" if dtype == twct.bfloat16 else np.dtype(dtype).kind


def is_half(dtype):
    return dtype in (twct.float16, twct.bfloat16)


def widened(array):
    return array.astype(np.float32) if is_half(array.dtype) else array


@dataclass(eq=False)
class Value:
    array: np.ndarray
    build: Callable | None = None
    """Makes the tensor from its operands' tensors. None for an input."""
    operands: tuple["Value", ...] = ()
    exact: bool = True

    def __post_init__(self):
        self.shape, self.ndim, self.size = self.array.shape, self.array.ndim, self.array.size
        self.dtype, self.kind = self.array.dtype, kind(self.array.dtype)

    @cached_property
    def finite(self):
        return widened(self.array)[np.isfinite(self.array)]

    @cached_property
    def tame(self):
        if self.kind != "f" or not self.exact:
            return self.exact
        return bool((abs(self.finite) <= 64).all() and (self.finite * 2 % 1 == 0).all())

    @property
    def tolerance(self):
        """As a part of the largest finite element, or of 1. A 16-bit float may be off by its last bit."""
        return 0.0 if self.exact else max(TOLERANCE, float(ml_dtypes.finfo(self.dtype).eps))


@dataclass
class Case:
    outputs: list[Value]
    given: frozenset[Value] = frozenset()
    """Computed values that are fed as inputs instead, once shrinking has cut the program there."""

    def reachable(self):
        order = {}

        def visit(value):
            for operand in () if value in self.given or value in order else value.operands:
                visit(operand)
            order[value] = None

        for output in self.outputs:
            visit(output)
        return list(order)

    def build(self):
        """The result tensors, their placeholders and the arrays to feed those."""
        tensors, inputs = {}, []
        for value in self.reachable():
            if value.build is None or value in self.given:
                tensors[value] = twct.Placeholder(*value.shape, dtype=value.dtype)
                inputs.append(value)
            else:
                tensors[value] = value.build(*(tensors[operand] for operand in value.operands))
        return (
            tuple(tensors[v] for v in self.outputs),
            [tensors[v] for v in inputs],
            [v.array for v in inputs],
        )

    def smaller(self):
        computed = [value for value in self.reachable() if value.operands and value not in self.given]
        yield from (Case([value], self.given) for value in computed if [value] != self.outputs)
        if len(self.outputs) > 1:
            yield from (
                Case(self.outputs[:i] + self.outputs[i + 1 :], self.given) for i in range(len(self.outputs))
            )
        yield from (
            Case(self.outputs, self.given | {value}) for value in computed if value not in self.outputs
        )
