"""Programs hold one copy of the weights that they have in common."""

import gc
import json
import tracemalloc

import numpy as np
import pytest

import twc
import twc.tensor as twct

WEIGHTS = np.random.default_rng(0).integers(-3, 4, (3, 256, 256)).astype(np.float32)


def network(rows, weights=WEIGHTS):
    x, expected = twct.Placeholder(rows, 256), np.ones((rows, 256), np.float32)
    for number, layer in enumerate(weights):
        bias = np.arange(256, dtype=np.float32) % (rows + number)
        x, expected = (twct.clip(x @ layer + bias, -9, 9), np.clip(expected @ layer + bias, -9, 9))
    return twc.lower(x), expected


def check(program, expected, engine="native"):
    np.testing.assert_array_equal(twc.Runtime(engine).execute(program, np.ones_like(expected)), expected)


def common_bytes(a, b):
    return sum(len(x) for x in a.constant_parts if any(np.shares_memory(x, y) for y in b.constant_parts))


@pytest.fixture(scope="module")
def first():
    return network(16)


def test_other_shapes_share_the_weights_and_outlive_their_owner():
    weights = WEIGHTS + 1
    (owner, _), (second, expected) = network(16, weights), network(40, weights)
    assert common_bytes(owner, second) == weights.nbytes
    weights[...] = 0
    del owner
    gc.collect()
    check(second, expected)


@pytest.mark.parametrize(("lanes", "registers"), [(4, 32), (8, 16), (16, 32)])
def test_weights_are_packed_alike_from_16_rows_on(lanes, registers):
    target = twc.Target.load("simd8").replace({"vector.lanes": lanes, "vector.registers": registers})
    weights = np.random.default_rng(lanes).standard_normal((384, 384), np.float32)
    first, *others = (twc.lower(twct.Placeholder(n, 384) @ weights, target) for n in (16, 18, 30, 49, 200))
    assert all(common_bytes(first, other) >= weights.nbytes for other in others)


def test_a_weight_that_differs_in_one_bit_is_kept_apart(first):
    weights = WEIGHTS.copy()
    weights.view(np.uint32)[1, 0, 1] ^= 1 << 31
    assert weights[1, 0, 1]
    program, expected = network(16, weights)
    assert common_bytes(program, first[0]) == 2 * WEIGHTS[0].nbytes
    check(program, expected)
    check(*first)


def test_loading_again_keeps_no_further_copy(first, tmp_path):
    first[0].save(path := tmp_path / "a.twx", native=False)
    tracemalloc.start()
    loaded = [twc.load(path) for _ in range(4)]
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < WEIGHTS[0].nbytes
    path.write_bytes(bytes(path.stat().st_size))
    check(loaded[-1], first[1])


def test_a_reader_may_ignore_the_parts(first, tmp_path, monkeypatch):
    first[0].save(tmp_path / "a.twx", native=False)
    loads = json.loads
    monkeypatch.setattr(json, "loads", lambda text: loads(text) | {"constant_parts": []})
    whole = twc.load(tmp_path / "a.twx")
    assert len(whole.constant_parts) == 1 < len(first[0].constant_parts)
    check(whole, first[1])
    check(*network(1, WEIGHTS[:2]), engine="reference")


def test_a_small_program_does_not_keep_a_large_one_alive():
    weights = np.concatenate([WEIGHTS + 2, WEIGHTS - 2, WEIGHTS * 2])
    large, small = network(16, weights)[0], network(16, weights[:1])[0]
    assert common_bytes(large, small) == 0
