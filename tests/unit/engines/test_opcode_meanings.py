"""What opcodes do, against answers worked out apart from their definitions, on both engines."""

import numpy as np
import pytest
from hand_written import ENGINES, build, op, r0, r1, r2, spec, v0, v1, v4

import twc
from twc.dialects.core.elements import INT32
from twc.dialects.core.interface import Signature

I32, F32 = {"dtype": "int32"}, {"dtype": "float32"}
RESULT = 2048


@pytest.fixture(params=ENGINES)
def runtime(request):
    return twc.Runtime(request.param, threads=3)


def results(runtime, instructions, data, dtype, count, target="simd8"):
    """Runs with r0 pointing at `data`, and gives what is left at RESULT."""
    program = build(
        op.Address(r0, "constants"), *instructions, op.Halt(), constants=bytes(data), target=target
    )
    return runtime.execute(program).memory.view(np.uint8)[RESULT:].view(dtype)[:count].tolist()


def test_lanes_past_the_count_load_as_zero_and_are_not_touched(runtime):
    load = op.Load(v0, r0, offset=8, stride=-4, count=3, lanes=6, **I32)
    code = [op.Store(RESULT, -1, lanes=8, **I32), load, op.Store(RESULT, v0, count=5, lanes=6, **I32)]
    assert results(runtime, code, np.int32([1, 2, 3]), np.int32, 7) == [3, 2, 1, 0, 0, -1, -1]


def test_of_two_lanes_stored_at_one_place_the_later_stays(runtime):
    code = [op.Iota(v0, lanes=4, **I32), op.Store(RESULT + 8, v0, stride=-2, lanes=4, **I32)]
    assert results(runtime, code, b"", np.int16, 6) == [0, 3, 0, 0, 0, 0]


def test_gather_check_index_and_slice(runtime):
    code = [
        op.Load(v0, r0, offset=16, lanes=3, **I32),
        op.Check(1),
        op.CheckIndex(v0, v0, 4, lanes=3, **I32),
        op.Multiply(v0, v0, 4, lanes=3, **I32),
        op.Gather(v1, r0, v0, offset_type=INT32, lanes=3, **I32),
        op.Store(RESULT, v1, lanes=3, **I32),
        op.Slice(r1, v1, 2, 1, lanes=3, **I32),
        op.Store(RESULT + 12, r1, **I32),
    ]
    assert results(runtime, code, np.int32([10, 20, 30, 40, -1, -4, 1]), np.int32, 4) == [40, 10, 20, 20]


def test_a_reduction_combines_by_halves(runtime):
    # (1e8 + -1e8) + 1 and 1 + 1 are exact; from left to right, two of the ones would be lost.
    code = [
        op.Load(v0, r0, lanes=5, **F32),
        op.Reduce(r1, v0, "add", lanes=5, **F32),
        op.Store(RESULT, r1, **F32),
    ]
    assert results(runtime, code, np.float32([1e8, 1, 1, 1, -1e8]), np.float32, 1) == [3]


def test_fma_rounds_once(runtime):
    code = [op.Load(r1, r0, **F32), op.Fma(r1, r1, r1, -(1 + 2.0**-11), **F32), op.Store(RESULT, r1, **F32)]
    assert results(runtime, code, np.float32([1 + 2.0**-12]), np.float32, 1) == [2.0**-24]


def test_dma_moves_and_fills_strided_blocks(runtime):
    sides = {"src_outer_stride": 1, "src_inner_stride": 3, "dst_outer_stride": 4, "dst_inner_stride": 1}
    code = [
        op.DmaFill(0, 0x0909, 13, dst_space="scratchpad", dtype="int16"),
        op.Dma(0, r0, 1, 3, 2, dst_space="scratchpad", **sides),
        op.Dma(RESULT, 0, 13, src_space="scratchpad"),
    ]
    transposed = results(runtime, code, np.int8([1, 2, 3, 4, 5, 6]), np.int8, 13, "npu16")
    assert transposed == [1, 4, 9, 9, 2, 5, 9, 9, 3, 6, 9, 9, 0]


def multiplied(runtime, rows, weights, times):
    (count, depth), columns, size = rows.shape, weights.shape[1], rows.itemsize
    code = [
        op.Dma(0, r0, rows.nbytes + weights.nbytes, dst_space="scratchpad"),
        op.DmaFill(0, 77, 4 * count * columns, dst_space="accumulator", **I32),
        op.LoadWeights(rows.nbytes, depth, columns, size, depth * size, dtype=weights.dtype),
        *(
            op.MatrixMultiply(0, 4 * columns, 0, depth * size, count, i > 0, dtype=rows.dtype)
            for i in range(times)
        ),
        op.Dma(RESULT, 0, 4 * count * columns, src_space="accumulator"),
    ]
    dtype = np.float32 if size == 4 else np.int32
    return results(runtime, code, rows.tobytes() + weights.T.tobytes(), dtype, count * columns, "npu16")


@pytest.mark.parametrize("row_type", [np.int8, np.uint8])
@pytest.mark.parametrize("weight_type", [np.int8, np.uint8])
def test_the_matrix_unit_takes_each_operand_with_its_own_sign(runtime, row_type, weight_type):
    rng = np.random.default_rng(0)
    rows, weights = (
        rng.integers(0, 256, (7, 13)).astype(row_type),
        rng.integers(0, 256, (13, 5)).astype(weight_type),
    )
    assert (
        multiplied(runtime, rows, weights, 2) == (2 * rows.astype(int) @ weights.astype(int)).ravel().tolist()
    )


