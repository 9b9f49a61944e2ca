"""Damaged TFLite files run or raise twc.Error, and nothing else. TWC_FUZZ_COUNT sets how many are tried."""

import contextlib
import os
import struct
import tracemalloc

import numpy as np
import pytest
from tflite_cases import CASES, draw_graphs
from tflite_models import model_bytes

import twc
from twc.frontends.tflite.importer import import_model

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 400))
PARTS = 8
WORDS = [0, 1, 2, 3, 4, 7, 64, 255, 1000, 2**16, 2**24, 2**30, 2**31 - 1, -1, -2, -100, -(2**31)]
REALS = [1e-45, 1e-30, 1e30, -1.0, np.inf, np.nan]
MOST_BYTES = 64 << 20
"""What importing a file of a few kilobytes may allocate."""


def damaged(seed):
    random = np.random.default_rng(seed)
    data = bytearray(model_bytes(*draw_graphs(*list(CASES)[seed % len(CASES)], seed)))
    # Most of the small words are sizes, indices and options, and changing one leaves the tables readable.
    small = np.flatnonzero(np.frombuffer(bytes(data), "<u4") < 40) * 4
    for _ in range(random.integers(1, 3)):
        match random.integers(8):
            case 0:
                return data[: random.integers(len(data))]
            case 1 | 2:
                data[random.integers(len(data))] ^= 1 << int(random.integers(8))
            case 3:
                struct.pack_into("<f", data, random.integers(len(data) // 4) * 4, random.choice(REALS))
            case _:
                struct.pack_into("<i", data, random.choice(small), random.choice(WORDS))
    return data


def compile_and_run(path, target):
    program = twc.lower(path, target, cache=False)
    if program.workspace_bytes + sum(x.nbytes for x in program.inputs + program.outputs) < 1 << 20:
        inputs = [np.ones(x.shape, x.dtype) for x in program.inputs]
        twc.Runtime(threads=1, max_steps=10**6).execute(program, *inputs)


@pytest.mark.parametrize("part", range(PARTS))
def test_a_damaged_file_runs_or_is_refused(part, tmp_path):
    path, imported = tmp_path / "m.tflite", 0
    for seed in range(part, COUNT, PARTS):
        path.write_bytes(damaged(seed))
        tracemalloc.start()
        try:
            import_model(path)
        except twc.Error as error:
            assert len(str(error)) < 1000, seed
            continue
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert peak < MOST_BYTES, seed
        imported += 1
        if imported % 10 == 0:
            with contextlib.suppress(twc.Error):
                compile_and_run(path, "micro256" if imported % 20 else "host")
    assert imported or COUNT < 400


def test_a_long_name_is_shortened(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(damaged(6768))
    with pytest.raises(twc.Error, match=r"the tensor '.{90,110}\.\.\..{90,110}' comes out as"):
        import_model(path)
