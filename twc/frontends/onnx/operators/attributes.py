"""Readings of attributes that many operators share."""

from collections.abc import Mapping
from typing import TypeVar

from twc.dialects.core.errors import Error
from twc.dialects.tensor.builder import Tensor, as_axis

_T = TypeVar("_T")


def choose(name: str, value: object, options: Mapping[str, _T]) -> _T:
    if value not in options:
        raise Error(f"{name} is one of {', '.join(options)}, not {value!r}")
    return options[str(value)]


def one_of(name: str, value: str, *options: str) -> str:
    return choose(name, value, {option: option for option in options})


def axes_from(x: Tensor, axis: int) -> range:
    return range(as_axis(x, axis), x.ndim)


def paired(pads: list[int], count: int) -> list[tuple[int, int]]:
    """ONNX lists all the beginnings, then all the ends."""
    if len(pads) != 2 * count:
        raise Error(f"needs {2 * count} pads, not {len(pads)}")
    return list(zip(pads[:count], pads[count:], strict=True))
