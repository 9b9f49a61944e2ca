"""Programs on machines with a scratchpad: right values or a named refusal, and cycles that make sense."""

import math
import os

import numpy as np
import pytest
from accelerator_cases import (
    CASES,
    INTEGER_CASES,
    Draw,
    machine,
    narrow_layers,
    with_more_keys,
    without_floats,
)

import twc
import twc.tensor as twct
import twc.tile
from twc.dialects.core.errors import TargetError

NPU = twc.Target.load("npu16")
FUZZED = [(case, True) for case in (*CASES, narrow_layers)] + [(case, False) for case in INTEGER_CASES]
ROUNDS = max(1, int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 200)
MOST_REFERENCE_OPCODES = 15_000 * ROUNDS  # the reference engine is slow


def profile(draw, results, target=NPU, engine="native"):
    """Of a run whose values are right."""
    found = twc.Runtime(engine).profile(draw.lower(results, target), *draw.arrays)
    draw.check(results, found.outputs)
    assert found.cycles >= found.bound_cycles
    return found


@pytest.mark.parametrize("round", range(ROUNDS))
@pytest.mark.parametrize(("case", "floats"), FUZZED)
def test_fuzz_drawn_machines_are_right_and_engines_agree(case, floats, round, without_trials):
    seed = [round, FUZZED.index((case, floats))]
    draw = Draw(seed)
    results = case(draw)
    target = with_more_keys(machine([*seed, 1]), [*seed, 2])
    program = draw.lower(results, target if floats else without_floats(target))
    native = twc.Runtime("native").profile(program, *draw.arrays)
    draw.check(results, native.outputs)
    assert native.cycles >= native.bound_cycles
    if native.totals["opcodes"] <= MOST_REFERENCE_OPCODES:
        reference = twc.Runtime("reference").profile(program, *draw.arrays)
        draw.check(results, reference.outputs)
        assert (native.cycles, native.busy_cycles) == (reference.cycles, reference.busy_cycles)


@pytest.mark.parametrize(
    ("rows", "weights"), [("bfloat16", "bfloat16"), ("float16", "float16"), ("int16", "int8")]
)
def test_a_256_cubed_product_keeps_a_16_bit_array_busy(rows, weights):
    draw = Draw(0)
    a, b = draw.input(256, 256, dtype=rows), draw.constant(256, 256, dtype=weights)
    program = draw.lower(a @ b, NPU.replace({"matrix.cycles_per_row": {rows: 1}}))
    found = twc.Runtime().profile(program, *draw.arrays)
    exact = draw.arrays[0].astype("float64") @ b.numpy().astype("float64")
    np.testing.assert_allclose(found.outputs.astype("float64"), exact, 0 if rows == "int16" else 2**-8, 1e-4)
    assert found.utilization >= 0.85
    assert found.totals[f"{rows}_macs_issued"] == 256**3
    assert program.constants.nbytes == b.numpy().nbytes


@pytest.mark.parametrize(("dtype", "cores"), [("int8", 1), ("float32", 4), ("float16", 1)])
def test_a_few_rows_take_as_long_as_reading_their_weights_from_flash(dtype, cores):
    draw = Draw(0)
    rows, weights = draw.input(4, 500, dtype=dtype), draw.constant(500, 320, dtype=dtype)
    target = NPU.replace({"cores": cores, "flash.bytes_per_cycle": 0.5})
    found = twc.Runtime().profile(draw.lower(rows @ weights, target), *draw.arrays)
    exact = draw.arrays[0].astype("float64") @ weights.numpy().astype("float64")
    np.testing.assert_allclose(found.outputs.astype("float64"), exact, 0 if dtype == "int8" else 2**-10, 1e-3)
    assert found.bound_cycles == 2 * weights.numpy().nbytes
    assert (
        found.bound_cycles <= 2 * found.totals["flash_read_bytes"] <= found.cycles <= 1.1 * found.bound_cycles
    )


def test_pinned_tiles_are_kept_or_refused():
    draw = Draw(0)
    layer = twct.Relu(draw.input(300, 70) @ draw.constant(70, 400))
    found = profile(draw, twc.tile.pin(layer, tile=(25, 48), order=(1, 0)))
    assert found.kernels[0]["schedule"].startswith("tiles 48x25x")
    with pytest.raises(TargetError, match=r"pinned tiles \[300, 400\] do not fit scratchpad\.bytes"):
        draw.lower(twc.tile.pin(layer, tile=(300, 400)), NPU)


def test_a_quantized_layer_is_exact_in_its_sums_and_within_a_step_after():
    draw = Draw(0)
    x, weights = draw.input(1, 24, 14, 14, dtype="uint8"), draw.constant(40, 24, 3, 3, dtype="int8")
    sums = twct.conv_integer(x, weights, np.uint8(131), stride=2, padding=1)
    found = profile(draw, (sums, twct.quantize(sums * abs(draw.constant(40, 1, 1)), 2000.0, -5)))
    assert found.utilization > 0


def test_a_machine_that_is_too_small_is_refused_by_name():
    draw = Draw(0)
    total = draw.input(1000) * draw.input(1000) + draw.input(1000)
    with pytest.raises(TargetError, match=r"do not fit scratchpad\.bytes of npu16, by 288 bytes"):
        draw.lower(total, NPU.replace({"scratchpad.bytes": 256}))


def test_accumulators_for_one_row_are_enough():
    draw = Draw(0)
    profile(draw, draw.input(20, 40) @ draw.input(40, 30), NPU.replace({"matrix.accumulator_bytes": 64}))


