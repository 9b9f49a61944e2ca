"""The kernel that is being built, and what its parts need to know of it."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation

from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located, user_location
from twc.dialects.target.description import Target


class FusedPart(NamedTuple):
    start: Operation
    """The loop of the fused schedule."""
    number: int


@dataclass
class Kernel:
    target: Target
    new_name: Callable[[], str]
    scalar_functions: list[FuncOp] = field(default_factory=list)
    fused_parts: dict[Operation, FusedPart] = field(default_factory=dict)
    """For each op that came from one of several fused schedules."""
    in_parallel_loop: bool = False


_KERNEL: ContextVar[Kernel | None] = ContextVar("kernel", default=None)


@contextmanager
def entered(kernel: Kernel) -> Generator[None]:
    token = _KERNEL.set(kernel)
    try:
        yield
    finally:
        _KERNEL.reset(token)


def current_kernel() -> Kernel:
    if (kernel := _KERNEL.get()) is None:
        raise refusal("Tile Lang works only inside a kernel; register one with twc.custom_op")
    return kernel


def target() -> Target:
    """The machine that the kernel is being built for."""
    return current_kernel().target


def refusal(message: str) -> Error:
    return Error(located(user_location(), message))
