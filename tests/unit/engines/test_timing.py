"""Each timing rule on a few opcodes, on both engines.

npu16 moves 16 bytes a cycle in bursts of 16 with a latency of 100. Its vector unit has 16 lanes, a latency of
4 and slow_cycles of 8. Its matrix unit is 16 x 16, so it drains in 30 cycles.
"""

import pytest
from hand_written import ENGINES, build, op, r0, r1, v0, v4

import twc
from twc.dialects.core.elements import INT32
from twc.dialects.core.interface import KernelInfo


@pytest.fixture(params=ENGINES)
def profile(request):
    def run(*instructions, **facts):
        return twc.Runtime(request.param).profile(build(*instructions, **facts))

    return run


def fetch(size, to=0, **block):
    return op.Dma(to, 0, size, dst_space="scratchpad", **block)


def fetch_shared(size, to=0):
    return op.Dma(to, 0, size, dst_space="scratchpad", src_space="shared_memory")


def put(size):
    return op.Dma(0, 0, size, src_space="scratchpad")


def vector_load(address, lanes=16, space="scratchpad", **how):
    return op.Load(v0, address, space=space, dtype="int32", lanes=lanes, **how)


def weights(dtype="int8", rows=16, columns=16):
    return op.LoadWeights(0, rows, columns, 64, 4, dtype=dtype)


def multiply(count, dtype="int8"):
    return op.MatrixMultiply(0, 64, 1024, 64, count, True, dtype=dtype)


def f32(lanes):
    return {"dtype": "float32", "lanes": lanes}


HALT = op.Halt()
CONSTANTS = op.Address(r0, "constants")
SHARED = {"shared_memory": {"bytes": 4096, "bytes_per_cycle": 64, "latency": 5}}
FLASH = {"flash": {"bytes_per_cycle": 0.25, "burst_bytes": 32, "latency": 500}}
NARROW = {"matrix.cycles_per_row": {"int16": 2, "bfloat16": 3, "float16": 5}}
SPANS, FETCH = {"pipeline.span_hazards": True}, {"fetch.cache_opcodes": 64}
ADJACENT = {"pipeline.adjacent_weights": True, "matrix.columns": 24}
FILL = op.DmaFill(0, 1, 160, dst_space="scratchpad")
SCALAR = op.LoadImmediate(r1, 1)

