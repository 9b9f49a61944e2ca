"""The Tensor class. Its operators and most of its methods are functions of Tensor Lang: see methods.py."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, cast

import numpy as np

from twc.dialects.core.elements import Array, DType, Number
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import Size
from twc.dialects.tensor.builder.graph import Node, Output
from twc.dialects.tensor.ops.named import Shape

TensorLike: TypeAlias = "Tensor | Array | np.generic | Number | Sequence[Any]"


class Tensor(Output):
    """An immutable array that a program computes, with a known shape and element type."""

    __slots__ = ("dtype", "shape")
    __array_ufunc__ = None  # so that `ndarray + tensor` comes here

    def __init__(self, node: Node, index: int = 0, axes: str | None = None) -> None:
        super().__init__(node, index, axes)
        self.shape: Shape = node.forms[index].shape
        self.dtype: DType = node.forms[index].dtype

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
        view = self._evaluate().view()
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
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    def flatten(self) -> Tensor:
        return self.reshape(self.size)

    if TYPE_CHECKING:  # what methods.py adds
        _method: Callable[..., Tensor] = cast(Any, None)
        astype = clip = round = reshape = transpose = squeeze = swapaxes = take = _method
        sum = prod = max = min = mean = var = std = all = any = argmax = argmin = cumsum = cumprod = _method
        __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _method
        __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _method
        __matmul__ = __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = _method
        __rmatmul__ = __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = _method
        __lt__ = __gt__ = __le__ = __ge__ = __neg__ = __abs__ = __invert__ = __getitem__ = _method
        __eq__: Callable[..., Tensor]  # pyright: ignore[reportIncompatibleMethodOverride]
        __ne__: Callable[..., Tensor]  # pyright: ignore[reportIncompatibleMethodOverride]
        __hash__ = object.__hash__
        _evaluate: Callable[..., Array]
        at: Any
        """`x.at[index].set(values)` is x with x[index] replaced; also add, multiply, min and max."""

    def __pos__(self) -> Tensor:
        return self

    def __len__(self) -> int:
        if not self.shape:
            raise refusal("a tensor without axes has no length")
        if isinstance(self.shape[0], Size):
            raise refusal(
                f"the length {self.shape[0]} is known only at run time; use shape[0]", UnsupportedError
            )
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
