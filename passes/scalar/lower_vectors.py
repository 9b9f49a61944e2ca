"""Needs scalar IR with vec ops. Leaves each vector as an address, and the private segment grown to hold them.

A constant vector lies among the constants. One that a branch gives or a loop carries escapes its block, and
lives on the heap; any other has a fixed place. Each has one owner, which frees it after its last use, or hands
it on then, so that modifying it copies nothing. As nothing recurses, a block of the heap for each vector in the
IR is enough for any run.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import twc.dialects.scalar.builder as sl
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.interface import align
from twc.dialects.core.locations import located
from twc.dialects.core.module import MEMORY_PLAN, entry_function, functions
from twc.dialects.core.types import INDEX
from twc.dialects.core.values import Values, as_array
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.emission import emit
from twc.dialects.scalar.lang.graph import Leaf
from twc.dialects.scalar.ops.memory import memory_among
from twc.dialects.vec import ops as vec
from twc.dialects.vec.heap import Heap, block_size, fill
from twc.passes.scalar.rewriting import blocks_of, inline_before, leaf, reshape, walk


def _handed_on(op: Operation) -> list[int]:
    """The positions of the vectors whose storage the op takes over."""
    if isinstance(op, vec.ReadOp | vec.CopyOp):
        return []
    return [position for position, operand in enumerate(op.operands) if vec.is_vector(operand)]


def _escaping(function: FuncOp) -> set[SSAValue]:
    escaping: set[SSAValue] = set()
    for op in function.walk(reverse=True):
        if isinstance(op, ops.ScalarOp) or (isinstance(op, vec.ModifyOp) and op.result in escaping):
            escaping.update(filter(vec.is_vector, op.operands))
        elif not isinstance(op, vec.VecOp) and any(map(vec.is_vector, (*op.operands, *op.results))):
            raise UnsupportedError(located(op.location, f"{op.name} cannot take or give a vector"))
    return escaping


def _heap_blocks(users: Sequence[FuncOp], escaping: set[SSAValue]) -> list[int]:
    """A block's size for each vector that can be on the heap at once, copies that are handed on included."""
    vectors = list(escaping)
    for op in (op for function in users for op in walk(function)):
        if isinstance(op, ops.ScalarOp):
            vectors += [*op.operands, *op.results, *(x for block in blocks_of(op) for x in block.args)]
    return [block_size(vec.form_of(vector)) for vector in vectors if vec.is_vector(vector)]


def _vector_uses(op: Operation) -> list[SSAValue]:
    return [x for user in (op, *walk(op)) for x in user.operands if vec.is_vector(x)]


class _Stored(NamedTuple):
    address: SSAValue
    size: int
    is_on_heap: bool

    @property
    def start(self) -> sl.Value:
        return sl.Value(Leaf.EXISTING, INDEX, (), (("value", self.address),))

    def element(self, form: vec.Form, index: SSAValue) -> sl.Value:
        return self.start + sl.CheckIndex(leaf(index), form.length) * form.dtype.itemsize


