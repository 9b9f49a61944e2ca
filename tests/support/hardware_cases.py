"""Machines that have hardware, and ways to compare it with the reference engine."""

import shutil

import numpy as np
import pytest
from random_opcodes import ARGUMENTS, Sequence

import twc
import twc.tensor as twct
from twc.engines.reference import engine as reference
from twc.engines.rtl.engine import RtlExecutable

needs_verilator = pytest.mark.skipif(not shutil.which("verilator"), reason="Verilator is not installed")


def machine(name, **changes):
    """A variant of micro256. A key has two underscores for its dot."""
    changes = {key.replace("__", "."): value for key, value in changes.items()}
    return twc.Target.load("micro256").replace({"name": name, **changes})


TINY = machine(
    "tiny",
    queue_depth=2,
    vector__lanes=2,
    matrix__rows=4,
    matrix__columns=3,
    matrix__accumulator_bytes=1024,
    scratchpad__bytes=4096,
    dma__latency=8,
    fetch__cache_opcodes=128,
)


MACHINES = {
    "tiny": TINY,
    "micro256": twc.Target.load("micro256"),
    "odd": machine(
        "odd",
        queue_depth=3,
        scalar__registers=11,
        vector__lanes=4,
        vector__registers=13,
        matrix__rows=5,
        matrix__columns=8,
        matrix__accumulator_bytes=3000,
        matrix__overlap=False,
        matrix__weight_rows_per_cycle=2,
        matrix__cycles_per_row={"int8": 1, "int16": 1},
        scratchpad__bytes=20000,
        dma={"bytes_per_cycle": 20.5, "burst_bytes": 32, "latency": 0},
        flash={"bytes_per_cycle": 1.5, "burst_bytes": 64, "latency": 70},
        fetch__cache_opcodes=64,
    ),
}
"""Those that `make rtl` builds."""


def two_layers(target, rows=30):
    """A program of two quantized products, its input, and its output as NumPy computes it."""
    rng = np.random.default_rng(0)
    array = expected = rng.integers(-128, 128, (30, 40), np.int8)
    x = twct.Placeholder(rows, 40, dtype="int8", name="x")
    for shape in ((40, 24), (24, 10)):
        weights = rng.integers(-128, 128, shape, np.int8)
        x = twct.quantize(twct.dequantize(x, 1.0) @ twct.dequantize(weights, 1.0), 512.0)
        expected = np.clip(np.rint(expected.astype(int) @ weights / 512), -128, 127).astype(np.int8)
    return twc.lower(x, target), array, expected


def check_sequence(seed, target, simulator, length=500):
    """Odd seeds stall the bus. Everything that a reset leaves alone starts as random bits."""
    sequence = Sequence(seed, target, length)
    program, expected = sequence.program(), sequence.memory()
    found = expected.copy()
    status = reference.load(program, 1, None).run((), (), ARGUMENTS, expected)
    options = {"garbage": seed} | ({"stalls": seed} if seed % 2 else {})
    report = RtlExecutable(program, simulator, max_steps=100 * length).simulate(
        (), (), ARGUMENTS, found, options
    )
    wrong = np.flatnonzero(found != expected)
    assert not len(wrong), f"seed {seed}: {len(wrong)} bytes differ, the first at {wrong[0]}"
    assert report["result"] == status % 2**64
