"""Turn a scheduled graph into ops of the scalar dialect, with one version of memory current at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.errors import Error
from twc.dialects.interface import MemoryPlan
from twc.dialects.limits import MAX_MEMORY_BYTES
from twc.dialects.locations import located
from twc.dialects.module import MEMORY_PLAN, make_function
from twc.dialects.scalar import ops
from twc.dialects.scalar.arguments import ARGUMENT_COUNT
from twc.dialects.scalar.lang.accesses import WORD_BYTES, Halt, InitialMemory, Memory, as_memory
from twc.dialects.scalar.lang.control import ParallelRange, without_decided_branches
from twc.dialects.scalar.lang.graph import Leaf, Node, current_location, in_order, refuse, separate_graph
from twc.dialects.scalar.lang.placement import Placed, Scope
from twc.dialects.scalar.lang.repair import schedule
from twc.dialects.scalar.lang.values import Value
from twc.dialects.types import INDEX

DEFAULT_WORDS = 2**20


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
            op = ops.ELEMENTWISE["select"].build((condition, a, b), (a.type,), location=placed.node.location)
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


def _function(name: str, block: Block, memory: SSAValue, private: bool) -> FuncOp:
    block.add_op(ReturnOp(memory))
    function = make_function(name, block, (ops.MEMORY,), private=private)
    function.location = current_location()
    return function


def build_function(name: str, parameter_count: int, body: Callable[..., Memory], *, private: bool) -> FuncOp:
    """A function of the memory and some int64 parameters: `body(memory, *parameters)` gives memory."""
    block = Block(arg_types=[ops.MEMORY] + [INDEX] * parameter_count)
    with separate_graph():
        result = as_memory(body(InitialMemory(), *map(existing, block.args[1:])))
        return _function(name, block, emit([result], block, block.args[0])[1], private)


def _number_arguments(result: Node, inputs: Sequence[Any] | None) -> dict[Node, int]:
    used = [node for node in in_order(result.free) if node.kind is ops.ArgumentOp]
    if inputs is not None:
        if not isinstance(inputs, Sequence) or not all(
            isinstance(node, Value) and node.kind is ops.ArgumentOp for node in inputs
        ):
            refuse("the inputs of a Scalar Lang program are a list of values made by sl.Argument")
        numbers: dict[Node, int] = {node: index for index, node in enumerate(inputs)}
        if len(numbers) < len(inputs):
            refuse("an argument is among the inputs twice")
        for node in (node for node in used if node not in numbers):
            raise Error(
                located(node.location, "the program needs this argument, which is not among its inputs")
            )
        return numbers
    numbers = {node: index for node in used if (index := node.setting("index")) is not None}
    unnumbered = [node for node in used if node not in numbers]
    vacant = sorted(set(range(len(used))) - set(numbers.values()))
    return numbers | dict(zip(unnumbered, vacant, strict=False))


def _keep_cores_in_step(block: Block) -> None:
    """Every core runs what is outside parallel loops. If all wait before each store, they store the same."""
    for op in list(block.ops):
        if op.regions and not isinstance(op, ops.ParallelOp):
            for region in op.regions:
                _keep_cores_in_step(region.block)
        elif isinstance(op, ops.StoreOp | ops.DmaOp | ops.DmaFillOp | ops.ParallelOp):
            barrier = Block()
            _, op.operands[0] = emit([ParallelRange(1, InitialMemory(), lambda _, m: m)], barrier, op.memory)
            Rewriter.inline_block(barrier, InsertPoint.before(op))


def build_module(result: Any, inputs: Sequence[Any] | None = None, words: int = DEFAULT_WORDS) -> ModuleOp:
    """A whole program with `words` words of memory. It halts with a value, or with 0 after a memory."""
    if type(words) is not int or not 0 < words <= MAX_MEMORY_BYTES // WORD_BYTES:
        refuse(
            f"the number of words must be a positive int up to {MAX_MEMORY_BYTES // WORD_BYTES:,}, not {words!r}"
        )
    if not isinstance(result, Memory | Value):
        refuse(f"a Scalar Lang program ends in sl.Halt, a memory or a value, not in {type(result).__name__}")
    if isinstance(result, Value):
        result = Halt(result)
    block = Block(arg_types=[ops.MEMORY])
    arguments = _number_arguments(result, inputs)
    _, memory = emit([without_decided_branches(result)], block, block.args[0], arguments)
    if any(isinstance(op, ops.ParallelOp) for op in block.walk()):
        _keep_cores_in_step(block)
    main = _function("main", block, memory, private=False)
    MEMORY_PLAN.set(main, MemoryPlan(shared=words * WORD_BYTES))
    ARGUMENT_COUNT.set(main, max(arguments.values(), default=-1) + 1)
    return ModuleOp([main])
