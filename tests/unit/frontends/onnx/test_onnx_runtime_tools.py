"""Small networks as ONNX Runtime's tools save them, and the edges of the operators that those write."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from microsoft_nodes import contrib
from onnx import numpy_helper
from onnx_models import Example, Stored, by_onnx_runtime, compiled, interpreted, one_node, parse
from onnx_nodes import Draw
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

import twc

on_both_targets = pytest.mark.parametrize("target", ["host", "npu16"])
real = Draw(0).real


def with_weights(model, **arrays):
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def convolutional():
    model = parse(
        """g (float[1, 3, 6, 6] x) => (float[1, 5] y) {
            c = Conv <pads = [1, 1, 1, 1]> (x, filters)
            r = LeakyRelu <alpha = 0.2> (c)
            p = GlobalAveragePool(r)
            f = Flatten(p)
            m = Gemm(f, weights, bias)
            y = Tanh(m)
        }""",
        21,
    )
    d = Draw(1)
    weights = {"filters": d.real(4, 3, 3, 3) / 3, "weights": d.real(4, 5) / 2, "bias": d.real(5) / 4}
    return Example(with_weights(model, **weights), {"x": d.real(1, 3, 6, 6)})


def language(opset):
    """An embedding, a product, SiLU and RMS normalization, spelled out as exporters do."""
    mean = "ReduceMean <axes = [-1]> (squares)" if opset < 18 else "ReduceMean(squares, last)"
    model = parse(
        f"""g (int64[1, 4] ids) => (float[1, 4, 32] y)
        <float two = {{2.0}}, float epsilon = {{0.001}}, int64[1] last = {{-1}}> {{
            e = Gather(table, ids)
            m = MatMul(e, weights)
            s = Sigmoid(m)
            h = Mul(m, s)
            squares = Pow(h, two)
            mean = {mean}
            padded = Add(mean, epsilon)
            root = Sqrt(padded)
            n = Div(h, root)
            y = Mul(n, gain)
        }}""",
        opset,
    )
    d = Draw(2)
    weights = {"table": d.real(9, 32), "weights": d.real(32, 32) / 4, "gain": d.real(32)}
    return Example(with_weights(model, **weights), {"ids": d.whole((1, 4), 0, 8)})


def optimize(example, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(path), 3
    onnxruntime.InferenceSession(example.model.SerializeToString(), options)


def convert_to_float16(example, path):
    onnx.save(convert_float_to_float16(example.model, keep_io_types=True), path)


def optimize_then_convert(example, path):
    optimize(example, path)
    convert_to_float16(Example(onnx.load(path), example.inputs), path)


def static_quantizer(**options):
    def quantize(example, path):
        class Calibration(quantization.CalibrationDataReader):
            batches = iter([example.inputs])

            def get_next(self):
                return next(self.batches, None)

        quantization.quantize_static(example.model, path, Calibration(), **options)

    return quantize


def weight_quantizer(**options):
    def quantize(example, path):
        kinds = "MatMul", "Gather"
        quantizer = MatMulNBitsQuantizer(example.model, block_size=16, op_types_to_quantize=kinds, **options)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return quantize


NETWORKS = {
    "convolutional": convolutional,
    "opset 14": lambda: language(14),
    "opset 21": lambda: language(21),
}
int4_activations = static_quantizer(activation_type=QuantType.QUInt4, weight_type=QuantType.QInt4)


@on_both_targets
@pytest.mark.parametrize(
    ("network", "tool", "written", "tolerance"),
    [
        ("convolutional", optimize, {"FusedConv", "FusedGemm"}, 1e-5),
        ("opset 14", optimize, {"QuickGelu", "SimplifiedLayerNormalization"}, 1e-5),
        ("convolutional", convert_to_float16, {"Cast"}, 2e-3),
        ("opset 14", optimize_then_convert, {"Cast", "SimplifiedLayerNormalization"}, 5e-3),
        ("convolutional", int4_activations, {"QuantizeLinear"}, 1e-5),
        ("convolutional", static_quantizer(quant_format=QuantFormat.QOperator), {"QGemm"}, 1e-5),
        ("opset 21", weight_quantizer(), {"GatherBlockQuantized", "MatMulNBits"}, 1e-5),
        ("opset 21", weight_quantizer(is_symmetric=True), {"GatherBlockQuantized", "MatMulNBits"}, 1e-5),
    ],
)
def test_saved_network_agrees(tmp_path, network, tool, written, tolerance, target):
    example = NETWORKS[network]()
    tool(example, tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    assert written <= {node.op_type for node in model.graph.node}
    results = compiled(model, example.inputs, target)
    np.testing.assert_allclose(results, by_onnx_runtime(model, example.inputs), tolerance, tolerance)


@on_both_targets
@pytest.mark.parametrize(
    ("settings", "zero_point", "expected"),
    [
        ("", np.array(1, ml_dtypes.int4), [-18, -4, 0, 4, 12, 12]),
        ("", np.array(3, ml_dtypes.uint4), [-6, -4, 0, 4, 24, 24]),
        ("<output_dtype = 22>", None, [-16, -4, 0, 4, 14, 14]),
        ("<output_dtype = 21>", None, [0, 0, 0, 4, 30, 30]),
        ("", np.array(0, ml_dtypes.int2), [-4, -4, 0, 2, 2, 2]),
    ],
)
def test_quantizing_saturates_at_the_narrow_type(settings, zero_point, expected, target):
    zero = {} if zero_point is None else {"zero": zero_point}
    parameters = ", ".join(["scale", *zero])
    model = parse(
        f"""g (float[6] x) => (float[6] y) <float scale = {{2.0}}> {{
            q = QuantizeLinear {settings} (x, {parameters})
            moved = Transpose(q)
            y = DequantizeLinear(moved, {parameters})
        }}""",
        25,
    )
    x = np.array([-100, -3, 1, 5, 40, 1e9], np.float32)
    assert compiled(with_weights(model, **zero), {"x": x}, target)[0].tolist() == expected


@on_both_targets
@pytest.mark.parametrize(("layout", "shape"), [("axis = 0", (3,)), ("axis = 1, block_size = 4", (3, 2))])
def test_quantizing_to_int4_by_axis_and_by_block(layout, shape, target):
    model = parse(
        f"""g (float[3, 7] x) => (float[3, 7] y) {{
            q = QuantizeLinear <{layout}> (x, scale, zero)
            y = DequantizeLinear <{layout}> (q, scale, zero)
        }}""",
        21,
    )
    d = Draw(3)
    with_weights(model, scale=abs(d.real(*shape)) / 4, zero=d.whole(shape, -8, 7).astype(ml_dtypes.int4))
    inputs = {"x": d.real(3, 7)}
    np.testing.assert_array_equal(compiled(model, inputs, target), by_onnx_runtime(model, inputs))


NIBBLES = Stored(np.array([7, -8], ml_dtypes.int4))


def test_narrow_integers_can_be_cast():
    assert interpreted(*one_node("Cast", 21, NIBBLES, to=onnx.TensorProto.INT8))[0].tolist() == [7, -8]


@pytest.mark.parametrize(
    "example",
    [
        one_node("QuantizeLinear", 21, real(2), real(2), NIBBLES, axis=0),
        one_node("Identity", 21, NIBBLES),
        one_node("Add", 21, NIBBLES, NIBBLES),
    ],
)
def test_narrow_integers_do_not_pass_for_bytes(example):
    with pytest.raises(twc.UnsupportedError, match="element type int4"):
        interpreted(*example)


def embedding(ids, segments=(0, 0), positions=(0, 1)):
    ids, segments, positions = (np.array([x], np.int32) for x in (ids, segments, positions))
    tables = map(Stored, (real(5, 4), real(3, 4), real(2, 4), real(4), real(4)))
    return contrib("EmbedLayerNormalization", ids, segments, *tables, None, positions)


def grouped(last, *later_inputs, **attributes):
    lengths = np.array([last], np.int32), Stored(np.array(3, np.int32))
    inputs = real(1, 1, 8), real(1, 1, 8), real(1, 1, 8), real(1, 1, 2, 8), real(1, 1, 2, 8), *lengths
    return contrib("GroupQueryAttention", *inputs, *later_inputs, num_heads=1, kv_num_heads=1, **attributes)


@on_both_targets
@pytest.mark.parametrize(
    ("example", "message"),
    [
        (embedding([0, -1]), "a word's id"),
        (embedding([0, 1], segments=[2, 0]), "a segment's id"),
        (embedding([0, 1], positions=[-1, 0]), "a position"),
        (contrib("RotaryEmbedding", real(1, 2, 4), np.array([-1]), real(3, 2), real(3, 2)), "a position"),
        (grouped(3), "seqlens_k"),
    ],
)
def test_an_index_out_of_range_stops_the_run(example, message, target):
    with pytest.raises(twc.ExecutionError, match=message):
        compiled(*example, target)


def attention(*optional, **attributes):
    return contrib("Attention", real(1, 2, 4), real(4, 12), real(12), *optional, num_heads=2, **attributes)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (attention(do_rotary=1), "'do_rotary' is not supported"),
        (attention(past_present_share_buffer=1), "'past_present_share_buffer' is not supported"),
        (attention(None, None, None, np.array(0, np.int32)), "'past_sequence_length' is not supported"),
        (attention(np.ones((1, 1, 2, 2), np.int32)), r"mask of shape \(1, 1, 2, 2\) is not supported"),
        (attention(window=3), "'window' is not supported"),
        (contrib("MultiHeadAttention", real(1, 2, 2, 3, 4), num_heads=2), "packed"),
        (grouped(2, softcap=30.0), "'softcap' is not supported"),
        (grouped(2, *[None] * 4, real(1)), "'head_sink' is not supported"),
        (grouped(2, *[None] * 5, real(1)), "'k_scale' is not supported"),
        (contrib("FusedGemm", real(2, 2), real(2, 2), activation="Sin"), "activation 'Sin' is not supported"),
        (contrib("Gelu", real(2), approximate="tanh"), "attribute 'approximate' is not supported"),
        (contrib("Gelu", real(2), real(2)), "at most 1 inputs"),
        (one_node("Conv", 13, real(2), domain="com.microsoft.nchwc"), "extended level"),
    ],
)
def test_what_is_not_handled_is_refused_by_name(example, message):
    with pytest.raises(twc.UnsupportedError, match=message):
        interpreted(*example)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (contrib("SkipLayerNormalization", real(1, 2, 4), None, real(4)), "needs the input 'skip'"),
        (contrib("BiasGelu", real(2, 4), real(2, 1)), r"'bias' must have the shape \(4,\)"),
        (attention(np.ones((1, 3), np.int32)), "'mask' must have the shape"),
        (contrib("FusedConv", real(1, 1, 2), real(1, 1, 1), activation="Clip"), "takes 2 parameters"),
    ],
)
def test_a_malformed_node_is_an_error(example, message):
    with pytest.raises(twc.Error, match=message):
        interpreted(*example)


@on_both_targets
@pytest.mark.parametrize("unidirectional", [0, 1])
def test_a_sequence_that_is_all_padding_attends_as_in_onnx_runtime(unidirectional, target):
    example = attention(np.zeros((1, 2), np.int32), unidirectional=unidirectional)
    # Beside the mask's -10000, float32 keeps three decimals of a score.
    np.testing.assert_allclose(compiled(*example, target), by_onnx_runtime(*example), atol=5e-3)


@on_both_targets
def test_a_float16_residual_is_summed_in_float32(target):
    x = np.array([[[60000, -60000, 30000, 0]]], np.float16)
    (y,) = compiled(*contrib("SkipLayerNormalization", x, x, np.ones(4, np.float16)), target)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(y, (wide - wide.mean()) / wide.std(), 1e-3)
