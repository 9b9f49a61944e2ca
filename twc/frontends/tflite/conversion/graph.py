"""Converts a subgraph's operators in order."""

import math
from collections.abc import Sequence

import numpy as np

from twc.dialects.core.errors import MISFITS, Error
from twc.dialects.core.limits import MAX_TENSOR_NESTING
from twc.dialects.core.locations import node_location
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, at
from twc.frontends.tflite.conversion.islands import Islands
from twc.frontends.tflite.conversion.registry import CONVERTERS
from twc.frontends.tflite.conversion.variables import Variables
from twc.frontends.tflite.model.operand import Operand
from twc.frontends.tflite.model.records import Declared, Operator, Subgraph

_MOST_REPEATED = 10_000
"""How many operators may be converted again because several places call their subgraph."""


class Walk:
    def __init__(self, subgraphs: Sequence[Subgraph], is_resized: bool, variables: Variables) -> None:
        self.subgraphs, self.variables = subgraphs, variables
        self.is_resized = is_resized
        """An input has another shape than in the file, so the shapes there no longer hold."""
        self.places: list[str] = []
        """The operators being converted, outermost first."""
        self.islands = Islands()
        self.allowance = sum(len(graph.operators) for graph in subgraphs) + _MOST_REPEATED

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The model's outputs. An error names the operator that it comes from."""
        try:
            with np.errstate(all="ignore"):  # Micro's arithmetic on scales overflows silently
                return self._call(0, inputs)
        except Error as error:
            error.args = (self._at_operator(str(error)),)
            raise
        except MISFITS as error:
            raise Error(self._at_operator(f"its inputs and options do not fit together ({error})")) from error

    def _at_operator(self, message: str) -> str:
        place = "/".join(self.places)
        return f"operator {place}: {message.removeprefix(f'{place}: ')}" if place else message

    def _call(self, index: int, inputs: Sequence[Tensor]) -> list[Tensor]:
        if len(self.places) > MAX_TENSOR_NESTING:
            del self.places[1:]
            raise Error(f"subgraphs call themselves, or nest more than {MAX_TENSOR_NESTING} deep")
        if not 0 <= index < len(self.subgraphs):
            raise Error(f"calls subgraph {index}, and the model has {len(self.subgraphs)}")
        graph = self.subgraphs[index]
        if len(inputs) != len(graph.inputs):
            raise Error(f"subgraph {index} takes {len(graph.inputs)} inputs, not {len(inputs)}")
        values = {declared: self._as(declared, x) for declared, x in zip(graph.inputs, inputs, strict=True)}
        for position, operator in enumerate(graph.operators):
            self.places.append(f"{operator.kind}_{position}")
            with at(node_location("/".join(self.places))):
                self._convert(operator, values)
            self.places.pop()
        return [self._value_of(declared, values) for declared in graph.outputs]

    def _convert(self, operator: Operator, values: dict[Declared, Operand]) -> None:
        self.allowance -= 1
        if self.allowance < 0:
            raise Error(f"calls of subgraphs repeat more than {_MOST_REPEATED:,} operators")
        inputs = [declared and self._value_of(declared, values) for declared in operator.inputs]
        offered = {
            **operator.options,
            **({"out": operator.outputs[0]} if operator.outputs else {}),
            "outs": operator.outputs,
            "call": self._call,
            "variables": self.variables,
        }
        converter = CONVERTERS[operator.kind]
        results = converter.apply(inputs, offered)
        if len(results) != len(operator.outputs):
            raise Error(f"gives {len(results)} outputs, and the model lists {len(operator.outputs)}")
        for declared, result in zip(operator.outputs, results, strict=True):
            values[declared] = self._as(declared, result)
        if converter.is_elementwise:
            out, given = operator.outputs[0], [x for x in inputs if x is not None]
            values[out] = self.islands.follow(
                given, values[out], lambda each: converter.apply(each, offered)[0]
            )

    def _value_of(self, declared: Declared, values: dict[Declared, Operand]) -> Operand:
        if declared.role == "variable" and declared not in values:
            return Operand(self.variables.read(declared, declared), declared)
        return _value_of(declared, values)

    def _as(self, declared: Declared, x: Tensor) -> Operand:
        """A result must be what the file says, but for axes of size 1, and those that the file leaves open."""
        if x.dtype == declared.dtype:
            if x.shape == declared.shape or self.is_resized or _fills_open_axes(x, declared):
                return Operand(x, declared)
            if x.size == math.prod(declared.shape) and _squeezed(x.shape) == _squeezed(declared.shape):
                return Operand(x.reshape(declared.shape), declared)
        raise Error(
            f"the tensor {declared.label} comes out as {x.dtype}{list(x.shape)}, "
            f"and the model declares {declared.dtype}{list(declared.shape)}"
        )


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _fills_open_axes(x: Tensor, declared: Declared) -> bool:
    """The converter writes 1 for every size that it does not know, even one that follows from the inputs."""
    return x.ndim == len(declared.shape) and all(
        size == stored or (axis in declared.open_axes and stored == 1)
        for axis, (size, stored) in enumerate(zip(x.shape, declared.shape, strict=True))
    )


def _value_of(declared: Declared, values: dict[Declared, Operand]) -> Operand:
    if declared not in values:
        if declared.values is None and math.prod(declared.shape):
            raise Error(f"the tensor {declared.label} is used before anything computes it")
        stored = np.zeros(declared.shape, declared.dtype) if declared.values is None else declared.values
        values[declared] = Operand(twct.constant(stored, copy=False), declared)
    return values[declared]
