"""Users' own ONNX operators."""

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from twc.dialects.core.errors import Error
from twc.frontends.onnx.conversion.registry import CONVERTERS, Converter
from twc.support.plugins import define

_F = TypeVar("_F", bound=Callable[..., Any])


def operator(name: str, *, domain: str = "", since: int = 1) -> Callable[[_F], _F]:
    """Let a function in Tensor Lang serve the nodes of this name, from opset `since` of their domain on.

    It gets the inputs by position (None for one left out) and the attributes by name, with their schema's
    defaults, and returns a Tensor or a sequence of them. An input annotated Int, Ints, Float or Floats must
    be known when compiling and arrives as Python numbers. A parameter `output_count` gets that number.
    """
    if not (isinstance(name, str) and isinstance(domain, str) and type(since) is int and since > 0):
        raise Error('an operator has a name, a domain and a first opset, as in @operator("Op", since=1)')
    importlib.import_module(
        "twc.frontends.onnx.importer"
    )  # fills the table first, for the user's entry to replace

    def register(function: _F) -> _F:
        if not callable(function):
            raise Error(f"an operator is a function, not {function!r}")
        versions = CONVERTERS.get((domain, name), {})
        define(CONVERTERS, (domain, name), versions | {since: Converter(function)})
        return function

    return register
