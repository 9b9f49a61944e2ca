"""ATen's assertions, as checks that run with the program."""

from collections.abc import Callable
from typing import Any

from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require
from twc.frontends.torch.aten.registry import operators

operators({"_is_all_true": twct.all, "_is_any_true": twct.any})


def _assert(condition: Any, message: str = "an assertion failed") -> None:
    if isinstance(condition, Tensor) and condition.size != 1:
        raise Error(f"an assertion takes one element, not a tensor of shape {condition.shape}")
    require(condition, message)


def _constrain(number: Any, low: int | None, high: int | None) -> None:
    if low is not None:
        require(number >= low, f"a number is below its least value of {low}")
    if high is not None:
        require(number <= high, f"a number is above its greatest value of {high}")


# Each takes the arguments of its schema; a number may be a Tensor.
ASSERTIONS: dict[str, Callable[..., None]] = {
    "_assert_async": _assert,
    "_assert_scalar": _assert,
    "sym_constrain_range": _constrain,
    "sym_constrain_range_for_size": lambda number, low, high: _constrain(number, low or 0, high),
}
