"""Whole functions and programs from Scalar Lang graphs: their arguments, their memory and their cores."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.errors import Error
from twc.dialects.core.interface import MemoryPlan
from twc.dialects.core.limits import MAX_MEMORY_BYTES
from twc.dialects.core.locations import current_location, located
from twc.dialects.core.module import ARGUMENT_COUNT, MEMORY_PLAN, make_function
from twc.dialects.core.types import INDEX
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.accesses import (
    WORD_BYTES,
    Halt,
    InitialMemory,
    Memory,
    ParallelRange,
    as_memory,
)
from twc.dialects.scalar.lang.control import without_decided_branches
from twc.dialects.scalar.lang.emission import emit, existing
from twc.dialects.scalar.lang.graph import Node, in_order, refuse, separate_graph
from twc.dialects.scalar.lang.values import Value

DEFAULT_WORDS = 2**20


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
        arguments = {} if private else _number_arguments(result, None)
        return _function(name, block, emit([result], block, block.args[0], arguments)[1], private)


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
