"""Conditions that must hold when the program runs."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from twc.dialects.core.elements import BOOL, INT64, is_integer
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import Dim, least_of, most_of
from twc.dialects.tensor.builder.arguments import as_size
from twc.dialects.tensor.builder.creation import as_tensor
from twc.dialects.tensor.builder.graph import RUN_TIME, Node
from twc.dialects.tensor.builder.promotion import astype
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import CheckOp, DefineDimOp, ReshapeOp

_required = ContextVar[list[Node] | None]("required", default=None)


def _check_nodes(condition: TensorLike, message: str) -> list[Node]:
    """The node that checks the condition, or none if it is known to hold."""
    if not isinstance(message, str):
        raise refusal(f"check: the message is a string, not {message!r}")
    holds = astype(condition, BOOL)
    holds = holds if holds.size == 1 else holds.all()
    if holds.is_constant and holds.item():
        return []
    node = Node(CheckOp, (), (holds,), {"message": message})
    if holds.is_constant:  # it may be in a branch that is never taken
        node.first_variable = RUN_TIME
    return [node]


def _after(x: Tensor, checks: Sequence[Node]) -> Tensor:
    return Tensor(Node(ReshapeOp, (x.form,), (x,), checks=tuple(checks)), 0, x.axes) if checks else x


def check(x: TensorLike, condition: TensorLike, message: str) -> Tensor:
    """Gives `x`. A run that needs it stops with `message`, unless every element of `condition` is true."""
    return _after(as_tensor(x), _check_nodes(condition, message))


def require(condition: TensorLike, message: str) -> None:
    """Add a check that is tied to no tensor. It runs with the enclosing `with_checks`, branch or loop body."""
    require_all(_check_nodes(condition, message))


def bounded(count: TensorLike, most: int, least: int = 0, name: str | None = None) -> int:
    """A size that is computed from data, for use in shapes and slices: `x[: bounded(count, 100)]`.

    A run that needs it stops unless the one integer of `count` is from `least` to `most`.
    """
    count = as_tensor(count)
    if count.size != 1 or not is_integer(count.dtype):
        raise refusal(f"bounded takes one integer, not {count}")
    least, most = least_of(as_size(least)), most_of(as_size(most))
    if count.is_constant and least <= int(count.item()) <= most:
        return int(count.item())
    node = Node(DefineDimOp, (), (astype(count, INT64),), first_variable=RUN_TIME)
    name = f"count{node.serial}" if name is None else name
    try:
        dim = Dim(name, most, least, origin=node)
    except Error as error:
        raise refusal(error) from None
    node.properties["dim"] = dim
    return dim


def require_in_range(indices: Tensor, size: int, what: str, lowest: int = 0) -> None:
    """Stop the run unless `lowest <= indices < size`."""
    wide = indices.astype("int64")
    require((wide >= lowest) & (wide < size), f"{what} is out of range for a size of {size}")


def require_all(checks: Sequence[Node]) -> None:
    required = _required.get()
    assert required is not None, "require is called inside with_checks"
    required += checks


@contextmanager
def collected_checks() -> Generator[list[Node]]:
    """Collect the checks that `require` adds inside the block, and hide them from any collector outside."""
    required: list[Node] = []
    token = _required.set(required)
    try:
        yield required
    finally:
        _required.reset(token)


def carrying(results: Sequence[TensorLike], required: Sequence[Node]) -> list[Any]:
    """The results, with the checks attached to the first, so that they run whenever it is computed."""
    if not required:
        return list(results)
    if not results:
        raise refusal("a check needs a result to go with")
    return [_after(as_tensor(results[0]), required), *results[1:]]


def with_checks(build: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The results of `build`, with the checks that it required attached to the first."""
    with collected_checks() as required:
        return carrying(build(), required)


def keep_if_checking(control: Node, given: Sequence[TensorLike]) -> None:
    """A branch or loop that checks something runs even if its results are not needed."""
    checks = any(isinstance(x, Tensor) and any(y.op is not DefineDimOp for y in x.node.checks) for x in given)
    if checks and (required := _required.get()) is not None:
        required.append(control)
