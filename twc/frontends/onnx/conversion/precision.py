"""An operator of several steps on 16-bit floats computes in float32, and rounds once, at its end."""

from collections.abc import Callable, Sequence
from typing import Any

from twc.dialects.core.elements import FLOAT32, STORAGE_ONLY
from twc.dialects.tensor.builder import Tensor, widened
from twc.frontends.onnx.conversion.schemas import Schema

SEVERAL_STEPS = frozenset(
    {
        "BatchNormalization",
        "Col2Im",
        "Einsum",
        "Elu",
        "HardSigmoid",
        "LeakyRelu",
        "Mean",
        "RMSNormalization",
        "STFT",
        "Selu",
        "Softsign",
        "Sum",
        "ThresholdedRelu",
    }
)
"""Converters that need `rounded_once`, as the bodies of ONNX's own functions do.

Rounding an attribute to 16 bits counts as a step. Tensor Lang's reductions, products, pools and most of its
activations round once by themselves, and keep their operands narrow in memory.
"""


def _type_name(formals: Sequence[Any], position: int) -> str:
    """Such as "T". The last parameter may stand for many."""
    return formals[min(position, len(formals) - 1)].type_str


def rounded_once(
    schema: Schema, inputs: Sequence[Any], apply: Callable[[list[Any]], Sequence[Any]]
) -> list[Any]:
    """`apply` on widened inputs, with each output in the type that it would have had without."""
    narrow = [isinstance(x, Tensor) and x.dtype in STORAGE_ONLY for x in inputs]
    if not any(narrow):
        return list(apply(list(inputs)))
    types = {
        _type_name(schema.schema.inputs, i): x.dtype for i, x in enumerate(inputs) if isinstance(x, Tensor)
    }
    outputs = list(apply([widened(x) if widens else x for x, widens in zip(inputs, narrow, strict=True)]))
    for position, y in enumerate(outputs):
        if isinstance(y, Tensor) and y.dtype == FLOAT32:
            # A type that no input settles, such as that of a state which starts empty, follows the data's.
            outputs[position] = y.astype(
                types.get(_type_name(schema.schema.outputs, position), inputs[0].dtype)
            )
    return outputs
