"""Sizes as formulas: their arithmetic against Python's, and what they refuse."""

import itertools
import operator
import pickle
import random

import pytest

import twc
from twc.dialects.core.sizes import Dim, greatest, is_nonnegative, least, least_of, most_of, substituted

M, N = Dim("m", 6, 0), Dim("n", 9)
OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, least, greatest]


def formula(rng, depth):
    """A function of m and n. Its divisors are never 0."""
    number, divisor = rng.randint(-4, 7), rng.choice([-3, 2, 4])
    if not depth:
        return rng.choice([lambda m, n: m, lambda m, n: n, lambda m, n: number])
    operation, lhs, rhs = rng.choice(OPERATIONS), formula(rng, depth - 1), formula(rng, rng.randrange(depth))
    if operation in (operator.floordiv, operator.mod):
        rhs = rng.choice([lambda m, n: n, lambda m, n: m + 1, lambda m, n: divisor])
    return lambda m, n: operation(lhs(m, n), rhs(m, n))


def test_a_formula_has_the_values_the_range_and_the_sign_of_its_numbers():
    for seed in range(120):
        function = formula(random.Random(seed), 3)
        size, points = function(M, N), list(itertools.product((0, 1, 3, 6), (1, 2, 9)))
        values = [function(m, n) for m, n in points]
        assert [substituted(size, {"m": m, "n": n}) for m, n in points] == values, size
        assert least_of(size) <= min(values) <= max(values) <= most_of(size), size
        assert min(values) >= 0 or not is_nonnegative(size), size
        assert pickle.loads(pickle.dumps(size)) == size


def test_equal_formulas_are_equal():
    assert (M + N) * 4 // 2 - 2 * M == N + N
    assert M * N * 12 // (N * 3) == 4 * M
    assert (N - N, N * 6 % 3, least(N, 9), Dim("one", 1)) == (0, 0, N, 1)
    assert least(M, N) <= N < N + 1
    assert str((N - 1) // 2 + M * N) == "m * n + (n + 1) // 2 - 1"


@pytest.mark.parametrize("misuse", [int, float, range, lambda n: n / 2, lambda n: n * 0.5, lambda n: n < 5])
def test_a_bound_is_never_taken_for_the_length(misuse):
    with pytest.raises(twc.Error, match=r"\bn\b.* is known only at run time"):
        misuse(N)


@pytest.mark.parametrize("arguments", [("", 4), (3, 4), ("n", 0), ("n", 4, -1), ("n", 4.0), ("n", 2**41)])
def test_a_bad_dimension_is_refused(arguments):
    with pytest.raises(twc.Error, match="dimension"):
        Dim(*arguments)
