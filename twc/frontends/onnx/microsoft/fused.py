"""Products and convolutions with their activations, and the forms of GELU."""

from collections.abc import Sequence
from typing import Any

from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, widened
from twc.frontends.onnx.conversion.registry import operator
from twc.frontends.onnx.microsoft.domain import DOMAIN, biased, check_shape
from twc.frontends.onnx.operators.products import gemm
from twc.frontends.onnx.operators.recurrent import ACTIVATIONS
from twc.frontends.onnx.operators.windows import conv

# Each with the number of its parameters.
_ACTIVATIONS = {
    **{name: (function, len(defaults)) for name, (function, defaults) in ACTIVATIONS.items()},
    "": (lambda x: x, 0),
    "clip": (twct.clip, 2),
    "hardswish": (twct.hardswish, 0),
    "parametricsoftplus": (lambda x, alpha, beta: alpha * twct.softplus(beta * x), 2),
    "selu": (lambda x, alpha, gamma: gamma * twct.elu(x, alpha), 2),
}


def _activated(x: Tensor, name: str, parameters: Sequence[float]) -> Tensor:
    if str(name).lower() not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    function, count = _ACTIVATIONS[name.lower()]
    if len(parameters) != count:
        raise Error(f"the activation {name!r} takes {count} parameters, not {len(parameters)}")
    return function(x, *parameters)


@operator("FusedConv", domain=DOMAIN)
def fused_conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    addend: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    y = conv(widened(x), weights, bias, **attributes)
    check_shape("Z", addend, y.shape)
    return _activated(y if addend is None else y + addend, activation, activation_params).astype(x.dtype)


@operator("FusedGemm", domain=DOMAIN)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
) -> Tensor:
    y = gemm(widened(a), b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    parameters = [p for p in (activation_alpha, activation_beta, activation_gamma) if p is not None]
    return _activated(y, activation, parameters).astype(a.dtype)


def _factor(x: Tensor, transposed: int, batch_transposed: int) -> Tensor:
    """With `batch_transposed`, the rows are x's first axis."""
    x = twct.moveaxis(x, 0, -2) if batch_transposed else x
    return widened(x.mT if transposed and x.ndim > 1 else x)


@operator("FusedMatMul", "TransposeMatMul", domain=DOMAIN)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    product = _factor(a, transA, transBatchA) @ _factor(b, transB, transBatchB)
    return (product if alpha == 1 else product * alpha).astype(a.dtype)


@operator("Gelu", domain=DOMAIN)
def gelu(x: Tensor) -> Tensor:
    return twct.Gelu(x)


@operator("BiasGelu", domain=DOMAIN)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return twct.Gelu(biased(widened(x), bias)).astype(x.dtype)


@operator("FastGelu", domain=DOMAIN)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return twct.Gelu(biased(widened(x), bias), "tanh").astype(x.dtype)


@operator("QuickGelu", domain=DOMAIN)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    wide = widened(x)
    return (wide * twct.sigmoid(wide * alpha)).astype(x.dtype)
