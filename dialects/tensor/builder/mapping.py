"""Scalar Lang inside Tensor Lang: a Python function of single elements, applied to whole tensors."""

from collections.abc import Callable
from typing import Any

from twc.dialects.body import Step
from twc.dialects.scalar.builder import trace
from twc.dialects.tensor.builder.creation import as_tensor, constant
from twc.dialects.tensor.builder.graph import refusal
from twc.dialects.tensor.builder.promotion import elementwise, shared_letters
from twc.dialects.tensor.builder.shapes import broadcast_to, common_shape
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike


def _run(step: Step, operands: list[Tensor]) -> Tensor:
    return elementwise(step.operation, *operands, dtype=step.dtype) if operands else constant(step.constant)


def map(function: Callable[..., Any], *tensors: TensorLike) -> Tensor:
    """Apply a function of Scalar Lang values to each element of tensors that broadcast together.

    It is called once, and becomes elementwise ops, which fuse and vectorize like any others.
    """
    if not callable(function) or not tensors:
        raise refusal("map takes a function and at least one tensor")
    inputs = [as_tensor(x) for x in tensors]
    shape = common_shape(*inputs)
    result = trace(function, [x.dtype for x in inputs]).replay(inputs, _run)
    return broadcast_to(result, shape).named(shared_letters(inputs, len(shape)))
