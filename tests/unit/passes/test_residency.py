"""What is planned across kernels: buffers on chip, constants loaded ahead, and chains run in stripes."""

import os
import re
from itertools import pairwise

import numpy as np
import pytest
from accelerator_cases import Draw
from network_cases import NETWORKS, convolved, machine_for_networks

import twc
import twc.tensor as twct

pytestmark = pytest.mark.usefixtures("without_trials")

NPU = twc.Target.load("npu16")
ROUNDS = max(1, int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 400)
MOST_REFERENCE_OPCODES = 15_000 + 2_000 * ROUNDS  # the reference engine is slow


def profile(draw, results, changes):
    """Of a run whose values are right."""
    found = twc.Runtime().profile(draw.lower(results, NPU.replace(changes)), *draw.arrays)
    draw.check(results, found.outputs)
    assert found.cycles >= found.bound_cycles
    return found


def memories(found, kind):
    return {buffer["memory"] for buffer in found.buffers if buffer["name"].startswith(kind)}


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize("network", NETWORKS)
def test_fuzz_drawn_networks_are_right_and_engines_agree(network, round):
    seed = [round, NETWORKS.index(network)]
    draw = Draw(seed)
    results = network(draw)
    program, runtime = draw.lower(results, machine_for_networks(seed)), twc.Runtime("native")
    # Whatever this leaves on chip must not show in the next results.
    runtime.execute(
        program,
        *(np.zeros_like(x) if x.ndim < 2 else ~x if x.dtype.kind == "i" else x * np.nan for x in draw.arrays),
    )
    draw.check(results, runtime.execute(program, *draw.arrays))
    native = runtime.profile(program, *draw.arrays)
    draw.check(results, native.outputs)
    if native.totals["opcodes"] <= MOST_REFERENCE_OPCODES:
        reference = twc.Runtime("reference").profile(program, *draw.arrays)
        draw.check(results, reference.outputs)
        assert (native.cycles, native.busy_cycles) == (reference.cycles, reference.busy_cycles)


def image(draw, height, width, channels):
    return draw.input(1, height, width, channels, dtype="int8").transpose(0, 3, 1, 2)


def residual_network(draw, side=12, width=32):
    """Its result, and the bytes of its input, weights and output."""
    x = convolved(draw, image(draw, side, side, 16), width, 1)
    for _ in range(2):
        x = convolved(draw, convolved(draw, x, width), width) + x
    weights = 16 * width + 4 * 9 * width * width
    return convolved(draw, x, 16, 1).transpose(0, 2, 3, 1), 32 * side * side + weights + 16 * width


def test_a_network_that_fits_moves_only_its_input_weights_and_output():
    result, least = residual_network(draw := Draw(0))
    found = profile(draw, result, {})
    assert memories(found, "buffer") == {"scratchpad"}
    assert found.dram_traffic_bytes == least
    # The two blocks differ only in their weights.
    products = [kernel["function"] for kernel in found.kernels if kernel["macs"]]
    assert products[1] == products[3]

    assert (found.kernels[0]["reads_from"], found.kernels[0]["writes_to"]) == ("main", "scratchpad")
    assert found.to_dict()["buffers"][0].keys() == {"name", "memory", "bytes", "first_kernel", "last_kernel"}
    assert "main (main) > spad" in str(found)


def test_cores_pass_results_through_the_shared_memory_and_read_weights_once():
    result, least = residual_network(draw := Draw(0), side=8, width=64)
    found = profile(draw, result, {"cores": 4, "shared_memory.bytes": 1 << 20})
    assert memories(found, "buffer") == {"shared_memory"}
    assert found.dram_traffic_bytes <= 1.25 * least


@pytest.mark.long
def test_traffic_and_cycles_fall_as_the_scratchpad_grows():
    result, least = residual_network(draw := Draw(0), side=24)
    runs = [
        profile(draw, result, {"scratchpad.bytes": kb << 10, "dma.bytes_per_cycle": 2})
        for kb in (16, 48, 128)
    ]
    for small, large in pairwise(runs):
        assert large.dram_traffic_bytes < small.dram_traffic_bytes
        assert large.cycles <= small.cycles
    assert runs[-1].dram_traffic_bytes == least


