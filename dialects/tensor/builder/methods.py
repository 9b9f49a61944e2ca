"""Adds Tensor Lang's functions to Tensor as methods and operators. They import Tensor, so it cannot import them."""

from collections.abc import Callable
from typing import Any

from twc.dialects.tensor.builder import (
    arithmetic,
    emission,
    indexing,
    products,
    promotion,
    reductions,
    shapes,
)
from twc.dialects.tensor.builder.tensor import Tensor

_OPERATORS = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.mod,
    "pow": arithmetic.power,
    "matmul": products.matmul,
    "and": arithmetic.bitwise_and,
    "or": arithmetic.bitwise_or,
    "xor": arithmetic.bitwise_xor,
    "lshift": arithmetic.left_shift,
    "rshift": arithmetic.right_shift,
}


def _reflected(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: function(other, self)


def add_methods() -> None:
    for name, function in _OPERATORS.items():
        setattr(Tensor, f"__{name}__", function)
        setattr(Tensor, f"__r{name}__", _reflected(function))
    for name in ("sum", "prod", "max", "min", "mean", "var", "std"):
        setattr(Tensor, name, getattr(reductions, name))
    Tensor.all, Tensor.any = reductions.all, reductions.any
    Tensor.argmax, Tensor.argmin = reductions.argmax, reductions.argmin
    Tensor.cumsum, Tensor.cumprod = reductions.cumsum, reductions.cumprod
    Tensor.astype, Tensor.clip, Tensor.round = promotion.astype, arithmetic.clip, arithmetic.round
    Tensor.squeeze, Tensor.swapaxes, Tensor.take = shapes.squeeze, shapes.swapaxes, indexing.take
    Tensor.reshape = lambda x, *shape: shapes.reshape(x, shape[0] if len(shape) == 1 else shape)
    Tensor.transpose = lambda x, *axes: shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None)
    Tensor.__eq__, Tensor.__ne__ = arithmetic.equal, arithmetic.not_equal
    Tensor.__lt__, Tensor.__gt__ = arithmetic.less, _reflected(arithmetic.less)
    Tensor.__le__, Tensor.__ge__ = arithmetic.less_equal, _reflected(arithmetic.less_equal)
    Tensor.__neg__, Tensor.__abs__, Tensor.__invert__ = arithmetic.negative, arithmetic.abs, arithmetic.invert
    Tensor.__getitem__ = indexing.subscript
    Tensor.at, Tensor._evaluate = property(indexing.Updater), emission.evaluate
