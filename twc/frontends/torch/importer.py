"""From a program made by `torch.export` to tensor IR."""

import logging
import os
import warnings
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves
from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.locations import node_location
from twc.dialects.core.sizes import dims_in
from twc.dialects.tensor.builder import State, Tensor, at, build_module, carrying, constant, require
from twc.frontends.torch.aten.arrays import as_array, check_strided
from twc.frontends.torch.aten.symbols import Symbols
from twc.frontends.torch.guards import check_guards, guarded_ranges, input_names
from twc.frontends.torch.memory.layouts import Layout, share_memory
from twc.frontends.torch.memory.storage import Storage
from twc.frontends.torch.shapes import input_shapes
from twc.frontends.torch.tracing.graph import placeholder, run_graph, tracing
from twc.frontends.torch.tracing.numbers import Number
from twc.frontends.torch.tracing.tracer import Tracer
from twc.support.arguments import Shapes

__all__ = ["import_program"]

_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def import_program(
    program: ExportedProgram | str | os.PathLike[str], shapes: Shapes | None = None, copy: bool = False
) -> ModuleOp:
    """The program, or the one in a .pt2 file, as a module of named tensor ops, each located at its module.

    `shapes` gives sizes or ranges to symbolic dimensions and shapes to inputs. Without `copy`, the module's constants
    share the memory of the parameters, so it must be compiled before anything happens to those.
    """
    if not isinstance(program, ExportedProgram):
        program, copy = _load(program), False
    return _import(program, shapes, copy, ())


def _import(program: ExportedProgram, shapes: Shapes | None, copy: bool, kept: Collection[str]) -> ModuleOp:
    """`kept` are the graph's names for the buffers that are state. Only a trace tells which are written."""
    nodes = program.graph.find_nodes(op="placeholder")
    specs = program.graph_signature.input_specs
    examples = {
        node.name: node.meta["val"]
        for node, spec in zip(nodes, specs, strict=True)
        if spec.kind == InputKind.USER_INPUT and isinstance(node.meta.get("val"), torch.Tensor | torch.SymInt)
    }
    sizes, hints = input_shapes(program, examples, shapes or {})
    stored = {**program.state_dict, **program.constants}
    operators, originals = _operators(program), _example_inputs(program)
    addresses_memory = any("as_strided" in op.__name__ or op.namespace != "aten" for op in operators)
    writes = any(op._schema.is_mutable for op in operators)
    given = {
        spec.arg.name: getattr(spec.arg, "value", None) for spec in specs if spec.kind == InputKind.USER_INPUT
    }
    for name, x in examples.items():
        is_tensor = isinstance(x, torch.Tensor)
        given[name] = (
            _input_layout(name, x, originals.get(name), sizes[name], operators)
            if is_tensor
            else sizes[name][0]
        )
    symbols = guarded_ranges(program, given, hints) if dims_in(tuple(given.values())) else None
    if shapes and not symbols:
        check_guards(program, given)
    state = _state(program, stored, kept)
    # A caller's autocast must not change what was exported.
    with tracing(exact_strides=addresses_memory or writes, autocast=False, symbols=symbols) as tracer:
        inputs: list[Tensor] = []
        arguments: list[Any] = []
        for node, spec in zip(nodes, specs, strict=True):
            if node.name in state:
                arguments.append(tracer.new(*state[node.name]))
            elif node.name not in examples:
                arguments.append(_fixed(tracer, spec, stored, copy))
            elif isinstance(x := given[node.name], Layout):
                inputs.append(placeholder(x, node.name))
                arguments.append(tracer.new(x, inputs[-1]))
            else:
                arguments.append(symbols.symbolic(x) if symbols else x)
        storages = [tracer.storage(x) if isinstance(x, torch.Tensor) else None for x in arguments]
        results = _run(tracer, program, arguments)
        if tracer.uses_offsets and inputs and not originals:
            raise UnsupportedError(
                "the model depends on its inputs' offsets, but has no example_inputs to tell them"
            )
        outputs = _outputs(program, tracer, results)
        written = _written(program, tracer, storages, results)
    if (buffers := written.keys() - input_names(program)) - state.keys():
        return _import(program, shapes, copy, {*kept, *buffers})
    updates = {state[name][1]: written.pop(name) for name in state if name in written}
    _check_writes(program, written, list(outputs.values()))
    return build_module(carrying(list(outputs.values()), tracer.checks), inputs, list(outputs), updates)


def _state(
    program: ExportedProgram, stored: dict[str, Any], kept: Collection[str]
) -> dict[str, tuple[Layout, Tensor]]:
    """Each starts with the value that it has now."""
    used = {node.name for node in program.graph.find_nodes(op="placeholder") if node.users}
    targets = {name: target for target, name in _stored_names(program).items()}
    state: dict[str, tuple[Layout, Tensor]] = {}
    for name in filter(kept.__contains__, targets):
        x = stored[target := targets[name]]
        for other in sorted(targets[each] for each in used & targets.keys() - {name}):
            if share_memory(x, stored[other]):
                raise UnsupportedError(
                    f"the model writes {target!r}, which shares memory with {other!r}: "
                    "clone one of them, or use torch.compile"
                )
        state[name] = Layout.of(x), State(initial=constant(as_array(x), copy=True), name=target)
    return state


