"""Quantized layers keep their values while they move to integers."""

import numpy as np
import pytest
from tensor_cases import data
from tensor_checks import AT_TENSOR_LEVEL, COMPILED, assert_same, decomposed, lowered, named, ops_of

import twc.tensor as twct

WAYS = {name: COMPILED[name] for name in ("host", "npu16")} | {"decomposed": decomposed}


def scales(*shape):
    return (abs(data(*shape)) + 0.5) * np.float32(0.01)


def zero_points(*shape, dtype):
    return data(*shape, dtype=dtype) // 4 + np.array(96 if dtype == "uint8" else 0, dtype)


def convolution(x, w, x_scale, x_zero, w_scale, w_zero, groups=1):
    x, w = twct.dequantize(x, x_scale, x_zero), twct.dequantize(w, w_scale, w_zero, axis=0)
    bias = twct.dequantize(np.arange(-3000, 3000, 1000, "int32"), x_scale * w_scale)
    return twct.quantize(twct.Relu(twct.conv(x, w, bias, 2, 1, groups=groups)), 0.04, 7, dtype="uint8")


def linear(x, w, x_scale, x_zero, w_scale, w_zero):
    x, w = twct.dequantize(x, x_scale, x_zero), twct.dequantize(w, w_scale, w_zero, axis=0)
    return twct.quantize(twct.linear(x.reshape(-1, w.shape[1]), w, np.float32(0.3)), 0.05, -3)


def layer(function, x_shape, w_shape, x_type, w_type, symmetric, **settings):
    w_zero = np.zeros(w_shape[0], w_type) if symmetric else zero_points(w_shape[0], dtype=w_type)
    arrays = [data(x_shape, dtype=x_type), data(w_shape, dtype=w_type)]
    arrays += [scales(), zero_points(dtype=x_type), scales(w_shape[0]), w_zero]
    return lambda *xs: function(*xs, **settings), [np.asarray(array) for array in arrays]


LAYERS = {
    "conv": layer(convolution, (2, 4, 7, 6), (6, 4, 3, 3), "int8", "int8", True),
    "conv-asymmetric": layer(convolution, (1, 4, 5, 5), (6, 2, 3, 3), "uint8", "uint8", False, groups=2),
    "depthwise": layer(convolution, (1, 6, 5, 5), (6, 1, 3, 3), "uint8", "int8", True, groups=6),
    "linear": layer(linear, (2, 3, 20), (17, 20), "uint8", "int8", True),
    "linear-asymmetric": layer(linear, (5, 4, 5), (17, 20), "int8", "uint8", False),
}


def variant(name, constants):
    function, arrays = LAYERS[name]
    return (lambda x: function(x, *map(twct.constant, arrays[1:])), arrays[:1]) if constants else LAYERS[name]


def operations(module):
    return [step.operation for op in ops_of(module, "generic") for step in op.body.steps if step.operands]


def assert_within_a_step(result, expected):
    assert result.dtype == expected.dtype and len(np.unique(expected)) > 10
    differences = abs(result.astype(int) - expected)
    assert differences.max() <= 1 and differences.mean() < 0.02


@pytest.mark.parametrize(
    ("constants", "way"), [(True, "decomposed"), (False, "decomposed"), (True, "npu16"), (False, "host")]
)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_match_their_float_meaning(name, constants, way):
    function, arrays = variant(name, constants)
    assert_within_a_step(*WAYS[way](function, arrays), *named(function, arrays))


@pytest.mark.parametrize("constants", [True, False], ids=["constant", "run-time"])
@pytest.mark.parametrize("name", LAYERS)
def test_products_read_eight_bits(name, constants):
    generics = ops_of(lowered(*variant(name, constants)), "generic")
    products = [op.body.inputs for op in generics if op.combiner and len(op.inputs) == 2]
    assert products and all(dtype.itemsize == 1 for inputs in products for dtype in inputs)


def test_requantization_takes_three_operations():
    after_product = operations(lowered(*variant("linear", True)))[3:]
    assert after_product == ["convert", "fma", "saturate"]


