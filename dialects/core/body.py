"""The scalar body of a structured op: straight-line elementwise operations on one element of each input.

It is an immutable value rather than a region, so that fusing bodies and finding equal kernels is cheap.

    Body(x0: f32, x1: i8) {t2 = convert(x1) : f32, t3 = 0.5 : f32, t4 = fma(x0, t2, t3)}
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeVar

import numpy as np
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from twc.dialects.core.elements import SHORT_NAMES, Array, DType, Number
from twc.dialects.core.errors import Error
from twc.dialects.core.literals import parse_literal, record
from twc.dialects.core.memo import cached_property, hashed_once
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.steps import replay
from twc.dialects.core.values import as_array, format_element

_T = TypeVar("_T")


class Step(NamedTuple):
    operation: str
    """A name in OPERATIONS, or "constant"."""
    operands: tuple[int, ...]
    """Positions among the body's values: its inputs, then its steps."""
    dtype: DType
    bits: bytes = b""
    """A constant's value, as bytes so that -0.0 and NaN compare as they should."""

    @property
    def constant(self) -> Array:
        return np.frombuffer(self.bits, self.dtype).reshape(())


@record
@hashed_once
@dataclass(frozen=True)
class Body:
    """Its result is its last value, so a body without steps passes its last input on."""

    inputs: tuple[DType, ...]
    steps: tuple[Step, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.steps[-1].dtype if self.steps else self.inputs[-1]

    @property
    def used_inputs(self) -> set[int]:
        used = {operand for step in self.steps for operand in step.operands}
        return {i for i in used if i < len(self.inputs)} if self.steps else {len(self.inputs) - 1}

    @cached_property
    def can_trap(self) -> bool:
        """Whether it divides integers by something that may be zero."""
        steps = list(enumerate(self.steps, len(self.inputs)))
        never_zero = {at for at, step in steps if not step.operands and any(step.bits)}
        return any(
            OPERATIONS[step.operation].traps_on_integers and step.operands[1] not in never_zero
            for step in self.steps
            if step.operands and step.dtype.kind in "iu"
        )

    def replay(self, inputs: Sequence[_T], run_step: Callable[[Step, list[_T]], _T]) -> _T:
        """Run the steps on values of any kind: arrays, Scalar Lang values, another body's positions."""
        return replay(self.steps, inputs, run_step)

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        def run_step(step: Step, operands: list[Array]) -> Array:
            return OPERATIONS[step.operation].evaluate(operands, step.dtype) if operands else step.constant

        return self.replay(inputs, run_step)

    def _name(self, position: int) -> str:
        return f"{'x' if position < len(self.inputs) else 't'}{position}"

    def _format(self, step: Step) -> str:
        if not step.operands:
            return f"{format_element(step.constant.flat[0])} : {SHORT_NAMES[step.dtype]}"
        call = f"{step.operation}({', '.join(map(self._name, step.operands))})"
        return f"{call} : {SHORT_NAMES[step.dtype]}" if OPERATIONS[step.operation].result == "given" else call

    def print_literal(self, printer: Printer) -> None:
        inputs = (f"x{i}: {SHORT_NAMES[dtype]}" for i, dtype in enumerate(self.inputs))
        steps = (f"t{i} = {self._format(step)}" for i, step in enumerate(self.steps, len(self.inputs)))
        printer.print_string(f"({', '.join(inputs)}) {{{', '.join(steps)}}}")

    @classmethod
    def parse_literal(cls, parser: AttrParser) -> Self:
        start = parser.pos
        try:
            return cls(*_BodyParser(parser).parse())
        except (Error, ValueError, OverflowError) as error:
            parser.raise_error(str(error), start, parser.pos)


class _BodyParser:
    def __init__(self, parser: AttrParser) -> None:
        self.parser = parser
        self.positions: dict[str, int] = {}
        self.dtypes: list[DType] = []

    def parse(self) -> tuple[tuple[DType, ...], tuple[Step, ...]]:
        inputs = self.parser.parse_comma_separated_list(self.parser.Delimiter.PAREN, self._input)
        steps = self.parser.parse_comma_separated_list(self.parser.Delimiter.BRACES, self._step)
        if not self.dtypes:
            raise Error("a body needs a value")
        return tuple(inputs), tuple(steps)

    def _define(self, name: str, dtype: DType) -> DType:
        self.positions[name] = len(self.dtypes)
        self.dtypes.append(dtype)
        return dtype

    def _type(self) -> DType:
        self.parser.parse_punctuation(":")
        if not isinstance(dtype := parse_literal(self.parser), np.dtype):
            raise Error("expected an element type")
        return dtype

    def _input(self) -> DType:
        return self._define(self.parser.parse_identifier(), self._type())

    def _operand(self) -> int:
        if (name := self.parser.parse_identifier()) not in self.positions:
            raise Error(f"'{name}' is not defined")
        return self.positions[name]

    def _step(self) -> Step:
        name = self.parser.parse_identifier()
        self.parser.parse_punctuation("=")
        if word := self.parser.parse_optional_keyword_in(OPERATIONS):
            operation = OPERATIONS[word]
            operands = self.parser.parse_comma_separated_list(self.parser.Delimiter.PAREN, self._operand)
            given = self._type() if operation.result == "given" else None
            step = Step(
                word, tuple(operands), operation.result_type([self.dtypes[i] for i in operands], given)
            )
        elif isinstance(number := parse_literal(self.parser), int | float):
            dtype = self._type()
            step = Step("constant", (), dtype, as_array((number,), dtype).tobytes())
        else:
            raise Error("expected an operation or a number")
        self._define(name, step.dtype)
        return step


class BodyBuilder:
    """Builds a Body from the positions that its methods return; input `i` is position `i`.

    Equal steps are shared, and those that the result does not need are dropped.
    """

    def __init__(self, inputs: Sequence[DType]) -> None:
        self.inputs = tuple(inputs)
        self.dtypes = list(inputs)
        self._positions: dict[Step, int] = {}

    def add(self, step: Step) -> int:
        if step not in self._positions:
            self._positions[step] = len(self.dtypes)
            self.dtypes.append(step.dtype)
        return self._positions[step]

    def constant(self, value: Number | Array, dtype: DType) -> int:
        return self.add(Step("constant", (), dtype, np.asarray(value, dtype).tobytes()))

    def apply(self, operation: str, *operands: int, dtype: DType | None = None) -> int:
        if operation == "convert" and self.dtypes[operands[0]] == dtype:
            return operands[0]
        result = OPERATIONS[operation].result_type([self.dtypes[i] for i in operands], dtype)
        return self.add(Step(operation, operands, result))

    def inline(self, body: Body, inputs: Sequence[int]) -> int:
        return body.replay(inputs, lambda step, operands: self.add(step._replace(operands=tuple(operands))))

    def finish(self, result: int) -> Body:
        count = len(self.inputs)
        if result < count:
            same = Step("convert", (result,), self.dtypes[result])
            return Body(self.inputs, () if result == count - 1 else (same,))
        needed = {result}
        for step, position in reversed(self._positions.items()):
            if position in needed:
                needed.update(step.operands)
        kept = [(step, position) for step, position in self._positions.items() if position in needed]
        moved = {i: i for i in range(count)} | {position: i for i, (_, position) in enumerate(kept, count)}
        steps = (step._replace(operands=tuple(moved[i] for i in step.operands)) for step, _ in kept)
        return Body(self.inputs, tuple(steps))
