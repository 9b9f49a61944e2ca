"""Layers on 8-bit integers, as ONNX Runtime's static and dynamic quantizers write them."""

from collections.abc import Callable
from typing import Any

from twc.dialects.core.elements import FLOAT32
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor
from twc.frontends.onnx.conversion.registry import Ints, operator, operators
from twc.frontends.onnx.microsoft.domain import DOMAIN
from twc.frontends.onnx.operators import quantization
from twc.frontends.onnx.operators.normalization import on_flattened_tail
from twc.frontends.onnx.operators.products import transposed
from twc.frontends.onnx.operators.quantization import matmul_integer, product_scale, requantize
from twc.frontends.onnx.operators.recurrent import lstm
from twc.frontends.onnx.operators.windows import average_pool


def _on_real_values(function: Callable[..., Tensor], count: int | None = 1) -> Callable[..., Tensor]:
    """Takes `count` triples (integers, scale, zero point), then the result's scale and zero point."""

    def convert(*inputs: Any, **attributes: Any) -> Tensor:
        end = len(inputs) - 2 if count is None else 3 * count
        reals = [quantization.dequantize_linear(*inputs[i : i + 3]) for i in range(0, end, 3)]
        scale, *zero_point = inputs[end:]
        result = function(*reals, **attributes)
        return twct.quantize(result, scale, *zero_point, dtype=inputs[0].dtype)

    return convert


def _in_either_layout(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def convert(x: Tensor, *, channels_last: int = 0, **attributes: Any) -> Tensor:
        axis = -1 if channels_last else 1
        return twct.moveaxis(function(twct.moveaxis(x, axis, 1), **attributes), 1, axis)

    return convert


def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    return (twct.Softmax if opset >= 13 else on_flattened_tail(twct.Softmax))(x, axis=axis)


def _mean(x: Tensor, *, axes: Ints, keepdims: int) -> Tensor:
    return x.mean(axes or None, keepdims=bool(keepdims))


operators(
    {
        "DequantizeLinear": quantization.dequantize_linear,
        "QLinearAdd": _on_real_values(twct.add, 2),
        "QLinearAveragePool": _on_real_values(_in_either_layout(average_pool)),
        "QLinearGlobalAveragePool": _on_real_values(
            _in_either_layout(lambda x: x.mean(range(2, x.ndim), keepdims=True))
        ),
        "QLinearLeakyRelu": _on_real_values(lambda x, *, alpha=0.01: twct.leaky_relu(x, alpha)),
        "QLinearMul": _on_real_values(twct.multiply, 2),
        "QLinearReduceMean": _on_real_values(_mean),
        "QLinearSigmoid": _on_real_values(twct.sigmoid),
        "QLinearSoftmax": _on_real_values(_softmax),
        "QuantizeLinear": quantization.quantize_linear,
    },
    DOMAIN,
)


@operator("QLinearConcat", domain=DOMAIN)
def qlinear_concat(scale: Tensor, zero_point: Tensor, *triples: Tensor, axis: int) -> Tensor:
    return _on_real_values(lambda *xs: twct.concatenate(xs, axis), None)(*triples, scale, zero_point)


@operator("QLinearWhere", domain=DOMAIN)
def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    return _on_real_values(lambda a, b: twct.where(condition, a, b), 2)(*inputs)


@operator("QGemm", domain=DOMAIN)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    sums = matmul_integer(*transposed(a, b, transA, transB), a_zero, b_zero)
    sums, scale = sums if c is None else sums + c, product_scale(a_scale, b_scale) * alpha
    if y_scale is None or y_zero is None:
        return sums.astype(FLOAT32) * scale
    return requantize(sums, scale, y_scale.reshape(()), y_zero.reshape(()))


@operator("MatMulIntegerToFloat", domain=DOMAIN)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = matmul_integer(a, b, a_zero, b_zero) * product_scale(a_scale, b_scale)
    return (y if bias is None else y + bias).astype(a_scale.dtype)


@operator("DynamicQuantizeMatMul", domain=DOMAIN)
def dynamic_quantize_matmul(a: Tensor, b: Tensor, b_scale: Tensor, *optional: Tensor | None) -> Tensor:
    integers, scale, zero_point = quantization.dynamic_quantize_linear(a)
    return matmul_integer_to_float(integers, b, scale, b_scale, zero_point, *optional)


@operator("DynamicQuantizeLSTM", domain=DOMAIN)
def dynamic_quantize_lstm(x: Tensor, w: Tensor, r: Tensor, *inputs: Any, **attributes: Any) -> list[Tensor]:
    """Quantizes the whole input at once, and the hidden state anew at each step."""

    def rounded(x: Tensor) -> Tensor:
        return twct.dequantize(*quantization.dynamic_quantize_linear(x))

    def real(weights: Tensor, *parameters: Tensor) -> Tensor:
        return twct.dequantize(weights.mT, *(p.reshape(len(weights), -1, 1) for p in parameters))

    *optional, w_scale, w_zero, r_scale, r_zero = inputs
    defaults = {"direction": "forward", "input_forget": 0}
    w, r = real(w, w_scale, w_zero), real(r, r_scale, r_zero)
    return lstm(rounded(x), w, r, *optional, recall=rounded, **defaults | attributes)
