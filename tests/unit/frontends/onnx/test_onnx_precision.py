"""An operator on 16-bit floats gives what it gives on float32, rounded once."""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx_models import compiled, interpreted, ints, one_node

TARGETS = pytest.mark.parametrize("target", ["host", "npu16"])

# The attributes, then the inputs: a shape stands for random floats.
NODES = {
    "Sum": ({}, (40,), (40,), (40,), (1,)),
    "Mean": ({}, (40,), (40,), (40,)),
    "Softsign": ({}, (40,)),
    "LeakyRelu": ({"alpha": 0.3}, (40,)),
    "Elu": ({"alpha": 1.7}, (40,)),
    "Selu": ({}, (40,)),
    "HardSigmoid": ({}, (40,)),
    "Swish": ({"alpha": 0.7}, (40,)),
    "Shrink": ({"bias": 0.3}, (40,)),
    "CumSum": ({}, (40,), ints(0)),
    "ReduceL1": ({}, (8, 30), ints(1)),
    "Gemm": ({"alpha": 0.3}, (4, 5), (5, 6), (6,)),
    "Einsum": ({"equation": "ab,bc,cd->ad"}, (4, 5), (5, 3), (3, 6)),
    "AveragePool": ({"kernel_shape": [3]}, (1, 2, 20)),
    "LayerNormalization": ({}, (4, 10), (10,), (10,)),
    "RMSNormalization": ({}, (4, 10), (10,)),
    "MeanVarianceNormalization": ({}, (2, 2, 3, 3)),
    "Col2Im": ({}, (1, 4, 20), ints(23), ints(4)),
    "ScatterElements": ({"reduction": "add"}, (8,), np.arange(64) % 8, (64,)),
    "RotaryEmbedding": ({}, (1, 2, 3, 8), (1, 3, 4), (1, 3, 4)),
    "Attention": ({}, (1, 2, 3, 4), (1, 2, 5, 4), (1, 2, 5, 4)),
    "SoftmaxCrossEntropyLoss": ({"reduction": "none"}, (20, 5), np.arange(20) % 5),
}


@TARGETS
@pytest.mark.parametrize(("dtype", "large"), [(np.float16, 2048), (bfloat16, 256)])
def test_small_terms_are_not_lost(dtype, large, target):
    terms = [np.array([x], dtype) for x in (large, 1, 1)]
    (total,) = compiled(*one_node("Sum", 13, *terms), target)
    assert (total.dtype, float(total[0])) == (dtype, large + 2)


@TARGETS
def test_partial_sum_may_exceed_the_type(target):
    terms = [np.array([x], np.float16) for x in (60000, 60000, -60000)]
    assert compiled(*one_node("Sum", 13, *terms), target)[0].tolist() == [60000]


@TARGETS
def test_threshold_is_not_rounded(target):
    x = np.array([0.3], np.float16)  # just above 0.3
    assert compiled(*one_node("ThresholdedRelu", 22, x, alpha=0.3), target)[0] == x


@TARGETS
def test_whole_exponent_is_not_rounded(target):
    base, exponent = np.array([-1], np.float32), np.array([2**24 + 1])
    assert compiled(*one_node("Pow", 15, base, exponent), target)[0].tolist() == [-1]


@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        *((name, np.float16, "host") for name in NODES),
        *((name, bfloat16, "npu16") for name in ("Mean", "Softsign", "Gemm", "RMSNormalization", "Swish")),
    ],
)
def test_rounds_once(name, dtype, target):
    attributes, *inputs = NODES[name]

    def node(as_type):
        rng = np.random.default_rng(1)
        arrays = [
            rng.standard_normal(x).astype(dtype).astype(as_type) if type(x) is tuple else x for x in inputs
        ]
        return one_node(name, 26, *arrays, **attributes)

    (result,), (wide,) = compiled(*node(dtype), target), interpreted(*node(np.float32))
    np.testing.assert_array_equal(result, wide.astype(dtype), strict=True)