@pytest.mark.parametrize(("zero_point", "clamps"), [(-128, []), (0, ["maximum"])])
def test_clamps_fold_into_the_saturation_where_the_range_allows(zero_point, clamps):
    def residual(a, b):
        total = twct.dequantize(a, 0.0213, 3) + twct.dequantize(b, 0.0371, -5)
        return twct.quantize(total.clip(0, 6), 6 / 255, zero_point)

    arrays = [data(200, dtype="int8"), data(200, dtype="int8")]
    assert operations(lowered(residual, arrays)) == ["convert", "fma", "convert", "fma", *clamps, "saturate"]
    assert_within_a_step(*decomposed(residual, arrays), *named(residual, arrays))


def test_integer_sums_that_wrap_are_not_reassociated():
    def function(x):
        return twct.quantize((x + (2**31 - 1)).astype("float32") * 1e-7, 1.0)

    assert_same(decomposed(function, [np.array([0, 1], "int32")]), np.array([127, -128], "int8"))


def test_pools_pads_and_views_stay_in_eight_bits():
    def function(q):
        x = twct.max_pool(twct.pad(twct.dequantize(q, 0.1, 9), {3: 1}), 3, 2, 1)
        return twct.quantize(twct.concatenate([x, x[:, ::-1]], 1).transpose(0, 2, 3, 1).flatten(), 0.1, 9)

    arrays = [data(2, 3, 6, 6, dtype="int8")]
    assert operations(lowered(function, arrays)) == []
    assert_same(decomposed(function, arrays), named(function, arrays))


@pytest.mark.parametrize(
    "move",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x.reshape(2, 2, 3, 6, 1),
        lambda x: x.reshape(12, 6),
        lambda x: x[1:, ::-2],
        lambda x: twct.broadcast_to(x, (2, 4, 3, 6)),
        lambda x: x[:, [2, 0, 0]],
        lambda x: x[[[1], [3], [0]], [2, 0, 0, 1]],
        lambda x: x[..., [5, 0, 1]],
        lambda x: twct.pad(x, 1),
        lambda x: twct.max_pool(x, 2, padding=2),
        lambda x: twct.max_pool(x, 3, 1, padding=1),
        lambda x: x.sum((0, 2)),
    ],
)
@pytest.mark.parametrize("scale", [scales(3), -scales(3), scales(1)], ids=["per-axis", "negative", "one"])
def test_moving_a_dequantization_changes_nothing(move, scale):
    def function(q):
        return move(twct.dequantize(q, scale, np.arange(len(scale), dtype="int8") + 5, axis=1))

    arrays = [data(4, 3, 6, dtype="int8")]
    assert_same(decomposed(function, arrays), named(function, arrays))


def test_an_embedding_table_stays_in_eight_bits():
    table, per_row = data(500, 16, dtype="int8"), scales(500)
    module = lowered(lambda ids: twct.dequantize(table, per_row, axis=0)[ids], [np.array([3, 499])])
    assert sorted(op.values.array.nbytes for op in ops_of(module, "constant")) == [500 * 4, 500 * 16]


@pytest.mark.parametrize("way", AT_TENSOR_LEVEL | WAYS)
def test_integer_products_are_exact(way):
    a, b, x, w = (data(shape, dtype="uint8") for shape in [(2, 5, 9), (9, 4), (1, 4, 5, 5), (6, 2, 2, 2)])
    a_zero, b_zero, x_zero, w_zero = (data(shape, dtype="uint8") for shape in [(5, 1), (4,), (), (6,)])

    def function(a, b, x, w, a_zero, b_zero, x_zero, w_zero):
        product = twct.matmul_integer(a, b, a_zero, b_zero)
        return product, twct.conv_integer(x, w, x_zero, w_zero, padding=1, groups=2)

    product = (a.astype("int32") - a_zero) @ (b.astype("int32") - b_zero)
    sums = twct.conv(
        x.astype("int32") - x_zero, w.astype("int32") - w_zero.reshape(6, 1, 1, 1), padding=1, groups=2
    )
    results = (AT_TENSOR_LEVEL | WAYS)[way](function, [a, b, x, w, a_zero, b_zero, x_zero, w_zero])
    assert_same(results, (product, sums.numpy()))
