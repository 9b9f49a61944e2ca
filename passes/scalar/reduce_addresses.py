"""Needs scalar IR with invariants hoisted. Leaves innermost counted loops stepping one pointer for each base
and stride, with each access at a constant offset from one of them.

In a trusted function, where addresses cannot wrap, a pointer takes over from a counter that has no other use.
Outer loops keep their arithmetic: a multiply-add costs what a step does, and holds no register meanwhile.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

import twc.dialects.scalar.builder as sl
from twc.dialects.core.module import TRUSTED, functions
from twc.dialects.core.types import INDEX
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.accesses import LARGEST_OFFSET, base_and_offset
from twc.dialects.scalar.lang.emission import existing
from twc.dialects.scalar.lang.graph import Node, separate_graph
from twc.passes.scalar.dce import remove_dead_ops
from twc.passes.scalar.rewriting import LOOPS, leaf, materialize, reshape, walk

_ADDRESS_OPERANDS: dict[type[Operation], tuple[int, ...]] = {
    **dict.fromkeys((ops.LoadOp, ops.StoreOp, ops.GatherOp, ops.PrefetchOp), (1,)),
    ops.DmaOp: (1, 2),
    ops.DmaFillOp: (1,),
    ops.LoadWeightsOp: (1,),
    ops.MatrixMultiplyOp: (1, 3),
}


class _Line(NamedTuple):
    """base + counter * stride, where both are the same on every trip."""

    base: sl.Value
    stride: sl.Value


def _sum(a: _Line, b: _Line) -> _Line:
    return _Line(a.base + b.base, a.stride + b.stride)


def _product(a: _Line, b: _Line) -> _Line | None:
    if a.stride.constant == 0:
        a, b = b, a
    return _Line(a.base * b.base, a.stride * b.base) if b.stride.constant == 0 else None


_ARITHMETIC: dict[type[Operation], Any] = {
    ops.ELEMENTWISE["add"]: _sum,
    ops.ELEMENTWISE["subtract"]: lambda a, b: _Line(a.base - b.base, a.stride - b.stride),
    ops.ELEMENTWISE["multiply"]: _product,
    ops.ELEMENTWISE["fma"]: lambda a, b, c: (product := _product(a, b)) and _sum(product, c),
}


class _LoopRewriter:
    def __init__(self, loop: ops.ForOp, body: list[Operation]) -> None:
        self.loop, self.body = loop, body
        self.counter = loop.block.args[0]
        self.lines: dict[SSAValue, _Line | None] = dict.fromkeys(loop.block.args)
        """None for what varies in another way."""
        self.outside: dict[Node, SSAValue] = {}
        """The values that are computed ahead of the loop."""
        self.pointers: dict[tuple[int, int], tuple[_Line, SSAValue]] = {}

    def _line(self, value: SSAValue) -> _Line | None:
        if value not in self.lines:
            self.lines[value] = _Line(self._invariant(value), sl.Constant(0))
        return self.lines[value]

    def _invariant(self, value: SSAValue) -> sl.Value:
        """Sees through an added constant, so that neighbouring addresses share a pointer."""
        owner = value.owner
        if isinstance(owner, ops.ELEMENTWISE["add"]) and (term := ops.constant_of(owner.operands[1])):
            return self._leaf(owner.operands[0]) + term
        return self._leaf(value)

    def _leaf(self, value: SSAValue) -> sl.Value:
        if (line := self.lines.get(value)) is not None:
            return line.base
        node = leaf(value) if ops.constant_of(value) is not None else existing(value)
        self.lines[value] = _Line(node, sl.Constant(0))
        return node

    def _pointer(self, line: _Line) -> SSAValue:
        key = line.base.serial, line.stride.serial
        if key not in self.pointers:
            self.pointers[key] = line, self.loop.block.insert_arg(INDEX, len(self.loop.block.args))
        return self.pointers[key][1]

    def _rewrite_access(self, op: Any, position: int) -> None:
        line = self._line(op.operands[position])
        if line is None or line.stride.constant == 0:
            return
        has_offset = "offset" in op.literals
        address = line.base + op.offset if has_offset else line.base
        base, offset = base_and_offset(address)
        if base.constant is not None and abs(base.constant) <= LARGEST_OFFSET:
            base, offset = sl.Constant(0), base.bounds[0]
        is_counter = base.constant == 0 and line.stride.constant == 1
        pointer = self.counter if is_counter else self._pointer(_Line(base, line.stride))
        if has_offset:
            op.offset = offset
        else:
            pointer = materialize(existing(pointer) + offset, op, {})
        op.operands[position] = pointer

    def rewrite(self, is_trusted: bool) -> None:
        self.lines[self.counter] = _Line(sl.Constant(0), sl.Constant(1))
        for op in self.body:
            self.lines.update(dict.fromkeys(op.results))
            if type(op) in _ARITHMETIC and op.results[0].type == INDEX:
                operands = [self._line(operand) for operand in op.operands]
                self.lines[op.results[0]] = _ARITHMETIC[type(op)](*operands) if all(operands) else None
            elif type(op) is ops.ConstantOp and op.result.type == INDEX:
                self.lines[op.result] = _Line(leaf(op.result), sl.Constant(0))
            for position in _ADDRESS_OPERANDS.get(type(op), ()):
                self._rewrite_access(op, position)
        if self.pointers:
            remove_dead_ops(self.loop.block)
            self._carry_pointers(is_trusted)

    def _ahead(self, value: sl.Value) -> SSAValue:
        return materialize(value, self.loop, self.outside)

    def _carry_pointers(self, is_trusted: bool) -> None:
        loop, pointers = self.loop, list(self.pointers.values())
        start, stop = self._invariant(loop.start), self._invariant(loop.stop)
        bounds, step = [loop.start, loop.stop], loop.step
        rising = [index for index, (line, _) in enumerate(pointers) if (line.stride.constant or 0) > 0]
        if is_trusted and rising and self.counter.first_use is None:
            line, pointer = pointers.pop(rising[0])
            bounds = [self._ahead(line.base + limit * line.stride) for limit in (start, stop)]
            step *= line.stride.bounds[0]
            pointer.replace_all_uses_with(self.counter)
            loop.block.erase_arg(pointer)  # pyright: ignore[reportArgumentType]
        initial = [self._ahead(line.base + start * line.stride) for line, _ in pointers]
        terminator: Any = loop.block.last_op
        for line, pointer in pointers:
            stepped = existing(pointer) + existing(self._ahead(line.stride * loop.step))
            terminator.operands = [*terminator.operands, materialize(stepped, terminator, {})]
        types = [*loop.result_types, *[INDEX] * len(pointers)]
        reshape(loop, [*bounds, *loop.initial, *initial], types, step=step)


@dataclass(frozen=True)
class ReduceAddresses(ModulePass):
    """Replace the address arithmetic of innermost loops by stepped pointers and constant offsets."""

    name = "reduce-addresses"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            with separate_graph(), sl.at(function.location):
                for loop in [inner for inner in walk(function) if isinstance(inner, ops.ForOp)]:
                    body = list(walk(loop))
                    if not any(isinstance(inner, LOOPS) for inner in body):
                        _LoopRewriter(loop, body).rewrite(TRUSTED.get(function))
