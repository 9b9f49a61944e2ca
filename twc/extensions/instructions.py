"""`@twc.instruction`: a new opcode, defined by a function on Scalar Lang values."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from twc.dialects.core.elements import BOOL, FLOAT32, INT64, SHORT_NAMES, STORAGE_ONLY, DType, as_dtype
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import refusal
from twc.dialects.core.module import entry_function
from twc.dialects.core.types import dtype_of, value_type
from twc.dialects.opcode.custom import DEFINED, Definition, Step, check_header
from twc.dialects.scalar import builder as sl
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.graph import Leaf, Node, reachable, refuse, separate_graph, substitute
from twc.dialects.scalar.lang.instructions import LOOKUP, call
from twc.dialects.scalar.lang.tracing import flatten
from twc.dialects.scalar.ops import InstructionOp
from twc.dialects.target.attribute import set_target
from twc.dialects.target.description import Target
from twc.passes.pipeline import FINISH_SCALAR
from twc.support.plugins import define

_NUMBER_TYPES = list(
    dict.fromkeys([INT64, FLOAT32, *(x for x in SHORT_NAMES if x not in (BOOL, *STORAGE_ONLY))])
)

_REFUSED: dict[Any, str] = {
    **dict.fromkeys(
        (ops.ForOp, ops.WhileOp, ops.ParallelOp), "has a loop, and an opcode takes a fixed number of steps"
    ),
    **dict.fromkeys(
        (ops.IotaOp, ops.BroadcastOp, ops.ReduceOp, ops.SliceOp),
        "works across lanes, and an instruction works lane by lane",
    ),
    ops.CheckIndexOp: "checks an index; sl.Lookup clamps one",
}

_definers: dict[str, str] = {}
"""The name of the function behind each instruction."""


def _check_graph(result: Any, inputs: Sequence[Node]) -> None:
    if not isinstance(result, sl.Value):
        given = "memory" if isinstance(result, sl.Memory) else type(result).__name__
        raise Error(f"it must give one Scalar Lang value, not {given}")
    nodes = [node for node in reachable([result]) if not any(node is each for each in inputs)]
    reasons = [_REFUSED[node.kind] for node in reversed(nodes) if node.kind in _REFUSED]
    for node in nodes:
        if node.kind in (ops.LoadOp, ops.StoreOp, ops.GatherOp):
            space = dict(node.settings).get("space", "main")
            reasons.append(
                f"uses {space} memory, and an instruction has only registers; sl.Lookup reads a table"
            )
    for node in nodes:
        is_arithmetic = isinstance(node, sl.Value) and (node.operation or node.constant is not None)
        if not (is_arithmetic or node.kind in (InstructionOp, ops.IfOp, Leaf.RESULT)):
            reasons.append("uses a value that is not among its operands")
    if reasons:
        raise Error(f"it {reasons[0]}")


def _steps_in(block: Block, count: int) -> tuple[Step, ...]:
    """Of a function that loads each operand from the word of its number, and stores the result."""
    steps: list[Step] = []
    positions: dict[SSAValue, int] = {}

    def add(value: SSAValue, step: Step) -> int:
        steps.append(step)
        return positions.setdefault(value, count + len(steps) - 1)

    def position(value: SSAValue) -> int:
        if value not in positions and (constant := ops.constant_of(value)) is not None:
            return add(value, Step("constant", (), dtype_of(value.type), (constant,)))
        return positions[value]

    for op in block.ops:
        if isinstance(op, ops.LoadOp):
            positions[op.result] = (int(ops.constant_of(op.address) or 0) + op.offset) // 8
        elif isinstance(op, ops.ElementwiseOp):
            add(
                op.result,
                Step(op.operation.name, tuple(map(position, op.operands)), dtype_of(op.result.type)),
            )
        elif isinstance(op, InstructionOp):
            add(op.result, op.definition.steps[0]._replace(operands=tuple(map(position, op.operands))))
        elif isinstance(op, ops.StoreOp) and (position(op.value) < count + len(steps) - 1 or not steps):
            steps.append(Step("convert", (position(op.value),), dtype_of(op.value.type)))
    return tuple(steps)


def _trace(function: Callable[..., Any], dtypes: Sequence[DType]) -> tuple[Step, ...]:
    """The function goes through the scalar passes, so its steps are spelled as the compiler's own code is."""
    with separate_graph():
        inputs = [sl.Value(Leaf.EXISTING, value_type(dtype)) for dtype in dtypes]
        result = function(*inputs)
        _check_graph(result, inputs)
        flat = flatten(result, inputs)

    def body(memory: sl.Memory) -> sl.Memory:
        loads: dict[Node, Node] = {each: sl.Read(memory, 8 * i, each.dtype) for i, each in enumerate(inputs)}
        return sl.Write(memory, 8 * len(inputs), substitute([flat], loads)[0])

    module = ModuleOp([sl.build_function("main", 0, body, private=False)])
    set_target(module, Target.load("scalar"))
    for each in FINISH_SCALAR:
        each.apply(Context(), module)
    return _steps_in(entry_function(module).body.block, len(dtypes))


