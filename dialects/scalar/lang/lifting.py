"""Lets a rewrite pattern use Scalar Lang: IR values become nodes, and the nodes that it builds become ops."""

from collections.abc import Callable

from xdsl.ir import BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from twc.dialects.core.types import INDEX, dtype_of, lanes_of
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import counter_bounds
from twc.dialects.scalar.lang.emission import create_op, existing
from twc.dialects.scalar.lang.graph import Leaf, Node, at, reachable, separate_graph
from twc.dialects.scalar.lang.values import Broadcast, CheckIndex, Constant, Slice, Value, apply

DEPTH_FOR_RANGES = 12
"""How many ops deep index arithmetic is followed to find its range. Each match pays for that."""


def leaf(value: SSAValue) -> Value:
    """A constant as one, and any other value as something unknown."""
    if (constant := ops.constant_of(value)) is not None:
        return Constant(constant, dtype_of(value.type))
    is_safe = isinstance(value, BlockArgument) or isinstance(value.owner, ops.ArgumentOp | ops.AddressOp)
    return existing(value, is_safe)


def insert_graph(
    rewriter: PatternRewriter, root: Node, before: Operation, values: dict[Node, SSAValue]
) -> SSAValue:
    """The value of a graph without branches. Each node that `values` lacks becomes an op, and is added to it."""
    for node in reachable([root], lambda node: node not in values):
        if node.kind is Leaf.EXISTING:
            values[node] = node.setting("value")
        else:
            op = create_op(node, [values[operand] for operand in node.operands])
            op.location = before.location
            values[node] = rewriter.insert(op, InsertPoint.before(before)).results[0]
    return values[root]


class Lifter:
    """Gives the node for a value of the IR, and remembers which value each node stands for."""

    def __init__(self) -> None:
        self.nodes: dict[SSAValue, Value] = {}
        self.values: dict[Node, SSAValue] = {}

    def lift(self, value: SSAValue, depth: int = DEPTH_FOR_RANGES) -> Value:
        """`depth` is how many ops to look through. Beyond the first, only index arithmetic is followed."""
        if (node := self.nodes.get(value)) is None:
            node = self.nodes[value] = self._look_through(value, depth) if depth else leaf(value)
            self.values.setdefault(node, value)
        return node

    def _look_through(self, value: SSAValue, depth: int) -> Value:
        def lift(operand: SSAValue) -> Value:
            return self.lift(operand, depth - 1 if depth > 1 and operand.type == INDEX else 0)

        op = value.owner
        if isinstance(op, ops.ElementwiseOp):
            return apply(op.operation.name, *map(lift, op.operands), dtype=dtype_of(value.type))
        if isinstance(op, ops.BroadcastOp):
            return Broadcast(lift(op.source), lanes_of(value.type))
        if isinstance(op, ops.SliceOp):
            return Slice(lift(op.source), op.start, lanes_of(value.type))
        if isinstance(op, ops.CheckIndexOp) and value.type == INDEX:
            return CheckIndex(lift(op.index), lift(op.size))
        node = leaf(value)
        if isinstance(value, BlockArgument) and value.index == 0:
            if isinstance(loop := value.block.parent_op(), ops.ForOp):
                node.bounds = counter_bounds(lift(loop.start).bounds, lift(loop.stop).bounds, loop.step)
            elif isinstance(loop, ops.ParallelOp):
                node.bounds = counter_bounds((0, 0), lift(loop.count).bounds, 1)
        return node


def replace_with(
    rewriter: PatternRewriter, op: Operation, function: Callable[..., Value], depth: int = DEPTH_FOR_RANGES
) -> None:
    """Replace an op by a Scalar Lang function of its operands, unless that gives the same op again."""
    with separate_graph(), at(op.location):
        lifter = Lifter()
        operands = [lifter.lift(operand, depth) for operand in op.operands]
        node = function(*operands)
    if node.kind is not type(op) or any(a is not b for a, b in zip(node.operands, operands, strict=True)):
        rewriter.replace(op, [], [insert_graph(rewriter, node, op, lifter.values)])
