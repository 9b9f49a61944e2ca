"""Softmax(LayerNorm(a @ b + c)), the program that every part of the chain has a hand in."""

import numpy as np
import pytest
from native_programs import AVX2, NEON, cpu_named

import twc
import twc.tensor as twct
from twc.engines.native.engine import assembly, load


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
def test_matches_numpy_on_both_engines(target, dtype, without_trials):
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


@pytest.mark.parametrize(("rows", "lanes"), [(262, 8), (261, 16)])
def test_tiles_that_outgrow_l2_end_in_ragged_strips(rows, lanes):
    caches = {"cache.l1_bytes": 16384, "cache.l2_bytes": 32768}
    target = twc.Target.load("simd8").replace({"cores": 2, "vector.lanes": lanes, **caches})
    result, inputs = build(rows, 300, 95, twct.float32)
    program = twc.lower(result, target)
    profile = twc.Runtime(threads=2).profile(program, *inputs)
    np.testing.assert_allclose(profile.outputs, expected(*inputs), rtol=1e-4)
    (kernel,) = profile.kernels
    assert kernel["schedule"].startswith(f"{rows} in tiles of {-(-rows // 2)},")


def test_prefetches_past_the_last_rows_leave_valid_ir():
    product = twct.Placeholder(259, 512) @ twct.Placeholder(512, 44)
    text = str(twc.ir(product, twc.Target.load("simd8").replace({"cores": 1}), level="tile"))
    assert "!tile.buffer<512xf32>" in text
    assert "tile.matmul" in str(twc.parse(text))


def test_results_do_not_depend_on_the_thread_count():
    result, inputs = build(301, 257, 130, twct.float32)
    program = twc.lower(result, "simd8")
    first, *others = (twc.Runtime(threads=threads).execute(program, *inputs) for threads in (1, 2, 3, 8))
    for other in others:
        np.testing.assert_array_equal(other, first)


@pytest.mark.parametrize("dtype", [twct.int8, twct.float32])
def test_code_for_other_cpus(dtype):
    result, inputs = build(67, 130, 75, dtype)
    neon = twc.Target.load("simd8").replace(
        {"vector.lanes": 4, "vector.registers": 32, "scalar.registers": 31}
    )
    assert "fmla" in assembly(twc.lower(result, neon), NEON)
    program, found = twc.lower(result, "simd8"), np.empty((67, 75), np.float32)
    assert "zmm" not in assembly(program, AVX2)
    load(program, 2, None, cpu_named("avx2")).run([x.astype(dtype) for x in inputs], [found])
    np.testing.assert_allclose(found, expected(*inputs), rtol=1e-5)
