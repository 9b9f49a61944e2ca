"""The signature of a module's entry function, which hand-written IR may leave to its types."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from twc.dialects.core.elements import Array
from twc.dialects.core.interface import Quantization, Signature, TensorSpec
from twc.dialects.core.module import INITIAL_STATE, SIGNATURE, entry_function
from twc.dialects.core.types import dtype_of, shape_of
from twc.dialects.core.values import Values


def _spec(name: str, type: Attribute) -> TensorSpec:
    return TensorSpec(name, shape_of(type), dtype_of(type))


def signature_of(function: FuncOp) -> Signature | None:
    """The function's annotation. Without one, a function of tensors is described by its types."""
    signature = SIGNATURE.get(function)
    types = (*function.function_type.inputs, *function.function_type.outputs)
    if signature is not None or not types or not all(isinstance(type, TensorType) for type in types):
        return signature
    arguments, results = function.body.block.args, function.function_type.outputs
    hints = [argument.name_hint for argument in arguments]
    names = [hint if hint and hints.count(hint) == 1 else f"input{i}" for i, hint in enumerate(hints)]
    return Signature(
        tuple(map(_spec, names, function.function_type.inputs)),
        tuple(_spec(f"output{i}", type) for i, type in enumerate(results)),
    )


def set_initial_state(function: FuncOp, arrays: Sequence[Array | None]) -> None:
    """Zeros are not stored, and neither is what an array only repeats."""

    def stored(array: Array) -> Values | None:
        once = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
        values = Values(np.require(once, requirements="C"))
        return values if values.bytes.any() else None

    values = tuple(None if array is None else stored(array) for array in arrays)
    INITIAL_STATE.set(function, values if any(values) else ())


def initial_state_of(function: FuncOp) -> dict[int, Array]:
    """By position, the values to broadcast into each state that does not start as zeros."""
    return {index: values.array for index, values in enumerate(INITIAL_STATE.get(function)) if values}


def set_quantization(
    module: ModuleOp, inputs: Sequence[Quantization | None], outputs: Sequence[Quantization | None]
) -> None:
    """Say what the integers of each of a tensor program's inputs and outputs stand for."""
    function = entry_function(module)
    signature = signature_of(function)
    assert signature is not None
    given, results = (tuple(side) if any(side) else () for side in (inputs, outputs))
    SIGNATURE.set(function, signature._replace(input_quantization=given, output_quantization=results))
