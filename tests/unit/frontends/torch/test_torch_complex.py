"""Complex arithmetic whose intermediates would overflow or vanish."""

import numpy as np
import pytest
import torch
from torch_checks import export

import twc

TARGETS = pytest.mark.parametrize("target", ["host", "npu16"])
SIZES = {torch.complex64: [1e20, 1e-25, 2e38, 1e-37, 1], torch.complex128: [1e200, 1e-200, 1]}


def numbers(dtype):
    turns = (1 + 1j, -1 + 0.3j, 0.1 - 1j, -1 + 0j, 1j)
    return torch.tensor([size * turn for size in SIZES[dtype] for turn in turns], dtype=dtype)


def run(function, z, target):
    program = twc.lower(export(lambda z: [y.to(z.dtype) for y in function(z)], z), target)
    results = twc.Runtime().execute(program, torch.view_as_real(z))
    return [y[..., 0] + 1j * y[..., 1] for y in (results if isinstance(results, tuple) else [results])]


def assert_near_pytorch_in_double(function, z, target):
    for number, (ours, theirs) in enumerate(
        zip(run(function, z, target), function(z.cdouble()), strict=True)
    ):
        assert theirs.isfinite().all()
        tolerance = 4 * torch.finfo(z.dtype).eps
        np.testing.assert_allclose(
            ours, theirs, tolerance, torch.finfo(z.dtype).tiny, err_msg=f"result {number}"
        )


@TARGETS
@pytest.mark.parametrize("dtype", SIZES)
def test_a_number_over_itself_is_one(dtype, target):
    (quotient,) = run(lambda z: [z / z], numbers(dtype), target)
    np.testing.assert_allclose(quotient, 1, 2e-16)


@pytest.mark.parametrize(
    ("dtype", "target"), [(torch.complex64, "host"), (torch.complex64, "npu16"), (torch.complex128, "host")]
)
def test_large_and_small_numbers(dtype, target):
    def functions(z):
        quotients = z / z.roll(1).sgn(), z.real / z, 1 / z, z.reciprocal(), z**-1
        return *quotients, z.sgn(), z.sqrt(), z.rsqrt(), z.log(), z.log2(), z.abs() + 0j

    assert_near_pytorch_in_double(functions, numbers(dtype), target)


@TARGETS
def test_results_near_the_ends_of_the_range(target):
    def functions(z):
        norms = [torch.linalg.vector_norm(z * size) + 0j for size in (1e20, 1e-25)]
        return z.exp(), (z * 1e-25) / (1e-25 + 2e-25j), (z * 1e-10).log1p(), *norms

    assert_near_pytorch_in_double(functions, torch.tensor([89 + 0.8j, -3 + 2j]), target)


@TARGETS
def test_zeros_and_infinities(target):
    z = torch.tensor([0j, complex(torch.inf, 0), complex(-4, -0.0)])
    program = twc.lower(export(lambda z: ((2 + 3j) * z[2] / z, z.sqrt(), z[::2].sgn(), z.exp()), z), target)
    quotient, root, sign, power = twc.Runtime().execute(program, torch.view_as_real(z))
    assert quotient.tolist() == [[-np.inf, -np.inf], [0, 0], [2, 3]]
    assert root.tolist() == [[0, 0], [np.inf, 0], [0, -2]]
    assert sign.tolist() == [[0, 0], [-1, 0]]
    assert power[:2].tolist() == [[1, 0], [np.inf, 0]]
