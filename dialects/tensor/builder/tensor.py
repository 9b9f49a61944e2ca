"""The Tensor class, whose operators and methods are the functions of Tensor Lang."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from twc.dialects.core.elements import Array, DType, Number
from twc.dialects.tensor.builder.graph import Node, refusal
from twc.dialects.tensor.ops import Form
from twc.dialects.tensor.ops.named import Shape

if TYPE_CHECKING:
    from twc.dialects.tensor.builder.indexing import Updater

lang: Any = importlib.import_module("twc.dialects.tensor.builder")
"""Its functions are looked up late, because their modules import this one."""

TensorLike: TypeAlias = "Tensor | Array | np.generic | Number | Sequence[Any]"


def _method(function: str) -> Callable[..., Tensor]:
    return lambda self, *arguments, **keywords: getattr(lang, function)(self, *arguments, **keywords)


def _operator(function: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return _method(function), lambda self, other: getattr(lang, function)(other, self)


class Tensor:
    """An immutable array that a program computes, with a known shape and element type."""

    __slots__ = ("axes", "dtype", "index", "node", "shape")
    __array_ufunc__ = None  # so that `ndarray + tensor` comes here

    def __init__(self, node: Node, index: int = 0, axes: str | None = None) -> None:
        self.node, self.index, self.axes = node, index, axes
        self.shape: Shape = node.forms[index].shape
        self.dtype: DType = node.forms[index].dtype

    @property
    def form(self) -> Form:
        return self.node.forms[self.index]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it depends on no placeholder, so that `numpy` gives its values."""
        return self.node.first_variable == math.inf

    def numpy(self) -> Array:
        """The values of a constant tensor, read-only."""
        if not self.is_constant:
            raise refusal(f"{self} has no values until its program runs; see twc.lower and twc.Runtime")
        view = lang.evaluate(self).view()
        view.flags.writeable = False
        return view

    def item(self) -> Number:
        """The one element of a constant tensor."""
        if (array := self.numpy()).size != 1:
            raise refusal(f"{self} is not a single number")
        return array.item()

    def named(self, axes: str | None) -> Tensor:
        """The same tensor with a letter for each axis."""
        check_letters(axes, self.shape)
        return Tensor(self.node, self.index, axes)

    @property
    def T(self) -> Tensor:
        return lang.transpose(self)

    @property
    def mT(self) -> Tensor:
        return lang.swapaxes(self, -1, -2)

    @property
    def at(self) -> Updater:
        """`x.at[index].set(values)` is x with x[index] replaced; also add, multiply, min and max."""
        return lang.Updater(self)

    def reshape(self, *shape: Any) -> Tensor:
        return lang.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tensor:
        return lang.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self) -> Tensor:
        return lang.reshape(self, self.size)

    astype, clip, round = _method("astype"), _method("clip"), _method("round")
    squeeze, swapaxes, take = _method("squeeze"), _method("swapaxes"), _method("take")
    sum, prod, max, min = _method("sum"), _method("prod"), _method("max"), _method("min")
    mean, var, std = _method("mean"), _method("var"), _method("std")
    all, any, argmax, argmin = _method("all"), _method("any"), _method("argmax"), _method("argmin")
    cumsum, cumprod = _method("cumsum"), _method("cumprod")

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("mod")
    __pow__, __rpow__ = _operator("power")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("left_shift")
    __rshift__, __rrshift__ = _operator("right_shift")
    __lt__, __gt__ = _operator("less")
    __le__, __ge__ = _operator("less_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("invert")
    __getitem__ = _method("subscript")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        return lang.equal(self, other)

    def __ne__(self, other: Any) -> Tensor:  # pyright: ignore[reportIncompatibleMethodOverride]
        return lang.not_equal(self, other)

    def __pos__(self) -> Tensor:
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise refusal("a tensor without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise refusal("a tensor is not a Python bool; branch on it with If, or pick elements with where")

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __setitem__(self, index: Any, values: Any) -> NoReturn:
        raise refusal("tensors are immutable; write x = x.at[index].set(values)")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __repr__(self) -> str:
        origin = self.node.op.name.removeprefix("tensor.") if self.node.op else "variable"
        return self._describe(origin)

    def _describe(self, origin: str) -> str:
        return f"<{origin}: {self.form}{f' {self.axes}' if self.axes else ''}>"


def check_letters(axes: object, shape: Shape) -> None:
    if axes is None or (isinstance(axes, str) and len(set(axes)) == len(axes) == len(shape)):
        return
    raise refusal(f"axes={axes!r} must have a different letter for each axis of {shape}")
