"""What a pass of your own needs besides xDSL and `twc.ops`. See docs/extending.md."""

import numpy as np
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import SSAValue

from twc.dialects.core import types
from twc.dialects.core.elements import Array, DType
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.scalar import ops as scalar
from twc.dialects.tensor import ops as tensor
from twc.dialects.tensor.builder import lift
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.passes.tensor.rewriting import tensor_rewrite_pattern

__all__ = ["apply_patterns", "constant_of", "dtype_of", "lift", "shape_of", "tensor_rewrite_pattern"]


def shape_of(value: SSAValue) -> tuple[int | None, ...]:
    """The shape of a tensor, buffer, SIMD value or scalar. A size known only at run time is None."""
    if is_buffer(value):
        return layout_of(value).shape
    return value.type.get_shape() if isinstance(value.type, ShapedType) else ()


def dtype_of(value: SSAValue) -> DType:
    """The NumPy type of the elements of a tensor, buffer, SIMD value or scalar."""
    return layout_of(value).dtype if is_buffer(value) else types.dtype_of(value.type)


def constant_of(value: SSAValue) -> Array | None:
    """The read-only array that a tensor.constant or scalar.constant gives; None for any other value."""
    number = scalar.constant_of(value)
    array = tensor.constant_of(value) if number is None else np.array(number, dtype_of(value))
    return None if array is None else np.broadcast_to(array, array.shape)
