"""What twc's IRDL ops share: properties that hold Python values, one syntax, and errors that name the place.

%r = tensor.reduce(%x, combiner = "add", axes = [1]) : tensor<4xf32>
tile.for(%start, %stop, step = 16) (%i: i64) { ... }
"""

import re
from abc import ABCMeta
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from types import ModuleType
from typing import Any, ClassVar, Generic, Self, TypeVar, cast, overload

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, Region, SSAValue, SSAValues, Use
from xdsl.irdl import (
    AttrConstraint,
    BeforeVariadicSingleAccessor,
    IRDLOperation,
    UniqueVariadicAccessor,
    VarIRConstruct,
    VerificationContext,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator, OpTrait
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from twc.dialects.core.errors import Error, did_you_mean
from twc.dialects.core.literals import LiteralAttr, fits, parse_literal, print_literal
from twc.dialects.core.locations import broken_rule

_T = TypeVar("_T")
_Op = TypeVar("_Op", bound="Op")
_REQUIRED: Any = object()
_FIELDS = {VarIRConstruct.OPERAND: "_operands", VarIRConstruct.RESULT: "results"}
_FLAT = {OpResult, BlockArgument, Region}
# Tells a dictionary of attributes from a region, which begins with a brace too.
_ATTRIBUTES = re.compile(r'\{\s*(?:"[^"]*"|(?P<name>[A-Za-z_][\w.$]*))\s*[=,}]')


class BrokenRule(Error, VerifyException):
    """A failed verifier rule. It is both xDSL's exception for that and a twc.Error."""


def require(condition: object, message: str) -> None:
    """State one verifier rule: fail with `message` unless the condition holds."""
    if not condition:
        raise BrokenRule(message)


@dataclass(frozen=True)
class LiteralOf(AttrConstraint[LiteralAttr]):
    """The constraint on the property `name`: it holds a literal of the Python type `hint`."""

    name: str
    hint: Any

    def verify(self, attr: Attribute, constraint_context: VerificationContext) -> None:
        holds = isinstance(attr, LiteralAttr) and fits(attr.data, self.hint)
        require(holds, f"cannot take this value for '{self.name}'")

    def mapping_type_vars(self, type_var_mapping: Any) -> Self:
        return self


class literal_def(property, Generic[_T]):
    """Defines an IRDL property that is read and written as a Python value: `axes = literal_def(tuple[int, ...])`.

    `op.axes` is then the tuple, and `op.axes_attr` the attribute. A value equal to the default is not stored.
    """

    @overload
    def __init__(self, hint: type[_T], default: _T = ...) -> None: ...
    @overload
    def __init__(self, hint: Any, default: Any = ...) -> None: ...
    def __init__(self, hint: Any, default: Any = _REQUIRED) -> None:
        self.hint, self.default, self.name = hint, default, ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        define = prop_def if self.required else opt_prop_def
        setattr(owner, f"{name}_attr", define(LiteralOf(name, self.hint), prop_name=name))

    @property
    def required(self) -> bool:
        return self.default is _REQUIRED

    def is_default(self, value: Any) -> bool:
        return type(value) is type(self.default) and value == self.default

    def __get__(self, op: Any, owner: type | None = None) -> _T:  # pyright: ignore[reportIncompatibleMethodOverride]
        if op is None:
            return self  # pyright: ignore[reportReturnType]
        attribute = op.properties.get(self.name)
        return self.default if attribute is None else attribute.data

    def __set__(self, op: Any, value: _T) -> None:
        if self.is_default(value):
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = LiteralAttr(value)


@cache
def literal_defs(kind: type[Operation]) -> dict[str, literal_def[Any]]:
    """An op's literal properties, in the order of their definition."""
    members = (item for cls in reversed(kind.__mro__) for item in vars(cls).items())
    return {name: member for name, member in members if isinstance(member, literal_def)}


@cache
def _traits_of_type(op: type, traits: frozenset[OpTrait], kind: type) -> list[Any]:
    """With the op in the key, a lookup never compares two sets of traits."""
    return [trait for trait in traits if isinstance(trait, kind)]


def _direct(accessor: BeforeVariadicSingleAccessor | UniqueVariadicAccessor) -> property:
    """What IRDL's accessor of named operands or results gives, in one call of Python code and not five."""
    values, item, index = attrgetter(_FIELDS[accessor.construct]), cast(Any, tuple).__getitem__, accessor.idx
    if isinstance(accessor, BeforeVariadicSingleAccessor):
        return property(lambda op: item(values(op), index))
    span = slice(index, index + 1 - accessor.num_defs or None)
    return property(lambda op: SSAValues(item(values(op), span)))


class _OpClass(ABCMeta):
    # No op has virtual subclasses, and looking for them makes `isinstance` several times as slow.
    __instancecheck__, __subclasscheck__ = type.__instancecheck__, type.__subclasscheck__

    def __setattr__(cls, name: str, value: Any) -> None:
        is_usual = type(value) in (BeforeVariadicSingleAccessor, UniqueVariadicAccessor)
        super().__setattr__(name, _direct(value) if is_usual and value.construct in _FIELDS else value)


class Op(IRDLOperation, metaclass=_OpClass):
    """An IRDL op with twc's syntax."""

    # By identity as in xDSL, but without a call of Python code.
    __eq__, __hash__ = object.__eq__, object.__hash__  # pyright: ignore[reportAssignmentType]

    def __post_init__(self) -> None:
        """Skip IRDL's search for default values to fill in, since `literal_def` stores none."""

    next_op = property(attrgetter("_next_op"))  # pyright: ignore[reportAssignmentType, reportIncompatibleMethodOverride]

    @classmethod
    def create(
        cls,
        *,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] = {},
        attributes: Mapping[str, Attribute] = {},
        location: LocationAttr | None = None,
        successors: Sequence[Block] = (),
        regions: Sequence[Region] = (),
    ) -> Self:
        """As xDSL's, in a third of the time: what is empty keeps the default of its class."""
        op = cls.__new__(cls)
        op.properties, op.attributes = dict(properties), dict(attributes)
        op.location = UNKNOWN_LOC if location is None else location
        op.parent = op._next_op = op._prev_op = None
        if operands := SSAValues(operands):
            op._operands = operands
            op._operand_uses = uses = tuple([Use(op, index) for index in range(len(operands))])
            for operand, use in zip(operands, uses, strict=True):
                operand.add_use(use)
        if result_types:
            op.results = SSAValues([OpResult(type, op, index) for index, type in enumerate(result_types)])
        if successors:
            op.successors = successors
        for region in regions:
            op.add_region(region)
        op.__post_init__()
        return op

    @classmethod
    def build(  # pyright: ignore[reportIncompatibleMethodOverride]
        cls,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        *,
        blocks: Sequence[Block] = (),
        location: LocationAttr | None = None,
        **named: Any,
    ) -> Self:
        """Besides IRDL's own keywords, it takes a location, a block for each region, and literals by name."""
        properties = dict(named.pop("properties", ()))
        for name, definition in literal_defs(cls).items() if named else ():
            if name in named and not definition.is_default(value := named.pop(name)):
                properties.setdefault(name, LiteralAttr(value))
        regions = named.pop("regions", None) or list(map(Region, blocks))
        # IRDL's builder also takes ops for their results and a list for each variadic, in twice the time.
        if _FLAT.issuperset(map(type, [*operands, *regions])) and list not in map(type, result_types):
            return cls.create(
                operands=operands,
                result_types=result_types,
                properties=properties,
                regions=regions,
                location=location,
                **named,
            )
        named.update(operands=operands, result_types=result_types, properties=properties, regions=regions)
        op = super().build(**named)
        op.location = location or op.location
        return op

    @classmethod
    def properties_of(cls, **literals: Any) -> Mapping[str, Attribute]:
        """For `create`. Many ops can share them."""
        return cls.build(**literals).properties

    # xDSL's passes ask each op for several traits, and its own lookups take most of their time.
    @classmethod
    def get_traits_of_type(cls, trait_type: type[Any]) -> list[Any]:
        return _traits_of_type(cls, cls.traits.traits, trait_type)

    @classmethod
    def has_trait(cls, trait: Any, *, value_if_unregistered: bool = True) -> bool:
        traits = cls.traits.traits
        return bool(_traits_of_type(cls, traits, trait)) if isinstance(trait, type) else trait in traits

    @property
    def block(self) -> Block:
        """The block of the first region."""
        return self.regions[0].block

    @property
    def literals(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in literal_defs(type(self))}

    def is_structurally_equivalent(self, other: Any, context: Any = None) -> bool:
        """xDSL's ignores result types, so `cse` would merge regions that convert to different types."""
        return super().is_structurally_equivalent(other, context) and self.result_types == other.result_types

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
            separator = ", " if self.operands else ""
            for name in literal_defs(type(self)):
                if name in self.properties:
                    printer.print_string(f"{separator}{name} = ")
                    print_literal(printer, getattr(self, name))
                    separator = ", "
        self.print_attributes(printer)
        if self.results:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        for region in self.regions:
            printer.print_string(" ")
            if region.block.args:
                with printer.in_parens():
                    printer.print_list(region.block.args, printer.print_block_argument)
                printer.print_string(" ")
            printer.print_region(region, print_entry_block_args=False, print_empty_block=False)

    def print_attributes(self, printer: Printer) -> None:
        """The word `attributes` goes first if the op has a region or one of twc's own annotations."""
        if self.attributes:
            keyword = bool(self.regions) or any(name.startswith("twc.") for name in self.attributes)
            printer.print_op_attributes(self.attributes, print_keyword=keyword)

    @classmethod
    def parse_attributes(cls, parser: Parser) -> dict[str, Attribute]:
        """Discardable attributes such as `{my.tag}`, if any follow, with or without the keyword."""
        start = parser.pos
        if not parser.parse_optional_keyword("attributes"):
            ahead = _ATTRIBUTES.match(parser.lexer.input.content, start)
            if ahead is None or ahead["name"] in (op.name for op in parser.ctx.loaded_ops):
                return {}
        attributes = parser.parse_optional_attr_dict()
        for name in attributes.keys() & literal_defs(cls):
            parser.raise_error(f"'{name}' is a property of {cls.name}, not an attribute", start, parser.pos)
        return attributes

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands: list[SSAValue] = []
        properties: dict[str, Attribute] = {}

        def parse_argument() -> None:
            if (operand := parser.parse_optional_unresolved_operand()) is None:
                start = parser.pos
                name = parser.parse_identifier(context_msg=": an operand or a property")
                if name not in literal_defs(cls):
                    parser.raise_error(no_such_property(cls, name), start, start + len(name))
                if name in properties:
                    parser.raise_error(f"'{name}' is set twice")
                parser.parse_punctuation("=")
                properties[name] = LiteralAttr(parse_literal(parser))
            elif operand.index < len(values := parser.ssa_values.get(operand.operand_name, ())):
                operands.append(values[operand.index])
            else:
                parser.raise_error(f"{operand.span.text} is not defined here", operand.span)

        def parse_region() -> Region:
            arguments = parser.parse_optional_comma_separated_list(
                parser.Delimiter.PAREN, parser.parse_argument
            )
            return parser.parse_region(arguments or [])

        parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_argument)
        attributes = cls.parse_attributes(parser)
        result_types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            result_types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        regions = [parse_region() for _ in cls.get_irdl_definition().regions]
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties=properties,
            attributes=attributes | cls.parse_attributes(parser),
            regions=regions,
        )


