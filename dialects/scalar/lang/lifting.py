"""Lets a rewrite pattern use Scalar Lang: IR values become nodes, and the nodes that it builds become ops."""

from collections.abc import Callable

from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter
from xdsl.rewriter import InsertPoint

from twc.dialects.core.locations import at
from twc.dialects.core.types import INDEX, dtype_of, lanes_of
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import UNBOUNDED, Bounds, bounds_of, counter_bounds, widened_bounds
from twc.dialects.scalar.lang.emission import create_op, existing
from twc.dialects.scalar.lang.graph import Leaf, Node, reachable, separate_graph
from twc.dialects.scalar.lang.values import Broadcast, Constant, Slice, Value, apply

_DEPTH = 12
"""How many ops deep index arithmetic is followed to find its range. Each match pays for that."""


def _is_given(value: SSAValue) -> bool:
    return type(value.owner) in (Block, ops.ConstantOp, ops.ArgumentOp, ops.AddressOp)


def leaf(value: SSAValue) -> Value:
    """A constant as one, and any other value as something unknown."""
    if (constant := ops.constant_of(value)) is not None:
        return Constant(constant, dtype_of(value.type))
    return existing(value, _is_given(value))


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
        self._facts: dict[SSAValue, tuple[Bounds, bool]] = {}

    def lift(self, value: SSAValue, look_through: bool = False) -> Value:
        """With `look_through`, the node shows the op that gives the value. Otherwise it is a leaf."""
        if (node := self.nodes.get(value)) is None:
            op = value.owner if look_through else None
            if isinstance(op, ops.ElementwiseOp):
                node = apply(op.operation.name, *map(self.lift, op.operands), dtype=dtype_of(value.type))
            elif isinstance(op, ops.BroadcastOp):
                node = Broadcast(self.lift(op.source), lanes_of(value.type))
            elif isinstance(op, ops.SliceOp):
                node = Slice(self.lift(op.source), op.start, lanes_of(value.type))
            elif (node := leaf(value)).constant is None and value.type == INDEX:
                node.bounds, node.is_safe = self.facts(value)
            self.nodes[value] = node
            self.values.setdefault(node, value)
        return node

    def facts(self, value: SSAValue, depth: int = _DEPTH) -> tuple[Bounds, bool]:
        """What `bounds` and `is_safe` would be if it were lifted to this depth, which takes far longer."""
        if (found := self._facts.get(value)) is not None:
            return found
        op, bounds, is_safe = value.owner, UNBOUNDED, _is_given(value)
        if not (depth and (value.type is INDEX or value.type == INDEX)):
            return bounds, is_safe
        if isinstance(op, ops.ConstantOp):
            bounds = int(op.value), int(op.value)
        elif isinstance(op, ops.ElementwiseOp):
            operands = [self.facts(operand, depth - 1) for operand in op.operands]
            bounds = bounds_of(op.operation.name, [each for each, _ in operands])
            if type(op) is ops.ConvertOp:
                bounds = widened_bounds(dtype_of(op.operands[0].type))
            traps = op.operation.traps_on_integers and not ops.constant_of(op.operands[1])
            is_safe = not traps and all(each for _, each in operands)
        elif isinstance(value, BlockArgument) and value.index == 0:
            if isinstance(loop := value.block.parent_op(), ops.ForOp):
                start, stop = (self.facts(limit, depth - 1)[0] for limit in (loop.start, loop.stop))
                bounds = counter_bounds(start, stop, loop.step)
            elif isinstance(loop, ops.ParallelOp):
                bounds = counter_bounds((0, 0), self.facts(loop.count, depth - 1)[0], 1)
        self._facts[value] = bounds, is_safe
        return bounds, is_safe


def replace_with(
    rewriter: PatternRewriter, op: Operation, function: Callable[..., Value], look_through: bool = True
) -> None:
    """Replace an op by a Scalar Lang function of its operands, unless that gives the same op again."""
    with separate_graph(), at(op.location):
        lifter = Lifter()
        operands = [lifter.lift(operand, look_through) for operand in op.operands]
        node = function(*operands)
    if node.kind is not type(op) or any(a is not b for a, b in zip(node.operands, operands, strict=True)):
        rewriter.replace(op, [], [insert_graph(rewriter, node, op, lifter.values)])
