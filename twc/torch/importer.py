"""From a program made by `torch.export` to tensor IR."""

import logging
import os
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from xdsl.dialects.builtin import ModuleOp

import twc.tensor as twct
from twc.dialects.errors import Error, UnsupportedError
from twc.dialects.locations import node_location
from twc.dialects.tensor.builder import at, build_module
from twc.dialects.tensor.builder.checks import carrying
from twc.tensor import Tensor
from twc.torch.arrays import memory_order
from twc.torch.graph import placeholder, run_graph, tracing
from twc.torch.shapes import Shapes, input_shapes
from twc.torch.tracer import Tracer

__all__ = ["import_program"]

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_program(
    program: ExportedProgram | str | os.PathLike[str], shapes: Shapes | None = None
) -> ModuleOp:
    """The program, or the one in a .pt2 file, as a module of named tensor ops, each located at its module.

    `shapes` gives sizes to symbolic dimensions and shapes to inputs. The module's constants share the
    memory of the parameters.
    """
    if not isinstance(program, ExportedProgram):
        program = _load(program)
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    examples = {
        node.name: node.meta["val"]
        for node, spec in zip(nodes, specs, strict=True)
        if spec.kind == InputKind.USER_INPUT and isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)
    }
    sizes = input_shapes(program, examples, shapes or {})
    stored = {**program.state_dict, **program.constants}
    # A caller's autocast must not change what was exported.
    with tracing() as tracer, torch.autocast("cpu", enabled=False):
        inputs: list[Tensor] = []
        arguments: list[Any] = []
        for node, spec in zip(nodes, specs, strict=True):
            if isinstance(example := examples.get(node.name), torch.Tensor):
                arguments.append(_resized(tracer, example, sizes[node.name]))
                inputs.append(placeholder(tracer, arguments[-1], node.name))
            else:
                arguments.append(_fixed(tracer, spec, stored) if example is None else sizes[node.name][0])
        results = run_graph(tracer, program.graph_module, arguments)
        _check_writes(program, tracer, arguments)
        outputs = _outputs(program, tracer, results)
    return build_module(carrying(list(outputs.values()), tracer.checks), inputs, list(outputs))


def _load(path: str | os.PathLike[str]) -> ExportedProgram:
    log = logging.getLogger("torch.export")
    was_disabled, log.disabled = log.disabled, True  # it would print a traceback for a bad file
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as error:  # PyTorch lets through whatever its parsers raise
        problem = f"it is damaged, or not a program that PyTorch {torch.__version__} can load"
        raise Error(f"cannot read {os.fspath(path)}: {problem}") from error
    finally:
        log.disabled = was_disabled


def _resized(tracer: Tracer, example: torch.Tensor, shape: list[int]) -> torch.Tensor:
    """A fake tensor with its axes in the example's order in memory, on which the graph's views rely."""
    hints: Any = tuple(n.node.hint or 0 if isinstance(n, torch.SymInt) else n for n in example.stride())
    order = memory_order(hints) if all(hints) else range(len(shape))
    return tracer.fake(shape, torch.empty_permuted(shape, list(order), device="meta").stride(), example.dtype)


def _fixed(tracer: Tracer, spec: InputSpec, stored: dict[str, Any]) -> Any:
    """The value of one of the graph's inputs that the program does not take."""
    if spec.kind == InputKind.USER_INPUT and hasattr(spec.arg, "value"):
        return getattr(spec.arg, "value")  # noqa: B009
    if spec.kind not in _STORED or spec.target is None:
        raise UnsupportedError(f"the input {spec.arg.name!r} ({spec.kind.name.lower()}) is not supported")
    try:
        with at(node_location(spec.target)):
            return tracer.constant(stored[spec.target])
    except UnsupportedError as error:
        raise UnsupportedError(f"{spec.target}: {error}") from None


def _check_writes(program: ExportedProgram, tracer: Tracer, arguments: Sequence[Any]) -> None:
    signature = program.graph_signature
    declared = {spec.target for spec in signature.output_specs if spec.kind.name.endswith("MUTATION")}
    for spec, argument in zip(signature.input_specs, arguments, strict=True):
        name = spec.target or spec.arg.name
        if name in declared or (
            isinstance(argument, torch.Tensor) and tracer.alias(argument).storage.is_written
        ):
            if spec.kind == InputKind.USER_INPUT:
                warnings.warn(
                    f"the model writes its input {name!r}; a twc program leaves it as it is", stacklevel=1
                )
            else:
                raise UnsupportedError(
                    f"the model writes {name!r}, but a program keeps no state between calls: call the model's "
                    "eval(), pass the state in and out, or use torch.compile"
                )


def _outputs(program: ExportedProgram, tracer: Tracer, results: Sequence[Any]) -> dict[str, Tensor]:
    """The flattened results but for None, named by the keys of a flat dict or else by position."""
    specs = program.graph_signature.output_specs
    results = [x for x, spec in zip(results, specs, strict=True) if spec.kind == OutputKind.USER_OUTPUT]
    keys = getattr(program.call_spec.out_spec, "context", None)
    if not (isinstance(keys, list) and len(keys) == len(results) and all(type(key) is str for key in keys)):
        results = [x for x in results if x is not None]
        keys = [f"output{position}" for position in range(len(results))]
    outputs = {
        key: tracer.value(x) if isinstance(x, torch.Tensor) else twct.constant(x)
        for key, x in zip(keys, results, strict=True)
        if x is not None
    }
    if not outputs:
        raise Error("the model has no outputs")
    return outputs
