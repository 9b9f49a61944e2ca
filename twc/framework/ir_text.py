"""Modules to text and back. Parsed IR is verified, and loses the trust that a compilation put in it."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path

from xdsl.dialects.builtin import FusedLoc, LocationAttr, ModuleOp, UnknownLoc
from xdsl.ir import Operation
from xdsl.irdl import IRDLOperation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error, did_you_mean
from twc.dialects.core.input_files import note_input
from twc.dialects.core.limits import MAX_OPS
from twc.dialects.core.locations import line_location
from twc.dialects.core.module import drop_proofs
from twc.dialects.core.op import no_such_property
from twc.framework.context import CompilerContext
from twc.framework.ir_constants import ConstantFiles, as_comments, stored_constants, write_constants
from twc.support.file_formats import Format
from twc.support.files import is_stream, write_atomically

_CONTEXT_WIDTH = 100
_OP_NAME = re.compile(r"(?<![!#\w])(?:func|tensor|tile|vec|scalar|opcode|sim)\.")


class IRSyntaxError(Error):
    """Text that is not IR."""


class _Parser(Parser):
    """Gives every op its line, unless it names another location, and suggests names for misspelled ones."""

    _position = 0
    _line = 1

    def parse_operation(self) -> Operation:
        source = self.lexer.input
        self._line += source.content.count("\n", self._position, self.pos)
        self._position, line = self.pos, self._line
        op = super().parse_operation()
        if isinstance(op.location, UnknownLoc):
            op.location = line_location(source.name, line)
        return op

    def _get_op_by_name(self, name: str) -> type[Operation]:
        if kind := self.ctx.get_optional_op(name, dialect_stack=self._parser_state.dialect_stack):
            return kind
        dialects = list(self.ctx.registered_dialect_names)
        ops = [op.name for each in dialects for op in self.ctx.get_dialect(each).operations]
        dialect, dot, _ = name.partition(".")
        if not dot:
            problem = f"there is no op '{name}'{did_you_mean(f'tensor.{name}', ops)}"
        elif dialect in dialects:
            problem = f"there is no op '{name}'{did_you_mean(name, ops)}"
        else:
            hint = did_you_mean(dialect, dialects, "; register your own with twc.register_dialect")
            problem = f"there is no dialect '{dialect}' for {name}{hint}"
        start = max(self.lexer.input.content.rfind(name, 0, self.pos), 0)
        self.raise_error(problem, start, start + len(name))

    def _parse_generic_operation(self, op_type: type[Operation]) -> Operation:
        start, op = self.pos, super()._parse_generic_operation(op_type)
        if isinstance(op, IRDLOperation):
            for name in op.properties.keys() - op.get_irdl_definition().properties.keys():
                self.raise_error(no_such_property(type(op), name), start)
        return op

    def parse_optional_str_literal(self) -> str | None:
        """xDSL prints a string that is not ASCII with escapes, and then reads that back as bytes."""
        if (data := self.parse_optional_bytes_literal()) is not None:
            return data.decode("utf-8")
        return super().parse_optional_str_literal()


class _LocationPrinter(Printer):
    """Prints the locations that are known. Fused ones are long and shared, so they go by an alias."""

    def __init__(self, stream: io.StringIO) -> None:
        super().__init__(stream)
        self.aliases: dict[int, tuple[str, LocationAttr]] = {}

    def print_op(self, op: Operation) -> None:
        super().print_op(op)
        if isinstance(op.location, FusedLoc):
            alias, _ = self.aliases.setdefault(id(op.location), (f"#loc{len(self.aliases)}", op.location))
            self.print_string(f" loc({alias})")
        elif not isinstance(op.location, UnknownLoc):
            self.print_string(" ")
            self.print_attribute(op.location)


def decode(data: bytes, name: str) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise IRSyntaxError(f"{name}:{line}: not UTF-8 text") from None


def read_text(path: str | os.PathLike[str]) -> str:
    note_input(path, "the model", saved_again_as=".mlir")
    try:
        return decode(Path(path).read_bytes(), os.fspath(path))
    except OSError as error:
        raise Error(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def parse_module(
    text: str,
    path: str | None = None,
    *,
    allow_unregistered: bool = False,
    implicit_module: bool = True,
    constants: Mapping[str, Array] | None = None,
) -> ModuleOp:
    """The module in the text of the file `path`, not yet verified."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    context = CompilerContext(ConstantFiles(text, path).find if constants is None else constants.get)
    context.allow_unregistered = allow_unregistered
    name, parser = path or "<text>", None
    if not text.strip():
        raise IRSyntaxError(f"{name}: the text is empty")
    if len(text) > 4 * MAX_OPS and len(_OP_NAME.findall(text)) > MAX_OPS:  # parsing them would take minutes
        raise Error(f"{name}: a module has at most {MAX_OPS:,} ops")
    try:
        parser = _Parser(context, text, name)
        module = parser.parse_module(implicit_module)
    except ParseError as error:
        # xDSL leaves a placeholder in this message.
        message = error.msg.replace("suffix identifier after {first_char}", "a name in ASCII")
        raise _syntax_error(text, name, error.span.start, message) from None
    except RecursionError:
        raise _syntax_error(text, name, parser.pos if parser else 0, "nested too deeply") from None
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # xDSL's constructors refuse bad text with exceptions of every kind
        reason = str(error).partition("\n")[0] or "not valid here"
        raise _syntax_error(text, name, parser.pos if parser else 0, reason) from None
    drop_proofs(module)
    return module


def _syntax_error(text: str, name: str, position: int, message: str) -> IRSyntaxError:
    start = text.rfind("\n", 0, position) + 1
    line, column = text.count("\n", 0, start) + 1, position - start
    skipped = max(0, column - _CONTEXT_WIDTH + 20)
    shown = text[start + skipped : start + skipped + _CONTEXT_WIDTH].partition("\n")[0].replace("\t", " ")
    return IRSyntaxError(f"{name}:{line}:{column + 1}: {message[:400]}\n{shown}\n{' ' * (column - skipped)}^")


def print_module(module: ModuleOp, *, locations: bool = False) -> str:
    stream = io.StringIO()
    printer = _LocationPrinter(stream) if locations else Printer(stream)
    printer.print_op(module)
    aliases = printer.aliases.values() if isinstance(printer, _LocationPrinter) else ()
    return "".join(f"{alias} = {location}\n" for alias, location in aliases) + stream.getvalue() + "\n"


def save_text(path: str | os.PathLike[str], text: str, modules: list[ModuleOp]) -> None:
    """Write the modules' text, and their large constants to a safetensors file beside it."""
    constants = {key: values for module in modules for key, values in stored_constants(module).items()}
    with write_atomically(path, Format.IR) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
        if is_stream(path):  # nothing lies beside it
            file.write(as_comments(constants).encode())
        elif constants:
            write_constants(path, constants)