def define_op(base: type[_Op], class_name: str, name: str, summary: str, **members: Any) -> type[_Op]:
    """The op for one row of a table. As in a class body, members in capitals are class variables."""
    annotations = {key: ClassVar[Any] for key in members if key.isupper()}
    members |= {"name": name, "__doc__": summary, "__annotations__": annotations}
    return irdl_op_definition(cast(type[_Op], type(f"{class_name}Op", (base,), members)))


def ops_defined_in(*modules: ModuleType) -> list[type[Op]]:
    """The ops of these modules in the order of their definition, without base classes and imported ops."""
    return [
        x
        for module in modules
        for x in vars(module).values()
        if isinstance(x, type) and issubclass(x, Op) and x.__module__ == module.__name__ and "name" in vars(x)
    ]


def no_such_property(kind: type[IRDLOperation], name: str) -> str:
    return f"{kind.name} has no property '{name}'{did_you_mean(name, kind.get_irdl_definition().properties)}"


def verify(root: Operation) -> None:
    """Check every op. Unlike xDSL's `verify`, a failure gives one line, not a print of the module."""
    for op in root.walk(region_first=True):
        try:
            _check_terminators(op)
            op.verify_()
        except (DiagnosticException, Error) as error:
            raise broken_rule(op, " ".join(str(error).split())) from None


def _check_terminators(op: Operation) -> None:
    if op.next_op is not None and op.has_trait(IsTerminator):
        raise Error("must be the last op of its block")
    if op.regions and not op.has_trait(NoTerminator):
        for block in (block for region in op.regions for block in region.blocks):
            if block.last_op is None or not block.last_op.has_trait(IsTerminator):
                raise Error("has a block that lacks its terminator")
