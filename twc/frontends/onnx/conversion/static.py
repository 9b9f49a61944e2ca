"""Inputs that decide a shape or an axis, and so must be known when compiling."""

from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor.builder import Tensor, constant, placeholders
from twc.frontends.onnx.conversion.registry import Static

MOST_NUMBERS = 2**16


class NotConstantError(UnsupportedError):
    """A shape or an axis depends on the values of `inputs`."""

    def __init__(self, message: str, inputs: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.inputs = inputs


_guesser = ContextVar[Callable[[Tensor], Tensor] | None]("guesser", default=None)


@contextmanager
def guessing(in_first_iteration: Callable[[Tensor], Tensor]) -> Generator[list[Tensor]]:
    """In a loop's body, let `known` take what the first iteration has for what all have.

    It gives a list that gets a condition for each guess. The caller must show that they hold.
    """
    guesses: list[Tensor] = []

    def guess(tensor: Tensor) -> Tensor:
        if not (first := in_first_iteration(tensor)).is_constant:
            return tensor
        first = constant(first.numpy())
        guesses.append((tensor == first).all())
        return first

    token = _guesser.set(guess)
    try:
        yield guesses
    finally:
        _guesser.reset(token)


def is_surely(flag: Tensor) -> bool:
    return flag.is_constant and bool(flag.item())


def known(tensor: Tensor, name: str, form: Static) -> Any:
    """The tensor's values as one Python number or a list of them."""
    if form.single and tensor.size != 1:
        raise Error(f"{name!r} must be one number, not of shape {tensor.shape}")
    if tensor.size > MOST_NUMBERS:
        raise Error(f"{name!r} must be a short list, not of shape {tensor.shape}")
    if tensor.size and not tensor.is_constant and (guess := _guesser.get()):
        tensor = guess(tensor)
    if tensor.size and not tensor.is_constant:
        inputs = tuple(x.name for x in placeholders(tensor) if x.name is not None)
        source = f"the values of {', '.join(map(repr, inputs))}" if inputs else "a loop's variables"
        raise NotConstantError(
            f"{name!r} depends on {source}; shapes that depend on data are not supported", inputs
        )
    numbers = [form.number(number) for number in tensor.numpy().reshape(-1)] if tensor.size else []
    return numbers[0] if form.single else numbers


def known_int(tensor: Tensor, name: str) -> int:
    return known(tensor, name, Static(int, single=True))


def known_ints(tensor: Tensor, name: str) -> list[int]:
    return known(tensor, name, Static(int, single=False))


def known_floats(tensor: Tensor, name: str) -> list[float]:
    return known(tensor, name, Static(float, single=False))
