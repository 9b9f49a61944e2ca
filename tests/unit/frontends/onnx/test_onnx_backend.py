import subprocess
import sys

import numpy as np
import onnx
import pytest
from command_line import expected, save_model
from onnx import helper
from onnx_models import Stored, one_node, parse

import twc
import twc.tensor as twct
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
        backend, "lower", lambda *given, **named: compiled.append(lower(*given, **named)) or compiled[-1]
    )
    return compiled


def test_specializes_only_on_what_decides_a_shape(programs):
    prepared = backend.prepare(RESHAPE, cache=False)
    assert not programs
    for shape, gain in [((2, 3), 1), ((2, 3), 2), ((3, 2), 3), ((2, 3), 4)]:
        outputs = prepared.run([X, np.array(shape), np.float32(gain)])
        np.testing.assert_array_equal(outputs["y"], X.reshape(shape) * gain, strict=True)
    assert [[spec.name for spec in program.inputs] for program in programs] == [["x", "gain"]] * 2


def test_compiles_only_when_a_size_outgrows_its_bound(programs):
    prepared = backend.prepare(
        parse("g (float[n] x, float[n] w) => (float[] y) { y = Mul(x, w) }"), cache=False
    )
    for size in (3, 4, 1, 2, 6, 3, 5):
        np.testing.assert_array_equal(prepared.run([X[:size], X[:size]])[0], X[:size] ** 2, strict=True)
    assert [program.dims for program in programs] == [(twct.Dim("n", 4),), (twct.Dim("n", 8),)]
    for size in (5, 2):  # one name for sizes that differ
        np.testing.assert_array_equal(prepared.run([X[:size], X[2:3]])[0], X[:size] * 2, strict=True)
    assert prepared.run([X[:0], X[:0]])[0].shape == (0,)
    assert len(programs) == 4


def test_a_model_that_cannot_take_ranges_gets_exact_sizes(programs):
    prepared = backend.prepare(parse("g (float[n, 2] x) => (float[] y) { y = Squeeze(x) }"), cache=False)
    assert [prepared.run([np.zeros((n, 2))])[0].shape for n in (3, 1, 3)] == [(3, 2), (2,), (3, 2)]
    assert [program.dims for program in programs] == [(), ()]


def test_programs_share_their_weights(programs):
    example = one_node("MatMul", 13, np.ones((1, 256), np.float32), Stored(np.eye(256, dtype=np.float32)))
    example.model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    prepared = backend.prepare(example.model, cache=False)
    for rows in (30, 60):
        assert prepared.run([np.ones((rows, 256))])[0].sum() == rows * 256
    first, second = (max(program.constant_parts, key=len) for program in programs)
    assert np.shares_memory(first, second)


def test_a_specialized_program_follows_other_sizes():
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
    assert not backend.is_compatible(one_node("Bernoulli", 15, X).model)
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


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_a_prepared_path_outlives_its_files(tmp_path, no_users_code, target):
    x = np.ones((2, 20), np.float32)
    for seed in (0, 1):
        path = save_model(
            tmp_path / "m.onnx", seed, save_as_external_data=True, location="w", size_threshold=0
        )
        prepared = backend.prepare(path, target=target)
        for file in tmp_path.iterdir():
            file.unlink()
        np.testing.assert_allclose(prepared.run([x])[0], expected(x, seed), atol=1e-5)


def test_a_prepared_model_does_not_follow_its_proto(tmp_path):
    model, x = onnx.load(save_model(tmp_path / "m.onnx")), np.ones((2, 20), np.float32)
    prepared = backend.prepare(model)
    model.graph.node[1].op_type = "Neg"
    np.testing.assert_allclose(prepared.run([x])[0], expected(x), atol=1e-5)


def test_a_new_process_finds_each_specialization_in_the_cache(tmp_path, no_users_code):
    onnx.save(RESHAPE, path := tmp_path / "m.onnx")
    for shape in [(2, 3), (3, 2)]:
        assert backend.run_model(path, [X, np.array(shape), np.float32(1)])[0].shape == shape
    code = f"""
import sys, numpy as np
from twc.onnx import backend
prepared = backend.prepare({str(path)!r})
print([prepared.run([np.arange(6), shape, 2])[0][1, 0].item() for shape in [(2, 3), (3, 2)]], "xdsl" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[6.0, 4.0] False\n"
