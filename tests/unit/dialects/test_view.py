"""The strided view's operations pick the elements that NumPy's do."""

import itertools

import numpy as np
import pytest

from twc.dialects.core.access import Lookup
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.view import Extent, View, bound_of, dimensions, merged

FLAT = np.arange(120)
CUBE = View.dense(None, FLAT.dtype, (4, 5, 6))
ARRAY = FLAT.reshape(4, 5, 6)


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (CUBE.window([1, 3], [2, 2], [1, -2]), ARRAY[1:3, 3::-2]),
        (CUBE.permuted([2, 0]), ARRAY[:, 0].T),
        (CUBE.split(2, 3), ARRAY.reshape(4, 5, 2, 3)),
        (CUBE.window([2], [1]).broadcast([2, 3, 5, 6]), np.broadcast_to(ARRAY[2], (2, 3, 5, 6))),
        (merged([CUBE.window([0, 1], [4, 3])])[0], ARRAY[:, 1:4].reshape(4, 18)),
        (merged([CUBE], stop=2)[0], ARRAY.reshape(20, 6)),
    ],
)
def test_a_view_reaches_what_numpy_does(view, expected):
    np.testing.assert_array_equal(view.over(FLAT), expected, strict=True)
    np.testing.assert_array_equal(view.positions(), expected, strict=True)
    assert view.span == (expected.min(), expected.max())
    assert view.footprint() == len(np.unique(expected))
    assert view.is_injective == (view.footprint() == expected.size)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("shape", [(120,), (20, 6), (6, 1, 20), (2, 2, 30), (5, 4, 3, 2), (30, 4)])
def test_a_reshape_is_a_view_wherever_numpy_needs_no_copy(order, shape):
    view, expected = CUBE.permuted(order).reshaped(shape), ARRAY.transpose(order).reshape(shape)
    assert (view is not None) == np.shares_memory(expected, FLAT)
    if view is not None:
        np.testing.assert_array_equal(view.over(FLAT), expected)


def test_composing_follows_elements_and_lookups_into_another_layout():
    moved = CUBE.strided((4, 5, 6), (1, 24, 4))
    read = View(None, FLAT.dtype, (2, 3), (30, 2), 1, (Lookup(0, 6, 5),))
    copy, indices = np.empty_like(FLAT), [np.array([[4], [-2]])]
    moved.over(copy)[...] = ARRAY
    np.testing.assert_array_equal(
        copy[read.composed(CUBE, moved).positions(indices)], read.positions(indices)
    )
    assert CUBE.strided([120], [1]).composed(CUBE, moved) is None


def test_a_run_time_extent_keeps_its_bound_and_ends_a_merge():
    length = np.float64(3)  # stands for any number that is not an int
    view = CUBE.window([0, 0], [4, Extent(length, 5)]).permuted([0, 1, 2])
    assert (view.shape, list(map(bound_of, view.extents))) == ((4, 3, 6), [4, 5, 6])
    assert dimensions(view) == [(4, (30,)), (18, (1,))]


def test_a_view_outside_its_array_is_refused():
    with pytest.raises(ExecutionError, match="reaches positions 30 to 149 of a buffer of 120"):
        CUBE.window([1], [4]).over(FLAT)


def test_an_axis_that_takes_no_step_may_have_any_stride():
    row = View(None, FLAT.dtype, (1, 3), (2**62, 2), 1)
    np.testing.assert_array_equal(row.over(FLAT), [FLAT[1:7:2]])
