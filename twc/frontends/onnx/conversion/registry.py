"""The table of operators. An entry is a function from a node's inputs and attributes to its outputs."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.memo import cached_property

_F = TypeVar("_F", bound=Callable[..., Any])


class Static(NamedTuple):
    """Marks a parameter whose input must be known when compiling, and says how to hand it over."""

    number: type[int] | type[float]
    single: bool


Int = Annotated[int, Static(int, single=True)]
Ints = Annotated[list[int], Static(int, single=False)]
Float = Annotated[float, Static(float, single=True)]
Floats = Annotated[list[float], Static(float, single=False)]


_BY_NAME = {"Int": Int, "Ints": Ints, "Float": Float, "Floats": Floats}


def _static(hint: Any) -> Static | None:
    if isinstance(hint, str):  # under `from __future__ import annotations`
        hint = next((_BY_NAME[word] for word in re.findall(r"\w+", hint) if word in _BY_NAME), None)
    if isinstance(hint, Static):
        return hint
    return next(filter(None, map(_static, get_args(hint))), None)


class Converter:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def static_inputs(self) -> dict[int, tuple[str, Static]]:
        """By position, the name and form of each input that is annotated Int, Ints, Float or Floats."""
        return {
            position: (parameter.name, static)
            for position, parameter in enumerate(self.signature.parameters.values())
            if parameter.kind != parameter.KEYWORD_ONLY and (static := _static(parameter.annotation))
        }

    def check(self, inputs: Sequence[object], attributes: Mapping[str, object]) -> None:
        """Where no schema describes an operator, its function's signature does."""
        parameters = self.signature.parameters.values()
        kinds = {parameter.kind for parameter in parameters}
        positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        if len(inputs) > len(positional) and inspect.Parameter.VAR_POSITIONAL not in kinds:
            raise UnsupportedError(f"is supported with at most {len(positional)} inputs, not {len(inputs)}")
        for parameter, given in zip(positional, inputs, strict=False):
            is_tensor = getattr(parameter.annotation, "__name__", None) == "Tensor"
            if given is None and is_tensor and parameter.default is parameter.empty:
                raise Error(f"needs the input {parameter.name!r}")
        for name in attributes:
            if name not in self.signature.parameters and inspect.Parameter.VAR_KEYWORD not in kinds:
                raise UnsupportedError(f"the attribute {name!r} is not supported")


CONVERTERS: dict[tuple[str, str], dict[int, Converter]] = {}
"""By domain and name, then by the opset from which each applies."""


def operator(*names: str, domain: str = "", since: int = 1) -> Callable[[_F], _F]:
    """Enter a function under these names. `twc.onnx.operator` describes its parameters."""

    def register(function: _F) -> _F:
        for name in names:
            CONVERTERS.setdefault((domain, name), {})[since] = Converter(function)
        return function

    return register


def operators(table: Mapping[str, Callable[..., Any]], domain: str = "") -> None:
    for name, function in table.items():
        operator(name, domain=domain)(function)


def find_converter(domain: str, name: str, opset: int) -> Converter | None:
    versions = CONVERTERS.get((domain, name), {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
