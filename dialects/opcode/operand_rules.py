"""What opcodes accept. Their meanings, the passes that choose them and every engine must agree on it."""

from typing import Any

import numpy as np

from twc.dialects.core.elements import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    INT8,
    INT16,
    INT64,
    UINT8,
    Array,
    DType,
    is_float,
)
from twc.dialects.core.errors import ExecutionError

MOST_NESTED_CALLS = 1024
MOST_REWRITTEN_BYTES = 1 << 20
CHECK_FAILED = "a check failed"


MATRIX_TYPES = (INT8, UINT8, INT16, BFLOAT16, FLOAT16, FLOAT32)


def weights_suit(weights: DType, rows: DType) -> bool:
    """Float rows need weights of their own type, and integer rows take any integers that are no wider."""
    return weights == rows if is_float(rows) or is_float(weights) else weights.itemsize <= rows.itemsize


def checked_index(index: Any, size: int) -> Array:
    outside = (index < -size) | (index >= size)
    if outside.any():
        raise ExecutionError(f"index {np.extract(outside, index)[0]} is out of range for a size of {size}")
    return np.where(index < 0, index.astype(INT64) + size, index).astype(index.dtype)


def check_block(run: int, outer: int, inner: int, dst_outer_stride: int, dst_inner_stride: int) -> None:
    """One opcode is one step, so the work that it does must be bounded by the memory that it writes."""
    spanned = run + (outer - 1) * abs(dst_outer_stride) + (inner - 1) * abs(dst_inner_stride)
    if min(run, outer, inner) > 0 and run * outer * inner > spanned + MOST_REWRITTEN_BYTES:
        raise ExecutionError(f"a transfer writes {run * outer * inner} bytes into a span of only {spanned}")
