"""Shapes, stored tensors, locations, refusals and custom operators."""

import numpy as np
import pytest
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx_models import Stored, compiled, floats, interpreted, ints, one_node, parse
from tensor_checks import assert_same, interpret, ops_of

import twc
from twc.dialects.core.locations import sources
from twc.dialects.core.module import SIGNATURE, entry_function
from twc.frontends.onnx.conversion.registry import CONVERTERS
from twc.frontends.onnx.importer import import_model
from twc.frontends.onnx.model.loading import load_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)
OPEN = parse(
    "g (float[batch, length] a, float[batch, 1] b, float[?, 1] c) => (float[] y) { y = Sum(a, b, c) }"
)


def input_shapes(shapes):
    return [spec.shape for spec in SIGNATURE.get(entry_function(import_model(OPEN, shapes))).inputs]


def test_shapes_by_dimension_and_by_input():
    assert input_shapes({"batch": 2, "length": 5, "c": (1, 1)}) == [(2, 5), (2, 1), (1, 1)]


def test_shape_of_an_input_sets_its_dimensions():
    assert input_shapes({"a": np.array([3, 4]), "c": [3, 1]}) == [(3, 4), (3, 1), (3, 1)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (
            {"batch": 2},
            r"pass --shape length=N --shape c=N,1 \(in Python, shapes={'length': N, 'c': \(N, 1\)}\)",
        ),
        ({"bach": 2}, "no dimension or input called 'bach'; it has 'batch', 'length', 'a', 'b', 'c'"),
        (
            {"batch": 2, "a": (3, 4)},
            r"input 'a' has the shape \[batch=2, length\], which \[3, 4\] does not fit",
        ),
        ({"c": (1, 2)}, r"input 'c' has the shape \[\?, 1\]"),
        ({"batch": (1, 2)}, "takes one size"),
        ({"batch": -1}, "whole numbers"),
        ({"batch": "two"}, "'two' is not a formula of sizes"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(twc.Error, match=message):
        import_model(OPEN, shapes)


def test_shape_arithmetic_is_folded():
    model = parse("""g (float[2, 3] x) => (float[] y) <int64[1] one = {1}, int64[1] rest = {-1}> {
        s = Shape(x)  n = Gather(s, one)  t = Concat<axis = 0>(n, rest)  y = Reshape(x, t) }""")
    ops = entry_function(import_model(model)).body.ops
    assert [op.name for op in ops] == ["tensor.reshape", "func.return"]


def test_ops_are_located_at_their_nodes():
    model = parse("g (float[2] x) => (float[] y) { [first] t = Sqrt(x)  y = Exp(t) }")
    module = import_model(model)
    assert [sources(ops_of(module, name)[0].location) for name in ("sqrt", "exp")] == [["first"], ["Exp_1"]]


def test_all_unsupported_operators_are_listed_at_once():
    model = parse("""g (float[2] x, bool c) => (float[] y) {
        b = RandomNormalLike(x)  d = local.Mine(x)  e = local.Mine(x)  h = Gelu(x)
        y = If(c) <then_branch = t () => (float[] s) { s = Bernoulli(x) },
                   else_branch = u () => (float[] r) { r = Identity(x) }> }""")
    with pytest.raises(twc.UnsupportedError) as caught:
        import_model(model)
    assert str(caught.value) == (
        "the model uses operators that are not supported: Bernoulli (random), Gelu (not in opset 18), "
        "RandomNormalLike (random), local.Mine (2 nodes)"
    )


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (one_node("Add", 6, X, X), r"Add \(opset 6 is older than 7\)"),
        (one_node("Relu", 999, X), "uses opset 999"),
        (one_node("Cast", 21, X, to=TensorProto.FLOAT8E5M2), "the element type float8e5m2 is not supported"),
        (one_node("Identity", 13, X.astype(np.complex64)), "input 'x0': the element type complex64"),
        (one_node("Reshape", 13, X, np.array([3, 2])), "'shape' depends on the values of 'x1'"),
        (one_node("Dropout", 13, X, floats(0.5), Stored(np.array(True))), "random"),
    ],
)
def test_refusals(example, message):
    with pytest.raises(twc.UnsupportedError, match=message):
        import_model(example.model)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (one_node("Add", 13, X), "takes 2 inputs, not 1"),
        (one_node("Add", 13, X, None), "needs the input 'B'"),
        (one_node("Add", 13, X, X.astype(np.int32)), "needs inputs of one type, not float32 and int32"),
        (one_node("Add", 13, X, X.T), r"add: shapes \(2, 3\) and \(3, 2\) do not broadcast"),
        (one_node("Sqrt", 13, X.astype(np.int32)), "cannot take int32 for 'X' in opset 13"),
        (one_node("Relu", 13, X, alpha=1.0), "has no attribute 'alpha' in opset 13"),
        (one_node("Concat", 13, X), "needs the attribute 'axis'"),
        (one_node("Concat", 13, X, axis=0.5), "'axis' must be of type int"),
        (one_node("Concat", 13, X, axis=2), r"axis 2 is outside the shape \(2, 3\)"),
        (one_node("ReduceMax", 13, X, keepdims=2), "'keepdims' must be 0 or 1, not 2"),
        (one_node("Pad", 13, X, ints(1, 1)), "needs 4 pads, not 2"),
        (one_node("Pad", 13, X, ints(1, 1, 1, 1), mode="mirror"), "mode is one of .*, not 'mirror'"),
        (one_node("DepthToSpace", 13, X, blocksize=0), "its inputs and attributes do not fit together"),
    ],
)
def test_malformed_node_is_named(example, message):
    with pytest.raises(twc.Error, match=rf"^node 'node' \(\w+\): {message}"):
        import_model(example.model)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "cannot read"),
        (b"", "not an ONNX model"),
        (b"\x08\x07", "holds no graph"),
        (b"\xff" * 9, "not an ONNX model"),
    ],
)
def test_bad_file(tmp_path, contents, message):
    if contents is not None:
        (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(twc.Error, match=message):
        import_model(tmp_path / "model.onnx")


def test_large_weights_are_read_in_place(tmp_path):
    weights, path = np.arange(50_001, dtype=np.float32), tmp_path / "model.onnx"
    data = one_node(
        "Sum", 13, weights, Stored(weights), floats(1), Stored(-3 * weights)
    ).model.SerializeToString()
    path.write_bytes(data)
    assert load_model(path).ByteSize() < 1000
    assert_same(interpret(import_model(path), [weights]), 1 - weights)
    path.write_bytes(data[:-100_000])
    with pytest.raises(twc.Error, match="damaged"):
        import_model(path)


def test_initializer_listed_as_an_input_is_a_constant():
    model = one_node("Add", 7, X, Stored(X)).model
    model.graph.input.append(helper.make_tensor_value_info("x1", TensorProto.FLOAT, X.shape))
    assert_same(interpreted(model, {"x0": X}), 2 * X)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(indices):
    model = one_node("Add", 13, X, Stored(X)).model
    values = numpy_helper.from_array(np.array([10, 20], np.float32), model.graph.initializer.pop().name)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), X.shape)
    model.graph.sparse_initializer.append(sparse)
    assert interpreted(model, {"x0": X})[0].tolist() == [[0, 11, 2], [3, 4, 25]]


