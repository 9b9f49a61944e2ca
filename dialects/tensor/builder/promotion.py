"""The type that mixed operands get, and the step from operands of one type to an elementwise op."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from twc.dialects.core.elements import BOOL, FLOAT32, INT64, DType, is_float, is_integer, value_range
from twc.dialects.core.locations import refusal
from twc.dialects.core.sizes import Size
from twc.dialects.tensor.builder.arguments import as_dtype
from twc.dialects.tensor.builder.creation import as_tensor, constant, make
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.ops import ELEMENTWISE_OPS, Form


def _join(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a):
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)
    return np.promote_types(a, b)


def _common_type(operands: Sequence[Tensor | float]) -> DType:
    dtype = reduce(_join, (x.dtype for x in operands if isinstance(x, Tensor)), BOOL)
    if not is_float(dtype) and any(isinstance(x, float) for x in operands):
        return FLOAT32
    return INT64 if dtype == BOOL and any(type(x) is int or isinstance(x, Size) for x in operands) else dtype


def promote(*operands: TensorLike, to_float: bool = False) -> list[Tensor]:
    """The operands in one type. Python numbers and sizes adopt the tensors' type where it is of their kind."""
    typed = [x if isinstance(x, int | float | Size) else as_tensor(x) for x in operands]
    dtype = _common_type(typed)
    if to_float and not is_float(dtype):
        dtype = FLOAT32
    for size in (x for x in typed if isinstance(x, Size) and is_integer(dtype)):
        if not value_range(dtype)[0] <= size.least <= size.most <= value_range(dtype)[1]:
            raise refusal(f"the size {size} is from {size.least} to {size.most}, which {dtype} cannot hold")
    return [astype(x, dtype) if isinstance(x, Tensor | Size) else constant(x, dtype) for x in typed]


def floating(x: TensorLike) -> Tensor:
    """x itself if it is a float, else as float32."""
    return promote(x, to_float=True)[0]


def as_indices(x: TensorLike) -> Tensor:
    x = as_tensor(x)
    if not is_integer(x.dtype) and x.size:
        raise refusal(f"indices must be integers, not {x.dtype.name}")
    return x if is_integer(x.dtype) else astype(x, INT64)


def shared_letters(operands: Iterable[Tensor], rank: int) -> str | None:
    """The letters of the operands that have all `rank` axes, if they agree."""
    letters = {x.axes for x in operands if x.axes and x.ndim == rank}
    return letters.pop() if len(letters) == 1 else None


def elementwise(operation: str, *operands: TensorLike, dtype: Any = None) -> Tensor:
    """Apply one of the elementwise operations that all levels share, by name, with its own meaning.

    `dtype` is the result type of "convert", "saturate" and "bitcast".
    """
    if not isinstance(operation, str) or operation not in ELEMENTWISE_OPS:
        raise refusal(f"there is no elementwise operation {operation!r}")
    conditions = 1 if operation == "select" else 0
    tensors = [*map(as_tensor, operands[:conditions]), *promote(*operands[conditions:])]
    result = make(
        ELEMENTWISE_OPS[operation], *tensors, given=None if dtype is None else Form((), as_dtype(dtype))
    )
    result.axes = shared_letters(tensors, result.ndim)
    return result


def astype(x: TensorLike, dtype: Any) -> Tensor:
    """Change the element type. Integers wrap; floats truncate and saturate, and NaN gives 0."""
    x, dtype = as_tensor(x), as_dtype(dtype)
    if x.dtype == dtype:
        return x
    return make(ELEMENTWISE_OPS["convert"], x, given=Form((), dtype), letters=x.axes)
