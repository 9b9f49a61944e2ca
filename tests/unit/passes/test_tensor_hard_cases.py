"""Small programs of kinds that tensor compilers get wrong, folded at compile time and run on every target."""

import numpy as np
import pytest
from tensor_checks import AT_TENSOR_LEVEL, COMPILED, assert_same

import twc
import twc.tensor as twct

WAYS = AT_TENSOR_LEVEL | COMPILED
INF, NAN = np.inf, np.nan


def floats(*values):
    return np.array(values, "float32")


def integers(*values, dtype="int32"):
    return np.array(values, dtype)


_WIDE = twct.random(5, 66, dtype="int32", seed=0) >> 8
_SQUARE = twct.random(300, 300, dtype="float32", seed=1)

HARD = {
    "masking": (
        twct.Softmax,
        [floats([-INF] * 4, [-INF, -INF, 0, 0])],
        floats([NAN] * 4, [0, 0, 0.5, 0.5]),
    ),
    "cancellation": (
        twct.LayerNorm,
        [floats(40000, 40001, 40002, 40003)],
        floats(-1.34164, -0.44721, 0.44721, 1.34164),
    ),
    "ties": (twct.round, [floats(0.5, 1.5, 2.5, -2.5)], floats(0, 2, 2, -2)),
    "nan": (
        lambda a, b: (twct.maximum(a, b), twct.minimum(a, b), a.max(), b.max(), twct.Relu(a), a * 0),
        [floats(NAN, 1), floats(1, NAN)],
        (
            floats(NAN, NAN),
            floats(NAN, NAN),
            np.float32(NAN),
            np.float32(NAN),
            floats(NAN, 1),
            floats(NAN, 0),
        ),
    ),
    "nan-in-a-pool": (lambda x: twct.max_pool(x, 2), [floats([[NAN, 1, 1, NAN]])], floats([[NAN, NAN]])),
    "signed-zeros": (
        lambda x: (1 / (x + 0), 1 / (x - 0), 1 / (0 - x), 1 / -x),
        [floats(-0.0, 0.0)],
        (floats(INF, INF), floats(-INF, INF), floats(INF, INF), floats(INF, -INF)),
    ),
    "saturation": (
        twct.matmul_integer,
        [integers([255] * 4, dtype="uint8"), integers(*[[127]] * 4, dtype="int8")],
        integers([129540]),
    ),
    "range": (
        lambda x: twct.quantize(x, 1.0),
        [floats(-129, -128, 127, 128)],
        integers(-128, -128, 127, 127, dtype="int8"),
    ),
    "ties-before-the-zero-point": (
        lambda x: twct.quantize(x, 2.0, 1),
        [floats(1, 3, 5, -1)],
        integers(1, 3, 3, 1, dtype="int8"),
    ),
    "signs": (
        lambda a, b: (twct.elementwise("divide", a, b), a // b, a % b),
        [integers(-7, 7), integers(2, -2)],
        (integers(-3, -3), integers(-4, -4), integers(1, -1)),
    ),
    "tile-edges": (lambda x: x.sum(0), [_WIDE], _WIDE.sum(0, dtype="int32")),
    "empty": (
        lambda x: twct.pad(x, [(1, 2), (0, 1)], constant_values=7),
        [np.zeros((0, 2), "float32")],
        np.full((3, 3), 7, "float32"),
    ),
    "in-place": (lambda x: (t := x + 1) + t.T, [_SQUARE], (_SQUARE + 1) + (_SQUARE + 1).T),
    "bfloat16-to-int64": (
        lambda x: x.astype("int64"),
        [np.array([-2.5, INF, NAN], twct.bfloat16)],
        integers(-2, 2**63 - 1, 0, dtype="int64"),
    ),
    "partial-window": (
        lambda x: twct.avg_pool(x, 2, ceil_mode=True),
        [floats([[1, 2, 3, 4, 5]])],
        floats([[1.5, 3.5, 5]]),
    ),
    "one-sided-padding": (
        lambda x, w: twct.conv(x, w, padding=[(0, 2)]),
        [floats([[1, 2, 3, 4]]), floats([[1, 1, 1]])],
        floats([[6, 9, 7, 4]]),
    ),
    "negative-indices": (
        lambda x, i: x[i],
        [integers(10, 20, 30, 40), integers(-1, -4, 0)],
        integers(40, 10, 10),
    ),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", HARD)
def test_hard_case(name, way):
    function, arrays, expected = HARD[name]
    assert_same(WAYS[way](function, arrays), expected)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x, i: x[i], 4, "index"),
        (lambda x, i: x[i], -5, "index"),
        (lambda x, i: x.at[i].set(0), 4, "index"),
        (lambda x, i: x // i, 0, "division by zero"),
    ],
    ids=["gather-above", "gather-below", "scatter", "division"],
)
def test_run_time_errors(function, bad, message, way):
    with pytest.raises(twc.Error, match=message):
        WAYS[way](function, [integers(10, 20, 30, 40), integers(bad)])


@pytest.mark.parametrize("target", COMPILED)
def test_results_alias_nothing(target):
    x = floats(1, 2, 3)
    results = COMPILED[target](lambda x: (x * 1, x, x.reshape(3, 1)), [x])
    results[0][:] = 0
    assert_same((x, *results[1:]), (floats(1, 2, 3), floats(1, 2, 3), floats([1], [2], [3])))


@pytest.mark.parametrize("target", COMPILED)
def test_a_small_log_probability_keeps_its_digits(target):
    (result,) = COMPILED[target](twct.log_softmax, [floats([0, -18, -18], [-18, 0, 0])])
    np.testing.assert_allclose(result[:, 0], [-3.045996e-8, -18.693147], rtol=1e-5)


@pytest.mark.parametrize("axis", [None, 0])
def test_a_log_of_sums_that_hold_no_maximum(axis):
    def shifted_logsumexp(x):
        return twct.log(twct.exp(x - x.max(axis, keepdims=True)).sum(1))

    (result,) = COMPILED["host"](shifted_logsumexp, [floats([0, 0], [-30, -30])])
    assert_same(result, floats(0, -30) + np.log(np.float32(2)))


def test_similar_names_survive_printing():
    total = twct.Placeholder(2, name="a:0") - twct.Placeholder(2, name="a_0")
    program = twc.lower(twc.parse(str(twc.ir(total))))
    assert_same(twc.Runtime().execute(program, {"a_0": floats(1, 1), "a:0": floats(5, 7)}), floats(4, 6))


def test_a_result_that_folds_to_evenly_spaced_elements_is_loaded_ahead(without_trials):
    table = np.arange(96).reshape(1, 32, 3)
    folded = twct.constant(table) + 1
    program = twc.lower((folded[:, :, :2] * 2, folded[:, ::-3, 0]), "npu16")
    assert_same(twc.Runtime().execute(program)[1], table[:, ::-3, 0] + 1)
