"""Reads ops in the generic syntax, and in the custom syntax of the dialects that the importer knows."""

import re
from collections.abc import Callable
from typing import Any

from twc.dialects.core.elements import BOOL, INT64
from twc.dialects.core.limits import MAX_IR_NESTING
from twc.frontends.linalg.text.attributes import ALIAS, NUMBER, SYMBOL, AttributeReader
from twc.frontends.linalg.text.records import DYNAMIC, Block, Op, Type
from twc.frontends.linalg.text.scanner import WORD

_VALUE = re.compile(r"%[\w$.-]+(?:#\d+)?")
_LABEL = re.compile(r"\^[\w$.-]+")
_COUNT = re.compile(r"\d{1,4}")
_RESOURCES_END = re.compile(r"#-}")
_SHORT_NAMES = {"module": "builtin.module", "return": "func.return", "call": "func.call"}
_ONE_BOOL, _INDEX = Type("i1", BOOL), Type("index", INT64)


class Reader(AttributeReader):
    def __init__(self, text: str, name: str) -> None:
        super().__init__(text, name)
        self.resources: dict[str, str] = {}
        self._depth = 0

    def file(self) -> Block:
        top = Block()
        while self.position < len(self.text):
            if self.take("{-#"):
                self._resources()
            elif alias := self.match(ALIAS):
                self.expect("=")
                self.aliases[alias] = self.attribute()
            else:
                top.ops.append(self._op())
        return top

    def _resources(self) -> None:
        while not self.match(_RESOURCES_END):
            section = self.word_or_string()
            self.expect(":")
            for owner, entries in self.listed("{}", lambda: self._entry(self._entries)):
                if (section, owner) == ("dialect_resources", "builtin"):
                    self.resources |= entries
            self.take(",")

    def _entry(self, value: Callable[[], Any]) -> tuple[str, Any]:
        key = self.word_or_string()
        self.expect(":")
        return key, value()

    def _entries(self) -> dict[str, Any]:
        return dict(self.listed("{}", lambda: self._entry(self.attribute)))

    # What all ops share

    def value(self) -> str:
        return self.need(_VALUE, "a value").removesuffix("#0")

    def values(self) -> list[str]:
        return self.separated(self.value) if self.sees("%") else []

    def _result_names(self) -> list[str]:
        name = self.value()
        count = int(self.need(_COUNT, "a count")) if self.take(":") else 1
        return [name, *(f"{name}#{index}" for index in range(1, count))]

    def _location(self) -> None:
        if self.take("loc"):
            self.bracketed()

    def argument(self) -> tuple[str, Type]:
        name = self.value()
        self.expect(":")
        type = self.type()
        self.dictionary()
        self._location()
        return name, type

    def block(self, arguments: list[tuple[str, Type]] | None = None) -> Block:
        self.expect("{")
        block, self._depth = Block(arguments or []), self._depth + 1
        if self._depth > MAX_IR_NESTING:
            self.refuse("nested too deeply")
        if self.match(_LABEL):
            block.arguments = self.listed("()", self.argument) if self.sees("(") else []
            self.expect(":")
        while not self.take("}"):
            if self.sees("^"):
                self.refuse("twc reads only regions of one block")
            block.ops.append(self._op())
        self._depth -= 1
        return block

    def _op(self) -> Op:
        op = Op("", line=self.line)
        if self.sees("%"):
            op.results = [name for names in self.separated(self._result_names) for name in names]
            self.expect("=")
        if self.sees('"'):
            op.name = self.string()
            self._generic(op)
        else:
            op.name = _SHORT_NAMES.get(name := self.need(WORD, "an op"), name)
            is_structured = op.name.startswith(("linalg.", "tm_tensor."))
            syntax = _SYNTAXES.get(op.name) or _SYNTAXES.get(op.name.partition(".")[2])
            (syntax or (_structured if is_structured else _scalar))(self, op)
        if len(op.types) != len(op.results) and op.results:
            self.refuse(f"{op.name} has {len(op.types)} results, and {len(op.results)} names for them")
        self._location()
        return op

    def _generic(self, op: Op) -> None:
        op.operands = self.listed("()", self.value)
        if self.take("<"):
            op.attributes = self.dictionary()
            self.expect(">")
        if self.sees("("):
            op.blocks = self.listed("()", self.block)
        op.attributes |= self.dictionary()
        self.expect(":")
        op.types = self.function_type()

    def mixed(self, op: Op) -> list[int]:
        """A list of numbers and values. The values join the op's operands."""

        def item() -> int:
            if self.sees("%"):
                op.operands.append(self.value())
                return DYNAMIC
            text = self.need(NUMBER, "a number or a value")
            return int(text) if text.lstrip("-").isdecimal() else self.refuse(f"{text} is not a whole number")

        return self.listed("[]", item)

    def ending(self, op: Op) -> None:
        """Attributes, and then types of which the last is the result's."""
        op.attributes |= self.dictionary()
        self.expect(":")
        types = self.function_type() if self.sees("(") else self.separated(self.type)
        types = types if op.name == "func.call" else types[:1] if op.name == "math.fpowi" else types[-1:]
        op.types = [self.type()] if self.take("to") or self.take("into") else types


