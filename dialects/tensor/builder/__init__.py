"""Tensor Lang. `__all__` is what `twc.tensor` offers; the other names serve importers and passes."""

# ruff: noqa: F401, I001, RUF022
# fmt: off
from twc.dialects.tensor.builder.arithmetic import (
    abs, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh, bitwise_and, bitwise_or,
    bitwise_xor, ceil, clip, cos, cosh, divide, equal, erf, erfc, exp, exp2, expm1, floor, floor_divide,
    fmod, greater, greater_equal, invert, isfinite, isinf, isnan, left_shift, less, less_equal, log, log10, log1p,
    log2, logical_and, logical_not, logical_or, logical_xor, maximum, minimum, mod, multiply, negative,
    not_equal, power, reciprocal, right_shift, round, rsqrt, sign, sin, sinh, sqrt, square, subtract, tan,
    tanh, trunc, where,
)
from twc.dialects.tensor.builder.checks import check
from twc.dialects.tensor.builder.control import For, If
from twc.dialects.tensor.builder.creation import (
    Placeholder, arange, as_tensor, constant, eye, full, full_like, lift, make, ones, ones_like, random, zeros,
    zeros_like,
)
from twc.dialects.tensor.builder.emission import build_module, emit, evaluate, placeholders
from twc.dialects.tensor.builder.graph import at
from twc.dialects.tensor.builder.indexing import (
    Updater, gather, one_hot, put_along_axis, scatter, subscript, take, take_along_axis,
)
from twc.dialects.tensor.builder.layers import (
    Gelu, LayerNorm, Relu, Softmax, attention, batch_norm, elu, hardsigmoid, hardswish, leaky_relu, linear,
    log_softmax, mish, rms_norm, sigmoid, silu, softplus,
)
from twc.dialects.tensor.builder.mapping import map
from twc.dialects.tensor.builder.methods import add_methods
from twc.dialects.tensor.builder.products import einsum, matmul, outer, tensordot
from twc.dialects.tensor.builder.promotion import astype, elementwise, promote
from twc.dialects.tensor.builder.quantized import conv_integer, dequantize, matmul_integer, quantize
from twc.dialects.tensor.builder.reductions import (
    all, any, argmax, argmin, cumprod, cumsum, logsumexp, max, mean, min, prod, reduce, std, sum, var,
)
from twc.dialects.tensor.builder.rescaling import fixed_point, rescale
from twc.dialects.tensor.builder.shapes import (
    broadcast_to, concatenate, expand_dims, flip, moveaxis, pad, repeat, reshape, roll, sliding_window_view,
    split, squeeze, stack, swapaxes, tile, transpose, tril, triu,
)
from twc.dialects.tensor.builder.tensor import Tensor, TensorLike
from twc.dialects.tensor.builder.windows import avg_pool, conv, conv_transpose, max_pool

add_methods()

__all__ = [
    "Placeholder", "arange", "constant", "eye", "full", "full_like", "ones", "ones_like", "random", "zeros",
    "zeros_like",
    "astype", "elementwise",
    "abs", "add", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "bitwise_and",
    "bitwise_or", "bitwise_xor", "ceil", "clip", "cos", "cosh", "divide", "equal", "erf", "erfc", "exp",
    "exp2", "expm1", "floor", "floor_divide", "fmod", "greater", "greater_equal", "invert", "isfinite",
    "isinf", "isnan", "left_shift", "less", "less_equal", "log", "log1p", "log2", "log10", "logical_and",
    "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod", "multiply", "negative",
    "not_equal", "power", "reciprocal", "right_shift", "round", "rsqrt", "sign", "sin", "sinh", "sqrt",
    "square", "subtract", "tan", "tanh", "trunc", "where",
    "broadcast_to", "concatenate", "expand_dims", "flip", "moveaxis", "pad", "repeat", "reshape", "roll",
    "sliding_window_view", "split", "squeeze", "stack", "swapaxes", "tile", "transpose", "tril", "triu",
    "gather", "one_hot", "put_along_axis", "scatter", "take", "take_along_axis",
    "all", "any", "argmax", "argmin", "cumprod", "cumsum", "logsumexp", "max", "mean", "min", "prod", "std",
    "sum", "var",
    "einsum", "matmul", "outer", "tensordot",
    "avg_pool", "conv", "conv_transpose", "max_pool",
    "Gelu", "LayerNorm", "Relu", "Softmax", "attention", "batch_norm", "elu", "hardsigmoid", "hardswish",
    "leaky_relu", "linear", "log_softmax", "mish", "rms_norm", "sigmoid", "silu", "softplus",
    "conv_integer", "dequantize", "fixed_point", "matmul_integer", "quantize", "rescale",
    "For", "If", "check", "map",
    "Tensor",
]