def test_weights_load_while_the_kernel_before_computes():
    draw = Draw(0)
    x = image(draw, 8, 8, 48)
    for _ in range(6):
        x = convolved(draw, x, 48)
    found = profile(draw, x.transpose(0, 2, 3, 1), {"dma.bytes_per_cycle": 4, "dma.latency": 2000})
    assert [kernel["constants_in"] for kernel in found.kernels if kernel["macs"]][1:] == ["scratchpad"] * 5
    assert found.cycles < found.busy_cycles["matrix"] + 0.5 * found.busy_cycles["dma"]


@pytest.mark.parametrize("count", [1, 17, 96])
def test_kernels_with_a_range_keep_results_on_chip_and_load_weights_ahead(count):
    draw = Draw(0)
    layers, x = [draw.values((64, 64)) / 8 for _ in range(3)], twct.Placeholder(twct.Dim("rows", 96), 64)
    result = x
    wanted = values = draw.values((count, 64))
    for weights in layers:
        result, wanted = twct.maximum(result @ weights, 0), np.maximum(wanted @ weights, 0)
    found = twc.Runtime().profile(twc.lower(result, NPU), values)
    np.testing.assert_allclose(found.outputs, wanted, atol=1e-4)
    assert found.dram_traffic_bytes == 2 * values.nbytes + sum(weights.nbytes for weights in layers)
    assert all("constants ahead" in kernel["schedule"] for kernel in found.kernels[1:] if kernel["macs"])


def test_a_loop_loads_its_weights_once():
    draw = Draw(0)
    weights = draw.constant(64, 64)
    result = twct.For(20, draw.input(4, 64), lambda _, y: twct.tanh(y @ weights * 0.1))
    assert profile(draw, result, {}).dram_traffic_bytes < 1.5 * 64 * 64 * 4


def test_sums_stay_in_the_accumulators():
    draw = Draw(0)
    sums = draw.input(32, 32, dtype="int8") @ draw.constant(32, 32, dtype="int8")
    assert memories(profile(draw, sums + sums.T, {}), "buffer") == {"accumulator"}


def test_padding_and_concatenation_stay_on_chip():
    draw = Draw(0)
    x = convolved(draw, image(draw, 9, 7, 16), 16, 1)
    joined = twct.concatenate([convolved(draw, x, 16), twct.max_pool(x, 3, 1, 1)], axis=1)
    found = profile(draw, convolved(draw, joined, 16).transpose(0, 2, 3, 1), {})
    assert memories(found, "buffer") == {"scratchpad"}
    assert found.totals["dram_written_bytes"] == 16 * 9 * 7


@pytest.mark.parametrize("changes", [{"scratchpad.bytes": 32768}, {"cores": 2, "shared_memory.bytes": 32768}])
def test_a_chain_that_does_not_fit_runs_in_stripes(changes):
    draw = Draw(0)
    x = convolved(draw, image(draw, 203, 16, 4), 32, 1)
    result = convolved(draw, convolved(draw, twct.max_pool(x, 3, 1, 1), 16, 3, 2), 2, 1)
    found = profile(draw, result, changes | {"dma.bytes_per_cycle": 0.5})
    striped = [kernel for kernel in found.kernels if kernel["stripe"] and kernel["macs"]]
    assert 0 < len({kernel["function"] for kernel in striped}) < len(striped)
    assert found.dram_traffic_bytes < 32 * 203 * 16
    assert found.macs == 203 * 16 * 4 * 32 + 102 * 8 * (9 * 32 * 16 + 16 * 2)


def test_the_plan_is_tile_ir_that_parses_and_runs():
    result, _ = residual_network(draw := Draw(0), side=5, width=16)
    text = str(twc.ir(result, NPU, inputs=draw.placeholders, level="tile"))
    entry = text[text.index("func.func @main") :]
    assert "scratchpad>" in entry and "tile.copy" in entry
    program = twc.lower(twc.parse(text))
    draw.check(result, twc.Runtime("reference").execute(program, *draw.arrays))
    again = str(twc.ir(twc.parse(text), level="tile"))
    assert re.findall(r"address = \d+", again) == re.findall(r"address = \d+", text)