# The custom syntaxes


def _module(r: Reader, op: Op) -> None:
    r.match(SYMBOL)
    op.attributes = r.dictionary() if r.take("attributes") else {}
    op.blocks = [r.block()]


def _function(r: Reader, op: Op) -> None:
    visibility = r.match(WORD) or "public"
    op.attributes = {"sym_visibility": visibility, "sym_name": r.attribute()}
    arguments = r.listed("()", lambda: r.argument() if r.sees("%") else ("", r.type()))
    if r.take("->"):
        r.result_types()
    if r.take("attributes"):
        r.dictionary()
    op.blocks = [r.block(arguments)] if r.sees("{") else []


def _global(r: Reader, op: Op) -> None:
    """Older releases of torch-mlir declare a seed in every model. An op that uses one is refused."""
    while r.match(WORD):
        pass
    r.need(SYMBOL, "a name")
    if r.sees("("):
        r.bracketed()
    r.ending(op)
    op.types = []


def _call(r: Reader, op: Op) -> None:
    op.attributes["callee"], op.operands = r.attribute(), r.listed("()", r.value)
    r.ending(op)


def _terminator(r: Reader, op: Op) -> None:
    op.operands = r.values()
    if op.operands:
        r.ending(op)
    op.types = []


def _assert(r: Reader, op: Op) -> None:
    op.operands = [r.value()]
    r.expect(",")
    op.attributes["msg"] = r.string()


def _constant(r: Reader, op: Op) -> None:
    r.dictionary()
    r.latest_type = Type("a constant without a type")
    op.attributes["value"] = value = r.attribute()
    op.types = [_ONE_BOOL if isinstance(value, bool) else r.latest_type]


def _scalar(r: Reader, op: Op) -> None:
    """Those of arith and math. Flags only allow shortcuts or name the usual rounding, so they are left out."""
    if predicate := r.match(WORD):
        op.attributes["predicate"] = predicate
        r.expect(",")
    op.operands = r.values()
    if r.take("to"):
        op.operands += r.listed("[]", r.value)
    while flag := r.match(WORD):
        if r.sees("<"):
            r.bracketed()
        elif flag not in ("exact", "nneg"):
            op.attributes["roundingmode"] = flag
    r.ending(op)
    if predicate or op.name.startswith("math.is"):
        op.types = [op.types[0]._replace(dtype=None if op.types[0].dtype is None else BOOL)]


def _structured(r: Reader, op: Op) -> None:
    groups: dict[str, list[str]] = {"ins": [], "outs": []}
    out_types: list[Type] = []
    while True:
        if r.match(_SHORT_BODY):
            op.attributes["payload"] = r.need(WORD, "an op"), r.dictionary()
            r.expect("}")
        elif r.sees("#") and not op.attributes:
            trait = r.attribute()
            op.attributes |= trait if isinstance(trait, dict) else r.refuse("a trait must be a dictionary")
        elif r.sees("{") and not _REGION.match(r.text, r.position):
            op.attributes |= r.dictionary()
        elif group := next(filter(r.take, groups), None):
            r.expect("(")
            groups[group] = r.values()
            out_types = r.separated(r.type) if r.take(":") else []
            r.expect(")")
        elif setting := r.match(_SETTING):
            if setting == "attrs":
                r.expect("=")
            elif r.take("="):
                op.attributes[setting] = r.attribute()
            else:
                op.attributes[setting], *_ = r.listed("()", r.attribute) or r.fail("a number")
        else:
            break
    op.operands = groups["ins"] + groups["outs"]
    op.attributes["operandSegmentSizes"] = list(map(len, groups.values()))
    if r.sees("(") or r.sees("{"):
        op.blocks = [r.block(r.listed("()", r.argument) if r.sees("(") else None)]
    op.types = out_types
    if r.take("->"):
        op.types = r.result_types() if r.sees("(") else r.separated(r.type)


