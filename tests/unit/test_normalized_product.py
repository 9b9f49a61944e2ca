"""Softmax(LayerNorm(a @ b + c)), the program that every part of the chain has a hand in."""

import numpy as np
import pytest

import twc
import twc.tensor as twct


def build(rows, depth, columns, dtype):
    a, b, c = (
        twct.Placeholder(*shape, dtype=dtype) for shape in ((rows, depth), (depth, columns), (columns,))
    )
    return twct.Softmax(twct.LayerNorm(a @ b + c)), [twct.random(*x.shape) for x in (a, b, c)]


def expected(a, b, c):
    x = a.astype(np.float64) @ b + c
    raised = np.exp((x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5))
    return raised / raised.sum(-1, keepdims=True)


@pytest.mark.parametrize("target", ["host", "simd8", "scalar", "npu16"])
@pytest.mark.parametrize("dtype", [twct.int8, twct.float32])
def test_matches_numpy_on_both_engines(target, dtype):
    result, inputs = build(30, 40, 30, dtype)
    program = twc.lower(result, target)
    for engine in ("native", "reference"):
        found = twct.Runtime(engine).execute(program, *inputs)
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected(*inputs), rtol=1e-5)


@pytest.mark.parametrize("target", ["host", "simd8"])
def test_at_512_it_is_one_kernel_with_a_small_workspace(target):
    result, inputs = build(512, 512, 512, twct.float32)
    program = twc.lower(result, target)
    profile = twc.Runtime().profile(program, *inputs)
    np.testing.assert_allclose(profile.outputs, expected(*inputs), rtol=1e-5)
    assert len(profile.kernels) == 1
    assert program.workspace_bytes < 512 * 512 * 4


def test_results_do_not_depend_on_the_thread_count():
    result, inputs = build(301, 257, 130, twct.float32)
    program = twc.lower(result, "simd8")
    first, *others = (twc.Runtime(threads=threads).execute(program, *inputs) for threads in (1, 2, 3, 8))
    for other in others:
        np.testing.assert_array_equal(other, first)
