"""The operators of `ai.onnx.ml`."""

import numpy as np
import pytest
from onnx_models import by_onnx_runtime, compiled, one_node
from tensor_checks import assert_same

import twc

X = np.float32([[1, -5, 2], [0, 0, 0], [-3, -1, -2]])
WEIGHTS = {"coefficients": [0.5, 1.0, -1.0, 2.0, 0.25, 3.0], "intercepts": [0.5, -1.0]}


def node(name, *inputs, **attributes):
    return one_node(name, 13, *inputs, domain="ai.onnx.ml", **attributes)


EXAMPLES = {
    "Scaler": node("Scaler", X.astype(np.int64), offset=[0.5, 1.0, 2.0], scale=[2.0, 3.0, 0.5]),
    **{norm: node("Normalizer", X, norm=norm) for norm in ("MAX", "L1", "L2")},
    "Binarizer": node("Binarizer", X, threshold=1.0),
    "Imputer": node(
        "Imputer",
        np.where(X < 0, np.nan, X),
        replaced_value_float=np.nan,
        imputed_value_floats=[7.0, 8.0, 9.0],
    ),
    "labels by index": node("ArrayFeatureExtractor", np.array([10, 20, 30]), np.array([[2], [0]])),
    "columns": node("ArrayFeatureExtractor", X, np.array([2, 0])),
    "LinearRegressor": node("LinearRegressor", X, targets=2, **WEIGHTS),
    **{
        name: node("LinearClassifier", X, outputs=2, classlabels_ints=[4, 9], post_transform=name, **WEIGHTS)
        for name in ("NONE", "LOGISTIC", "SOFTMAX")
    },
}


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_agrees_with_onnx_runtime(name, target):
    assert_same(compiled(*EXAMPLES[name], target), by_onnx_runtime(*EXAMPLES[name]))


def test_string_labels_are_refused():
    with pytest.raises(twc.UnsupportedError, match="labels that are strings"):
        compiled(*node("LinearClassifier", X, outputs=2, classlabels_strings=["a", "b"], **WEIGHTS))