def _operand_types(function: Callable[..., Any]) -> list[DType | None]:
    """None where a parameter does not name an element type."""
    types: list[DType | None] = []
    for parameter in inspect.signature(function, eval_str=False).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            raise Error(f"its parameter '{parameter.name}' must be a plain positional one")
        hint = parameter.annotation
        # A postponed annotation is text such as "np.int32".
        hint = hint.strip("'\"").rpartition(".")[2] if isinstance(hint, str) else hint
        types.append(
            None if hint is parameter.empty or hint is sl.Value or hint == "Value" else as_dtype(hint)
        )
    return types


def _definitions(
    template: Definition, function: Callable[..., Any], types: list[DType | None]
) -> list[Definition]:
    definitions: list[Definition] = []
    refusals: list[Error] = []
    for first in _NUMBER_TYPES if types[0] is None else types[:1]:
        inputs = tuple(as_dtype(first if dtype is None else dtype) for dtype in types)
        try:
            definition = template._replace(inputs=inputs, steps=_trace(function, inputs))
            definition.check()
            definitions.append(definition)
        except Error as error:
            refusals.append(error)
    if not definitions:
        raise refusals[0]
    return definitions


def instruction(
    name: str, unit: Literal["scalar", "vector"] = "vector", cycles: int = 1, latency: int | None = None
) -> Callable[[Callable[..., Any]], Callable[..., sl.Value]]:
    """Define an opcode whose meaning, in each lane, is the decorated function on Scalar Lang values.

    A target has it if its file has the table `[instructions.NAME]`. The compiler then uses it wherever it finds
    the function's pattern, and for each call of the decorated function. On other targets a call is spelled out.

    Annotations give the operands' types. An operand without one has the type of the first, and if the first has
    none, the instruction exists for each type that the function accepts. It holds its unit for `cycles`, on the
    vector unit for each register of its widest operand. Its result is ready `latency` later; None means as for
    any opcode of that unit.
    """
    if callable(name):
        refuse('twc.instruction needs a name, as in @twc.instruction("my_opcode")')

    def register(function: Callable[..., Any]) -> Callable[..., sl.Value]:
        try:
            if not inspect.isfunction(function):
                raise Error(f"it must be a Python function, not {type(function).__name__}")
            types, definer = _operand_types(function), function.__name__
            check_header(name, unit, len(types), cycles, latency)
            # Running a notebook's cell or loading a file again replaces what it defined.
            if (other := _definers.get(name, definer)) != definer or name == LOOKUP:
                raise Error(
                    f"its name collides with {'sl.Lookup' if name == LOOKUP else f'the one that {other}() defines'}"
                )
            definitions = _definitions(Definition(name, unit, (), (), cycles, latency), function, types)
        except Error as error:
            raise refusal(f"cannot define the instruction {name!r}: {error}") from None
        define(DEFINED, name, tuple(definitions))
        define(_definers, name, definer)

        @functools.wraps(function)
        def call_instruction(*operands: Any) -> sl.Value:
            if len(operands) != len(types):
                refuse(f"{name} takes {len(types)} operands, not {len(operands)}")
            given = [
                x.dtype
                for x, dtype in zip(operands, types, strict=True)
                if dtype is None and isinstance(x, sl.Value)
            ]
            return call(
                next((each for each in definitions if each.inputs[0] in given[:1]), definitions[0]), operands
            )

        return call_instruction

    return register
