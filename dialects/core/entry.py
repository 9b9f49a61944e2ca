"""The signature of a module's entry function, which hand-written IR may leave to its types."""

from xdsl.dialects.builtin import TensorType
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute

from twc.dialects.core.interface import Signature, TensorSpec
from twc.dialects.core.locations import broken_rule
from twc.dialects.core.module import SIGNATURE
from twc.dialects.core.types import dtype_of, shape_of
from twc.dialects.tile.buffer_type import BufferType


def _spec(name: str, type: Attribute) -> TensorSpec:
    if isinstance(type, BufferType):
        return TensorSpec(name, type.data.static_shape, type.data.dtype)
    return TensorSpec(name, shape_of(type), dtype_of(type))


def _types(function: FuncOp) -> tuple[Attribute, ...]:
    return (*function.function_type.inputs, *function.function_type.outputs)


def signature_of(function: FuncOp) -> Signature | None:
    """The function's annotation. Without one, a function of tensors is described by its types."""
    signature, types = SIGNATURE.get(function), _types(function)
    if signature is not None or not types or not all(isinstance(type, TensorType) for type in types):
        return signature
    arguments, results = function.body.block.args, function.function_type.outputs
    hints = [argument.name_hint for argument in arguments]
    names = [hint if hint and hints.count(hint) == 1 else f"input{i}" for i, hint in enumerate(hints)]
    return Signature(
        tuple(map(_spec, names, function.function_type.inputs)),
        tuple(_spec(f"output{i}", type) for i, type in enumerate(results)),
    )


def check_signature(function: FuncOp) -> None:
    """An annotation must agree with the tensors or buffers that the function takes and gives."""
    signature, types = SIGNATURE.get(function), _types(function)
    if signature is None:
        return
    specs = (*signature.inputs, *signature.outputs)
    problem = None
    if any(size < 0 for spec in specs for size in spec.shape):
        problem = "has a negative size"
    elif len({spec.name for spec in signature.inputs}) < len(signature.inputs):
        problem = "gives two inputs the same name"
    elif any(isinstance(type, TensorType | BufferType) for type in types):
        has_results = bool(function.function_type.outputs.data)
        if [_spec("", type)[1:] for type in types] != [spec[1:] for spec in specs] or (
            has_results and len(function.args) != len(signature.inputs)
        ):
            problem = f"does not match its type, {function.function_type}"
    if problem:
        raise broken_rule(function, f"{SIGNATURE.name} {problem}")
