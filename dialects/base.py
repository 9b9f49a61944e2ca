"""The base of twc's ops: declared operands and settings, one syntax, and errors that name the place.

    %r = tensor.reduce(%x, combiner = "add", axes = [1]) : tensor<4xf32>
    tile.for(%start, %stop, step = 16) (%i: i64) { ... }

These ops are plain xDSL operations rather than IRDL ones, which are several times slower to define, build
and verify.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, NoTerminator
from xdsl.utils.exceptions import DiagnosticException, VerifyException

from twc.dialects.errors import Error
from twc.dialects.literals import LiteralAttr, fits, parse_literal, print_literal
from twc.dialects.locations import broken_rule

_T = TypeVar("_T")
_REQUIRED: Any = object()


class Setting(Generic[_T]):
    """A literal property of an op, read and written as a Python value: `axes = Setting(tuple[int, ...])`."""

    @overload
    def __init__(self, hint: type[_T], default: _T = ...) -> None: ...
    @overload
    def __init__(self, hint: Any, default: Any = ...) -> None: ...
    def __init__(self, hint: Any, default: Any = _REQUIRED) -> None:
        self.hint = hint
        self.default = default
        self.name = ""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @property
    def required(self) -> bool:
        return self.default is _REQUIRED

    def is_default(self, value: Any) -> bool:
        return type(value) is type(self.default) and value == self.default

    def __get__(self, op: Any, owner: type | None = None) -> _T:
        if op is None:
            return self  # pyright: ignore[reportReturnType]
        attribute = op.properties.get(self.name)
        return self.default if attribute is None else attribute.data

    def __set__(self, op: Any, value: _T) -> None:
        if self.is_default(value):
            op.properties.pop(self.name, None)
        else:
            op.properties[self.name] = LiteralAttr(value)


class Operand:
    """Names the operand at a position."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __get__(self, op: Any, owner: type | None = None) -> SSAValue:
        return self if op is None else op.operands[self.index]  # pyright: ignore[reportReturnType]


class Operands:
    """Names all the operands from a position on, however many."""

    def __init__(self, start: int) -> None:
        self.start = start

    def __get__(self, op: Any, owner: type | None = None) -> tuple[SSAValue, ...]:
        return self if op is None else tuple(op.operands)[self.start :]  # pyright: ignore[reportReturnType]


def require(condition: object, message: str) -> None:
    """One verifier rule."""
    if not condition:
        raise Error(message)


class Op(Operation):
    """Subclasses set `name`, declare their operands and settings, and put their rules in `check`."""

    traits = traits_def()
    result_count: ClassVar[int | None] = 1
    """None for any number."""
    region_count: ClassVar[int] = 0
    operand_count: ClassVar[int] = 0
    variadic: ClassVar[bool] = False
    declared_settings: ClassVar[dict[str, Setting[Any]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.declared_settings = dict(cls.declared_settings)
        for name, member in list(vars(cls).items()):
            if isinstance(member, Setting):
                cls.declared_settings[name] = member
            elif isinstance(member, Operand):
                cls.operand_count = max(cls.operand_count, member.index + 1)
            elif isinstance(member, Operands):
                cls.variadic = True

    @classmethod
    def build(
        cls,
        operands: Sequence[SSAValue] = (),
        result_types: Sequence[Attribute] = (),
        *,
        blocks: Sequence[Block] = (),
        location: LocationAttr | None = None,
        **settings: Any,
    ) -> Self:
        declared = cls.declared_settings
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties={k: LiteralAttr(v) for k, v in settings.items() if not declared[k].is_default(v)},
            regions=[Region(block) for block in blocks],
            location=location,
        )

    @property
    def result(self) -> OpResult:
        return self.results[0]

    @property
    def block(self) -> Block:
        """The block of the first region."""
        return self.regions[0].block

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.declared_settings}

    def check(self) -> None:
        """Raise an Error if the op breaks one of its own rules. Counts and setting types hold already."""

    def verify_(self) -> None:
        try:
            self._check_form()
            self.check()
        except Error as error:
            raise VerifyException(str(error)) from None

    def _check_form(self) -> None:
        count, expected = len(self.operands), self.operand_count
        if count < expected or (count > expected and not self.variadic):
            raise Error(f"takes {'at least ' if self.variadic else ''}{expected} operands, not {count}")
        if self.result_count not in (None, len(self.results)):
            raise Error(f"has {self.result_count} results, not {len(self.results)}")
        if len(self.regions) != self.region_count or any(len(r.blocks) != 1 for r in self.regions):
            raise Error(f"has {self.region_count} regions of one block each")
        for name, attribute in self.properties.items():
            if name not in self.declared_settings:
                raise Error(f"has no setting '{name}'")
            if not (
                isinstance(attribute, LiteralAttr) and fits(attribute.data, self.declared_settings[name].hint)
            ):
                raise Error(f"cannot take this value for '{name}'")
        for name, setting in self.declared_settings.items():
            if setting.required and name not in self.properties:
                raise Error(f"needs the setting '{name}'")

    def print(self, printer: Printer) -> None:
        with printer.in_parens():
            printer.print_list(self.operands, printer.print_ssa_value)
            separator = ", " if self.operands else ""
            for name in self.declared_settings:
                if name in self.properties:
                    printer.print_string(f"{separator}{name} = ")
                    print_literal(printer, getattr(self, name))
                    separator = ", "
        printer.print_op_attributes(self.attributes, print_keyword=True)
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

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands: list[SSAValue] = []
        properties: dict[str, Attribute] = {}

        def parse_argument() -> None:
            if (operand := parser.parse_optional_unresolved_operand()) is None:
                name = parser.parse_identifier(context_msg=": an operand or a setting")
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
        attributes = parser.parse_optional_attr_dict_with_keyword()
        result_types: list[Attribute] = []
        if parser.parse_optional_punctuation(":"):
            result_types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(
            operands=operands,
            result_types=result_types,
            properties=properties,
            attributes=attributes.data if attributes else {},
            regions=[parse_region() for _ in range(cls.region_count)],
        )


def verify(root: Operation) -> None:
    """Check every op. Unlike xDSL's `verify`, a failure gives one line, not a print of the module."""
    for op in root.walk(region_first=True):
        try:
            _check_terminators(op)
            op.verify_()
        except (DiagnosticException, Error) as error:
            raise broken_rule(op, error) from None


def _check_terminators(op: Operation) -> None:
    if op.next_op is not None and op.has_trait(IsTerminator):
        raise Error("must be the last op of its block")
    if op.regions and not op.has_trait(NoTerminator):
        for block in (block for region in op.regions for block in region.blocks):
            if block.last_op is None or not block.last_op.has_trait(IsTerminator):
                raise Error("has a block that lacks its terminator")
