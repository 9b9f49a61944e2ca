"""Networks give TensorFlow Lite Micro's values on the Verilog, in the cycles that the timing model says.

TINY_MODELS may name a folder with the int8 models of MLPerf Tiny. `pytest -rP` shows the figures.
"""

import math
import os
import statistics
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hardware_cases import machine, needs_verilator
from tflite_drawing import SAME, VALID, Draw
from tflite_models import ETHOS_U55_CYCLES, Graph, Op, run_micro, save

import twc

pytestmark = needs_verilator

FOLDER = os.environ.get("TINY_MODELS")
needs_folder = pytest.mark.skipif(not FOLDER, reason="TINY_MODELS names no folder of MLPerf Tiny's models")

MACHINES = {
    "micro256": twc.Target.load("micro256"),
    "tall": machine(
        "tall",
        matrix__rows=32,
        matrix__columns=8,
        vector__lanes=8,
        vector__latency=6,
        scratchpad__bytes=64 << 10,
        queue_depth=4,
        dma={"bytes_per_cycle": 16, "burst_bytes": 16, "latency": 100},
    ),
    "small": machine(
        "small",
        matrix__rows=8,
        matrix__columns=12,
        matrix__overlap=False,
        matrix__accumulator_bytes=6000,
        vector__lanes=4,
        vector__latency=2,
        vector__slow_cycles=20,
        scratchpad__bytes=24 << 10,
        queue_depth=2,
        dma={"bytes_per_cycle": 2.5, "burst_bytes": 8, "latency": 10},
    ),
    "wide": machine(
        "wide",
        matrix__columns=32,
        matrix__weight_rows_per_cycle=2,
        matrix__cycles_per_row={"int8": 1, "int16": 1},
        matrix__accumulator_bytes=32 << 10,
        vector__lanes=32,
        vector__latency=3,
        scratchpad__bytes=256 << 10,
        queue_depth=16,
        dma={"bytes_per_cycle": 8, "burst_bytes": 32, "latency": 60},
    ),
}


class Network:
    """Each method adds a layer after `last`."""

    def __init__(self, *shape):
        self.draw, self.ops = Draw("network", "int8", 0), []
        self.last = self.draw.tensor(list(shape))

    def add(self, kind, inputs, out, table, **options):
        self.ops.append(Op(kind, [self.last, *filter(None, inputs)], out, table, **options))
        self.last = out
        return self

    def conv(self, filters, taps, step=1):
        """Without `filters` it is depthwise."""
        _, height, width, channels = self.last.shape
        result = [1, -(-height // step), -(-width // step), filters or channels]
        options = {"padding": SAME, "stride_h": step, "stride_w": step}
        if filters:
            shape = [filters, taps, taps, channels]
            *constants, out = self.draw.layer(self.last, shape, 0, result, math.prod(shape[1:]))
            return self.add("CONV_2D", constants, out, "Conv2D", **options)
        *constants, out = self.draw.layer(self.last, [1, taps, taps, channels], 3, result, taps * taps)
        return self.add("DEPTHWISE_CONV_2D", constants, out, "DepthwiseConv2D", depth_multiplier=1, **options)

    def residual(self):
        skipped = self.last
        self.conv(skipped.shape[-1], 3).conv(skipped.shape[-1], 3)
        return self.add("ADD", [skipped], self.draw.tensor(skipped.shape, self.last.scale), "Add")

    def pool(self, kind, size):
        _, height, width, channels = self.last.shape
        window = {"stride_h": size, "stride_w": size, "filter_height": size, "filter_width": size}
        out = self.last.like([1, height // size, width // size, channels])
        return self.add(f"{kind}_POOL_2D", [], out, "Pool2D", padding=VALID, **window)

    def dense(self, width):
        depth = math.prod(self.last.shape)
        *constants, out = self.draw.layer(self.last, [width, depth], 0, [1, width], depth)
        return self.add("FULLY_CONNECTED", constants, out, "FullyConnected")


NETWORKS = {
    "separable": lambda: (
        Network(1, 37, 22, 3).conv(24, 3, 2).conv(None, 3).conv(40, 1).conv(None, 5, 2).conv(70, 1)
    ),
    "residual": lambda: (
        Network(1, 20, 20, 12).residual().pool("MAX", 2).conv(36, 3).pool("AVERAGE", 5).dense(10)
    ),
    "dense": lambda: Network(1, 300).dense(130).dense(130).dense(9).dense(300),
}


@cache
def cycles_on_rtl(path, name):
    """Checks the values, and the modelled cycles of the whole and of each long kernel."""
    program = twc.lower(path, MACHINES[name])
    x = twc.tensor.random(program.inputs[0].shape, seed=0)
    modelled, measured = (twc.Runtime(engine).profile(program, x) for engine in ("native", "rtl"))
    np.testing.assert_array_equal(measured.outputs, run_micro(path, [x])[0], strict=True)
    pairs = [
        (one["cycles"], other["cycles"])
        for one, other in zip(modelled.kernels, measured.kernels, strict=True)
    ]
    worst = max(abs(one / other - 1) for one, other in pairs if max(one, other) > 1000)
    error = modelled.cycles / measured.cycles - 1
    print(
        f"{path.stem} on {name}: {measured.cycles:,} cycles; the model is off by {error:+.2%}, a kernel by {worst:.2%}"
    )
    assert abs(error) <= 0.05 and worst <= 0.10
    return measured.cycles


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("name", MACHINES)
def test_a_network(name, network, tmp_path):
    cycles_on_rtl(save(tmp_path / f"{network}.tflite", Graph(*NETWORKS[network]().ops)), name)


@needs_folder
@pytest.mark.parametrize("model", ETHOS_U55_CYCLES)
@pytest.mark.parametrize("name", MACHINES)
def test_mlperf_tiny(name, model):
    cycles_on_rtl(Path(FOLDER, f"{model}.tflite"), name)


@needs_folder
def test_micro256_takes_no_more_cycles_than_an_ethos_u55():
    ratios = (
        cycles_on_rtl(Path(FOLDER, f"{x}.tflite"), "micro256") / ETHOS_U55_CYCLES[x] for x in ETHOS_U55_CYCLES
    )
    print(f"geometric mean: {(mean := statistics.geometric_mean(ratios)):.3f}")
    assert mean <= 1
