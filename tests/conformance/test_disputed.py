"""Each disputed node test is worked out anew in float64. Its expected value misses that, and twc's does not."""

import itertools

import numpy as np
import pytest
from node_tests import DISPUTED_TESTS, node_tests

from twc.onnx import backend


def inverse_dft(x, axis=1):
    signal = np.fft.ifft(x[..., 0] + 1j * x[..., 1], axis=int(axis))
    return np.stack([signal.real, signal.imag], -1)


def dilated_average(x):
    """Windows of 5 with a dilation of 2 and a stride of 3. There are no pads, so only elements count."""
    y = np.empty((1, 1, 9, 9, 9))
    for place in itertools.product(range(9), repeat=3):
        y[0, 0, *place] = x[0, 0, *(slice(3 * i, 3 * i + 9, 2) for i in place)].mean()
    return y


EXACT = {"averagepool": dilated_average, "dft": inverse_dft}


@pytest.mark.long
@pytest.mark.parametrize("target", ["host", "npu16"])
@pytest.mark.parametrize("name", DISPUTED_TESTS)
def test_expected_value_is_off(name, target):
    case = node_tests()[name]
    ((inputs, (expected,)),) = case.data_sets
    exact = EXACT[name.split("_")[1]](*(np.asarray(x, np.float64) for x in inputs)).astype(expected.dtype)
    assert not np.allclose(exact, expected, case.rtol, case.atol)
    np.testing.assert_allclose(
        backend.run_model(case.model, inputs, target=target)[0], exact, case.rtol, case.atol
    )
