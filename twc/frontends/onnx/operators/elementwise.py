"""Arithmetic, logic, conversions and activations."""

from functools import reduce
from typing import Any

import numpy as np

from twc.dialects.core.elements import BOOL, FLOAT64, INT64, UINT8, is_float
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened
from twc.frontends.onnx.conversion.registry import operator, operators
from twc.frontends.onnx.model.loading import element_type
from twc.frontends.onnx.operators.attributes import choose

operators(
    {
        "Abs": twct.abs,
        "Acos": twct.arccos,
        "Acosh": twct.arccosh,
        "Add": twct.add,
        "And": twct.logical_and,
        "Asin": twct.arcsin,
        "Asinh": twct.arcsinh,
        "Atan": twct.arctan,
        "Atanh": twct.arctanh,
        "BitwiseAnd": twct.bitwise_and,
        "BitwiseNot": twct.invert,
        "BitwiseOr": twct.bitwise_or,
        "BitwiseXor": twct.bitwise_xor,
        "Cast": lambda x, *, to, **float8_options: x.astype(element_type(to)),
        "CastLike": lambda x, like, **float8_options: x.astype(like.dtype),
        "Ceil": twct.ceil,
        "Cos": twct.cos,
        "Cosh": twct.cosh,
        "Div": lambda a, b: twct.elementwise("divide", a, b),
        "Elu": twct.elu,
        "Equal": twct.equal,
        "Erf": lambda x: twct.erf(x).astype(x.dtype),
        "Exp": twct.exp,
        "Expm1": twct.expm1,
        "Floor": twct.floor,
        "Gelu": twct.Gelu,
        "Greater": twct.greater,
        "GreaterOrEqual": twct.greater_equal,
        "HardSigmoid": lambda x, *, alpha, beta: twct.clip(x * alpha + beta, 0, 1),
        "HardSwish": twct.hardswish,
        "Identity": lambda x: x,
        "IsNaN": twct.isnan,
        "LeakyRelu": lambda x, *, alpha: twct.leaky_relu(x, alpha),
        "Less": twct.less,
        "LessOrEqual": twct.less_equal,
        "Log": twct.log,
        "Log1p": twct.log1p,
        "Max": lambda *xs: reduce(twct.maximum, xs),
        "Mean": lambda *xs: (reduce(twct.add, xs) / len(xs)).astype(xs[0].dtype),
        "Min": lambda *xs: reduce(twct.minimum, xs),
        "Mish": twct.mish,
        "Mod": lambda a, b, *, fmod: twct.fmod(a, b) if fmod else twct.mod(a, b),
        "Mul": twct.multiply,
        "Neg": twct.negative,
        "Not": twct.logical_not,
        "Or": twct.logical_or,
        "PRelu": lambda x, slope: twct.where(x < 0, x * twct.broadcast_to(slope, x.shape), x),
        "Reciprocal": twct.reciprocal,
        "Relu": twct.Relu,
        "Round": twct.round,
        "Selu": lambda x, *, alpha, gamma: twct.elu(x, alpha) * gamma,
        "Sigmoid": twct.sigmoid,
        "Sign": twct.sign,
        "Sin": twct.sin,
        "Sinh": twct.sinh,
        "Softplus": twct.softplus,
        "Softsign": lambda x: x / (1 + abs(x)),
        "Sqrt": twct.sqrt,
        "Sub": twct.subtract,
        "Sum": lambda *xs: reduce(twct.add, xs),
        "Tan": twct.tan,
        "Tanh": twct.tanh,
        "ThresholdedRelu": lambda x, *, alpha: twct.where(x > alpha, x, 0),
        "Where": twct.where,
        "Xor": twct.logical_xor,
    }
)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    x, dtype = x.astype(UINT8) if x.dtype == BOOL else x, element_type(to)
    return twct.elementwise("bitcast", x, dtype=UINT8 if dtype == BOOL else dtype).astype(dtype)


@operator("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return choose("direction", direction, {"LEFT": twct.left_shift, "RIGHT": twct.right_shift})(x, count)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    return twct.clip(x, *(bound.reshape(()) if isinstance(bound, Tensor) else bound for bound in (min, max)))


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return ((x == -np.inf) & bool(detect_negative)) | ((x == np.inf) & bool(detect_positive))


@operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if is_float(base.dtype):
        # float32 would lose the last bits of a large whole exponent, and with them the result's sign.
        fits = is_float(exponent.dtype) or (exponent.is_constant and (abs(exponent.numpy()) <= 2**24).all())
        return twct.power(widened(base) if fits else base.astype(FLOAT64), exponent).astype(base.dtype)
    common = base.dtype if exponent.dtype == base.dtype else FLOAT64 if is_float(exponent.dtype) else INT64
    return twct.power(base.astype(common), exponent.astype(common)).astype(base.dtype)


@operator("Dropout")
def dropout_with_typed_mask(x: Tensor, *, ratio: float) -> tuple[Tensor, Tensor]:
    return x, twct.ones_like(x)


@operator("Dropout", since=10)
def dropout(
    x: Tensor, ratio: Any = None, training: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training is not None and not any(x is not None and twct.is_zero(x) for x in (training, ratio)):
        raise UnsupportedError("dropout in training mode is random, which is not supported")
    return x, twct.ones_like(x, BOOL)
