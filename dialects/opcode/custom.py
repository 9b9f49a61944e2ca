"""Users' own instructions: what one means, and the opcode that it is. The engines use this, so no xDSL."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from twc.dialects.core.elements import (
    BY_SHORT_NAME,
    INT64,
    SHORT_NAMES,
    Array,
    DType,
    Number,
    is_float,
    is_integer,
    value_range,
)
from twc.dialects.core.errors import Error
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.steps import replay
from twc.dialects.opcode.instruction import Instruction, Opcode, Operand
from twc.dialects.opcode.instruction_set import FIRST_CUSTOM_CODE, OPCODES
from twc.dialects.target.description import Target
from twc.dialects.target.tables import InstructionCost

MOST_OPERANDS = 6
MOST_STEPS = 256
MOST_TABLE_ENTRIES = 1024
MOST_CYCLES = 1_000_000

_T = TypeVar("_T")


class Step(NamedTuple):
    operation: str
    """A primitive of OPERATIONS, "constant", or "lookup", which clamps its operand to an index of `values`."""
    operands: tuple[int, ...]
    """Positions among the instruction's values: its operands, then its steps."""
    dtype: np.dtype
    values: tuple[bool | int | float, ...] = ()

    @property
    def array(self) -> Array:
        with np.errstate(over="ignore"):
            return np.array(self.values, self.dtype)

    def runs(self, index_type: DType) -> list[tuple[int, Number]]:
        """Where each run of equal entries of a lookup starts, and its entry, as far as an index can reach."""
        entries = self.array[: int(value_range(index_type)[1]) + 1]
        return [
            (start, entry.item())
            for start, entry in enumerate(entries)
            if not start or entry.tobytes() != entries[start - 1].tobytes()
        ]

    def evaluate(self, operands: Sequence[Array]) -> Array:
        if self.operation == "constant":
            return self.array.reshape(())
        if self.operation == "lookup":
            last = min(len(self.values) - 1, value_range(operands[0].dtype)[1])
            return np.asarray(self.array[np.clip(operands[0], 0, last).astype(INT64)])
        return OPERATIONS[self.operation].evaluate(operands, self.dtype)

    def check(self, dtypes: Sequence[DType]) -> None:
        """Refuse an invalid step. `dtypes` are the types of the values before it."""
        if not all(0 <= position < len(dtypes) for position in self.operands):
            raise Error("a step can use only the values before it")
        operands = [dtypes[position] for position in self.operands]
        if self.operation == "constant":
            is_right = not operands and len(self.values) == 1
        elif self.operation == "lookup":
            is_right = (
                len(operands) == 1 and is_integer(operands[0]) and 0 < len(self.values) <= MOST_TABLE_ENTRIES
            )
        else:
            operation = OPERATIONS.get(self.operation)
            is_right = (
                operation
                and operation.primitive
                and operation.result_type(operands, self.dtype) == self.dtype
            )
        low, high = value_range(self.dtype)
        fit = is_float(self.dtype) or all(isinstance(x, int) and low <= x <= high for x in self.values)
        if not (is_right and fit):
            raise Error(
                f"'{self.operation}' with these operands and values is no step that gives {SHORT_NAMES[self.dtype]}"
            )


