"""Python numbers that `.item()` takes from data."""

import math

import pytest
import torch
from torch import nn
from torch_checks import check_both, check_compiled, export, on_twc, randn

import twc

on_both = pytest.mark.parametrize("target", ["host", "npu16"])


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def exported(function, x, target="host"):
    results = twc.Runtime().execute(twc.lower(export(function, x), target), x)
    return [y.item() for y in results]


@on_both
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (
            lambda s: (s * s / 1e40, s + 1e12 - s, torch.sym_sqrt(s), s**2, math.floor(s / 1e10)),
            torch.tensor(1e20),
        ),
        (
            lambda s: (s * 1000, s // 7, s % -7, round(s), torch.sym_max(s, 0.1), math.trunc(-s)),
            torch.tensor(300.5).half(),
        ),
        (lambda n: (n * n, n / 3, n + 0.5, -n // 7, n % -7, n * n * n / 1e20), torch.tensor(2**31 - 1).int()),
        (lambda n: (n + 1, n - 2**53, n > 2**53, n >> 3, n & 7, abs(-n)), torch.tensor(2**53 + 1)),
        (lambda n: (n + n, -n, n**3, torch.sym_ite(n > 3, n, n - 1)), torch.tensor(200, dtype=torch.uint8)),
    ],
    ids=["float32", "float16", "int32", "int64", "uint8"],
)
def test_arithmetic_is_pythons(function, x, target):
    expected = function(x.item())

    def model(x):
        return function(x.clone().item())

    for results in exported(model, x, target), on_twc(model, target=target)(x):
        assert list(map(type, results)) == list(map(type, expected))
        assert list(results) == [pytest.approx(y, rel=1e-14) if type(y) is float else y for y in expected]


@on_both
def test_numbers_promote_weakly(target):
    def function(x, n):
        s, i = x[0].item(), n[0].item()
        x = x.clone()
        x[1] = s / 2e19
        scaled = x * (s * s / 1e40), x[1] * (s / 1e20), n * (s / 1e20), n[1] + i, n.byte() / (i * 100)
        return scaled, x[1].half() * i, x > s / 3, torch.full((2,), s / 7), torch.tensor(i), x.clamp(max=i)

    check_both(function, lambda: (torch.tensor([1e20, 3]), torch.tensor([3, 4], dtype=torch.int32)), target)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda s: 1 / s, 0.0, "divided by zero"),
        (torch.sym_sqrt, -1.0, "no finite real value"),
        (math.floor, math.nan, "turned into an integer"),
        (lambda n: n * n, 2**40, "does not fit in 64 bits"),
    ],
)
def test_what_python_or_64_bits_cannot_do_stops_the_run(function, x, message):
    with pytest.raises(twc.ExecutionError, match=message):
        exported(lambda x: (function(x.item()), x), torch.tensor(x))


def test_a_size_from_data_is_refused():
    with pytest.raises(twc.UnsupportedError, match="depend"):
        twc.lower(export(lambda n: torch.ones(n.item()), torch.tensor(3)))


@on_both
def test_an_encoder_that_looks_whether_its_mask_is_causal(target):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    masks = nn.Transformer.generate_square_subsequent_mask(3), torch.full((3, 3), -torch.inf).tril(-1)
    with torch.no_grad():
        check_compiled(model, *[lambda mask=mask: (randn(2, 3, 8), mask) for mask in masks], target=target)
