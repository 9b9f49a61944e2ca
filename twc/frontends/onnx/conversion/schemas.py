"""What ONNX's schemas say of an operator: its attributes, its inputs' types and its body as a function."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.sizes import Size
from twc.dialects.tensor.builder import Tensor
from twc.frontends.onnx.conversion.values import EMPTY_OPTIONAL, SEQUENCE, Value, kind_of
from twc.frontends.onnx.model.loading import ELEMENT_TYPES

_BY_SCHEMA_NAME = {f"tensor({TensorProto.DataType.Name(c).lower()})": t for c, t in ELEMENT_TYPES.items()}

_Option = defs.OpSchema.FormalParameterOption

# Runtimes disagree on whether any other number sets these.
_FLAGS = frozenset({"allowzero", "ceil_mode", "keepdims", "largest", "noop_with_empty_axes"})


def _kinds(type_name: str) -> set[DType | str]:
    """What `kind_of` may give for a value of this type."""
    if type_name.startswith("optional("):
        return {EMPTY_OPTIONAL, *_kinds(type_name.removeprefix("optional(")[:-1])}
    if type_name.startswith("seq("):
        return {SEQUENCE}
    return {_BY_SCHEMA_NAME[type_name]} if type_name in _BY_SCHEMA_NAME else set()


def plain_value(attribute: AttributeProto) -> Any:
    """An attribute as Python numbers and strings; tensors and graphs stay protos."""
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.STRING:
        return value.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value


class Schema:
    """One version of an operator. It keeps Python copies, since each look into an OpSchema copies."""

    def __init__(self, schema: Any, opset: int) -> None:
        self.schema, self.opset = schema, opset
        attributes = schema.attributes
        self.attribute_types = {name: int(attribute.type) for name, attribute in attributes.items()}
        self.required = [name for name, attribute in attributes.items() if attribute.required]
        self.default_protos = {n: a.default_value for n, a in attributes.items() if a.default_value.type}
        self.defaults = {name: plain_value(proto) for name, proto in self.default_protos.items()}
        self.inputs = [
            (
                formal.name,
                formal.option == _Option.Optional,
                formal.type_str if formal.is_homogeneous else None,
                {kind for name in formal.types for kind in _kinds(name)},
            )
            for formal in schema.inputs
        ]
        self.input_counts = schema.min_input, schema.max_input
        self.output_counts = schema.min_output, schema.max_output
        self.has_variadic_output = any(formal.option == _Option.Variadic for formal in schema.outputs)
        self.is_function = schema.has_function or schema.has_context_dependent_function

    def check(self, node: NodeProto, inputs: Sequence[Value | None]) -> None:
        _check_count("inputs", len(inputs), *self.input_counts)
        _check_count("outputs", len(node.output), *self.output_counts)
        given = {attribute.name: attribute.type for attribute in node.attribute}
        for name, kind in given.items():
            if name not in self.attribute_types:
                raise Error(f"has no attribute {name!r} in opset {self.opset}")
            if kind != (expected := self.attribute_types[name]):
                raise Error(f"{name!r} must be of type {AttributeProto.AttributeType.Name(expected).lower()}")
        for attribute in node.attribute:
            if attribute.name in _FLAGS and attribute.i not in (0, 1):
                raise Error(f"{attribute.name!r} must be 0 or 1, not {attribute.i}")
        for name in self.required:
            if name not in given:
                raise Error(f"needs the attribute {name!r}")
        bound: dict[str, DType | str] = {}
        for position, value in enumerate(inputs):
            name, optional, variable, allowed = self.inputs[min(position, len(self.inputs) - 1)]
            if value is None:
                if not optional:
                    raise Error(f"needs the input {name!r}")
            elif (given_kind := kind_of(value)) not in allowed:
                raise Error(f"cannot take {given_kind} for {name!r} in opset {self.opset}")
            elif variable and bound.setdefault(variable, given_kind) != given_kind:
                raise Error(f"needs inputs of one type, not {bound[variable]} and {given_kind}")

    def function(self, node: NodeProto, inputs: Sequence[Value | None]) -> FunctionProto:
        """The body that the schema defines for this node."""
        schema = self.schema
        if schema.has_context_dependent_function:
            version = self._nearest(schema.context_dependent_function_opset_versions)
            types = [_type_proto(tensor).SerializeToString() for tensor in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            body = schema.get_function_with_opset_version(self._nearest(schema.function_opset_versions))
        if not body:
            raise UnsupportedError("ONNX defines no body for it with these inputs and attributes")
        return FunctionProto.FromString(body)

    def _nearest(self, versions: list[int]) -> int:
        return max((version for version in versions if version <= self.opset), default=min(versions))


def _check_count(what: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        expected = least if least == most else f"at least {least}" if count < least else f"at most {most}"
        raise Error(f"takes {expected} {what}, not {count}")


def _type_proto(tensor: Value | None) -> TypeProto:
    if not isinstance(tensor, Tensor):
        return TypeProto()
    shape = [str(size) if isinstance(size, Size) else size for size in tensor.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(tensor.dtype), shape)


@cache
def find_schema(domain: str, name: str, opset: int) -> Schema | None:
    known = isinstance(name, str) and isinstance(domain, str) and defs.has(name, opset, domain)
    return Schema(defs.get_schema(name, opset, domain), opset) if known else None


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def opsets_of(imports: Sequence[Any], inherited: Mapping[str, int]) -> dict[str, int]:
    opsets = {**inherited, **{standard_domain(entry.domain): entry.version for entry in imports}}
    if not all(0 <= version < 2**31 for version in opsets.values()):
        raise Error("the model imports an impossible opset version")
    return opsets
