"""Where the tile builder puts its ops: the innermost open block."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import user_location
from twc.dialects.core.op import Op

_Op = TypeVar("_Op", bound=Op)


class _Scope(NamedTuple):
    block: Block
    location: LocationAttr | None
    known: dict[Any, SSAValue]
    """The pure ops that this block can see."""


_SCOPE: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def _scope() -> _Scope:
    if (scope := _SCOPE.get()) is None:
        raise Error("tile ops can be built only inside a kernel")
    return scope


@contextmanager
def _entered(scope: _Scope) -> Generator[None]:
    token = _SCOPE.set(scope)
    try:
        yield
    finally:
        _SCOPE.reset(token)


def building(block: Block, location: LocationAttr | None = None):
    """Append ops to `block`. Without a location, each gets the user's line."""
    return _entered(_Scope(block, location, {}))


def nested(block: Block):
    """Append to a block that sees the values of the current one."""
    outer = _scope()
    return _entered(_Scope(block, outer.location, dict(outer.known)))


def at(location: LocationAttr):
    return _entered(_scope()._replace(location=location))


def is_user_code() -> bool:
    return _scope().location is None


def current_block() -> Block:
    return _scope().block


def append(op: Operation) -> None:
    _scope().block.add_op(op)


def emit(
    cls: type[_Op],
    operands: Sequence[SSAValue] = (),
    result_types: Sequence[Attribute] = (),
    blocks: Sequence[Block] = (),
    **settings: Any,
) -> _Op:
    scope = _scope()
    op = cls.build(
        operands, result_types, blocks=blocks, location=scope.location or user_location(), **settings
    )
    scope.block.add_op(op)
    return op


def emit_pure(
    cls: type[Op], operands: Sequence[SSAValue], result_type: Attribute, **settings: Any
) -> SSAValue:
    """The result of an op without effects, which is built only if no equal one is in sight."""
    known, key = _scope().known, (cls, tuple(operands), result_type, repr(settings))
    if key not in known:
        known[key] = emit(cls, operands, [result_type], **settings).result
    return known[key]
