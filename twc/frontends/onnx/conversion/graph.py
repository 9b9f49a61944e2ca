"""The walk over a graph's nodes, and into its subgraphs and functions, that builds Tensor Lang."""

import math
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, SparseTensorProto, TensorProto

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.locations import node_location
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, at
from twc.frontends.onnx.conversion.narrow import Narrow, check_narrow_inputs, refuse_narrow, with_narrow_type
from twc.frontends.onnx.conversion.ordering import node_name, running_order
from twc.frontends.onnx.conversion.precision import SEVERAL_STEPS, rounded_once
from twc.frontends.onnx.conversion.ranges import RANGES
from twc.frontends.onnx.conversion.registry import CONVERTERS, Converter, find_converter
from twc.frontends.onnx.conversion.schemas import Schema, find_schema, opsets_of, plain_value, standard_domain
from twc.frontends.onnx.conversion.static import Symbolic, known, symbolic
from twc.frontends.onnx.conversion.support import describe, why_unsupported
from twc.frontends.onnx.conversion.values import Value, as_tensors
from twc.frontends.onnx.model.loading import NARROW_INTEGERS, read_narrow_integers, read_tensor
from twc.frontends.onnx.model.size import FunctionKey, check_nesting, check_node_count, function_key

Stored: TypeAlias = TensorProto | SparseTensorProto


class Place(NamedTuple):
    """A node, as locations and errors name it."""

    name: str
    op_type: str


@dataclass
class Walk:
    """What all the graphs of one model share."""

    path: Path | None
    functions: Mapping[FunctionKey, FunctionProto]
    ahead: dict[bytes, Array] = field(default_factory=dict)
    """What is left of `read_ahead`."""
    place: Place | None = None
    """The node being imported. An exception leaves it at the culprit."""
    inputs: Sequence[Value | None] = ()
    """Those of the last node that was started."""
    node_count: int = 0
    operators: dict[tuple[str, str, int | None], tuple[Schema | None, Converter | None]] = field(
        default_factory=dict
    )
    """Those that have been looked up, by domain, name and opset."""

    def constant(self, stored: Stored) -> Tensor:
        if isinstance(stored, TensorProto):
            array = self.ahead.pop(stored.SerializeToString(), None) if stored.external_data else None
            return twct.constant(read_tensor(stored, self.path) if array is None else array, copy=False)
        values, indices = self.constant(stored.values), self.constant(stored.indices)
        shape = tuple(stored.dims)
        if indices.ndim == 2:
            return twct.scatter(twct.zeros(shape, dtype=values.dtype), list(indices.T), values)
        return twct.zeros(math.prod(shape), dtype=values.dtype).at[indices].set(values).reshape(shape)


