"""ONNX's own operator tests, run through twc's backend at their own tolerances."""

import traceback
import warnings
from functools import cache
from typing import NamedTuple

import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import twc
from twc.onnx import backend

PASSED, REFUSED, DISPUTED, FAILED = "passed", "refused", "disputed", "FAILED"

_NOISE = "It expects rounding noise of 1.9e-7 where the value is 0, with a tolerance of 1e-7."

DISPUTED_TESTS = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "It counts what `ceil_mode` adds beyond the input as padding. ONNX Runtime does not."
    ),
    "test_dft_inverse": _NOISE,
    "test_dft_inverse_opset19": _NOISE,
}
"""Tests whose expected value is off, as test_disputed.py shows."""


class Outcome(NamedTuple):
    verdict: str
    detail: str = ""


@cache
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def run_test(case, target):
    try:
        prepared = backend.prepare(case.model, target=target, cache=False)
        results = [(prepared.run(arrays(inputs)), arrays(expected)) for inputs, expected in case.data_sets]
    except twc.UnsupportedError as error:
        return Outcome(REFUSED, str(error))
    except Exception:
        return Outcome(FAILED, traceback.format_exc(limit=-3))
    try:
        for outputs, expected in results:
            Runner.assert_similar_outputs(expected, outputs, case.rtol, case.atol)
    except AssertionError as error:
        return Outcome(DISPUTED if case.name in DISPUTED_TESTS else FAILED, str(error))
    return Outcome(PASSED)
