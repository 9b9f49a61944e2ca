"""A scatter writes over its destination only once nothing else needs that memory."""

import numpy as np
import pytest

import twc
import twc.tensor as twct

X, IDS = np.arange(1, 9, dtype=np.float32), np.array([0, 5])


def scattered(x):
    return twct.scatter(x, [IDS], np.float32([-1, -2]))


def expected(array):
    result = array.copy()
    result[IDS] = [-1, -2]
    return result


def run(function, target="simd8"):
    return twc.Runtime().execute(twc.lower(function(twct.Placeholder(8)), target), X)


@pytest.mark.parametrize("target", ["simd8", "npu16"])
def test_a_scatter_into_a_concatenation_spares_a_piece_that_is_read_later(target):
    def function(x):
        piece = x * x
        return scattered(twct.concat([piece, -x])).sum() + piece

    result = expected(np.concatenate([X * X, -X])).sum() + X * X
    np.testing.assert_array_equal(run(function, target), result)


def test_a_loop_scatters_into_one_carried_value_and_passes_the_old_one_on():
    def function(x):
        return twct.For(2, (x, x, x), lambda _, a, b, c: (scattered(a) * 2, a, scattered(b) + c))

    a = b = c = X
    for _ in range(2):
        a, b, c = expected(a) * 2, a, expected(b) + c
    np.testing.assert_array_equal(run(function), (a, b, c))