@dataclass(frozen=True)
class Scope:
    """The values that nodes can name. Initializers are read when a node first names them."""

    walk: Walk
    opsets: Mapping[str, int]
    values: ChainMap[str, Value | Stored] = field(default_factory=lambda: ChainMap({}))
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the enclosing function's call."""
    caller: Place | None = None
    is_built_in: bool = False
    """In the body of one of ONNX's own functions, whose nodes all go by their caller's name."""
    depth: int = 0
    omitted: frozenset[str] = frozenset()
    """The inputs of the enclosing function that its call leaves out."""
    calls: tuple[FunctionKey, ...] = ()
    """The functions that are being expanded."""

    def run_graph(self, graph: GraphProto, inputs: Mapping[str, Value]) -> list[Value]:
        stored: dict[str, Value | Stored] = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        inner = replace(self, values=self.values.new_child({**stored, **inputs}))
        outputs = inner._run(graph.node, [value.name for value in graph.output])
        refuse_narrow(outputs)
        return outputs

    def _run(self, nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[Value]:
        walk = self.walk
        walk.node_count += len(nodes)
        check_nesting(self.depth)
        check_node_count(walk.node_count)
        for index in running_order(nodes, self.values):
            node = nodes[index]
            walk.place = place = self._place_of(node, index)
            with at(node_location(place.name)):
                self._run_node(node)
        walk.place = self.caller
        return [self._value(name) for name in outputs]

    def _place_of(self, node: NodeProto, index: int) -> Place:
        if self.caller and self.is_built_in:
            return self.caller
        name = node_name(node, index)
        return Place(f"{self.caller.name}/{name}" if self.caller else name, node.op_type)

    def _value(self, name: str) -> Value:
        owner = next((values for values in self.values.maps if name in values), None)
        if owner is None:
            raise Error(f"{name!r} is not an input, an initializer or a node's output")
        if not isinstance(value := owner[name], Stored):
            return value
        try:
            if isinstance(value, TensorProto) and value.data_type in NARROW_INTEGERS:
                integers = read_narrow_integers(value, self.walk.path)
                owner[name] = tensor = Narrow(twct.constant(integers, copy=False), value.data_type)
            else:
                owner[name] = tensor = self.walk.constant(value)
        except Error as error:
            raise type(error)(f"initializer {name!r}: {error}") from None
        return tensor

    def _run_node(self, node: NodeProto) -> None:
        inputs = [self._value(name) if name and name not in self.omitted else None for name in node.input]
        self.walk.inputs = inputs
        results = self._apply(self._with_call_attributes(node), inputs)
        if any(isinstance(x, Symbolic) for x in inputs):
            results = [symbolic(y) if type(y) is Tensor else y for y in results]
        for position, name in enumerate(node.output):
            if not name:
                continue
            if position >= len(results) or (result := results[position]) is None:
                raise Error(f"gives nothing for its output {name!r}")
            if name in self.values.maps[0]:
                raise Error(f"its output {name!r} is already defined")
            self.values[name] = result

    def _with_call_attributes(self, node: NodeProto) -> NodeProto:
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        filled = NodeProto()
        filled.CopyFrom(node)
        filled.ClearField("attribute")
        for attribute in node.attribute:
            source = self.attributes.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute
            if source is not None:
                filled.attribute.append(source)
                filled.attribute[-1].name = attribute.name
        return filled

    def _apply(self, node: NodeProto, inputs: list[Value | None]) -> Sequence[Value | None]:
        domain, name = standard_domain(node.domain), node.op_type
        function = self.walk.functions.get(function_key(node))
        if function and (domain, name) not in CONVERTERS:
            return self._call(function, node, inputs, {a.name: a for a in function.attribute_proto}, False)
        schema, converter = self._operator(domain, name)
        if schema:
            schema.check(node, inputs)
        if converter:
            apply = partial(self._convert, converter, schema, node)
        else:
            assert schema is not None
            apply = partial(self._expand, schema, node)
        has_steps = name in SEVERAL_STEPS or not converter
        results = rounded_once(schema, inputs, apply) if schema and has_steps else apply(inputs)
        if not domain and name in RANGES:
            RANGES[name](*inputs, **{attribute.name: plain_value(attribute) for attribute in node.attribute})
        return results

    def _operator(self, domain: str, name: str) -> tuple[Schema | None, Converter | None]:
        if (key := (domain, name, self.opsets.get(domain))) not in self.walk.operators:
            if (reason := why_unsupported(domain, name, self.opsets)) is not None:
                raise UnsupportedError(f"the operator {describe(domain, name, reason)} is not supported")
            opset = self.opsets[domain]
            self.walk.operators[key] = find_schema(domain, name, opset), find_converter(domain, name, opset)
        return self.walk.operators[key]

    def _expand(
        self, schema: Schema, node: NodeProto, inputs: Sequence[Value | None]
    ) -> Sequence[Value | None]:
        return self._call(schema.function(node, inputs), node, inputs, schema.default_protos, True)

    def _convert(
        self, converter: Converter, schema: Schema | None, node: NodeProto, inputs: Sequence[Value | None]
    ) -> Sequence[Value | None]:
        check_narrow_inputs(node.op_type, inputs)
        arguments: list[Any] = list(inputs)
        while arguments and arguments[-1] is None:
            arguments.pop()
        for position, (name, form) in converter.static_inputs.items():
            if position < len(arguments) and arguments[position] is not None:
                arguments[position] = known(arguments[position], name, form)
        keywords = dict(schema.defaults) if schema else {}
        keywords |= {attribute.name: self._attribute(attribute) for attribute in node.attribute}
        if "output_count" in converter.signature.parameters:
            keywords["output_count"] = _output_count(node, schema)
        if schema is None:
            as_tensors((x for x in inputs if x is not None), "each input")
            converter.check(arguments, keywords)
        results = converter.function(*arguments, **keywords)
        if isinstance(results, Tensor):
            return [with_narrow_type(node.op_type, inputs, results)]
        return [results] if isinstance(results, Value) else list(results)

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = plain_value(attribute)
        if isinstance(value, GraphProto):
            return Subgraph(value, replace(self, caller=self.walk.place, depth=self.depth + 1))
        return self.walk.constant(value) if isinstance(value, Stored) else value

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Value | None],
        defaults: Mapping[str, AttributeProto],
        is_built_in: bool,
    ) -> Sequence[Value | None]:
        if not is_built_in and function_key(node) in self.calls:
            raise Error("a function cannot be recursive")
        if len(inputs) > len(function.input):
            raise Error(f"takes at most {len(function.input)} inputs, not {len(inputs)}")
        given = {name: x for name, x in zip(function.input, inputs, strict=False) if x is not None}
        body = Scope(
            self.walk,
            opsets_of(function.opset_import, self.opsets),
            ChainMap(dict(given)),
            {**defaults, **{attribute.name: attribute for attribute in node.attribute}},
            self.walk.place,
            is_built_in,
            self.depth + 1,
            frozenset(function.input) - set(given),
            (*self.calls, function_key(node)),
        )
        used = [formal for formal, actual in zip(function.output, node.output, strict=False) if actual]
        results = dict(zip(used, body._run(function.node, used), strict=True))
        return [results.get(name) for name in function.output]


def _output_count(node: NodeProto, schema: Schema | None) -> int:
    """An empty name at the end leaves an optional output out, but still takes its share of a Split."""
    if schema and schema.has_variadic_output:
        return len(node.output)
    return max((position + 1 for position, name in enumerate(node.output) if name), default=1)


class Subgraph(NamedTuple):
    """A graph attribute, with the values around its node. Calling it imports its nodes anew."""

    graph: GraphProto
    scope: Scope

    def __repr__(self) -> str:
        return "a graph"

    def __call__(self, *inputs: Value) -> list[Value]:
        names = [value.name for value in self.graph.input]
        if len(names) != len(inputs):
            raise Error(f"its subgraph takes {len(names)} inputs and is given {len(inputs)}")
        return self.scope.run_graph(self.graph, dict(zip(names, inputs, strict=True)))
