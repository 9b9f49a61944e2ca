"""The kernel that Tile Lang is building, and the block to which it appends ops."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.locations import refusal, user_location
from twc.dialects.core.op import Op
from twc.dialects.target.description import Target

_Op = TypeVar("_Op", bound=Op)


class FusedPart(NamedTuple):
    start: Operation
    """The loop of the fused schedule."""
    number: int


@dataclass
class Kernel:
    target: Target
    name: str = ""
    scalar_functions: list[FuncOp] = field(default_factory=list)
    fused_parts: dict[Operation, FusedPart] = field(default_factory=dict)
    """For each op of a fused schedule, which of the fused bodies built it."""
    sizes: dict[str, Any] = field(default_factory=dict)
    """The index that holds each dimension, by its name."""


class Scope(NamedTuple):
    kernel: Kernel
    block: Block
    location: LocationAttr | None
    """None in a user's kernel, where each op gets the line that built it."""
    known: dict[Any, SSAValue]
    """The results of the pure ops that this block can see."""
    is_parallel: bool = False


_SCOPE: ContextVar[Scope | None] = ContextVar("scope", default=None)


def scope() -> Scope:
    if (current := _SCOPE.get()) is None:
        raise refusal("Tile Lang works only inside a kernel; register one with twc.custom_op")
    return current


def target() -> Target:
    """The machine that the kernel is being built for."""
    return scope().kernel.target


@contextmanager
def _entered(new: Scope) -> Generator[None]:
    token = _SCOPE.set(new)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def building(block: Block, kernel: Kernel, location: LocationAttr | None = None):
    """Append ops to `block`."""
    return _entered(Scope(kernel, block, location, {}))


@contextmanager
def inserting_before(op: Operation, target: Target, sizes: dict[str, Any] | None = None) -> Generator[None]:
    """Put ops before `op`, with its location."""
    with building(block := Block(), Kernel(target, sizes={} if sizes is None else sizes), op.location):
        yield
    Rewriter.inline_block(block, InsertPoint.before(op))


def nested(block: Block, *, parallel: bool = False):
    """Append to a block that sees the values of the current one."""
    outer = scope()
    return _entered(
        outer._replace(block=block, known=dict(outer.known), is_parallel=outer.is_parallel or parallel)
    )


def at(location: LocationAttr):
    return _entered(scope()._replace(location=location))


def emit(
    cls: type[_Op],
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    blocks: Sequence[Block] = (),
    **properties: Any,
) -> _Op:
    current = scope()
    location = current.location or user_location()
    op = cls.build(operands, result_types, blocks=blocks, location=location, **properties)
    current.block.add_op(op)
    return op


def emit_pure(
    cls: type[Op], operands: Sequence[SSAValue], result_type: Attribute, **properties: Any
) -> SSAValue:
    """The result of an op without effects, which is built only if the block cannot see an equal one."""
    known, key = scope().known, (cls, tuple(operands), result_type, repr(properties))
    if key not in known:
        known[key] = emit(cls, operands, [result_type], **properties).results[0]
    return known[key]
