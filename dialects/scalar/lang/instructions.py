"""Calls of users' own instructions, and lookups in constant tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twc.dialects.core.elements import SHORT_NAMES, is_integer
from twc.dialects.core.locations import at
from twc.dialects.core.types import value_type
from twc.dialects.opcode.custom import MOST_TABLE_ENTRIES, Definition, Step
from twc.dialects.scalar.lang.graph import Node, reachable, refuse
from twc.dialects.scalar.lang.values import Constant, Value, ValueLike, apply, as_value
from twc.dialects.scalar.ops import InstructionOp

LOOKUP = "lookup"
"""The name under which a lookup on its own is a call."""


def call(definition: Definition, operands: Sequence[Any]) -> Value:
    values = [as_value(x, dtype) for x, dtype in zip(operands, definition.inputs, strict=True)]
    if tuple(value.dtype for value in values) != definition.inputs:
        wanted = ", ".join(dtype.name for dtype in definition.inputs)
        refuse(f"{definition.name} takes ({wanted}), not ({', '.join(value.dtype.name for value in values)})")
    lanes = max(value.lanes for value in values)
    if any(value.lanes not in (1, lanes) for value in values):
        refuse(f"{definition.name} cannot combine {' and '.join(map(repr, values))}")
    type = value_type(definition.steps[-1].dtype, lanes)
    return Value.make(InstructionOp, type, values, (("definition", definition),), not definition.can_trap)


def _look_up(step: Step, index: Value) -> Value:
    return call(Definition(LOOKUP, "vector", (index.dtype,), (step._replace(operands=(0,)),)), [index])


def Lookup(table: Any, index: ValueLike) -> Value:
    """`table[index]` for a constant one-dimensional array. An index outside it gives the nearest end."""
    value = as_value(index)
    try:
        array = np.asarray(table)
    except ValueError:  # rows of different lengths
        array = np.empty(0)
    if array.ndim != 1 or not 0 < array.size <= MOST_TABLE_ENTRIES or array.dtype not in SHORT_NAMES:
        refuse(f"a table is a one-dimensional array of 1 to {MOST_TABLE_ENTRIES} numbers")
    if not is_integer(value.dtype):
        refuse(f"an index must be an integer, not {value}")
    return _look_up(Step("lookup", (), array.dtype, tuple(array.tolist())), value)


def lookup_of(value: Value) -> Step:
    """The step behind a value that `Lookup` gave."""
    return value.setting("definition").steps[0]


def _meaning_of(definition: Definition, operands: Sequence[Value]) -> Value:
    def run_step(step: Step, values: list[Value]) -> Value:
        if step.operation == "constant":
            return Constant(step.values[0], step.dtype)
        return _look_up(step, *values) if step.values else apply(step.operation, *values, dtype=step.dtype)

    return definition.replay(operands, run_step)


def spell_out_calls(result: Value) -> Value:
    """The result with each call replaced by its steps. Only lookups are still calls then."""
    rebuilt: dict[Node, Any] = {}
    for node in reachable([result]):
        operands = [rebuilt.get(operand, operand) for operand in node.operands]
        with at(node.location):
            if node.kind is InstructionOp:
                rebuilt[node] = _meaning_of(node.setting("definition"), operands)
            elif any(operand in rebuilt for operand in node.operands):
                rebuilt[node] = node.with_operands(operands)
    return rebuilt.get(result, result)
