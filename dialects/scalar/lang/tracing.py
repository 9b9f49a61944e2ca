"""A Python function on Scalar Lang values as the body of a structured op, so that it maps over tensors."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from twc.dialects.core.body import Body, BodyBuilder
from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import DType, is_integer
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import at, located
from twc.dialects.core.types import value_type
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.graph import Control, Leaf, Node, reachable, separate_graph
from twc.dialects.scalar.lang.instructions import lookup_of, spell_out_calls
from twc.dialects.scalar.lang.values import Constant, Value, apply, as_value
from twc.dialects.scalar.ops import InstructionOp

_T = TypeVar("_T")


def replay(
    function: Callable[..., Any],
    dtypes: Sequence[DType],
    inputs: Sequence[_T],
    run: Callable[[Value, list[_T]], _T],
) -> _T:
    """`function` of one scalar of each type, on inputs of any kind. `run` does a constant, operation or lookup.

    There are no branches, so an If computes both sides and selects. An integer division gets the divisor 1
    wherever the lazy program would not have run it.
    """
    with separate_graph(), at(None):
        scalars = [Value(Leaf.EXISTING, value_type(dtype)) for dtype in dtypes]
        result = as_value(call_back("what is mapped over tensors", function, *scalars))
        flat = flatten(result, scalars)
    values: dict[Node, _T] = dict(zip(scalars, inputs, strict=True))
    for node in reachable([flat], lambda node: node not in values):
        assert isinstance(node, Value)
        values[node] = run(node, [values[operand] for operand in node.operands])
    return values[flat]


def trace(function: Callable[..., Any], dtypes: Sequence[DType]) -> Body:
    """The body that computes `function`. It reads no memory, so a lookup selects among the table's entries."""
    builder = BodyBuilder(dtypes)

    def run(node: Value, operands: list[int]) -> int:
        if node.operation is not None:
            return builder.apply(node.operation, *operands, dtype=node.dtype)
        if node.constant is not None:
            return builder.constant(node.constant, node.dtype)
        index_type = node.operands[0].dtype
        (_, first), *later = lookup_of(node).runs(index_type)
        result = builder.constant(first, node.dtype)
        for start, entry in later:
            is_before = builder.apply("less", *operands, builder.constant(start, index_type))
            result = builder.apply("select", is_before, result, builder.constant(entry, node.dtype))
        return result

    return builder.finish(replay(function, dtypes, range(len(dtypes)), run))


def _outcomes(node: Node) -> tuple[Value, Value, Value]:
    parts, index = node.operands[0].parts, node.setting("index")
    return parts.head[0], parts.first[index], parts.second[index]


def flatten(result: Value, inputs: Sequence[Value]) -> Value:
    """The result with selects for branches, and with the steps of users' instructions for their calls."""
    result = spell_out_calls(result)
    flat: dict[Node, Value] = {value: value for value in inputs}
    nodes = [node for node in reachable([result]) if node not in flat]
    for node in nodes:
        is_elementwise = isinstance(node, Value) and (node.operation or node.constant is not None)
        if not (is_elementwise or node.kind in (ops.IfOp, Leaf.RESULT, InstructionOp)):
            message = "a function that is mapped over tensors can use only its arguments, arithmetic and If"
            raise Error(located(node.location, message))
    nodes = [node for node in nodes if not isinstance(node, Control)]
    # Whether a division runs can depend on conditions built after it, so a first copy of the graph, in which
    # no division traps, supplies the conditions. It agrees with the program wherever that does not trap.
    harmless = _rebuild(nodes, dict(flat), lambda _, divisor: divisor != 0)
    runs = _when_needed(nodes, result, harmless)
    return _rebuild(nodes, flat, lambda node, _: runs.get(node, Constant(False)))[result]


def _rebuild(
    nodes: Sequence[Any], flat: dict[Node, Value], divides: Callable[[Node, Value], Value]
) -> dict[Node, Value]:
    for node in nodes:
        if node.kind is Leaf.RESULT:
            flat[node] = apply("select", *(flat[operand] for operand in _outcomes(node)))
        elif node.kind is InstructionOp:
            flat[node] = node.with_operands([flat[operand] for operand in node.operands])
        elif node.operation is None:
            flat[node] = node
        else:
            operands = [flat[operand] for operand in node.operands]
            if node.kind.OPERATION.traps_on_integers and is_integer(node.dtype) and not operands[1].constant:
                operands[1] = apply("select", divides(node, operands[1]), operands[1], 1)
            flat[node] = apply(node.operation, *operands, dtype=node.dtype)
    return flat


def _when_needed(nodes: Sequence[Node], result: Value, flat: dict[Node, Value]) -> dict[Node, Value]:
    """For each node that may trap, the condition under which the lazy program runs it."""
    runs: dict[Node, Value] = {result: Constant(True)}
    for node in reversed(nodes):
        if node.is_safe or (needed := runs.get(node)) is None:
            continue
        uses = [(operand, needed) for operand in node.operands]
        if node.kind is Leaf.RESULT:
            test, then, otherwise = _outcomes(node)
            uses = [(test, needed), (then, needed & flat[test]), (otherwise, needed & ~flat[test])]
        for operand, condition in uses:
            runs[operand] = runs[operand] | condition if operand in runs else condition
    return runs
