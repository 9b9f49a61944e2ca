"""Small inputs of kinds that tensor compilers get wrong in silence, as ONNX models, on every target."""

import numpy as np
import pytest
from onnx import helper
from onnx_models import Example, compiled, ints, one_node, parse

import twc

TARGETS = ["host", "simd8", "scalar", "npu16"]
INF, NAN = np.inf, np.nan


def f32(values):
    return np.array(values, np.float32)


WIDE = np.arange(5 * 66, dtype=np.float32).reshape(5, 66)
SQUARE = np.arange(150 * 150, dtype=np.float32).reshape(150, 150)
PLUS_TRANSPOSE = """g (float[150, 150] x) => (float[150, 150] y) <float one = {1}> {
    t = Add(x, one)  u = Transpose(t)  y = Add(t, u) }"""

CASES = {
    "masked softmax": (
        one_node("Softmax", 13, f32([[-INF] * 4, [-INF, -INF, 0, 0]])),
        [[NAN] * 4, [0, 0, 0.5, 0.5]],
    ),
    "layer norm cancels": (
        one_node("LayerNormalization", 17, f32([40000, 40001, 40002, 40003]), f32([1] * 4)),
        [-1.34164, -0.44721, 0.44721, 1.34164],
    ),
    "round ties": (one_node("Round", 11, f32([0.5, 1.5, 2.5, -2.5])), [0, 2, 2, -2]),
    "max of NaN": (one_node("Max", 13, f32([NAN, 1]), f32([1, NAN])), [NAN, NAN]),
    "reduce max of NaN": (one_node("ReduceMax", 13, f32([[NAN, 1], [1, NAN]]), axes=[1]), [[NAN], [NAN]]),
    "relu of NaN": (one_node("Relu", 14, f32([NAN, -1])), [NAN, 0]),
    "byte products do not saturate": (
        one_node("MatMulInteger", 10, np.full((1, 4), 255, np.uint8), np.full((4, 1), 127, np.int8)),
        [[129540]],
    ),
    "quantize saturates": (
        one_node("QuantizeLinear", 13, f32([-129, -128, 127, 128]), f32(1), np.array(0, np.int8)),
        [-128, -128, 127, 127],
    ),
    "division truncates": (one_node("Div", 14, np.array([-7, 7]), np.array([2, -2])), [-3, -3]),
    "tile edge": (one_node("ReduceSum", 13, WIDE, ints(0), keepdims=0), WIDE.sum(0)),
    "pad an empty tensor": (
        one_node("Pad", 13, np.zeros((0, 2), np.float32), ints(1, 0, 2, 1), f32(7)),
        np.full((3, 3), 7),
    ),
    "in place": (Example(parse(PLUS_TRANSPOSE), {"x": SQUARE}), SQUARE + SQUARE.T + 2),
    "partial window": (
        one_node(
            "AveragePool",
            19,
            f32([[[1, 2, 3, 4, 5]]]),
            kernel_shape=[2],
            strides=[2],
            ceil_mode=1,
            count_include_pad=1,
        ),
        [[[1.5, 3.5, 5]]],
    ),
    "uneven pads": (
        one_node("Conv", 11, f32([[[1, 2, 3, 4]]]), f32([[[1, 1, 1]]]), pads=[0, 2]),
        [[[6, 9, 7, 4]]],
    ),
    "negative indices": (one_node("Gather", 13, f32([10, 20, 30, 40]), np.array([-1, -4, 0])), [40, 10, 10]),
    "softmax in opset 11": (
        one_node("Softmax", 11, np.zeros((1, 2, 4), np.float32)),
        np.full((1, 2, 4), 1 / 8),
    ),
    "softmax in opset 13": (
        one_node("Softmax", 13, np.zeros((1, 2, 4), np.float32)),
        np.full((1, 2, 4), 1 / 4),
    ),
}


@pytest.fixture(params=[*TARGETS, "folded"])
def run(request):
    if request.param == "folded":
        return lambda example: compiled(*example.with_stored_inputs())
    return lambda example: compiled(*example, request.param)


@pytest.mark.parametrize("name", CASES)
def test_hard_case(name, run):
    example, expected = CASES[name]
    (result,) = run(example)
    assert result.shape == np.shape(expected)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-5)


def test_index_outside_the_axis_is_an_error(run):
    with pytest.raises(twc.Error, match="index"):
        run(one_node("Gather", 13, f32([10, 20, 30, 40]), np.array([4])))


@pytest.mark.parametrize("target", TARGETS)
def test_result_does_not_alias_the_input(target):
    x = f32([1, 2])
    model = parse("g (float[2] x) => (float[2] y) <float one = {1}> { y = Mul(x, one) }")
    compiled(model, {"x": x}, target)[0][:] = 0
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("target", TARGETS)
def test_similar_names_stay_apart_in_printed_ir(target):
    inputs = [helper.make_tensor_value_info(name, 1, [1]) for name in ("a:0", "a_0")]
    node = helper.make_node("Sub", ["a:0", "a_0"], ["y"])
    model = helper.make_model(
        helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info("y")])
    )
    program = twc.lower(twc.parse(str(twc.ir(model, target))))
    assert [spec.name for spec in program.inputs] == ["a:0", "a_0"]
    assert twc.Runtime().execute(program, {"a_0": f32([1]), "a:0": f32([5])}).tolist() == [4]