_SHORT_BODY = re.compile(r"\{(?=\s*(?:arith|math)\.\w+\s*[{}])")
_REGION = re.compile(r"\{(?:\s|//[^\n]*\n)*[\^%]")
_SETTING = re.compile(r"(?:attrs|dimensions?|inclusive|indexing_maps|kind|permutation|unique_indices)\b")


def _pack(r: Reader, op: Op) -> None:
    source = r.value()
    if r.take("padding_value"):
        op.operands = [name for name, _ in r.listed("()", r.argument)]
    while (key := r.need(WORD, "'into'")) != "into":
        r.expect("=")
        op.attributes[f"static_{key}" if key == "inner_tiles" else key] = r.mixed(op)
    op.operands[:0] = source, r.value()
    r.ending(op)
    r.expect("->")
    op.types = [r.type()]


def _index(r: Reader, op: Op) -> None:
    op.attributes["dim"] = int(r.need(_COUNT, "a number"))
    r.ending(op)


def _empty(r: Reader, op: Op) -> None:
    op.operands = r.listed("()", r.value)
    r.ending(op)


def _dim(r: Reader, op: Op) -> None:
    r.dictionary()
    _scalar(r, op)
    op.types = [_INDEX]


def _extract(r: Reader, op: Op) -> None:
    op.operands = [r.value(), *r.listed("[]", r.value)]
    r.ending(op)
    op.types = [op.types[0]._replace(shape=())]


def _insert(r: Reader, op: Op) -> None:
    op.operands = [r.value()]
    r.expect("into")
    op.operands += [r.value(), *r.listed("[]", r.value)]
    r.ending(op)


def _splat(r: Reader, op: Op) -> None:
    op.operands = [r.value(), *(r.listed("[]", r.value) if r.sees("[") else ())]
    r.ending(op)


def _reassociation(r: Reader, op: Op) -> None:
    op.operands, op.attributes["reassociation"] = [r.value()], r.attribute()
    if r.take("output_shape"):
        op.attributes["static_output_shape"] = r.mixed(op)
    r.ending(op)


def _reshape(r: Reader, op: Op) -> None:
    op.operands = [r.value(), *r.listed("()", r.value)]
    r.ending(op)


def _slice(r: Reader, op: Op) -> None:
    op.operands = [r.value()]
    if r.take("into"):
        op.operands.append(r.value())
    op.attributes = {f"static_{name}": r.mixed(op) for name in ("offsets", "sizes", "strides")}
    r.ending(op)


def _pad(r: Reader, op: Op) -> None:
    op.operands = [r.value()]
    r.take("nofold")
    for end in ("low", "high"):
        r.expect(end)
        op.attributes[f"static_{end}"] = r.mixed(op)
    op.blocks = [r.block()]
    r.ending(op)


def _generate(r: Reader, op: Op) -> None:
    op.operands, op.blocks = r.values(), [r.block()]
    r.ending(op)


def _concat(r: Reader, op: Op) -> None:
    r.expect("dim")
    r.expect("(")
    op.attributes["dim"] = r.attribute()
    r.expect(")")
    _scalar(r, op)


def _affine(r: Reader, op: Op) -> None:
    op.attributes["map"], op.operands = r.attribute(), r.listed("()", r.value)
    op.operands += r.listed("[]", r.value) if r.sees("[") else []
    op.types = [_INDEX]


_SYNTAXES: dict[str, Callable[[Reader, Op], None]] = {
    "builtin.module": _module,
    "func.func": _function,
    "func.call": _call,
    "ml_program.global": _global,
    "cf.assert": _assert,
    "arith.constant": _constant,
    "linalg.index": _index,
    "tensor.empty": _empty,
    "tensor.dim": _dim,
    "tensor.extract": _extract,
    "tensor.insert": _insert,
    "tensor.splat": _splat,
    "tensor.reshape": _reshape,
    "tensor.pad": _pad,
    "tensor.generate": _generate,
    "tensor.concat": _concat,
    **dict.fromkeys(("linalg.pack", "linalg.unpack"), _pack),
    **dict.fromkeys(("return", "yield"), _terminator),
    **dict.fromkeys(("tensor.expand_shape", "tensor.collapse_shape"), _reassociation),
    **dict.fromkeys(("tensor.extract_slice", "tensor.insert_slice"), _slice),
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), _affine),
}
