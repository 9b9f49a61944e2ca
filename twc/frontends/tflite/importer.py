"""From a TFLite model to tensor IR."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.entry import set_quantization
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import node_location
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import at, build_module, with_checks
from twc.frontends.tflite import operators  # noqa: F401 (it fills the table)
from twc.frontends.tflite.conversion.graph import Walk
from twc.frontends.tflite.conversion.support import check_support
from twc.frontends.tflite.conversion.variables import Variables
from twc.frontends.tflite.model.reading import read_model
from twc.frontends.tflite.model.records import Declared
from twc.support.arguments import UnknownShapeError, as_sizes


def import_model(path: str | os.PathLike[str], shapes: Mapping[str, Any] | None = None) -> ModuleOp:
    """The model as a module of named tensor ops, each located at its operator.

    `shapes` gives inputs other sizes, or ranges, along the axes that the model leaves open.
    """
    subgraphs, shapes = read_model(path), shapes or {}
    graph = subgraphs[0]
    check_support(subgraphs)
    if not graph.outputs:
        raise Error("the model has no outputs")
    names = _distinct_names(graph.inputs)
    for name in shapes:
        if name not in names:
            raise UnknownShapeError(name, names)
    inputs: list[twct.Tensor] = []
    for name, declared in zip(names, graph.inputs, strict=True):
        shape = _resized(declared, as_sizes(name, shapes[name])) if name in shapes else declared.shape
        with at(node_location(name)):
            inputs.append(twct.Placeholder(shape, dtype=declared.dtype, name=name))
    is_resized = any(x.shape != y.shape for x, y in zip(inputs, graph.inputs, strict=True))
    variables = Variables({})
    outputs = with_checks(partial(Walk(subgraphs, is_resized, variables).run, inputs))
    if variables.missed:
        variables = Variables(variables.missed)
        outputs = with_checks(partial(Walk(subgraphs, is_resized, variables).run, inputs))
    module = build_module(outputs, inputs, _distinct_names(graph.outputs), variables.updates())
    set_quantization(module, [x.quantization for x in graph.inputs], [x.quantization for x in graph.outputs])
    return module


def _distinct_names(tensors: Sequence[Declared]) -> list[str]:
    """The format lets tensors share a name. Those that do are told apart by their positions."""
    counts = Counter(x.name for x in tensors)
    return [x.name if counts[x.name] == 1 else f"{x.name}_{position}" for position, x in enumerate(tensors)]


def _resized(declared: Declared, shape: tuple[int, ...]) -> tuple[int, ...]:
    allowed = ["?" if axis in declared.open_axes else size for axis, size in enumerate(declared.shape)]
    if len(shape) != len(allowed) or any(
        a not in ("?", size) for a, size in zip(allowed, shape, strict=True)
    ):
        shown = ", ".join(map(str, allowed))
        raise Error(f"input {declared.label} has the shape [{shown}], which {list(shape)} does not fit")
    return shape
