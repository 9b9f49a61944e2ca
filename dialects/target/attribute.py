"""The target that a module carries.

#twc.target<"npu16">
#twc.target<"npu16", matrix.rows = 32, instructions.requantize = []>
#twc.target<name = "host", cores = 2, vector.lanes = 16, ...>
"""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Data, Operation
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from twc.dialects.core.errors import Error, TargetError
from twc.dialects.core.literals import parse_literal, print_literal
from twc.dialects.core.module import drop_proofs
from twc.dialects.target.description import BUILT_IN, Target
from twc.dialects.target.keys import Table, assign, flatten

TARGET_KEY = "twc.target"


@irdl_attr_definition
class TargetAttr(Data[Target]):
    """A built-in target's name, keys with their values, or both. `[]` is a table with no keys."""

    name = "twc.target"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Target:
        def parse_key() -> tuple[str, Any]:
            path = parser.parse_identifier(context_msg=": a key of the target")
            parser.parse_punctuation("=")
            value = parse_literal(parser)
            return path, {} if type(value) is tuple and not value else value

        start = parser.pos
        with parser.in_angle_brackets():
            base = parser.parse_optional_str_literal()
            has_keys = base is None or parser.parse_optional_punctuation(",")
            keys = parser.parse_comma_separated_list(parser.Delimiter.NONE, parse_key) if has_keys else []
        try:
            if base is not None and base not in BUILT_IN:
                raise TargetError(f"'{base}' is not a built-in target: use one of {', '.join(BUILT_IN)}")
            if base is not None:
                return Target.load(base).replace(dict(keys))
            table: Table = {}
            for path, value in keys:
                assign(table, path, value)
            return Target.from_dict(table)
        except TargetError as error:
            parser.raise_error(str(error), start, parser.pos)

    def print_parameter(self, printer: Printer) -> None:
        def print_key(item: tuple[str, Any]) -> None:
            printer.print_string(f"{item[0]} = ")
            print_literal(printer, () if item[1] == {} else item[1])

        target = self.data
        with printer.in_angle_brackets():
            # "host" is spelled out, since it means another machine wherever the text is read.
            if target.name != "host" and target.name in BUILT_IN and target == Target.load(target.name):
                printer.print_string_literal(target.name)
            else:
                printer.print_list(flatten(target.to_dict()), print_key)


def get_target(op: Operation) -> Target:
    """The target of a module, or of the module that an op is in; host if it names none."""
    root = op.get_toplevel_object()
    attribute = root.attributes.get(TARGET_KEY) if isinstance(root, Operation) else None
    if attribute is None:
        return Target.load("host")
    if not isinstance(attribute, TargetAttr):
        raise Error(f'{TARGET_KEY} must be a target such as #twc.target<"npu16">')
    return attribute.data


def set_target(module: ModuleOp, target: Target) -> None:
    """What a compilation for another machine proved of the module's accesses no longer holds."""
    if TARGET_KEY in module.attributes and (old := get_target(module)) != target:
        _check_same_cores(module, old, target)
        drop_proofs(module)
    module.attributes[TARGET_KEY] = TargetAttr(target)


def _check_same_cores(module: ModuleOp, old: Target, new: Target) -> None:
    """On a timed target, opcodes have the number of cores built into each core's share of a loop."""
    if old.timed and not (new.timed and new.cores == old.cores):
        names = {op.name for op in module.walk()}
        if "opcode.core_id" in names and "opcode.core_count" not in names:
            raise TargetError(
                f"these opcodes share their work among exactly {old.cores} cores of a timed target: "
                "to change that, start from the scalar level or above"
            )
