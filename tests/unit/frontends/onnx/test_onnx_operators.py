"""Random nodes against ONNX Runtime. TWC_FUZZ_COUNT sets about how many are drawn."""

import os

import microsoft_nodes
import numpy as np
import onnx
import onnx_nodes
import pytest
from onnx_models import Stored, by_onnx_runtime, compiled, interpreted, ints, one_node
from onnx_nodes import Draw
from onnxruntime.quantization import quantize_dynamic

KINDS = onnx_nodes.KINDS | microsoft_nodes.KINDS
COUNT = max(int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 100, 12)
"""Of each kind."""


def assert_agrees(kind, seed, run):
    example = KINDS[kind](Draw(seed))
    context = f"seed {seed}: {example.model.graph.node[0]}"
    for result, expected in zip(run(*example), by_onnx_runtime(*example), strict=True):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype), context
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(result, expected, 1e-4, 1e-4, err_msg=context)
        else:
            steps = 1 if kind == "quantized_layer" else 0
            np.testing.assert_allclose(result.astype(int), expected, 0, steps, err_msg=context)


@pytest.mark.parametrize("kind", KINDS)
def test_imported_node_agrees(kind):
    for seed in range(COUNT):
        assert_agrees(kind, seed, interpreted)


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("kind", KINDS)
def test_compiled_node_agrees(kind, target):
    for seed in range(max(COUNT // 12, 1)):
        assert_agrees(kind, seed, lambda *example: compiled(*example, target))


def test_the_last_query_of_unidirectional_attention_sees_every_key():
    d = Draw(0)
    inputs = d.real(2, 3, 8), d.real(2, 5, 8), d.real(2, 5, 8), None, np.array([5, 4], np.int32)
    for count in (3, 5):
        example = microsoft_nodes.contrib(
            "MultiHeadAttention", *inputs[:count], num_heads=2, unidirectional=1
        )
        np.testing.assert_allclose(interpreted(*example), by_onnx_runtime(*example), atol=1e-5)


@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamically_quantized_lstm_agrees(tmp_path, per_channel):
    d = Draw(0)
    weights = [Stored(d.real(2, 20, width) / 2) for width in (4, 5)]
    example = one_node("LSTM", 14, d.real(6, 3, 4), *weights, direction="bidirectional", hidden_size=5)
    # ONNX Runtime saturates this operator's products of full bytes on CPUs without VNNI, whatever its options.
    quantize_dynamic(example.model, tmp_path / "model.onnx", per_channel=per_channel, reduce_range=True)
    model = onnx.load(tmp_path / "model.onnx")
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    np.testing.assert_allclose(
        interpreted(model, example.inputs), by_onnx_runtime(model, example.inputs), atol=1e-5
    )


def test_resizing_a_flat_image_of_bytes_keeps_its_value():
    image = np.full((1, 1, 3, 3), 255, np.uint8)
    example = one_node("Resize", 19, image, None, None, ints(1, 1, 7, 11), mode="cubic")
    np.testing.assert_array_equal(
        interpreted(*example)[0], np.full((1, 1, 7, 11), 255, np.uint8), strict=True
    )
