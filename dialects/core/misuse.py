"""Python's operators on the builders' objects that are not numbers."""

from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from twc.dialects.core.locations import refusal

_Class = TypeVar("_Class", bound=type)
_BINARY = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_OTHERS = ("neg", "abs", "invert", "lt", "le", "gt", "ge")


def refuses_other_operators(advice: str) -> Callable[[_Class], _Class]:
    """Make each operator that a class lacks raise an Error with this advice."""

    def refuse(*_: Any) -> NoReturn:
        raise refusal(advice)

    def decorate(cls: _Class) -> _Class:
        for name in (*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS):
            if f"__{name}__" not in vars(cls):
                setattr(cls, f"__{name}__", refuse)
        return cls

    return decorate
