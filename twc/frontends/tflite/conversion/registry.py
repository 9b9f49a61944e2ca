"""The table of operators. An entry is a function from an operator's inputs and options to its outputs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.model.operand import Operand

_F = TypeVar("_F", bound=Callable[..., Any])


class Converter(NamedTuple):
    function: Callable[..., Any]
    types: Sequence[DType] | None
    typed_input: int
    is_elementwise: bool
    has_gaps: bool = False

    def apply(self, inputs: Sequence[Operand | None], offered: Mapping[str, Any]) -> list[Tensor]:
        signature = inspect.signature(self.function)
        wanted = [name for name, each in signature.parameters.items() if each.kind == each.KEYWORD_ONLY]
        try:
            bound = signature.bind(*inputs, **{name: offered[name] for name in wanted if name in offered})
        except TypeError as error:
            raise Error(f"its inputs and options are not what the operator takes: {error}") from None
        for name, given in bound.arguments.items():
            parameter = signature.parameters[name]
            values = (
                (() if self.has_gaps else given) if parameter.kind == parameter.VAR_POSITIONAL else [given]
            )
            if parameter.default is parameter.empty and any(value is None for value in values):
                raise Error(f"needs the input {name!r}")
        results = self.function(*bound.args, **bound.kwargs)
        return [results] if isinstance(results, Tensor) else list(results)


CONVERTERS: dict[str, Converter] = {}


def operator(
    *kinds: str,
    on: Sequence[DType] | None = None,
    typed_input: int = 0,
    elementwise: bool = False,
    has_gaps: bool = False,
) -> Callable[[_F], _F]:
    """Enter a function for these operators, where the type of input `typed_input` is among `on`.

    Its positional parameters get the inputs. Keywords get the options of the same names, and:
    out, outs: the first output and all of them, as the file declares them.
    call: runs a subgraph, given its number and its inputs.
    variables: what the model keeps between calls.

    `elementwise` lets it join a table, where it computes in floats between two int8 tensors.
    `has_gaps` lets any of the inputs that a `*` parameter takes be left out.
    """

    def register(function: _F) -> _F:
        CONVERTERS.update(dict.fromkeys(kinds, Converter(function, on, typed_input, elementwise, has_gaps)))
        return function

    return register


elementwise_operator = partial(operator, elementwise=True)
