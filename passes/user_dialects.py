"""The dialects that users have registered, and the passes that lower them to twc's own."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp, UnregisteredOp
from xdsl.ir import Dialect, Operation
from xdsl.passes import ModulePass

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.locations import located
from twc.dialects.core.module import functions

DIALECTS = ("tensor", "tile", "vec", "scalar", "opcode", "sim")
OWN_DIALECTS = frozenset((*DIALECTS, "builtin", "func", "twc"))


class UserDialect(NamedTuple):
    dialect: Dialect
    lowering: Sequence[ModulePass]


USER_DIALECTS: dict[str, UserDialect] = {}


def foreign_ops(module: ModuleOp) -> list[Operation]:
    """The ops in the functions that are of none of twc's dialects."""
    ops = (op for function in functions(module) for op in function.walk())
    return [op for op in ops if op.dialect_name() not in OWN_DIALECTS or isinstance(op, UnregisteredOp)]


def lowering_passes(module: ModuleOp) -> Iterator[ModulePass]:
    """The passes that leave only twc's ops. Apply each before asking for the next, which depends on it."""
    # A dialect may lower to one that was lowered before, so each can take several turns.
    turns = len(USER_DIALECTS) ** 2
    while ops := foreign_ops(module):
        registered = USER_DIALECTS.get(ops[0].dialect_name())
        if registered is None or not registered.lowering:
            raise _not_lowered(ops[0], "give its dialect a lowering with twc.register_dialect")
        if (turns := turns - 1) < 0:
            raise _not_lowered(ops[0], f"the pass {registered.lowering[-1].name} does not replace it")
        yield from registered.lowering


def _not_lowered(op: Operation, reason: str) -> UnsupportedError:
    name = op.op_name.data if isinstance(op, UnregisteredOp) else op.name
    return UnsupportedError(located(op.location, f"cannot compile {name}: {reason}"))