def _stored_names(program: ExportedProgram) -> dict[str, str]:
    """The graph's name for each parameter, buffer and constant."""
    specs = program.graph_signature.input_specs
    return {spec.target: spec.arg.name for spec in specs if spec.kind in _STORED and spec.target}


def _run(tracer: Tracer, program: ExportedProgram, arguments: Sequence[Any]) -> list[Any]:
    if not (symbols := tracer.symbols):
        return run_graph(tracer, program.graph_module, arguments)
    names = list(symbols.examples)
    _require_guards(symbols)  # first, so that no operator's own check hides the reason
    try:
        results = run_graph(tracer, program.graph_module, arguments)
    except UnsupportedError as error:
        advice = f"`shapes` can give {' and '.join(map(repr, names))} one size in place of a range"
        raise UnsupportedError(f"{error}\n{advice}") from None
    _require_guards(symbols)
    return results


def _require_guards(symbols: Symbols) -> None:
    while symbols.conditions:
        text, holds = symbols.conditions.popitem()
        message = f"the model was exported under the guard {text}, which these sizes do not meet"
        if not holds:
            raise Error(message)
        require(holds, message)


def _operators(program: ExportedProgram) -> set[OpOverload]:
    graphs = (module.graph for module in program.graph_module.modules() if isinstance(module, GraphModule))
    return {node.target for graph in graphs for node in graph.nodes if isinstance(node.target, OpOverload)}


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


def _example_inputs(program: ExportedProgram) -> dict[str, Any]:
    """By name, the real ones, if the program has kept them."""
    return dict(zip(input_names(program), tree_leaves(program.example_inputs or ()), strict=False))


def _hint(number: Any) -> int:
    return (number.node.hint or 0) if isinstance(number, torch.SymInt) else number


def _input_layout(
    name: str, example: torch.Tensor, original: Any, shape: list[int], operators: set[OpOverload]
) -> Layout:
    """That of the example, on which the graph's views rely. At another size, only its order of axes is kept."""
    try:
        check_strided(example)
    except UnsupportedError as error:
        raise UnsupportedError(f"input {name!r}: {error}") from None
    sizes, strides = tuple(map(_hint, example.shape)), tuple(map(_hint, example.stride()))
    # A .pt2 file keeps the offset only in the real example.
    offset = _hint(example.storage_offset()) or (
        original.storage_offset() if torch.is_tensor(original) else 0
    )
    layout = Layout(sizes, strides, int(offset), example.dtype)
    if sizes == tuple(shape) and not layout.overlaps_itself:
        return layout
    if not layout.is_whole and any("as_strided" in op.__name__ for op in operators):
        raise UnsupportedError(
            f"the model uses as_strided, and the example of {name!r} does not tell where its elements lie in "
            "memory: export the model with a contiguous copy"
        )
    return layout._replace(shape=tuple(shape)).compacted()


def _fixed(tracer: Tracer, spec: InputSpec, stored: dict[str, Any], copy: bool) -> Any:
    """The value of one of the graph's inputs that the program does not take."""
    if spec.kind == InputKind.USER_INPUT and hasattr(spec.arg, "value"):
        return getattr(spec.arg, "value")  # noqa: B009
    if spec.kind not in _STORED or spec.target is None:
        raise UnsupportedError(f"the input {spec.arg.name!r} ({spec.kind.name.lower()}) is not supported")
    try:
        with at(node_location(spec.target)):
            return tracer.constant(stored[spec.target], copy)
    except UnsupportedError as error:
        raise UnsupportedError(f"{spec.target}: {error}") from None


def _written(
    program: ExportedProgram, tracer: Tracer, storages: Sequence[Storage | None], results: Sequence[Any]
) -> dict[str, Tensor]:
    """By the graph's names, the last values of the inputs and buffers that the model writes."""
    signature, names = program.graph_signature, _stored_names(program)
    written = {
        spec.arg.name: storage.read(storage.base)
        for spec, storage in zip(signature.input_specs, storages, strict=True)
        if storage and storage.is_written
    }
    for spec, result in zip(signature.output_specs, results, strict=True):
        if spec.kind.name.endswith("MUTATION") and spec.target:  # after run_decompositions
            is_input = spec.kind == OutputKind.USER_INPUT_MUTATION
            written[spec.target if is_input else names[spec.target]] = tracer.value(result)
    return written


def _check_writes(program: ExportedProgram, written: dict[str, Tensor], outputs: list[Tensor]) -> None:
    """A program changes no input, so a write to one must be among the outputs or it would be lost."""
    examples = _example_inputs(program)
    for name, value in written.items():
        if not any(value is output for output in outputs):
            raise UnsupportedError(
                f"the model writes its input {name!r}, which a program cannot do: let the model return that "
                "input as well or write a clone of it, or use torch.compile"
            )
        for other, x in examples.items():
            if other != name and torch.is_tensor(x) and share_memory(examples[name], x):
                raise UnsupportedError(
                    f"the model writes its input {name!r}, whose example shares memory with {other!r}: "
                    "clone one of them, or use torch.compile"
                )
        warnings.warn(
            f"the model writes its input {name!r}; only the program's output shows that", stacklevel=1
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
        key: tracer.value(x) if isinstance(x, torch.Tensor) else Number.of(x).value()
        for key, x in zip(keys, results, strict=True)
        if x is not None
    }
    if not outputs:
        raise Error("the model has no outputs")
    return outputs