@pytest.mark.parametrize(
    ("kind", "values"),
    [("INT4", [-8, 7, -1]), ("UINT4", [15, 0, 9]), ("INT2", [-2, 1, -1]), ("UINT2", [3, 0, 2])],
)
def test_narrow_weights_are_dequantized(kind, values):
    weights = np.array(values).astype(helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(kind)))
    example = one_node("DequantizeLinear", 25, Stored(weights), np.array(2, np.float32))
    assert interpreted(*example)[0].tolist() == [2 * value for value in values]


def test_non_zero_of_a_constant():
    assert interpreted(*one_node("NonZero", 9, ints(1, 0, 1)))[0].tolist() == [[0, 2]]


@pytest.fixture
def own_operators(monkeypatch):
    monkeypatch.setitem(CONVERTERS, ("tests", "Shift"), {})
    monkeypatch.setattr("twc.support.plugins._has_definitions", False)


@pytest.mark.parametrize("hint", [twc.onnx.Int, "twc.onnx.Int"])
def test_custom_operator_can_be_redefined(own_operators, hint):
    model = one_node("Shift", 13, X, ints(1), domain="tests", gain=2.0).model
    for axis in (0, 1):

        @twc.onnx.operator("Shift", domain="tests")
        def shift(x, steps: hint, *, gain, axis=axis):
            return twc.tensor.roll(x, steps, axis) * gain

        assert_same(twc.Runtime().execute(twc.lower(model), X), np.roll(X, 1, axis) * 2)


CHANNELS = [floats(1, 2, 3)] * 4


@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize(
    "example",
    [
        one_node("BatchNormalization", 12, X, *CHANNELS, outputs=5),
        one_node("BatchNormalization", 15, X, *CHANNELS, outputs=3),
        one_node("MaxPool", 12, X[None], kernel_shape=[2], outputs=2),
        one_node("Dropout", 13, X, None, None, outputs=2),
        one_node("LayerNormalization", 17, X, CHANNELS[0], None, outputs=3),
        one_node("SoftmaxCrossEntropyLoss", 13, X, ints(0, 2), None, outputs=2),
        one_node("Attention", 23, *[X[None, None]] * 3, None, None, None, outputs=4),
        one_node("Split", 13, X, None, axis=1, outputs=3),
    ],
    ids=lambda example: example.model.graph.name,
)
def test_outputs_without_names(example, target):
    model = ModelProto.FromString(example.model.SerializeToString())
    node = model.graph.node[0]
    node.output[1:] = [""] * (len(node.output) - 1)
    del model.graph.output[1:]
    results = compiled(model, example.inputs, target)
    if node.op_type == "Split":
        assert_same(results, X[:, :1])
    else:
        del node.output[1:]
        assert_same(results, compiled(model, example.inputs, target))


def test_compress_by_a_constant():
    example = one_node("Compress", 11, X, Stored(np.array([False, True])), axis=-1)
    assert_same(interpreted(*example), X[:, 1:2])
