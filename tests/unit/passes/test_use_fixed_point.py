"""Quantized programs on a target without floats, against their meaning in float64."""

import os

import numpy as np
import pytest
from accelerator_cases import Draw

import twc
import twc.tensor as twct

TARGET = twc.Target.load("simd8").replace({"floats": False})
COUNT = max(1, int(os.environ.get("TWC_FUZZ_COUNT", "0")) // 500)


def real(d, *shape, dtype=None, constant=False):
    dtype = dtype or d.pick("int8", "uint8")
    limits = {"low": np.iinfo(dtype).min, "high": np.iinfo(dtype).max + 1}
    integers = (d.constant if constant else d.input)(*shape, dtype=dtype, **limits)
    scale = d.rng.uniform(2, 8, shape[:1] + (1,) * (len(shape) - 1) if constant else ()) / limits["high"]
    return twct.dequantize(integers, np.float32(scale), d.values((), dtype) * (not constant))


def convolved(d, dtype=None):
    weights = real(d, 6, 3, 3, 3, dtype="int8", constant=True)
    return twct.conv(real(d, 2, 3, 7, 8, dtype=dtype), weights, d.rng.standard_normal(6), padding=1) / 16


FORMULAS = {
    "relu": lambda d: twct.clip(convolved(d), 0, 6),
    "leaky relu": lambda d: twct.leaky_relu(convolved(d), 0.1),
    "hardswish": lambda d: twct.hardswish(convolved(d)),
    "pooled sums": lambda d: twct.max_pool(twct.Relu(convolved(d)), 2).mean(-1),
    "joined": lambda d: (
        twct.pad(twct.concatenate([convolved(d), real(d, 2, 1, 7, 8)], 1), 1, constant_values=0.5)[:, ::-1]
        + 1
    ),
    "wide convolution": lambda d: convolved(d, "int16"),
    "wide product": lambda d: real(d, 9, 20, dtype="int16") @ real(d, 20, 30, dtype="int16"),
    "sum": lambda d: real(d, 20, 30) + real(d, 30) - real(d, 20, 1),
    "product": lambda d: abs(real(d, 20, 30) * real(d, 30)),
    "gate": lambda d: twct.sigmoid(real(d, 20, 30)) * real(d, 30),
    "average": lambda d: twct.avg_pool(real(d, 2, 3, 9, 9), 3, 2, 1, count_include_pad=False),
    "extremes": lambda d: twct.minimum(real(d, 20, 30), real(d, 20, 30)).max(0),
    "softmax": lambda d: twct.Softmax(real(d, 20, 30)),
    "layer norm": lambda d: twct.LayerNorm(real(d, 20, 300), real(d, 300, constant=True), real(d, 300)),
    "batch norm": lambda d: twct.batch_norm(real(d, 20, 30), 0.5, abs(real(d, 30, constant=True)) + 1),
    "attention": lambda d: twct.Softmax(real(d, 20, 9) @ real(d, 9, 20) / 8 - 1e4 * np.tri(20, k=-1).T),
    "int32": lambda d: twct.clip(
        d.input(500, dtype="int32", low=-500, high=500) * np.float64(0.37), -np.inf, 90
    ),
    "rounded": lambda d: twct.round(real(d, 20, 30) * real(d, 30)) * 0.3,
}


def run(d, results):
    return twc.Runtime().execute(d.lower(results, TARGET), *d.arrays)


@pytest.mark.parametrize("seed", range(COUNT))
@pytest.mark.parametrize("name", FORMULAS)
def test_results_are_the_nearest_integers(name, seed):
    d = Draw([seed, len(name)])
    y = FORMULAS[name](d)
    (exact,) = map(np.asarray, d.expected(y))
    scale, zero = np.abs(exact).max() / d.rng.uniform(100, 200), d.values((), d.pick("int8", "uint8"))
    found = run(d, twct.quantize(y, scale, zero))
    steps = np.clip(exact / scale + zero, np.iinfo(zero.dtype).min, np.iinfo(zero.dtype).max)
    assert np.abs(found - steps).max() < 0.51


def test_functions_of_one_tensor_are_exact():
    d = Draw(0)
    x = d.input(256, dtype="int8")
    d.arrays[0] = np.arange(-128, 128, dtype=np.int8)
    a = twct.dequantize(x, 0.1, 3)
    functions = (twct.tanh, twct.Gelu, twct.silu, twct.log, twct.leaky_relu, lambda a: 1 / a, lambda a: a)
    results = [*(twct.quantize(f(a), 0.2, -7) for f in functions), a.astype("int32"), a > 0.3]
    for found, expected in zip(run(d, results), d.expected(results), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("zero", [0, 3])
def test_ties_go_to_even(zero):
    d = Draw(1)
    a, b = (twct.dequantize(d.input(300, 6, dtype="int8"), 0.5, 1) for _ in "ab")
    results = [twct.quantize(y, scale, zero) for y, scale in ((a + b, 1.0), (a.mean(1), 0.5), (a * b, 64.0))]
    for found, expected in zip(run(d, results), d.expected(results), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_dead_channel_whose_bias_fills_an_int32():
    d = Draw(4)
    sums = d.input(50, 40, dtype="int8") @ d.constant(40, 3, dtype="int8") + np.int32([2**31 - 10**5, 7, 9])
    result = twct.quantize(sums * np.float64([1e-8, 0.04, 0]), 1.0, 3)
    np.testing.assert_array_equal(run(d, result), *d.expected(result))


def test_layer_norm_of_rows_that_hardly_vary():
    d = Draw(5)
    x = d.input(40, 64, dtype="int8", low=100, high=102)
    d.arrays[0][:2] = 127
    d.arrays[0][1, 0] = 126
    y = twct.LayerNorm(twct.dequantize(x, 0.02))
    assert np.abs(run(d, twct.quantize(y, 0.05)) - d.expected(y)[0] / 0.05).max() < 0.51


def test_a_pytorch_program():
    torch = pytest.importorskip("torch")
    pytest.importorskip("torch.ao.quantization.fx._decomposed")

    class Layer(torch.nn.Module):
        def forward(self, x):
            quantized = torch.ops.quantized_decomposed
            real = quantized.dequantize_per_tensor(x, 0.031, 3, -128, 127, torch.int8)
            return quantized.quantize_per_tensor(real @ real.T + 1, 0.4, -5, -127, 127, torch.int8)

    x = torch.from_numpy(Draw(6).values((9, 12), "int8"))
    program = twc.lower(torch.export.export(Layer(), (x,)), TARGET)
    np.testing.assert_array_equal(twc.Runtime().execute(program, x.numpy()), Layer()(x))


def test_the_position_of_the_largest_needs_no_floats():
    d = Draw(2)
    result = twct.argmax(real(d, 20, 30), 1)
    np.testing.assert_array_equal(run(d, result), *d.expected(result))


@pytest.mark.parametrize(
    ("formula", "ops"),
    [
        (lambda d: real(d, 4, 4) @ np.ones((4, 4)) * np.eye(4), "matmul"),
        (lambda d: real(d, 4) / real(d, 4), "divide"),
        (lambda d: twct.dequantize(d.input(4, dtype="int8"), d.input(4, dtype="int8") * 0.5), "dequantize"),
        (lambda d: d.input(4, dtype="int32") * 0.3 - d.input(4, dtype="int32") * 0.3, "subtract"),
        (lambda d: twct.where(d.input(4, dtype="int64") * 1.0 < 3, 0.5, 1.5), "less"),
    ],
)
def test_what_fixed_point_cannot_hold_is_refused(formula, ops):
    d = Draw(3)
    with pytest.raises(twc.UnsupportedError, match=rf"(?s)need floats.*test_use_fixed_point.py:\d+: .*{ops}"):
        d.lower(twct.quantize(formula(d), 0.1), TARGET)
