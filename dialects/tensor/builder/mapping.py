"""Scalar Lang inside Tensor Lang: a Python function of single elements, applied to whole tensors."""

from collections.abc import Callable
from typing import Any

from twc.dialects.core.locations import refusal
from twc.dialects.scalar.lang.instructions import lookup_of
from twc.dialects.scalar.lang.tracing import replay
from twc.dialects.scalar.lang.values import Value
from twc.dialects.tensor.builder.arithmetic import clip
from twc.dialects.tensor.builder.creation import as_tensor, constant
from twc.dialects.tensor.builder.indexing import take
from twc.dialects.tensor.builder.promotion import elementwise, shared_letters
from twc.dialects.tensor.builder.shapes import broadcast_to, common_shape
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike


def _run(node: Value, operands: list[Tensor]) -> Tensor:
    if node.operation is not None:
        return elementwise(node.operation, *operands, dtype=node.dtype)
    if node.constant is not None:
        return constant(node.constant, node.dtype)
    table = lookup_of(node).array
    return take(table, clip(operands[0], 0, len(table) - 1), 0)


def map(function: Callable[..., Any], *tensors: TensorLike) -> Tensor:
    """Apply a function of Scalar Lang values to each element of tensors that broadcast together.

    It is called once, and becomes elementwise ops, which fuse and vectorize like any others.
    """
    if not callable(function) or not tensors:
        raise refusal("map takes a function and at least one tensor")
    inputs = [as_tensor(x) for x in tensors]
    shape = common_shape(*inputs)
    result = replay(function, [x.dtype for x in inputs], inputs, _run)
    return broadcast_to(result, shape).named(shared_letters(inputs, len(shape)))
