"""Inputs that decide a shape or an axis, and so must be known when compiling."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from twc.dialects.core.elements import is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.sizes import Dim, Size, dims_in
from twc.dialects.tensor.builder import Tensor, bounded, placeholders
from twc.dialects.tensor.builder.graph import ancestors
from twc.frontends.layers.formulas import formulas_of, from_formulas, is_small
from twc.frontends.onnx.conversion.registry import Static

MOST_NUMBERS = 2**16


class NotConstantError(UnsupportedError):
    """A shape or an axis depends on the values of `inputs`."""

    def __init__(self, message: str, inputs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


specializing = ContextVar("specializing", default=False)
"""Whether the importer's caller would rather fix an input's values than have sizes that depend on them."""

_guesser = ContextVar[Callable[[Tensor], Tensor] | None]("guesser", default=None)


@contextmanager
def guessing(in_first_iteration: Callable[[Tensor], Tensor]) -> Generator[list[Tensor]]:
    """In a loop's body, let `known` take what the first iteration has for what all have.

    It gives a list that gets a condition for each guess. The caller must show that they hold.
    """
    guesses: list[Tensor] = []

    def guess(tensor: Tensor) -> Tensor:
        if (formulas := formulas_of(in_first_iteration(tensor))) is None:
            return tensor
        first = from_formulas(formulas, tensor.shape, tensor.dtype)
        guesses.append((tensor == first).all())
        return first

    token = _guesser.set(guess)
    try:
        yield guesses
    finally:
        _guesser.reset(token)


def is_surely(flag: Tensor) -> bool:
    return flag.is_constant and bool(flag.item())


class Symbolic(Tensor):
    """A small tensor that is computed from sizes with a range."""

    __slots__ = ()


def symbolic(tensor: Tensor) -> Tensor:
    """The same values, straight from their formulas. So the fixed sizes of any shape are constants."""
    if tensor.is_constant or not is_small(tensor.shape):
        return tensor
    if (formulas := formulas_of(tensor)) is not None:
        tensor = from_formulas(formulas, tensor.shape, tensor.dtype)
    is_marked = formulas is not None or is_float(tensor.dtype)  # which may be rounded to a size again
    return Symbolic(tensor.node, tensor.index) if is_marked and not tensor.is_constant else tensor


def known(tensor: Tensor, name: str, form: Static) -> Any:
    """The tensor's values as one Python number or a list of them. An integer may be a size with a range."""
    if form.single and tensor.size != 1:
        raise Error(f"{name!r} must be one number, not of shape {tensor.shape}")
    if isinstance(tensor.size, Size):
        raise UnsupportedError(f"{name!r} must have a fixed length, not the shape {tensor.shape}")
    if tensor.size > MOST_NUMBERS:
        raise Error(f"{name!r} must be a short list, not of shape {tensor.shape}")
    numbers = formulas_of(tensor) if tensor.size else []
    if numbers is None and (guess := _guesser.get()):
        numbers = formulas_of(guess(tensor))
    if numbers is None:
        raise _not_constant(tensor, name)
    numbers = [x if isinstance(x, Size) and form.number is int else form.number(x) for x in numbers]
    return numbers[0] if form.single else numbers


def _not_constant(tensor: Tensor, name: str) -> UnsupportedError:
    variables = placeholders(tensor)
    if not variables and (dims := dims_in(tuple(_sizes_behind(tensor)))):
        return UnsupportedError(f"{name!r} follows {_listed(dims)} in a way that no formula of sizes gives")
    inputs = tuple(x.name for x in variables if x.name is not None)
    source = f"the values of {', '.join(map(repr, inputs))}" if inputs else "a loop's variables"
    return NotConstantError(
        f"{name!r} depends on {source}, and nothing bounds the shape that it sets", inputs
    )


def _sizes_behind(tensor: Tensor) -> Iterator[Any]:
    for node in ancestors([tensor]):
        yield from (*node.forms, *node.properties.values())


def known_or_bounded(tensor: Tensor, name: str, limits: Sequence[int]) -> list[int]:
    """Sizes that cannot be more than their limits, so that those which depend on data have a bound."""
    try:
        return known_ints(tensor, name)
    except UnsupportedError:
        if not may_bound() or tensor.size != len(limits):
            raise
    return [bounded(count, limit) for count, limit in zip(tensor.flatten(), limits, strict=True)]


def may_bound() -> bool:
    """Whether a size may be left to the run. A loop is better off with shapes that stay the same."""
    return _guesser.get() is None and not specializing.get()


def known_int(tensor: Tensor, name: str) -> int:
    return known(tensor, name, Static(int, single=True))


def known_flag(tensor: Tensor, name: str) -> bool:
    if isinstance(flag := known_int(tensor, name), Size):
        raise UnsupportedError(
            f"{name!r} depends on {_listed(dims_in(flag))}, and it decides a rank or a count"
        )
    return bool(flag)


def _listed(dims: Sequence[Dim]) -> str:
    return f"the dimension{'s' * (len(dims) > 1)} {', '.join(repr(dim.name) for dim in dims)}"


def known_ints(tensor: Tensor, name: str) -> list[int]:
    return known(tensor, name, Static(int, single=False))


def known_floats(tensor: Tensor, name: str) -> list[float]:
    return known(tensor, name, Static(float, single=False))