class Definition(NamedTuple):
    """An instruction for one choice of operand types. It works lane by lane, and gives its last step."""

    name: str
    unit: Literal["scalar", "vector"]
    inputs: tuple[np.dtype, ...]
    steps: tuple[Step, ...]
    cycles: int = 1
    """How long it holds its unit: on the vector unit, for each register of its widest operand."""
    latency: int | None = None
    """None means the usual latency of its unit."""

    # By spelling, which tells 0.0 from -0.0 and takes NaN for itself.
    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Definition) and repr(self) == repr(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.name, self.inputs))

    @property
    def dtypes(self) -> list[DType]:
        """The types of its inputs and steps, by position."""
        return [*self.inputs, *(step.dtype for step in self.steps)]

    @property
    def can_trap(self) -> bool:
        constants = {
            i
            for i, step in enumerate(self.steps, len(self.inputs))
            if step.operation == "constant" and step.values[0]
        }
        return any(
            step.operation in ("divide", "remainder")
            and is_integer(step.dtype)
            and step.operands[1] not in constants
            for step in self.steps
        )

    def replay(self, inputs: Sequence[_T], run_step: Callable[[Step, list[_T]], _T]) -> _T:
        """Run the steps on values of any kind: arrays, Scalar Lang values, registers."""
        return replay(self.steps, inputs, run_step)

    def evaluate(self, inputs: Sequence[Any]) -> Array:
        return self.replay([np.asarray(x) for x in inputs], Step.evaluate)

    def runs_on(self, target: Target, lanes: int) -> bool:
        return self.name in target.instructions and (lanes > 1) == (self.unit == "vector")

    def cost_on(self, target: Target) -> tuple[int, int]:
        """Its cycles and latency: those in the target file if it gives any, else its own."""
        cost = target.instructions.get(self.name, InstructionCost())
        usual = target.vector.latency if target.vector and self.unit == "vector" else 0
        latency = next(each for each in (cost.latency, self.latency, usual) if each is not None)
        return cost.cycles or self.cycles, latency

    def check(self) -> None:
        check_header(self.name, self.unit, len(self.inputs), self.cycles, self.latency)
        if not 0 < len(self.steps) <= MOST_STEPS:
            raise Error(f"it takes {len(self.steps)} steps, and an instruction takes from 1 to {MOST_STEPS}")
        dtypes = self.dtypes
        for position, step in enumerate(self.steps, len(self.inputs)):
            step.check(dtypes[:position])

    def to_json(self) -> dict[str, Any]:
        steps = [step._asdict() | {"dtype": SHORT_NAMES[step.dtype]} for step in self.steps]
        return self._asdict() | {"inputs": [SHORT_NAMES[dtype] for dtype in self.inputs], "steps": steps}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Definition":
        inputs = tuple(BY_SHORT_NAME[name] for name in fields["inputs"])
        steps = tuple(
            Step(
                step["operation"],
                tuple(step["operands"]),
                BY_SHORT_NAME[step["dtype"]],
                tuple(step["values"]),
            )
            for step in fields["steps"]
        )
        definition = Definition(
            fields["name"], fields["unit"], inputs, steps, fields["cycles"], fields["latency"]
        )
        definition.check()
        return definition


def check_header(name: object, unit: object, operands: int, cycles: object, latency: object) -> None:
    """The rules about all of a definition but its steps."""
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise Error("its name must be made of letters, digits and underscores")
    if taken := next((each for each in OPCODES if each.lower() == name.replace("_", "").lower()), None):
        raise Error(f"its name collides with the built-in opcode {taken}")
    if not isinstance(unit, str) or unit not in ("scalar", "vector"):
        raise Error(f'its unit must be "scalar" or "vector", not {unit!r}')
    if not 0 < operands <= MOST_OPERANDS:
        raise Error(f"it has {operands} operands, and an instruction has from 1 to {MOST_OPERANDS}")
    for key, value, least in (("cycles", cycles, 1), ("latency", 0 if latency is None else latency, 0)):
        if type(value) is not int or not least <= value <= MOST_CYCLES:
            raise Error(f"{key} must be a whole number from {least} to {MOST_CYCLES}, not {value!r}")


DEFINED: dict[str, tuple[Definition, ...]] = {}
"""What `twc.instruction` has defined in this process, by name, for each choice of types."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CustomOpcode(Opcode):
    """The opcode of a user's instruction. Its element type is that of its first source."""

    definition: Definition


@cache
def opcode_of(definition: Definition, code: int = FIRST_CUSTOM_CODE) -> CustomOpcode:
    sources = (Operand(f"x{i}", "source", "own", dtype=dtype) for i, dtype in enumerate(definition.inputs))
    return CustomOpcode(
        definition.name,
        code,
        (Operand("dst", "destination", "own", dtype=definition.steps[-1].dtype), *sources),
        lambda core, instruction, *operands: definition.evaluate(operands),
        "Defined by the program.",
        unit=definition.unit,
        cost="own",
        has_effects=definition.can_trap,
        definition=definition,
    )


def custom_opcodes_in(instructions: Iterable[Instruction]) -> list[CustomOpcode]:
    opcodes = dict.fromkeys(instruction.opcode for instruction in instructions)
    return [opcode for opcode in opcodes if isinstance(opcode, CustomOpcode)]
