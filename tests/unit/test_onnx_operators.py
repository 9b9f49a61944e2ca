"""Random nodes against ONNX Runtime. TWC_FUZZ_COUNT sets how many of each kind are drawn."""

import os

import numpy as np
import pytest
from onnx_models import by_onnx_runtime, compiled, interpreted
from onnx_nodes import KINDS, Draw

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 30))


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
    for seed in range(max(COUNT // 30, 1)):
        assert_agrees(kind, seed, lambda *example: compiled(*example, target))
