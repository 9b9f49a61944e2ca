"""Networks from ONNX Runtime's static quantizer, on a target without floats."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx_models import by_onnx_runtime, parse, without_float_ends
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import twc

INTEGER_CPU = twc.Target.load("simd8").replace({"floats": False})
WEIGHTS = {
    "w": (8, 4, 3, 3),
    "b": (8,),
    "taps": (8, 1, 3, 3),
    "m": (32, 10),
    "bias": (10,),
    "up": (4, 4, 2, 2),
}
NETWORKS = {
    "residual": """
        c = Conv <pads = [1, 1, 1, 1]> (x, w, b)   r = Relu(c)
        d = Conv <pads = [1, 1, 1, 1], group = 8> (r, taps)   l = LeakyRelu <alpha = 0.2> (d)
        s = Add(l, r)   y = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (s)""",
    "excitation": """
        c = Conv(x, w)   g = GlobalAveragePool(c)   s = Sigmoid(g)   e = Mul(c, s)
        a = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (e)   y = Concat <axis = 1> (a, c)""",
    "classifier": """
        c = Conv(x, w)   p = AveragePool <kernel_shape = [3, 3], strides = [3, 3]> (c)   f = Flatten(p)
        g = Gemm(f, m, bias)   y = Softmax(g)""",
    "attention": """
        t = Transpose <perm = [0, 1, 3, 2]> (x)   s = MatMul(x, t)   p = Softmax(s)
        v = MatMul(p, x)   y = Add(v, x)""",
    "normalized": """
        c = Conv(x, w)   i = InstanceNormalization(c, b, b)   g = Gelu(i)   t = Transpose <perm = [0, 2, 3, 1]> (g)
        y = LayerNormalization(t, b, b)""",
    "decoder": """
        u = ConvTranspose <strides = [2, 2]> (x, up)
        scales = Constant <value = float[4] {1, 1, 2, 1.5}> ()   y = Resize <mode = "linear"> (u, , scales)""",
}


def quantized(name, folder, **options):
    rng = np.random.default_rng(0)
    model = parse(f"g (float[4, 4, 8, 8] x) => (float[] y) {{ {NETWORKS[name]} }}", 21)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        numpy_helper.from_array(rng.standard_normal(shape, np.float32) / 3, name)
        for name, shape in WEIGHTS.items()
        if name in used
    )

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": rng.uniform(-1, 1.5, (4, 4, 8, 8)).astype(np.float32)}])

        def get_next(self):
            return next(self.batches, None)

    path = folder / "quantized.onnx"
    quantization.quantize_static(onnx.shape_inference.infer_shapes(model), path, Calibration(), **options)
    return onnx.load(path)


def differences(model, target):
    (value,) = without_float_ends(model).graph.input
    limits = np.iinfo(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
    x = np.random.default_rng(1).integers(limits.min, limits.max, (4, 4, 8, 8), limits.dtype)
    (expected,) = by_onnx_runtime(model, {value.name: x})
    assert len(np.unique(expected)) > 10
    return np.abs(twc.Runtime().execute(twc.lower(model, target), x).astype(int) - expected)


@pytest.mark.parametrize("name", NETWORKS)
def test_qdq_networks(name, tmp_path):
    steps = differences(quantized(name, tmp_path, per_channel=True), "micro256")
    assert steps.max() <= 1
    # The mean of a pool or a resize keeps its input's scale, so it often lies on a tie, which floats miss.
    assert steps.mean() <= (0.05 if name in ("excitation", "decoder") else 0.002)


@pytest.mark.parametrize("name", ["residual", "excitation", "classifier"])
def test_qoperator_networks(name, tmp_path):
    types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8}
    steps = differences(quantized(name, tmp_path, quant_format=QuantFormat.QOperator, **types), INTEGER_CPU)
    assert steps.max() <= 1
    assert steps.mean() <= (0.05 if name == "excitation" else 0.002)


def test_16_bit_activations(tmp_path):
    model = quantized("residual", tmp_path, activation_type=QuantType.QInt16, per_channel=True)
    assert differences(model, INTEGER_CPU).max() <= 2


def test_float_ends_are_refused_with_advice(tmp_path):
    message = (
        "(?s)no floats, but the input 'x' is float32 and the output 'y' is float32. Take these nodes out"
    )
    with pytest.raises(twc.UnsupportedError, match=message + ".*x_QuantizeLinear.*y_DequantizeLinear"):
        twc.lower(quantized("residual", tmp_path), "micro256")


def test_every_node_that_needs_floats_is_listed():
    model = parse(
        """g (int8[4, 8] x) => (int8[4, 8] y, int8[4, 8] fine) <float s = {0.1}, int8 z = {0}> {
            a = DequantizeLinear(x, s, z)
            [norm] n = LpNormalization(a)
            [wave] w = Sin(n)
            y = QuantizeLinear(w, s, z)
            [squash] t = Tanh(a)
            fine = QuantizeLinear(t, s, z)
        }"""
    )
    with pytest.raises(twc.UnsupportedError, match=r"(?s)These nodes need floats.*norm.*wave") as refusal:
        twc.lower(model, "micro256")
    assert "squash" not in str(refusal.value)
