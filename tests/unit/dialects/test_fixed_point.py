"""The fixed-point rescale, against exact fractions."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import twc
import twc.tensor as twct

LOW, HIGH = -(2**31), 2**31 - 1
HALF = Fraction(1, 2)


def once(a, b, count):
    return min(round(Fraction(a * b, 2 ** (31 + count))), HIGH)


def twice(a, b, count):
    exact = Fraction(min(math.floor(Fraction(a * b, 2**31) + HALF), HIGH), 2**count)
    return math.floor(abs(exact) + HALF) * (1 if exact > 0 else -1)


def operands():
    rng = np.random.default_rng(0)
    edges = [LOW, LOW + 1, -(2**30), -12, -6, -3, -1, 0, 1, 2, 3, 5, 10, 2**30, 3 * 2**29, HIGH]
    drawn = rng.integers(LOW, HIGH, (300, 3)) >> rng.integers(0, 24, (300, 3))
    return np.int32([*itertools.product(edges, edges, [0, 1, 2, 31, 33, -1]), *drawn]).T.copy()


@pytest.mark.parametrize(
    ("target", "engine"), [("host", "native"), ("scalar", "native"), ("micro256", "reference")]
)
def test_both_roundings_are_exact(target, engine):
    arrays = operands()
    inputs = [twct.Placeholder(len(array), dtype="int32") for array in arrays]
    program = twc.lower([twct.elementwise(name, *inputs) for name in ("rescale", "rescale_twice")], target)
    for got, exact in zip(twc.Runtime(engine).execute(program, *arrays), (once, twice), strict=True):
        assert got.tolist() == [exact(a, b, count % 32) for a, b, count in arrays.T.tolist()]


def test_factors_for_each_channel_are_one_opcode():
    factors = np.float64([0.5, 0.3, -0.001, 1e-12] * 4)
    x, data = twct.Placeholder(8, 16, dtype="int32"), np.arange(-64, 64, dtype=np.int32).reshape(8, 16) * 37
    program = twc.lower(twct.rescale(x, *twct.fixed_point(factors)), "micro256")
    assert "Rescale.i32x" in str(program)
    assert "ShiftLeft.i32" not in str(program)
    assert np.abs(twc.Runtime().execute(program, data) - data * factors).max() <= 0.5 + 1e-6


def test_a_factor_above_one_shifts_first():
    assert twct.rescale(np.int8([3, -5]), *twct.fixed_point(2.5)).numpy().tolist() == [8, -12]
    assert twct.rescale(np.int8([3, -5]), *twct.fixed_point(2.5), "twice").numpy().tolist() == [8, -12]
    assert twct.rescale(np.int8([2, -2]), *twct.fixed_point(0.25), "twice").numpy().tolist() == [1, -1]


def test_a_multiplier_that_rounds_up_to_one_is_halved():
    assert [part.tolist() for part in twct.fixed_point([1 - 2.0**-40, 0, 0.75])] == [
        [2**30, 0, 3 * 2**29],
        [1, 0, 0],
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: twct.rescale(1, 0.5), "rescale takes integers, not float32"),
        (lambda: twct.rescale(1, 1, -32), "a shift must be at least -31, not -32"),
        (lambda: twct.rescale(1, 1, 0, "up"), "rounding must be"),
        (lambda: twct.fixed_point(np.inf), "finite"),
        (lambda: twct.fixed_point("half"), "takes numbers"),
        (lambda: twct.elementwise("rescale", 1, 1, 1), "rescale is not defined on i64"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(twc.Error, match=message):
        build()
