"""Applies tables of local rules, written in Tensor Lang, in one walk that also removes dead ops.

xDSL's pattern walker would take most of the time that this level has for a whole model.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from twc.dialects.core.elements import Array
from twc.dialects.core.module import functions
from twc.dialects.core.values import MOST_WRITTEN_OUT
from twc.dialects.tensor import builder as tl
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import ELEMENTWISE_OPS, BroadcastOp, CheckOp, Form, NamedOp, constant_of, form_of

Rule: TypeAlias = Callable[[Any], Tensor | None]
"""Gives what should replace an op's result, or None to leave it."""

_Rule = TypeVar("_Rule", bound=Rule)


def is_dead(op: Operation) -> bool:
    is_unused = bool(op.results) and all(result.first_use is None for result in op.results)
    return is_unused and not (op.regions and any(isinstance(each, CheckOp) for each in op.walk()))


def erase_with_producers(op: Operation) -> None:
    """Erase an unused op, and those that only it needed."""
    pending = [op]
    while pending:
        if (dead := pending.pop()).parent is None:
            continue
        inner = list(dead.walk()) if dead.regions else [dead]
        producers = [x.op for each in inner for x in each.operands if isinstance(x, OpResult)]
        dead.detach()
        for each in inner:
            each.operands = ()
        pending += filter(is_dead, producers)


def remove_dead_ops(block: Block) -> None:
    for op in list(block.ops):
        if is_dead(op):
            erase_with_producers(op)
            continue
        for region in op.regions:
            remove_dead_ops(region.block)


class Rules:
    """Rules by the type of op that they rewrite. The ops that a rule builds are visited in their turn."""

    def __init__(self) -> None:
        self._by_type: dict[type[Operation], list[Rule]] = defaultdict(list)

    def on(self, *kinds: type[NamedOp] | str) -> Callable[[_Rule], _Rule]:
        """Register a rule for these op types, or the elementwise operations of these names."""

        def register(rule: _Rule) -> _Rule:
            for kind in kinds:
                self._by_type[ELEMENTWISE_OPS[kind] if isinstance(kind, str) else kind].append(rule)
            return rule

        return register

    def apply(self, module: ModuleOp) -> None:
        for function in functions(module):
            remove_dead_ops(function.body.block)
            self.rewrite(function.body.block)

    def rewrite(self, block: Block) -> None:
        op = block.first_op
        while op is not None:
            op = self.visit(op, block)

    def visit(self, op: Operation, block: Block) -> Operation | None:
        """Rewrite one op, and give the next to visit."""
        for region in op.regions:
            self.rewrite(region.block)
        for rule in self._by_type.get(type(op), ()):
            with tl.at(op.location):
                replacement = rule(op)
            if replacement is not None:
                scratch = Block()
                return replace(op, block, scratch, tl.emit([replacement], scratch))
        return op.next_op


def replace(op: Operation, block: Block, source: Block, values: list[SSAValue]) -> Operation | None:
    """Put the ops of `source` in the place of `op`, and give the first op from there on."""
    moved = [source.detach_op(each) for each in list(source.ops)]
    block.insert_ops_before(moved, op)
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    following = op.next_op
    erase_with_producers(op)
    return moved[0] if moved else following


def operands_of(op: Operation) -> list[Tensor]:
    return [tl.lift(operand) for operand in op.operands]


def rebuild(op: NamedOp, *operands: Tensor, **changes: Any) -> Tensor:
    """An op like `op`, with its location, on other operands."""
    shape, dtype = form_of(op.result)
    with tl.at(op.location):
        return tl.make(type(op), *operands, given=Form(shape, dtype), **op.literals | changes)


def is_operation(value: SSAValue, *names: str) -> bool:
    """Whether an elementwise operation of one of these names gives the value."""
    return any(type(value.owner) is ELEMENTWISE_OPS[name] for name in names)


def producer_operands(value: SSAValue) -> tuple[SSAValue, ...]:
    return tuple(value.op.operands) if isinstance(value, OpResult) else ()


def only_value(value: SSAValue) -> Array | None:
    """The one value of a small constant, or a broadcast of one, whose elements all have the same bits."""
    array = constant_of(value.owner.source if isinstance(value.owner, BroadcastOp) else value)
    if array is None or not 0 < array.size <= MOST_WRITTEN_OUT:
        return None
    first = array.reshape(-1)[0, ...]
    return first if array.tobytes() == first.tobytes() * array.size else None


def split_constant(op: Operation) -> tuple[SSAValue, Array] | None:
    """The operands of a binary op if one is a constant, which only a commutative one may have first."""
    lhs, rhs = op.operands
    if (array := constant_of(rhs)) is not None:
        return lhs, array
    if (array := constant_of(lhs)) is not None and is_operation(op.results[0], *_COMMUTATIVE):
        return rhs, array
    return None


_COMMUTATIVE = ("add", "multiply", "minimum", "maximum")