# name: (opcodes, changes to npu16, cycles)
CASES = {
    # Issue
    "one opcode a cycle": ([SCALAR, op.Add(r1, r1, 1), op.Add(r1, r1, 1), HALT], {}, 4),
    "scalar division is slow": ([SCALAR, op.Divide(r1, r1, 3), HALT], {}, 1 + 8 + 1),
    "scalar maths is slow": (
        [op.Maths(r1, "sin", 1.0, dtype="float32"), HALT],
        {"scalar.slow_cycles": 20},
        20 + 1,
    ),
    "queued opcodes do not hold up issue": (
        [*(fetch(160, 256 * i) for i in range(4)), *[SCALAR] * 200, HALT],
        {},
        4 + 200 + 1,
    ),
    # The fourth transfer issues when the second starts, in cycle 10.
    "a full queue holds up issue": (
        [*(fetch(160, 256 * i) for i in range(4)), *[SCALAR] * 200, HALT],
        {"queue_depth": 2},
        10 + 1 + 200 + 1,
    ),
    "a late scalar holds up issue": ([op.Load(r0, 0), op.Add(r0, r0, 1), HALT], {}, 1 + 100 + 1 + 1),
    "a late scalar that is not needed does not": ([op.Load(r0, 0), *[SCALAR] * 50, HALT], {}, 1 + 100),
    # Hazards
    "a read waits for a write": ([fetch(64), vector_load(0), HALT], {}, 4 + 100 + 1 + 4),
    "another block does not wait": ([fetch(64), vector_load(64), HALT], {}, 4 + 100),
    "other bytes of the block wait": ([fetch(16), vector_load(32, lanes=4), HALT], {}, 1 + 100 + 1 + 4),
    "an access across two blocks waits for both": (
        [fetch(64, 64), vector_load(8), HALT],
        {},
        4 + 100 + 1 + 4,
    ),
    "the gaps of a strided block are free": (
        [fetch(64, inner_count=2, dst_inner_stride=128), vector_load(64), HALT],
        {},
        8 + 100,
    ),
    "a write waits for a read": (
        [put(64), op.Store(0, 7, space="scratchpad", dtype="int32", lanes=16), HALT],
        {},
        4 + 100 + 1 + 4,
    ),
    "a write waits for a write": ([fetch(64), fetch(64), HALT], {}, 2 * (4 + 100)),
    "a read does not wait for a read": ([put(64), vector_load(0), HALT], {}, 4 + 100),
    "scalar accesses wait too": ([fetch(64), op.Load(r0, 0, space="scratchpad"), HALT], {}, 4 + 100 + 1 + 1),
    "a unit starts in order": ([fetch(64), vector_load(0), vector_load(64), HALT], {}, 4 + 100 + 1 + 1 + 4),
    # DMA
    "a transfer": ([fetch(1600), HALT], {}, 100 + 100),
    "each run is rounded up to bursts": (
        [fetch(17, outer_count=3, inner_count=2, dst_outer_stride=64, dst_inner_stride=32), HALT],
        {},
        6 * 2 + 100,
    ),
    "the channel's own keys": (
        [fetch(65), HALT],
        {"dma.burst_bytes": 64, "dma.bytes_per_cycle": 5, "dma.latency": 7},
        26 + 7,  # 128 bytes at 5 a cycle
    ),
    "latencies overlap": ([fetch(64), fetch(64, 64), HALT], {}, 4 + 4 + 100),
    "a fill is a transfer": (
        [op.DmaFill(0, 1, 160, dst_space="accumulator", dtype="int32"), HALT],
        {},
        10 + 100,
    ),
    "an empty transfer only issues": ([fetch(0), HALT], {}, 2),
    "a scalar load queues behind transfers": (
        [fetch(1600), op.Load(r0, 0), op.Halt(r0)],
        {},
        100 + 1 + 100 + 1,
    ),
    "a scalar store is one burst": ([op.Store(0, 1), HALT], {"dma.burst_bytes": 64}, 4 + 100),
    "or as many as its bytes fill": (
        [op.Store(0, 1), HALT],
        {"dma.burst_bytes": 2, "dma.bytes_per_cycle": 1},
        8 + 100,
    ),
    "a fraction of a byte a cycle is exact": ([fetch(48), HALT], {"dma.bytes_per_cycle": 0.3}, 160 + 100),
    "so is a third": ([fetch(1600), HALT], {"dma.bytes_per_cycle": 1 / 3}, 4800 + 100),
    # Shared memory and flash
    "shared memory has its own keys": ([fetch_shared(640), HALT], SHARED, 10 + 5),
    "so has a scalar access to it": ([op.Load(r0, 0, space="shared_memory"), op.Halt(r0)], SHARED, 1 + 5 + 1),
    "between two memories, the slower rate and both latencies count": (
        [op.Dma(0, 0, 640, dst_space="shared_memory"), HALT],
        SHARED,
        40 + 100 + 5,
    ),
    "transfers are done in order": (
        [fetch(64, 64), fetch_shared(64), vector_load(0), HALT],
        SHARED,
        4 + 100 + 1 + 4,
    ),
    "constants are in flash": (
        [CONSTANTS, op.Dma(0, r0, 40, dst_space="scratchpad"), HALT],
        FLASH,
        1 + 256 + 500,
    ),
    "for scalar loads too": ([CONSTANTS, op.Load(r0, r0, 56), HALT], FLASH, 1 + 128 + 500),
    "nothing else is": ([fetch(64), HALT], FLASH, 4 + 100),
    # The matrix unit
    "each type has its rate": ([weights("bfloat16"), multiply(10, "bfloat16"), HALT], NARROW, 48 + 30 + 30),
    "an int16 array takes 8-bit weights": ([weights(), multiply(10, "int16"), HALT], NARROW, 32 + 20 + 30),
    "weights may load faster": (
        [*[weights(), multiply(4)] * 3, HALT],
        {"matrix.weight_rows_per_cycle": 3},
        3 * 6 + 4 + 30,
    ),
    "or slower": ([weights(), multiply(4), HALT], {"matrix.weight_rows_per_cycle": 0.5}, 32 + 4 + 30),
    "a multiply": ([weights(), multiply(100), HALT], {}, 16 + 100 + 30),
    "a small block loads no faster": ([weights(rows=3, columns=5), multiply(100), HALT], {}, 16 + 100 + 30),
    "float32 takes 4 cycles a row": ([weights("float32"), multiply(100, "float32"), HALT], {}, 64 + 400 + 30),
    "an array that is not square": (
        [weights(rows=4), multiply(100), HALT],
        {"matrix.rows": 4, "matrix.columns": 32},
        4 + 100 + (4 + 32 - 2),
    ),
    "overlap hides the next weights": ([*[weights(), multiply(100)] * 3, HALT], {}, 16 + 300 + 30),
    "short multiplies wait for weights": ([*[weights(), multiply(4)] * 3, HALT], {}, 3 * 16 + 4 + 30),
    "without overlap nothing overlaps": (
        [*[weights(), multiply(100)] * 3, HALT],
        {"matrix.overlap": False},
        3 * (16 + 100 + 30),
    ),
    "a reader of the sums waits for the drain": (
        [weights(), multiply(100), vector_load(0, space="accumulator"), HALT],
        {},
        16 + 100 + 30 + 1 + 4,
    ),
    "a multiply waits for a reader of the sums": (
        [weights(), multiply(10), vector_load(0, space="accumulator"), multiply(10), HALT],
        {},
        16 + (10 + 30) + (1 + 4) + (10 + 30),
    ),
    # The vector unit
    "a cycle per register": ([op.Fma(v0, 1.0, 2.0, 3.0, **f32(64)), HALT], {}, 4 + 4),
    "part of a register counts whole": ([op.Iota(v0, **f32(17)), HALT], {}, 2 + 4),
    "independent opcodes follow at once": (
        [op.Iota(v0, **f32(64)), op.Iota(v4, **f32(64)), HALT],
        {},
        4 + 4 + 4,
    ),
    "a dependent opcode waits": (
        [op.Iota(v0, **f32(64)), op.Negate(v4, v0, **f32(64)), HALT],
        {"vector.latency": 9},
        2 * (4 + 9),
    ),
    "a conversion covers its wider side": (
        [op.Iota(v0, dtype="int8", lanes=64), op.Convert(v4, v0, INT32, dtype="int8", lanes=64), HALT],
        {},
        (1 + 4) + (4 + 4),
    ),
    "slow opcodes": ([op.Sqrt(v0, 2.0, **f32(32)), HALT], {}, 2 * 8 + 4),
    "a strided access takes a cycle a lane": ([vector_load(0, stride=8), HALT], {}, 16 + 4),
    "so does a gather": ([op.Gather(v0, 0, 4, space="scratchpad", **f32(8)), HALT], {}, 8 + 4),
    "a reduction takes log2(lanes) more": (
        [op.Iota(v0, **f32(32)), op.Reduce(r0, v0, "add", **f32(32)), op.Halt(r0, dtype="float32")],
        {},
        (2 + 4) + (2 + 4 + 4) + 1,
    ),
    # The pipeline's keys
    "a queue's latency": ([fetch(160), HALT], {"pipeline.queue_latency": 3}, 3 + 10 + 100),
    "DMA's own latency": ([fetch(160), HALT], {"pipeline.dma_latency": 5}, 10 + 105),
    # The second transfer leaves the queue in cycle 6, four beats before it starts.
    "DMA looks ahead": (
        [*(fetch(160, 256 * i) for i in range(4)), *[SCALAR] * 200, HALT],
        {"queue_depth": 2, "pipeline.dma_lookahead": 4},
        6 + 1 + 200 + 1,
    ),
    "the array's latency": ([weights(), multiply(100), HALT], {"pipeline.matrix_latency": 4}, 16 + 100 + 4),
    "gaps count in a span": (
        [fetch(64, inner_count=2, dst_inner_stride=128), vector_load(64), HALT],
        SPANS,
        8 + 100 + 1 + 4,
    ),
    "a gather spans its memory": (
        [fetch(64, 200_000), op.Gather(v0, 0, 0, space="scratchpad", dtype="int32", lanes=4), HALT],
        SPANS,
        4 + 100 + 4 + 4,
    ),
    "with spans, the vector unit does not wait for its own accesses": (
        [op.Store(0, 7, space="scratchpad", dtype="int32", lanes=16), vector_load(0), HALT],
        SPANS,
        1 + 1 + 4,
    ),
    "with spans, a read of the workspace waits for a write there": (
        [put(64), fetch(32, 1024), HALT],
        SPANS,
        (4 + 100) + (2 + 100),
    ),
    "and a write for a read": ([fetch(32, 1024), put(64), HALT], SPANS, (2 + 100) + (4 + 100)),
    "but not for one elsewhere": ([put(64), fetch(32, 1024, src_offset=64), HALT], SPANS, 4 + 2 + 100),
    "aligned bursts": (
        [fetch(16, inner_count=3, src_inner_stride=24), HALT],
        {"pipeline.aligned_bursts": True},
        (1 + 2 + 1) + 100,
    ),
    "a local fill": ([FILL, HALT], {"pipeline.local_fills": True, "dma.bytes_per_cycle": 1}, 160 // 8),
    "a local fill follows the data that arrives": (
        [fetch(64, 1024), FILL, HALT],
        {"pipeline.local_fills": True},
        (4 + 100) + 10,
    ),
    "adjacent rows of weights": ([op.LoadWeights(0, 2, 2, 64, 1, dtype="int8"), HALT], ADJACENT, 16),
    "adjacent columns of weights": ([op.LoadWeights(0, 2, 2, 1, 64, dtype="int8"), HALT], ADJACENT, 24),
    "scattered weights": ([weights(), HALT], ADJACENT, 16 * 24),
    # Fetch. A line of SCALAR has 48 words, which take 49 cycles with its entry in the index.
    "a line takes two latencies and its words": ([HALT], FETCH, 1 + 100 + 3 + 100 + 1),
    "lines follow each other": ([*[SCALAR] * 32, HALT], FETCH, 1 + 100 + 2 * 49 + 100 + 16 + 1),
    "a loop in the cache is fetched once": (
        [op.LoadImmediate(r0, 500), op.Add(r0, r0, -1), op.JumpIf(r0, 1), HALT],
        FETCH,
        (1 + 100 + 13 + 100) + 1 + 2 * 500 + 1,
    ),
    # The fourth line is asked for when the second is entered. The transfer starts before its words are read.
    "fetch waits for a gap between transfers": (
        [*[SCALAR] * 18, fetch(4000), *[SCALAR] * 29, op.Jump(49), HALT],
        FETCH,
        (1 + 100 + 49 + 100 + 16) + (1 + 100) + 250 + (5 + 100) + 2,
    ),
    # Cores
    "a barrier drains every unit": ([fetch(64), op.Barrier(), SCALAR, HALT], {}, 4 + 100 + 1 + 1),
    "cores take turns at a memory": ([fetch(64), op.Barrier(), HALT], {"cores": 3}, 3 * 4 + 100 + 1),
    "one busy core has all the bandwidth": (
        [op.CoreId(r0), op.JumpIf(r0, 3), fetch(1600), HALT],
        {"cores": 16},
        2 + 100 + 100,
    ),
    # Core 1 asks in cycle 2 and core 0 in cycle 3, and only core 1 goes on for long.
    "the core that asks first is served first": (
        [
            *(op.CoreId(r0), op.JumpIf(r0, 5), SCALAR, fetch(1600), HALT),
            *(fetch(160), vector_load(0), *[op.Sqrt(v0, 2.0, **f32(128))] * 4, HALT),
        ],
        {"cores": 2},
        2 + 10 + 100 + 1 + 4 * 64 + 4,
    ),
    "different memories serve different cores at once": (
        [op.CoreId(r0), op.JumpIf(r0, 4), fetch(640), HALT, fetch_shared(4096), HALT],
        {"cores": 2, **SHARED},
        2 + 40 + 100,
    ),
    # Core 1 fetches before the barrier, and core 0 after it.
    "a barrier sets every clock to the latest": (
        [
            *(op.CoreId(r0), op.JumpCompare("equal", r0, 0, 3), fetch(64), op.Barrier()),
            *(op.JumpIf(r0, 6), fetch(64), HALT),
        ],
        {"cores": 2},
        (2 + 4 + 100) + (1 + 4 + 100),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_rule(profile, name):
    instructions, changes, cycles = CASES[name]
    assert profile(*instructions, changes=changes, constants=bytes(64)).cycles == cycles


def test_cores_never_move_more_than_the_bandwidth(profile):
    """So many transfers fill the native engine's logs several times."""
    loop = [fetch(16), op.Add(r1, r1, 1), op.JumpCompare("less", r1, r0, 3)]
    start = op.CoreId(r0), op.Fma(r0, r0, 1500, 2000), op.LoadImmediate(r1, 0)
    result = profile(*start, *loop, HALT, changes={"cores": 3, "dma.bytes_per_cycle": 0.5, "dma.latency": 0})
    assert result.dram_traffic_bytes == 16 * (2000 + 3500 + 5000)
    assert result.cycles == 3 + 2 * result.dram_traffic_bytes


def test_bytes_and_energy_go_to_their_memory(profile):
    energy = {"read_pj": {"flash": 1000, "shared_memory": 10}, "write_pj": {"shared_memory": 1}}
    code = CONSTANTS, op.Dma(0, r0, 48, dst_space="shared_memory"), fetch_shared(20), HALT
    totals = profile(*code, changes={**SHARED, **FLASH, "energy": energy}, constants=bytes(64)).totals
    fields = (
        "flash_read_bytes",
        "shared_memory_written_bytes",
        "shared_memory_read_bytes",
        "dram_traffic_bytes",
    )
    assert [totals[field] for field in fields] == [48, 48, 20, 0]
    assert totals["energy_pj"] == 48_000 + 200 + 48


def test_weights_that_load_during_a_multiply_add_no_busy_time(profile):
    busy = profile(*[weights(), multiply(100)] * 3, HALT).busy_cycles
    assert busy == {"scalar": 7, "vector": 0, "matrix": 16 + 300, "dma": 0}


def test_a_kernel_is_charged_from_the_completion_of_the_one_before(profile):
    result = profile(
        *(op.Call(4), op.Call(6), op.Call(8), HALT),
        *(fetch(64), op.Return()),  # starts in cycle 1 and is done in 105
        *(SCALAR, op.Return()),  # hidden behind that
        *(fetch(64, 64), op.Return()),  # starts in cycle 7 and is done in 111
        kernels={position: KernelInfo() for position in range(3)},
    )
    assert [kernel["cycles"] for kernel in result.kernels] == [105, 0, 6]
    assert result.cycles == 111


@pytest.mark.parametrize(
    ("m", "k", "n", "scale_sim"), [(30, 40, 30, 455), (128, 128, 128, 11_135), (128, 384, 384, 100_223)]
)
def test_matrix_busy_time_is_one_more_than_scale_sim_counts(profile, m, k, n, scale_sim):
    blocks = -(-k // 16) * -(-n // 16)
    loop = [weights(), multiply(m), op.Add(r0, r0, 1), op.JumpCompare("less", r0, blocks, 1)]
    result = profile(op.LoadImmediate(r0, 0), *loop, HALT, changes={"matrix.overlap": False})
    assert result.busy_cycles["matrix"] == scale_sim + 1