class _Lowering:
    """Walks a function in order, keeping the current version of memory, which vec ops now change."""

    def __init__(self, heap: Heap, escaping: set[SSAValue]) -> None:
        self.heap, self.escaping = heap, escaping
        self.end = heap.end
        """Of the private segment."""
        self.stored: dict[SSAValue, _Stored] = {}
        self.memory: Any = None

    def run(self, anchor: Operation, *roots: sl.Node) -> list[SSAValue]:
        """Emit the roots in front of an op. Their initial memory is the current one."""
        block = Block()
        values, self.memory = emit(roots, block, self.memory)
        inline_before(anchor, block)
        return values

    def lower_ops(self, body: Sequence[Operation], arguments: Sequence[SSAValue] = ()) -> None:
        """Lower the ops of one block."""
        uses = {op: _vector_uses(op) for op in body}
        uses_left = Counter(vector for op in body for vector in uses[op])
        owned = self._adopt(arguments)
        for op in body:
            with sl.at(op.location):
                self._free(op, [vector for vector in owned if not uses_left[vector]])
                owned = [vector for vector in owned if uses_left[vector]]
                taken: dict[int, _Stored] = {}
                for position in _handed_on(op):
                    vector = op.operands[position]
                    if vector in owned and uses_left[vector] == 1:
                        owned.remove(vector)
                        taken[position] = self.stored[vector]
                    else:
                        escapes = not isinstance(op, vec.ModifyOp) or op.result in self.escaping
                        taken[position] = self._copy(op, vector, escapes)
                if op.next_op is None:
                    self._free(op, owned)
                uses_left.subtract(uses[op])
                owned += (
                    self._lower_vec(op, taken) if isinstance(op, vec.VecOp) else self._lower_other(op, taken)
                )

    def _adopt(self, values: Sequence[SSAValue]) -> list[SSAValue]:
        """The vectors among what a branch or loop provides. Their type changes once all is lowered."""
        vectors = list(filter(vec.is_vector, values))
        self.stored.update({x: _Stored(x, block_size(vec.form_of(x)), True) for x in vectors})
        return vectors

    def _new(self, op: Operation, form: vec.Form, escapes: bool) -> _Stored:
        size = block_size(form)
        if escapes:
            return _Stored(self.run(op, *self.heap.allocate(sl.InitialMemory(), size))[0], size, True)
        self.end += size
        return _Stored(self.run(op, sl.Address("private") + (self.end - size))[0], size, False)

    def _copy(self, op: Operation, vector: SSAValue, escapes: bool) -> _Stored:
        new = self._new(op, vec.form_of(vector), escapes)
        self.run(op, fill(sl.InitialMemory(), new.start, new.size, self.stored[vector].start))
        return new

    def _free(self, op: Operation, vectors: Sequence[SSAValue]) -> None:
        for stored in (self.stored[vector] for vector in vectors):
            if stored.is_on_heap:
                self.run(op, self.heap.free(sl.InitialMemory(), stored.start, stored.size))

    def _lower_vec(self, op: vec.VecOp, taken: dict[int, _Stored]) -> list[SSAValue]:
        """Gives the vector that the block now owns, if there is one."""
        memory, escapes = sl.InitialMemory(), op.result in self.escaping
        if isinstance(op, vec.ReadOp):
            form = vec.form_of(op.vector)
            element = sl.Read(memory, self.stored[op.vector].element(form, op.index), form.dtype)
            op.result.replace_all_uses_with(self.run(op, element)[0])
            return []
        form = vec.form_of(op.result)
        if isinstance(op, vec.ModifyOp):
            stored = taken[0]
            self.run(op, sl.Write(memory, stored.element(form, op.index), leaf(op.element)))
        elif isinstance(op, vec.CopyOp):
            stored = self._copy(op, op.vector, escapes)
        elif (values := _constant_values(op)) is not None:
            self.stored[op.result] = _Stored(
                self.run(op, sl.ConstantAddress(values))[0], block_size(form), False
            )
            return []
        else:
            stored = self._new(op, form, escapes)
            for index, element in enumerate(op.operands):
                memory = sl.Write(memory, stored.start + index * form.dtype.itemsize, leaf(element))
            self.run(op, memory if op.operands else fill(memory, stored.start, stored.size, None))
        self.stored[op.result] = stored
        return [op.result]

    def _lower_other(self, op: Operation, taken: dict[int, _Stored]) -> list[SSAValue]:
        operands = [self.memory if ops.is_memory(operand) else operand for operand in op.operands]
        for position, stored in taken.items():
            operands[position] = stored.address
        op.operands = operands
        before = self.memory
        for block in blocks_of(op):
            self.memory = memory_among(block.args) or before
            self.lower_ops(list(block.ops), block.args)
        self.memory = memory_among(op.results) or before
        return self._adopt(op.results)


def _constant_values(op: Operation) -> Values | None:
    numbers = tuple(number for x in op.operands if (number := ops.constant_of(x)) is not None)
    if not numbers or len(numbers) < len(op.operands):
        return None
    form = vec.form_of(op.results[0])
    padding = block_size(form) // form.dtype.itemsize - form.length  # blocks are copied in whole words
    return Values(as_array(numbers + (0,) * padding, form.dtype))


def _carry_memory(function: FuncOp, memory: SSAValue) -> None:
    """Make each branch and loop with vectors yield memory. Lowering then puts in the right versions."""
    for op in [op for op in walk(function) if op.regions and memory_among(op.results) is None]:
        if any(isinstance(x, vec.VecOp) or any(map(vec.is_vector, x.operands)) for x in walk(op)):
            carried = [] if isinstance(op, ops.IfOp) else [memory]
            for block in blocks_of(op):
                if carried:
                    block.insert_arg(ops.MEMORY, len(block.args))
                assert block.last_op is not None
                block.last_op.operands = [*block.last_op.operands, memory]
            reshape(op, [*op.operands, *carried], [*op.result_types, ops.MEMORY])


def _drop_vectors(function: FuncOp) -> None:
    for op in list(function.body.walk(reverse=True)):
        if isinstance(op, vec.VecOp):
            op.detach()
            op.erase(safe_erase=False)
        elif op.regions:
            provided = (*op.results, *(x for block in blocks_of(op) for x in block.args))
            for value in filter(vec.is_vector, provided):
                Rewriter.replace_value_with_new_type(value, INDEX)


def _memory_of(function: FuncOp) -> SSAValue:
    memory, results = memory_among(function.args), function.function_type.outputs.data
    if memory is None or ops.MEMORY not in results or any(map(vec.is_vector, function.args)):
        message = "a function with vectors must take and give memory, and no vector"
        raise UnsupportedError(located(function.location, message))
    return memory


@dataclass(frozen=True)
class LowerVectors(ModulePass):
    """Give each vector a place, on the heap if it escapes, and free it after its last use."""

    name = "lower-vectors"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        users = [f for f in functions(op) if any(isinstance(inner, vec.VecOp) for inner in walk(f))]
        if not users:
            return
        for function in users:
            _carry_memory(function, _memory_of(function))
        main, escaping = entry_function(op), set[SSAValue]().union(*map(_escaping, users))
        plan = MEMORY_PLAN.get(main)
        heap = Heap(align(plan.private), _heap_blocks(users, escaping))
        lowering = _Lowering(heap, escaping)
        for function in dict.fromkeys([main, *users]):
            body, lowering.memory = list(function.body.ops), _memory_of(function)
            if function is main and escaping:
                with sl.at(main.location):
                    lowering.run(body[0], heap.initialize(sl.InitialMemory()))
            lowering.lower_ops(body)
            _drop_vectors(function)
        MEMORY_PLAN.set(main, plan._replace(private=lowering.end))
