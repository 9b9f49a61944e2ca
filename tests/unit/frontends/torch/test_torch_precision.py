"""Rounding, tails and special values of ATen operators, with no absolute tolerance to hide them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch_checks import export, randn

import twc
from twc.frontends.torch.aten.arrays import as_array

pytestmark = pytest.mark.parametrize("target", ["host", "npu16"])

INF, NAN = torch.inf, torch.nan


def assert_matches(target, function, *arguments, rtol=0.0, expected=None):
    results = twc.Runtime().execute(twc.lower(export(function, *arguments), target), *arguments)
    expected = expected or function(*arguments)
    for number, (ours, theirs) in enumerate(zip(results, map(as_array, expected), strict=True)):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol, err_msg=f"result {number}")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_numbers_are_rounded_as_each_operator_does(target, dtype):
    def compute(x, lone, counts):
        return (
            *(x % 0.3, x.fmod(0.3), torch.remainder(0.3, x), x % lone, x - 0.3, 0.3 - x, x + lone),
            *(x * 0.3, x * lone, lone * x, x / 0.3, x // 0.3, counts - x),
            *(F.leaky_relu(x, 0.3), F.softshrink(x, 0.3), x == 0.3, torch.where(x > 0, x, -1e9)),
        )

    x = torch.tensor([-0.3, 0.3, 0.6, 0.9, -1.7, 256, 2048, 5.1], dtype=dtype)
    assert_matches(target, compute, x, torch.tensor(0.3), torch.tensor([1, 2, 3, 4, 5, 257, 2049, 6]))


def test_tails_of_the_error_function(target):
    def tails(x):
        return x.erfc(), torch.special.erfcx(x), torch.special.log_ndtr(x), F.logsigmoid(x)

    x = torch.tensor([-INF, -1e10, -40, -9, -4, -0.5, 0, 4, 9, 24.9, 25.1, 1e10, INF, NAN])
    assert_matches(target, tails, x, rtol=2e-6, expected=[y.float() for y in tails(x.double())])


def test_tail_of_the_normal_distribution(target):
    x = torch.tensor([-12.0, -6, -1, 3])
    exact = torch.special.log_ndtr(x.double()).exp().float()
    assert_matches(target, lambda x: (torch.special.ndtr(x), x), x, rtol=1e-6, expected=(exact, x))


def test_logcumsumexp(target):
    def accumulate(x):
        return x.logcumsumexp(1), x.logcumsumexp(0), x[1, 0].logcumsumexp(0)

    x = torch.tensor([[-INF, -INF, 3, INF, INF], [-1e3, -1e3, 1e3, 5, 1e3], [2, 3, NAN, 4, 5]])
    assert_matches(target, accumulate, x, rtol=1e-6)


def test_accumulations_survive_what_float32_cannot_hold(target):
    x = torch.tensor([[1e8, 1, -1e8], [0, 1e30, 1e30], [1e-30, 1e30, 1e30]])
    assert_matches(target, lambda x: (x.cumsum(1), x.cumprod(1)), x, rtol=1e-6)


def test_margin_losses_skip_what_does_not_count(target):
    def losses(x, classes):
        return (
            F.multilabel_margin_loss(x, classes, reduction="none"),
            F.multi_margin_loss(x, classes[:, 0], p=2, weight=x[0], reduction="none"),
            torch.cdist(x, x, p=0),
        )

    x = torch.tensor([[0.1, 0.2, 0.4, 0.8], [0.5, NAN, -INF, 0.3]])
    assert_matches(target, losses, x, torch.tensor([[3, 1, -1, 2], [0, -1, 0, 0]]), rtol=1e-6)


def test_searching_among_special_values(target):
    def search(boundaries, x):
        return (
            torch.bucketize(x, boundaries),
            torch.searchsorted(boundaries, x, right=True),
            torch.searchsorted(x.reshape(2, 3), boundaries.expand(2, 5).contiguous()),
        )

    assert_matches(
        target, search, torch.tensor([-INF, 1, 1, 2, NAN]), torch.tensor([0, 1, 3, NAN, -INF, INF])
    )


def test_signs_and_roots(target):
    def compute(x):
        return (x % 1.5).signbit(), (x % -1.5).signbit(), (x - INF) ** 0.5, x.angle()

    assert_matches(target, compute, torch.tensor([-3, 3, 0, -0.0, 1, -1]))


def test_floats_wrap_into_narrow_integers(target):
    def narrow(x):
        return x.byte(), x.char(), x.short(), torch.empty(4, dtype=torch.uint8).copy_(x)

    assert_matches(target, narrow, torch.tensor([-1.5, 300, 1e5, 7.9]))


def test_integers_are_pooled_exactly(target):
    def pool(x):
        return (
            F.avg_pool2d(x, 7),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            F.avg_pool2d(x, 7, divisor_override=7),
        )

    assert_matches(target, pool, torch.tensor([1, -3, 2**40 + 1]).reshape(1, 3, 1, 1).repeat(1, 1, 8, 7))


def test_evenly_spaced_integers(target):
    def space(end):
        return [
            torch.linspace(*ends, 9, dtype=torch.int64) for ends in ((4.3, 0), (0, 2**30 + 9), (-2.9, end))
        ]

    assert_matches(target, space, torch.tensor(50.7))


def test_statistics_of_no_elements(target):
    assert_matches(target, lambda x: (x[:0].histc(3), x[:0].median(), x.histc(3)), torch.tensor([1.0, 2, 7]))


def test_bags_are_summed_before_they_are_rounded(target):
    def pool(weight, indices):
        return [F.embedding_bag(indices, weight, mode=mode) for mode in ("sum", "mean")]

    weight, indices = randn(4, 2).abs().bfloat16(), torch.arange(600)[None] % 4
    exact = [y.bfloat16() for y in pool(weight.double(), indices)]
    assert_matches(target, pool, weight, indices, expected=exact)