def test_the_matrix_unit_sums_floats_in_order_from_the_accumulator(runtime):
    # Each pass loses what came before it and its first 1 to 1e8, and keeps its last 1.
    assert multiplied(runtime, np.float32([[1e8, 1, -1e8, 1]]), np.ones((4, 1), np.float32), 2) == [1]


def test_cores_see_each_others_writes_after_a_barrier(runtime):
    program = build(
        *(op.CoreId(r0), op.CoreCount(r2), op.Multiply(r1, r0, 8), op.Store(r1, r0, offset=8), op.Barrier()),
        *(op.Multiply(r2, r2, 8), op.Load(r2, r2), op.Store(r1, r2, offset=80), op.Halt(r0)),
        target="simd8",
    )
    end = runtime.execute(program)
    assert (end.status, end.memory[10:14].tolist()) == (0, [2, 2, 2, 0])


def test_calls_pass_registers_and_arguments(runtime):
    code = [op.Argument(r0), op.Call(4, 1), op.Load(r1, 0), op.Halt(r1), op.Store(0, r0), op.Return()]
    assert runtime.execute(build(*code, argument_count=1, functions={0: "main", 4: "f"}), -7).status == -7


WEIGHTS = op.LoadWeights(0, 4, 4, 4, 1, dtype="int8")

FAULTS = {
    "bytes 4089 to 4096 is outside memory, of 4096 bytes": [op.Load(r0, 4089)],
    "a write of bytes -8 to -1 is outside memory": [op.Store(-8, 1)],
    "outside the scratchpad": [op.Dma(262_143, 0, 2, dst_space="scratchpad")],
    "outside the accumulators": [op.Load(v0, 65_535, space="accumulator", lanes=2)],
    "the constants, which is read-only": [op.Address(r0, "constants"), op.Store(r0, 1)],
    "integer division by zero": [op.Load(r0, 0), op.Remainder(r0, 1, r0)],
    "a check failed": [op.Check(1), op.Check(0)],
    "index -5 is out of range for a size of 4": [op.CheckIndex(r0, -5, 4)],
    "17 x 4 weights do not fit": [op.LoadWeights(0, 17, 4, 4, 1, dtype="int8")],
    "no weights are loaded": [op.MatrixMultiply(0, 16, 0, 4, 1, dtype="int8")],
    "f32 rows meet": [WEIGHTS, op.MatrixMultiply(0, 16, 0, 4, 1, **F32)],
    "257 rows are more than the 256": [WEIGHTS, op.MatrixMultiply(0, 16, 0, 4, 257, dtype="int8")],
    "overlap at a stride of 8": [WEIGHTS, op.MatrixMultiply(0, 8, 0, 4, 2, dtype="int8")],
    "no call to return from": [op.Return()],
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_names_its_cause_and_place(runtime, message):
    last = len(FAULTS[message]) - 1
    program = build(*FAULTS[message], op.Halt(), constants=bytes(8), locations={last: "user.py:9"})
    with pytest.raises(twc.ExecutionError, match=rf"^user\.py:9: .*{message}.*, at {last} "):
        runtime.execute(program)


def test_a_barrier_that_one_core_skips_is_a_fault(runtime):
    program = build(op.CoreId(r0), op.JumpIf(r0, 3), op.Barrier(), op.Halt(), target="simd8")
    with pytest.raises(twc.ExecutionError, match="waits for one that has halted"):
        runtime.execute(program)


@pytest.mark.parametrize("engine", ENGINES)
def test_max_steps_stops_an_endless_loop(engine):
    with pytest.raises(twc.ExecutionError, match="still running after max_steps = 100"):
        twc.Runtime(engine, max_steps=100).execute(build(op.Jump(0)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ([op.Move(r1, r0)], "r0 is read as i64 but holds no value"),
        ([op.Move(r0, 1, **I32), op.Move(r1, r0)], "r0 is read as i64 but holds i32"),
        ([op.Iota(v0, lanes=8, **I32), op.Move(v4, v0, lanes=8, **F32)], "read as f32x8 but holds i32x8"),
        ([op.Iota(v0, lanes=4), op.Move(v4, v0, lanes=2)], "read as i64x2 but holds i64x4"),
        ([op.Iota(v0, lanes=8), op.Move(v4, v1, lanes=4)], "holds part of the group at v0"),
        ([op.Iota(v0, lanes=8), op.Iota(v1, lanes=2), op.Move(v4, v0, lanes=8)], "partly overwritten"),
        ([op.Move(r0, 1), op.Call(2), op.Move(r1, r0)], "r0 is read as i64 but holds no value"),
        ([op.Load(r0, 4096, checked=False)], "outside memory"),
        ([op.Call(0)], "nested more than"),
    ],
)
def test_the_reference_engine_checks_what_the_native_one_trusts(code, message):
    with pytest.raises(twc.ExecutionError, match=message):
        twc.Runtime("reference").execute(build(*code, op.Halt(), target="simd8"))


def test_the_reference_engine_does_not_let_compiled_code_count_on_zeros():
    output = spec("y", (), "float32")
    code = [op.Address(r0, "output"), op.Load(r1, 0, **F32), op.Store(r0, r1, **F32), op.Halt()]
    program = build(*code, signature=Signature((), (output,)), is_trusted=True)
    assert np.isnan(twc.Runtime("reference").execute(program))
