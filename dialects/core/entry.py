"""The signature of a module's entry function, which hand-written IR may leave to its types."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp, TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from twc.dialects.core.interface import Quantization, Signature, TensorSpec
from twc.dialects.core.module import SIGNATURE, entry_function
from twc.dialects.core.types import dtype_of, shape_of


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


def set_quantization(
    module: ModuleOp, inputs: Sequence[Quantization | None], outputs: Sequence[Quantization | None]
) -> None:
    """Say what the integers of each of a tensor program's inputs and outputs stand for."""
    function = entry_function(module)
    signature = signature_of(function)
    assert signature is not None
    given, results = (tuple(side) if any(side) else () for side in (inputs, outputs))
    SIGNATURE.set(function, signature._replace(input_quantization=given, output_quantization=results))
