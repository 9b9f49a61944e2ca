"""Operators that change a tensor's shape or the order of its elements. They leave its integers as they are."""

from collections.abc import Sequence

from twc.dialects.core.elements import INT32
from twc.dialects.tensor.builder import Tensor
from twc.frontends.tflite.conversion.operand import Operand
from twc.frontends.tflite.conversion.registry import operator
from twc.frontends.tflite.model.records import Declared


@operator("RESHAPE")
def reshape(
    x: Operand, shape: Operand | None = None, *, out: Declared, new_shape: Sequence[int] = ()
) -> Tensor:
    """Micro goes by the output's shape alone. The others still hold when the model's inputs are resized."""
    if shape is not None and shape.is_constant and shape.ndim == 1 and shape.dtype == INT32:
        return x.reshape(shape.ints())
    return x.reshape(new_shape if new_shape and tuple(new_shape) != (0,) else out.shape)