def test_a_large_int8_product_keeps_the_matrix_unit_busy():
    draw = Draw(0)
    found = profile(draw, draw.input(512, 512, dtype="int8") @ draw.input(512, 512, dtype="int8"))
    assert found.utilization >= 0.95


def test_a_vector_times_constant_weights_runs_at_the_speed_of_dma():
    draw = Draw(0)
    found = profile(draw, draw.input(1, 4096, dtype="int8") @ draw.constant(4096, 4096, dtype="int8"))
    assert found.cycles <= 1.10 * found.bound_cycles


def test_an_epilogue_overlaps_the_next_product():
    draw = Draw(0)
    found = profile(draw, twct.Gelu(draw.input(128, 128) @ draw.constant(128, 512)))
    busy = found.busy_cycles
    assert len(found.kernels) <= 2
    assert found.cycles < busy["matrix"] + 0.25 * busy["vector"]


def test_operands_that_fit_on_chip_are_loaded_once():
    draw = Draw(0)
    slow_memory = NPU.replace({"dma.bytes_per_cycle": 1})
    found = profile(
        draw, draw.input(1024, 256, dtype="int8") @ draw.constant(256, 256, dtype="int8"), slow_memory
    )
    assert found.dram_traffic_bytes == 1024 * 256 + 256 * 256 + 4 * 1024 * 256


def test_weights_that_are_one_value_still_use_the_matrix_unit():
    draw = Draw(0)
    assert profile(draw, draw.input(128, 128) @ twct.full((128, 128), 0.5)).utilization > 0.8


def test_cores_share_the_work():
    cycles = []
    for cores in (1, 4):
        draw = Draw(0)
        cycles.append(
            profile(
                draw,
                draw.input(256, 256) @ draw.constant(256, 256),
                NPU.replace({"cores": cores, "dma.bytes_per_cycle": 64}),
            ).cycles
        )
    assert cycles[1] < 0.3 * cycles[0]


def test_an_embedding_moves_only_its_rows():
    draw = Draw(0)
    found = profile(draw, draw.constant(5000, 256)[draw.input(32, dtype="int64", low=0, high=5000)])
    assert found.dram_traffic_bytes < 1.05 * 2 * 32 * 256 * 4


@pytest.mark.parametrize("rows", [8, 5000])
def test_an_index_out_of_range_is_an_error(rows):
    draw = Draw(0)
    program = draw.lower(draw.input(rows, 64)[draw.input(3, dtype="int32")], NPU)
    with pytest.raises(twc.Error, match=f"index {rows}"):
        twc.Runtime().execute(program, draw.arrays[0], np.array([0, rows, 1], np.int32))


def test_a_depthwise_float_keeps_channels_apart():
    draw = Draw(0)
    program = draw.lower(twct.conv(draw.input(1, 32, 9, 9), draw.constant(32, 1, 3, 3), groups=32), NPU)
    draw.arrays[0][0, 5] = np.inf
    is_finite = np.isfinite(twc.Runtime().execute(program, *draw.arrays)).all(axis=(0, 2, 3))
    assert np.flatnonzero(~is_finite).tolist() == [5]


@pytest.mark.parametrize(
    ("m", "k", "n", "counted"), [(30, 40, 30, 455), (128, 128, 128, 11135), (128, 384, 384, 100223)]
)
def test_matrix_time_is_what_scale_sim_counts(m, k, n, counted):
    assert counted == math.ceil(k / 16) * math.ceil(n / 16) * (m + 46) - 1
    draw = Draw(0)
    product = draw.input(m, k, dtype="int8") @ draw.input(k, n, dtype="int8")
    assert profile(draw, product, NPU.replace({"matrix.overlap": False})).busy_cycles["matrix"] == counted + 1


CHANGES = {
    "cores": 2,
    "queue_depth": 1,
    "scalar.registers": 8,
    "scalar.slow_cycles": 90,
    "vector.lanes": 4,
    "vector.registers": 8,
    "vector.latency": 20,
    "vector.slow_cycles": 30,
    "matrix.rows": 8,
    "matrix.columns": 8,
    "matrix.max_stream_rows": 4,
    "matrix.accumulator_bytes": 512,
    "matrix.overlap": False,
    "matrix.weight_rows_per_cycle": 0.25,
    "matrix.cycles_per_row.int8": 2,
    "matrix.cycles_per_row.float32": 8,
    "scratchpad.bytes": 2048,
    "dma.bytes_per_cycle": 4,
    "dma.burst_bytes": 256,
    "dma.latency": 500,
}


def _keys(table, prefix=""):
    for name, value in table.items():
        yield from _keys(value, f"{prefix}{name}.") if isinstance(value, dict) else [prefix + name]


@pytest.mark.long
def test_every_key_of_the_machine_changes_the_code_or_its_cycles(without_trials):
    timing_keys = {key for key in _keys(NPU.to_dict()) if not key.startswith("energy.")}
    assert timing_keys - set(CHANGES) == {"format", "name", "clock_mhz", "floats"}

    def code_and_cycles(changes):
        draw = Draw(0)
        sums = draw.input(32, 48, dtype="int8") @ draw.constant(48, 32, dtype="int8")
        roots = twct.sqrt(abs(sums.astype("float32") @ draw.constant(32, 32)))
        program = draw.lower(
            (roots, twct.sin(draw.input())), NPU.replace({"scalar.slow_cycles": 9} | changes)
        )
        return str(program), twc.Runtime("reference").profile(program, *draw.arrays).cycles

    usual = code_and_cycles({})
    assert [key for key, value in CHANGES.items() if code_and_cycles({key: value}) == usual] == []
    assert code_and_cycles({"name": "other", "clock_mhz": 50}) == usual
