"""How PyTorch brings tensors and Python numbers to the type of an operation."""

import math
from typing import Any

import ml_dtypes
import numpy as np
import torch

from twc.dialects.core.elements import (
    BOOL,
    INT32,
    STORAGE_ONLY,
    DType,
    as_dtype,
    is_float,
    is_integer,
    value_range,
)
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.sizes import Size, bounds_of, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.ops import Form, working_type
from twc.frontends.torch.aten.arrays import TORCH_TYPES


def cast(x: Any, dtype: DType) -> Any:
    """A tensor in this type, or a Python number as this type would hold it. Integers wrap."""
    x = twct.as_tensor(x) if isinstance(x, Size) else x
    if isinstance(x, Tensor):
        wraps = is_float(x.dtype) and is_integer(dtype) and dtype.itemsize < INT32.itemsize
        return (x.astype(INT32) if wraps else x).astype(dtype)
    if not isinstance(x, int | float):
        return x
    with np.errstate(over="ignore"):
        return np.array(float(x) if is_float(dtype) else x).astype(working_type(dtype)).astype(dtype).item()


def fitted(x: Any, dtype: DType) -> Any:
    """`cast` for a fill value, a bound or a factor, which is an error if the type cannot hold it."""
    if isinstance(x, int | float) and dtype != BOOL and not _fits(x, dtype):
        raise Error(f"{x} cannot be converted to {dtype.name} without overflow")
    if isinstance(x, Size) and dtype != BOOL and not (_fits(x.least, dtype) and _fits(x.most, dtype)):
        raise UnsupportedError(f"{x} may not fit in {dtype.name}")
    return cast(x, dtype)


def fill_value(x: Any, out: Form) -> Any:
    """A lone 16-bit float may overflow, as the number in `torch.where(mask, half, -1e9)` does."""
    return (cast if out.size == 1 and out.dtype in STORAGE_ONLY else fitted)(x, out.dtype)


def _fits(number: float, dtype: DType) -> bool:
    if is_float(dtype):
        return not float(ml_dtypes.finfo(dtype).max) < abs(number) < math.inf
    low, high = value_range(dtype)
    return (low or -high) <= number <= high  # unsigned types wrap negative numbers


def promoted(a: Any, b: Any) -> list[Any]:
    """Both in one type. A tensor without axes yields to one of its own kind, as a Python number does."""
    first, second = (
        torch.empty(bounds_of(x.shape[:1]), dtype=TORCH_TYPES[x.dtype], device="meta")
        if isinstance(x, Tensor)
        else most_of(x)
        for x in (a, b)
    )
    dtype = as_dtype(str(torch.result_type(first, second)).removeprefix("torch."))
    return [cast(a, dtype), cast(b, dtype)]
