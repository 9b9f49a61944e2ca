"""Ops that work on each element by itself. Their operands broadcast as in NumPy."""

import math
from typing import ClassVar

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import irdl_op_definition, operand_def

from twc.dialects.core.elements import Array, is_float, is_integer
from twc.dialects.core.op import define_op, literal_def, require
from twc.dialects.core.operations import OPERATIONS, Operation
from twc.dialects.tensor.ops.named import (
    Form,
    NamedOp,
    broadcast_shapes,
    check_broadcasts_to,
    check_same_dtype,
    sum_type,
    working_type,
)

GELU_CUBIC = 0.044715
"""The coefficient of the cube in GELU's approximation by tanh."""


class ElementwiseOp(NamedOp):
    """The base of the op that each entry of OPERATIONS gets."""

    OPERATION: ClassVar[Operation]

    @property
    def operation(self) -> Operation:
        return self.OPERATION

    @classmethod
    def rule(cls, given: Form | None, *inputs: Form) -> Form:
        dtype = cls.OPERATION.result_type([form.dtype for form in inputs], given.dtype if given else None)
        return Form(broadcast_shapes(*(form.shape for form in inputs)), dtype)

    @classmethod
    def meaning(cls, result: Form, *inputs: Array) -> Array:
        return cls.OPERATION.evaluate(inputs, result.dtype)


def _define(entry: Operation) -> type[ElementwiseOp]:
    members = {name: operand_def(TensorType) for name in entry.operand_names} | {"OPERATION": entry}
    return define_op(ElementwiseOp, entry.class_name, f"tensor.{entry.name}", entry.summary, **members)


ELEMENTWISE_OPS: dict[str, type[ElementwiseOp]] = {name: _define(entry) for name, entry in OPERATIONS.items()}


@irdl_op_definition
class GeluOp(NamedOp):
    """x times the normal distribution function of x, which `approximate` computes with tanh."""

    name = "tensor.gelu"
    source = operand_def(TensorType)
    approximate = literal_def(bool, False)

    @staticmethod
    def rule(given: Form, source: Form, *, approximate: bool) -> Form:
        require(is_float(source.dtype), f"needs floats, not {source.dtype.name}")
        return source

    @staticmethod
    def meaning(result: Form, source: Array, *, approximate: bool) -> Array:
        x = source.astype(working_type(source.dtype), copy=False)
        if approximate:
            return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + GELU_CUBIC * x * x * x)))
        return 0.5 * x * (1 + OPERATIONS["erf"].evaluate([x * math.sqrt(0.5)], x.dtype))


def _check_quantization(source: Form, scale: Form, zero_point: Form) -> None:
    require(is_float(scale.dtype), f"needs a float scale, not {scale.dtype.name}")
    require(is_integer(zero_point.dtype), f"needs an integer zero point, not {zero_point.dtype.name}")
    check_broadcasts_to(scale.shape, source.shape)
    check_broadcasts_to(zero_point.shape, source.shape)


@irdl_op_definition
class QuantizeOp(NamedOp):
    """round(source / scale) + zero_point, saturated to the zero point's type."""

    name = "tensor.quantize"
    source = operand_def(TensorType)
    scale = operand_def(TensorType)
    zero_point = operand_def(TensorType)

    @staticmethod
    def rule(given: Form, source: Form, scale: Form, zero_point: Form) -> Form:
        _check_quantization(source, scale, zero_point)
        check_same_dtype(source, scale)
        return Form(source.shape, zero_point.dtype)

    @staticmethod
    def meaning(result: Form, source: Array, scale: Array, zero_point: Array) -> Array:
        working = working_type(source.dtype)
        steps = np.rint(OPERATIONS["divide"].evaluate([source, scale], source.dtype).astype(working))
        return OPERATIONS["saturate"].evaluate([steps + zero_point.astype(working)], result.dtype)


@irdl_op_definition
class DequantizeOp(NamedOp):
    """(source - zero_point) * scale, in the scale's type."""

    name = "tensor.dequantize"
    source = operand_def(TensorType)
    scale = operand_def(TensorType)
    zero_point = operand_def(TensorType)

    @staticmethod
    def rule(given: Form, source: Form, scale: Form, zero_point: Form) -> Form:
        _check_quantization(source, scale, zero_point)
        check_same_dtype(source, zero_point)
        return Form(source.shape, scale.dtype)

    @staticmethod
    def meaning(result: Form, source: Array, scale: Array, zero_point: Array) -> Array:
        working = working_type(scale.dtype)
        return (source.astype(sum_type(source.dtype)) - zero_point).astype(working) * scale.astype(working)
