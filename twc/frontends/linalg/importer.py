"""From the text of upstream MLIR to tensor IR."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.limits import MAX_OPS, MAX_TENSOR_NESTING
from twc.dialects.core.locations import line_location
from twc.dialects.core.sizes import Dim, dims_in, may_equal, substituted
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, at, build_module, with_checks
from twc.frontends.linalg import operators  # noqa: F401 (it fills the table)
from twc.frontends.linalg.conversion.body import Values
from twc.frontends.linalg.conversion.registry import CONVERTERS, Call
from twc.frontends.linalg.conversion.space import TwoSizesError
from twc.frontends.linalg.text.attributes import Resource, from_bytes
from twc.frontends.linalg.text.detection import op_names
from twc.frontends.linalg.text.reader import Reader
from twc.frontends.linalg.text.records import Block, Op, Type
from twc.support.arguments import UnknownShapeError, as_sizes

_STRUCTURE = ("builtin.module", "func.func", "func.call", "arith.constant", "ml_program.global")
_TERMINATORS = ("func.return", "linalg.yield", "tensor.yield", "tm_tensor.yield")
_MOST_LISTED, _MOST_LINES = 100, 5
_MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    StopIteration,
    ArithmeticError,
    NotImplementedError,
)
"""Nothing has verified the file, so an op with the wrong operands or attributes shows as one of these."""
_ALIGNMENT_DIGITS = len("0x04000000")


def import_text(text: str, name: str, shapes: Mapping[str, Any] | None = None) -> ModuleOp:
    """The entry function as a module of named tensor ops, each located at its line of the file `name`."""
    _refuse(name, [each for each in op_names(text) if not _is_known(each[0])])
    reader = Reader(text, name)
    try:
        top = reader.file()
    except RecursionError:
        reader.refuse("nested too deeply")
    _refuse(name, [(what, op.line) for op in top.walk() for what in _lacked(op)])
    same: dict[str, int] = {}
    while True:
        entry = (walk := _Walk(top, name, reader.resources)).entry()
        with at(line_location(name, entry.line)):
            inputs = _placeholders(entry.blocks[0], shapes or {}, same)
        try:
            outputs = with_checks(partial(walk.call, entry, inputs))
            break
        except TwoSizesError as error:  # the text has no names for sizes, so only its ops tell which are one
            kept, dropped = sorted(error.sizes, key=lambda size: (isinstance(size, Dim), str(size)))
            if not isinstance(dropped, Dim) or dropped in dims_in(kept):
                raise
            same = {x: substituted(size, {dropped.name: kept}) for x, size in same.items()} | {
                dropped.name: kept
            }
    if not outputs:
        raise Error(f"{name}:{entry.line}: the function has no results")
    return build_module(outputs, inputs)


def _is_known(name: str) -> bool:
    return name in CONVERTERS or name in _STRUCTURE or name in _TERMINATORS


def _lacked(op: Op) -> list[str]:
    types = [*op.types, *(type for block in op.blocks for _, type in block.arguments)]
    lacked = [f"the type {x.text}" for x in types if x.dtype is None or x.text.startswith("vector")]
    return [op.name] * (not _is_known(op.name)) + lacked


def _refuse(name: str, lacked: Sequence[tuple[str, int]]) -> None:
    lines: dict[str, dict[int, None]] = {}
    for what, line in lacked:
        lines.setdefault(what, {})[line] = None

    def listed(what: str) -> str:
        shown, more = list(lines[what])[:_MOST_LINES], len(lines[what]) - _MOST_LINES
        return f"\n  {what[:100]}: line{'s' * (len(shown) > 1)} {', '.join(map(str, shown))}" + (
            f" and {more} more" * (more > 0)
        )

    if lines:
        advice = "\ntwc reads upstream MLIR as linalg on tensors: lower other dialects to that first"
        others = any(what.startswith(("torch.", "tosa.", "stablehlo.")) for what in lines)
        everything = "".join(map(listed, list(lines)[:_MOST_LISTED]))
        raise UnsupportedError(f"{name} uses what twc does not support:{everything}{advice * others}")


def _placeholders(block: Block, shapes: Mapping[str, Any], same: Mapping[str, int]) -> list[Tensor]:
    names = [name[1:] for name in block.names]
    for name in shapes:
        if name not in names:
            raise UnknownShapeError(name, names)
    inputs: list[Tensor] = []
    for name, (_, type) in zip(names, block.arguments, strict=True):
        if name not in shapes and None in type.shape:
            example = ",".join(str(size or "N") for size in type.shape)
            raise Error(
                f"the input {name!r} is a {type.text}: give its sizes, as in --shape {name}={example}"
            )
        shape: Any = as_sizes(name, shapes[name]) if name in shapes else type.shape
        if len(shape) != len(type.shape) or any(
            a not in (None, b) for a, b in zip(type.shape, shape, strict=True)
        ):
            raise Error(f"the input {name!r} is a {type.text}, which {list(shape)} does not fit")
        inputs.append(twct.Placeholder(substituted(shape, same), dtype=type.dtype, name=name))
    return inputs


class _Walk:
    def __init__(self, top: Block, name: str, resources: Mapping[str, str]) -> None:
        self.values: Values = {}
        self._name, self._resources, self._depth, self._count = name, resources, 0, 0
        self._used = {operand for op in top.walk() for operand in op.operands}
        functions = (op for op in top.walk() if op.name == "func.func" and op.blocks and op.blocks[0].ops)
        self._called = {str(op.attributes.get("callee")) for op in top.walk() if op.name == "func.call"}
        self._functions = {str(op.attributes.get("sym_name")): op for op in functions}

    def entry(self) -> Op:
        public = [x for x, op in self._functions.items() if op.attributes.get("sym_visibility") != "private"]
        entries = ["main"] if "main" in public else [x for x in public if x not in self._called]
        if len(entries) != 1:
            found = ", ".join(f"@{x}" for x in entries) or "none"
            raise Error(
                f"{self._name} needs a function @main, or only one public function that no other calls; "
                f"it has {found}"
            )
        return self._functions[entries[0]]

    def is_used(self, name: str) -> bool:
        return name in self._used

    def call(self, function: Op, arguments: Sequence[Tensor]) -> list[Tensor]:
        *ops, end = (block := function.blocks[0]).ops
        if end.name != "func.return" or self._depth > MAX_TENSOR_NESTING:
            problem = "must end in a return" if end.name != "func.return" else "is called too deeply"
            raise Error(f"{self._name}:{function.line}: the function {problem}")
        values = dict(zip(block.names, arguments, strict=True))
        self._depth += 1
        self.run(ops, ChainMap(values) if isinstance(self.values, ChainMap) else values)
        self._depth -= 1
        return self._operands(end, values)

    def run(self, ops: Iterable[Op], values: Values) -> None:
        outer, self.values = self.values, values
        for op in ops:
            operands, self._count = self._operands(op, values), self._count + 1
            if self._count > MAX_OPS:
                raise Error(f"{self._name}: a module has at most {MAX_OPS:,} ops")
            is_inside = isinstance(values, ChainMap)  # a region's ops go by the line of the op around them
            try:
                with nullcontext() if is_inside else at(line_location(self._name, op.line)):
                    results = self._convert(op, operands)
                for x, type in zip(results, op.types, strict=True):
                    _check_type(x, type, is_inside)
            except Error as error:
                if not str(error).startswith(f"{self._name}:"):
                    error.args = (f"{self._name}:{op.line}: {op.name}: {error}",)
                raise
            except _MALFORMED as error:
                problem = f"it lacks {error}" if isinstance(error, KeyError) else "it is not well formed"
                raise Error(f"{self._name}:{op.line}: {op.name}: {problem}") from error
            values.update(zip(op.results, results, strict=False))
        self.values = outer

    def _operands(self, op: Op, values: Values) -> list[Tensor]:
        for name in op.operands:
            if name not in values:
                raise Error(f"{self._name}:{op.line}: {name} is not defined")
        return [values[name] for name in op.operands]

    def _convert(self, op: Op, operands: list[Tensor]) -> Sequence[Tensor]:
        if op.name == "func.call":
            if (callee := op.attributes["callee"]) not in self._functions:
                raise UnsupportedError(f"the function @{callee} has no body here")
            return self.call(self._functions[callee], operands)
        if op.name == "arith.constant":
            return [self._constant(op.attributes["value"], op.types[0])]
        results = CONVERTERS[op.name](Call(op, self), *operands)
        return [results] if isinstance(results, Tensor) else results

    def _constant(self, value: Any, type: Type) -> Tensor:
        if isinstance(value, Resource):
            if value.key not in self._resources:
                raise Error(
                    f"the file does not hold the resource {value.key}: write it without eliding constants"
                )
            try:
                value = from_bytes(bytes.fromhex(self._resources[value.key][_ALIGNMENT_DIGITS:]), type)
            except ValueError as error:
                raise Error(f"the resource {value.key}: {error}") from None
        shape: Any = type.shape
        return twct.broadcast_to(twct.constant(np.asarray(value), copy=False), shape)


def _check_type(x: Tensor, type: Type, is_inside: bool) -> None:
    """Inside a region, a scalar has an axis for each loop."""
    pairs = zip(x.shape, type.shape, strict=False)
    fits = x.ndim == len(type.shape) and all(b is None or may_equal(a, b) for a, b in pairs)
    if x.dtype != type.dtype or not (fits or (is_inside and not type.shape)):
        raise Error(f"it gives {x.form}, which is not the {type.text or type.dtype} that it declares")
