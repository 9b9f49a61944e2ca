"""Rewriting IR with Scalar Lang: ops are lifted into its graph, and what comes back is written as ops."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

import twc.dialects.scalar.builder as sl
from twc.dialects.core.types import dtype_of
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import counter_bounds
from twc.dialects.scalar.lang.emission import create_op, existing
from twc.dialects.scalar.lang.graph import Leaf, Node, reachable, separate_graph

Rule = Callable[[Any, Sequence[sl.Value]], sl.Value]
"""Gives the value of an op from those of its operands."""

LOOPS = (ops.ForOp, ops.WhileOp, ops.ParallelOp)


def blocks_of(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def walk(root: Operation) -> Iterator[Operation]:
    """The ops inside, each block's together and outer ones first. Faster than xDSL's nested generators."""
    blocks = blocks_of(root)
    for block in blocks:
        for op in list(block.ops):
            if op.regions:
                blocks += blocks_of(op)
            yield op


def erase(op: Operation, replacements: Sequence[SSAValue] = ()) -> None:
    for result, replacement in zip(op.results, replacements, strict=bool(replacements)):
        result.replace_all_uses_with(replacement)
    op.detach()
    op.erase()


def insert_before(anchor: Operation, op: Operation) -> SSAValue:
    assert anchor.parent is not None
    anchor.parent.insert_op_before(op, anchor)
    return op.results[0]


def inline_before(anchor: Operation, block: Block) -> None:
    assert anchor.parent is not None
    for op in list(block.ops):
        op.detach()
        anchor.parent.insert_op_before(op, anchor)


def reshape(op: Any, operands: Sequence[SSAValue], types: Sequence[Any], **settings: Any) -> Any:
    """Replace a branch or loop by one with the same blocks and at least the same results."""
    blocks = [region.detach_block(0) for region in op.regions]
    new = type(op).build(operands, types, blocks=blocks, location=op.location, **(op.literals | settings))
    op.parent.insert_op_before(new, op)
    erase(op, new.results[: len(op.results)])
    return new


def leaf(value: SSAValue) -> sl.Value:
    """A constant as one, and any other value as something unknown."""
    if (constant := ops.constant_of(value)) is not None:
        return sl.Constant(constant, dtype_of(value.type))
    is_harmless = not isinstance(value, OpResult) or isinstance(value.op, ops.ArgumentOp | ops.AddressOp)
    return existing(value, is_harmless)


def materialize(root: Node, anchor: Operation, values: dict[Node, SSAValue]) -> SSAValue:
    """The value of a graph without branches, adding what `values` lacks in front of the anchor."""
    for node in reachable([root], lambda node: node not in values):
        if node.kind is Leaf.EXISTING:
            values[node] = node.setting("value")
        else:
            op = create_op(node, [values[operand] for operand in node.operands])
            op.location = anchor.location
            values[node] = insert_before(anchor, op)
    return values[root]


def rebuild(op: Any, operands: Sequence[sl.Value]) -> sl.Value:
    """The rule that changes nothing but what Scalar Lang folds."""
    return sl.apply(op.operation.name, *operands, dtype=dtype_of(op.result.type))


class Lifter:
    """Replaces each op that has a rule by what the rule gives. Equal values are computed once."""

    def __init__(self, rule_for: Callable[[Operation], Rule | None]) -> None:
        self.rule_for = rule_for
        self.nodes: dict[SSAValue, sl.Value] = {}
        self.values: dict[Node, SSAValue] = {}
        """What is available at the op being visited, oldest first."""

    def run(self, function: FuncOp) -> None:
        with separate_graph(), sl.at(function.location):
            for block in blocks_of(function):
                self.visit_block(block)

    def lift(self, value: SSAValue) -> sl.Value:
        if (node := self.nodes.get(value)) is None:
            node = self.nodes[value] = leaf(value)
        self.values.setdefault(node, value)
        return node

    def visit_block(self, block: Block) -> None:
        available = len(self.values)
        for op in list(block.ops):
            self.visit(op)
        while len(self.values) > available:
            self.values.popitem()

    def visit(self, op: Operation) -> None:
        if op.regions:
            self._bound_counter(op)
            for block in blocks_of(op):
                self.visit_block(block)
        elif rule := self.rule_for(op):
            operands = [self.lift(operand) for operand in op.operands]
            node = rule(op, operands)
            is_same = node.kind is type(op) and all(
                a is b for a, b in zip(node.operands, operands, strict=True)
            )
            if is_same and node not in self.values:
                self.values[node] = op.results[0]
            else:
                erase(op, [materialize(node, op, self.values)])
            self.nodes[self.values[node]] = node

    def _bound_counter(self, op: Operation) -> None:
        if isinstance(op, ops.ForOp):
            bounds = counter_bounds(self.lift(op.start).bounds, self.lift(op.stop).bounds, op.step)
        elif isinstance(op, ops.ParallelOp):
            bounds = counter_bounds((0, 0), self.lift(op.count).bounds, 1)
        else:
            return
        self.lift(op.block.args[0]).bounds = bounds
