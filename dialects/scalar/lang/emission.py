"""Turn a scheduled graph into ops of the scalar dialect, with one version of memory current at a time."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.func import CallOp
from xdsl.ir import Block, Operation, SSAValue

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located
from twc.dialects.core.types import INDEX
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.accesses import Memory
from twc.dialects.scalar.lang.graph import Leaf, Node
from twc.dialects.scalar.lang.placement import Placed, Scope
from twc.dialects.scalar.lang.repair import schedule
from twc.dialects.scalar.lang.values import Value


def existing(value: SSAValue, is_safe: bool = True) -> Value:
    """A value of the IR as a leaf of a graph."""
    return Value(Leaf.EXISTING, value.type, (), (("value", value),), is_safe)


def create_op(node: Node, operands: Sequence[SSAValue]) -> Operation:
    kind: Any = node.kind
    if kind is not CallOp:
        return kind.build(operands, (node.type,), location=node.location, **dict(node.settings))
    call = CallOp(node.setting("callee"), operands, (ops.MEMORY,))
    call.attributes.update(node.setting("attributes"))
    call.location = node.location
    return call


class _Emitter:
    def __init__(self, top: Block, arguments: dict[Node, int]) -> None:
        self.top = top
        self.arguments = arguments
        self.constants: dict[Any, SSAValue] = {}
        self.last_constant: Operation | None = None
        self.values: dict[Node, SSAValue] = {}
        self.results: dict[Node, dict[int, SSAValue]] = {}

    def value(self, node: Node) -> SSAValue:
        if node.kind is ops.ConstantOp:
            return self._constant(node)
        if node.kind is Leaf.RESULT:
            return self.results[node.operands[0]][node.setting("index")]
        return node.setting("value") if node.kind is Leaf.EXISTING else self.values[node]

    def _constant(self, node: Node) -> SSAValue:
        if node not in self.constants:
            op = create_op(node, ())
            if self.last_constant is not None:
                self.top.insert_op_after(op, self.last_constant)
            elif self.top.first_op is not None:
                self.top.insert_op_before(op, self.top.first_op)
            else:
                self.top.add_op(op)
            self.last_constant = op
            self.constants[node] = op.results[0]
        return self.constants[node]

    def data(self, nodes: Sequence[Node]) -> list[SSAValue]:
        return [self.value(node) for node in nodes if type(node) is not Memory]

    def fill(self, scope: Scope, block: Block, memory: SSAValue) -> tuple[list[SSAValue], SSAValue]:
        """Append the scope's ops, and give its roots other than memory, and its last memory."""
        # An inner block may have its own copy of a node, which must not be seen after it.
        hidden = [(t, n, t[n]) for t in (self.values, self.results) for n in scope.placed if n in t]
        for placed in scope.order:
            node = placed.node
            if placed.scopes:
                memory = self._control(placed, block, memory)
                continue
            if node.kind is ops.ArgumentOp:
                if node not in self.arguments:
                    raise Error(located(node.location, "only a whole program can take this sl.Argument"))
                op = ops.ArgumentOp.build(
                    (), (node.type,), location=node.location, index=self.arguments[node]
                )
            else:
                op = create_op(node, [memory if type(x) is Memory else self.value(x) for x in node.operands])
            block.add_op(op)
            if placed.writes:
                memory = op.results[0]
            else:
                self.values[node] = op.results[0]
        roots = self.data(scope.roots)
        for table, node, outer in hidden:
            table[node] = outer  # pyright: ignore[reportArgumentType]
        return roots, memory

    def _control(self, placed: Placed, block: Block, memory: SSAValue) -> SSAValue:
        node = placed.node
        live = [index for index in placed.live if type(node.parts.second[index]) is not Memory]
        types = [node.parts.second[index].type for index in live] + [ops.MEMORY] * placed.writes
        operands = self.data(node.parts.head)
        if node.kind is not ops.IfOp:
            operands += self.data([node.parts.initial[index] for index in live]) + [memory] * placed.writes
        elif not any(scope.order for scope in placed.scopes) and all(
            type(root) is Value for root in placed.scopes[0].roots
        ):
            self._select(placed, block, operands[0])
            return memory
        blocks = [self._block(scope, live, types, memory) for scope in placed.scopes]
        if node.kind is ops.ParallelOp:
            operands.reverse()
        op = node.kind.build(operands, types, blocks=blocks, location=node.location, **dict(node.settings))
        block.add_op(op)
        self.results[node] = dict(zip(live, op.results, strict=False))
        return op.results[-1] if placed.writes else memory

    def _select(self, placed: Placed, block: Block, condition: SSAValue) -> None:
        """A branch with nothing to run needs no jump."""
        results = self.results[placed.node] = {}
        first, second = (self.data(scope.roots) for scope in placed.scopes)
        for index, a, b in zip(placed.live, first, second, strict=True):
            op = ops.SelectOp.build((condition, a, b), (a.type,), location=placed.node.location)
            block.add_op(op)
            results[index] = op.result

    def _block(self, scope: Scope, live: list[int], types: list[Any], memory: SSAValue) -> Block:
        control, writes = scope.control, len(types) > len(live)
        block = Block(arg_types=[INDEX] * len(control.counter) + types if scope.bound else ())
        if scope.bound:
            variables = [*control.counter, *(control.variables[index] for index in live)]
            self.values.update(zip(variables, block.args, strict=False))
            memory = block.args[-1] if writes else memory
        yielded, memory = self.fill(scope, block, memory)
        if control.kind is ops.WhileOp and scope.is_first:
            yielded += block.args[: len(live)]
        block.add_op(ops.YieldOp.build(yielded + [memory] * writes, location=control.location))
        return block


def emit(
    roots: Sequence[Node], block: Block, memory: SSAValue, arguments: dict[Node, int] | None = None
) -> tuple[list[SSAValue], SSAValue]:
    """Append what the roots need to a block. Gives those that are not memories, and the last memory."""
    return _Emitter(block, arguments or {}).fill(schedule(roots), block, memory)
