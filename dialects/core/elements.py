"""The element types of tensors, buffers and registers. NumPy dtypes stand for them everywhere."""

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from twc.dialects.core.errors import Error

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Number: TypeAlias = bool | int | float

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
INT32: DType = np.dtype(np.int32)
UINT32: DType = np.dtype(np.uint32)
INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

# The spelling in IR and listings. An entry's position is its code in encoded opcodes, so only append.
SHORT_NAMES: dict[DType, str] = {
    BOOL: "i1",
    INT8: "i8",
    UINT8: "ui8",
    INT16: "i16",
    UINT16: "ui16",
    INT32: "i32",
    UINT32: "ui32",
    INT64: "i64",
    UINT64: "ui64",
    FLOAT16: "f16",
    BFLOAT16: "bf16",
    FLOAT32: "f32",
    FLOAT64: "f64",
}
BY_SHORT_NAME: dict[str, DType] = {name: dtype for dtype, name in SHORT_NAMES.items()}

# Machines only move and convert these; arithmetic on them is done in float32.
STORAGE_ONLY: frozenset[DType] = frozenset({FLOAT16, BFLOAT16})


def as_dtype(spelling: Any) -> DType:
    """The element type that a dtype, a NumPy scalar type or a name stands for."""
    try:
        dtype = np.dtype(spelling).newbyteorder("=")
    except (TypeError, ValueError):
        dtype = None
    if spelling is None or dtype is None or dtype not in SHORT_NAMES:
        known = ", ".join(known.name for known in SHORT_NAMES)
        raise Error(f"{spelling!r} is not an element type; use one of {known}")
    return dtype


def kind(dtype: DType) -> str:
    """'b' for bool, 'i' for signed, 'u' for unsigned and 'f' for floating types."""
    return "f" if dtype == BFLOAT16 else dtype.kind


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "f"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


@cache
def value_range(dtype: DType) -> tuple[Number, Number]:
    """The lowest and highest values, which for floats are the infinities."""
    if dtype == BOOL:
        return False, True
    if is_float(dtype):
        return -np.inf, np.inf
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def product_type(lhs: DType, rhs: DType) -> DType | None:
    """The type in which `tile.matmul` sums products of these, if it takes them."""
    if lhs in (INT8, UINT8, INT16) and rhs in (INT8, UINT8, INT16):
        return INT32
    if lhs in (FLOAT32, *STORAGE_ONLY) and rhs in (FLOAT32, *STORAGE_ONLY):
        return FLOAT32
    if {lhs, rhs} in ({FLOAT32, INT8}, {FLOAT32, UINT8}):
        return FLOAT32
    return lhs if lhs == rhs and lhs.itemsize >= FLOAT32.itemsize else None
