"""From an ONNX model to tensor IR."""

import os
from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto
from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import MISFITS, Error, UnsupportedError
from twc.dialects.core.locations import node_location
from twc.dialects.core.sizes import dims_in
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import at, build_module, carrying, collected_checks
from twc.frontends.layers.formulas import formulas_of
from twc.frontends.onnx import microsoft, operators  # noqa: F401 (they fill the table)
from twc.frontends.onnx.conversion.graph import Scope, Walk
from twc.frontends.onnx.conversion.static import NotConstantError, Symbolic, specializing
from twc.frontends.onnx.conversion.support import check_support, local_functions, model_opsets
from twc.frontends.onnx.conversion.values import EmptyOptional, TensorSequence, Value
from twc.frontends.onnx.model.inputs import input_specs
from twc.frontends.onnx.model.loading import load_model, read_ahead
from twc.support.arguments import Shapes

__all__ = ["check_support", "import_model"]


def import_model(
    model: ModelProto | str | os.PathLike[str],
    shapes: Shapes | None = None,
    *,
    constants: Mapping[str, Array] | None = None,
    specializes: bool = False,
) -> ModuleOp:
    """The model as a module of named tensor ops, each located at its node.

    `shapes` gives sizes to symbolic dimensions and shapes to inputs. `constants` fixes the values of some
    inputs, which the module then lacks. With `specializes`, an input whose values say a shape raises
    NotConstantError even where that shape has a bound.
    """
    path = None
    if not isinstance(model, ModelProto):
        path = Path(model)
        model = load_model(path)
    graph, constants = model.graph, constants or {}
    if not graph.output:
        raise Error("the model has no outputs")
    check_support(model)
    inputs: list[twct.Tensor] = []
    values = {name: twct.constant(array) for name, array in constants.items()}
    for name, shape, dtype in input_specs(graph, shapes or {}):
        if name not in constants:
            with at(node_location(str(name))):
                values[name] = twct.Placeholder(shape, dtype=dtype, name=name)
            inputs.append(values[name])
    walk = Walk(path, local_functions(model), read_ahead(graph, path))
    token = specializing.set(specializes)
    try:
        with collected_checks() as required:
            results = Scope(walk, model_opsets(model)).run_graph(graph, values)
    except Error as error:
        raise _explained(walk, error) from error.__cause__
    except MISFITS as error:
        raise _explained(walk, Error(f"its inputs and attributes do not fit together ({error})")) from error
    finally:
        specializing.reset(token)
    outputs = [
        x for y, value in zip(graph.output, results, strict=True) for x in _outputs(str(y.name), value)
    ]
    if not outputs:
        raise UnsupportedError("a model whose outputs are all empty sequences is not supported")
    return build_module(carrying([x for _, x in outputs], required), inputs, [name for name, _ in outputs])


def _outputs(name: str, value: Value) -> list[tuple[str, twct.Tensor]]:
    if isinstance(value, EmptyOptional):
        raise UnsupportedError(f"output {name!r}: an empty optional value is not supported")
    if isinstance(value, TensorSequence):
        return [(f"{name}[{position}]", x) for position, x in enumerate(value.tensors())]
    return [(name, value)]


def _explained(walk: Walk, error: Error) -> Error:
    """The error with its node, and with the dimensions whose ranges may be its cause."""
    if walk.place is None:
        return error
    name, op_type = walk.place
    message = f"node {name!r} ({op_type}): {str(error).removeprefix(f'{name}: ')}"
    tensors = [x for x in walk.inputs if isinstance(x, twct.Tensor)]
    formulas = (tuple(formulas_of(x) or ()) for x in tensors if isinstance(x, Symbolic))
    dims = dims_in((*(x.shape for x in tensors), *formulas))
    is_unrelated = isinstance(error, UnsupportedError) and not any(dim.name in message for dim in dims)
    if dims and not is_unrelated and not isinstance(error, NotConstantError):
        names = " or ".join(repr(dim.name) for dim in dims)
        return UnsupportedError(f"{message}; try one size for {names} in place of a range")
    error.args = (message,)
    return error
