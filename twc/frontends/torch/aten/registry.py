"""The table of ATen operators. An entry is a function from an operator's arguments to its results."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from torch._ops import OpOverload

from twc.dialects.tensor.ops import Form

_F = TypeVar("_F", bound=Callable[..., Any])

Converter = Callable[..., Any]

CONVERTERS: dict[str, Converter] = {}


def converter(function: Callable[..., Any]) -> Converter:
    wanted = inspect.signature(function).parameters

    def call(arguments: list[Any], out: Form, fakes: Sequence[Any] = ()) -> Any:
        offered = {"out": out, "fakes": fakes}
        return function(*arguments, **{name: value for name, value in offered.items() if name in wanted})

    return call


def operator(*names: str) -> Callable[[_F], _F]:
    """Let a function on Tensors serve these operators: "max.dim" is one overload, "add" all of them.

    It gets every argument of the schema by position, and in a keyword `out` the Form of the first result.
    Results are then given PyTorch's type and shape, so it need not mind `keepdim` or other axes of size 1.
    A keyword `fakes` gets the arguments as PyTorch has them, for an operator whose values depend on strides.
    """

    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(names, converter(function)))
        return function

    return register


def operators(table: Mapping[str, Callable[..., Any]]) -> None:
    """Each key holds names with spaces between them."""
    for names, function in table.items():
        operator(*names.split())(function)


def look_up(table: Mapping[str, _F], op: OpOverload) -> _F | None:
    prefix = "" if op.namespace == "aten" else f"{op.namespace}::"
    return table.get(prefix + op.__name__) or table.get(prefix + op.overloadpacket.__name__)
