import numpy as np
import pytest
from onnx import helper
from onnx_models import one_node, parse

import twc
from twc.onnx import backend

X = np.arange(6, dtype=np.float32)
RESHAPE = parse(
    "g (float[n] x, int64[2] shape, float gain) => (float[] y) { t = Reshape(x, shape)  y = Mul(t, gain) }"
)


@pytest.fixture
def programs(monkeypatch):
    """Every program that is compiled."""
    lower, compiled = twc.lower, []
    monkeypatch.setattr(
        twc, "lower", lambda *given, **named: compiled.append(lower(*given, **named)) or compiled[-1]
    )
    return compiled


def test_specializes_only_on_what_decides_a_shape(programs):
    prepared = backend.prepare(RESHAPE)
    assert not programs
    for shape, gain in [((2, 3), 1), ((2, 3), 2), ((3, 2), 3), ((2, 3), 4)]:
        outputs = prepared.run([X, np.array(shape), np.float32(gain)])
        np.testing.assert_array_equal(outputs["y"], X.reshape(shape) * gain, strict=True)
    assert [[spec.name for spec in program.inputs] for program in programs] == [["x", "gain"]] * 2


def test_compiles_again_for_a_new_shape():
    prepared = backend.prepare(RESHAPE, target="npu16")
    for size in (6, 4):
        (y,) = prepared.run({"gain": np.float32(1), "shape": np.array([2, -1]), "x": X[:size]})
        np.testing.assert_array_equal(y, X[:size].reshape(2, -1))


def test_run_node_follows_the_opset():
    node, x = helper.make_node("Softmax", ["x"], ["y"]), np.zeros((1, 2, 4), np.float32)
    assert backend.run_node(node, [x])[0].max() == 1 / 4
    assert backend.run_node(node, [x], opset_version=11)[0].max() == 1 / 8


def test_compatibility():
    assert backend.is_compatible(RESHAPE) and backend.supports_device("CPU")
    assert not backend.is_compatible(one_node("Unique", 11, X).model)
    assert not backend.supports_device("CUDA:0")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X], "takes 3 inputs"),
        ({"x": X}, "takes the inputs"),
        ([X, np.array([2.5, 3]), np.float32(1)], "values that int64 cannot hold"),
        ([X, np.array([4, 4]), np.float32(1)], "cannot reshape"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(twc.Error, match=message):
        backend.run_model(RESHAPE, inputs)
