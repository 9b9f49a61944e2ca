"""On random machines and programs, the engines agree on every value, counter and timeline event."""

import os

import numpy as np
import pytest
from native_programs import byte_signature, cpu_named, program_of, r, v

from twc.dialects.core.elements import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8, is_float
from twc.dialects.core.interface import KernelInfo
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MAC_TYPES
from twc.engines.native import engine as native
from twc.engines.protocol import CYCLES, KERNEL_TRACK, NANOSECONDS, CounterLayout, Timeline
from twc.engines.reference import engine as reference

Add, Multiply, Divide, Fma = (isa.OPCODES[name] for name in ("Add", "Multiply", "Divide", "Fma"))

ON_CHIP = 1 << 17
"""The size of the scratchpad, of the accumulators and of the input."""
SHARED_PART = 8192
"""Each core's part of the shared memory."""
SEEDS = max(15, int(os.environ.get("TWC_FUZZ_COUNT", "0")) // 50)


def random_target(rng):
    def pick(*choices):
        return choices[rng.integers(len(choices))]

    return Target.load("npu16").replace(
        {
            "cores": pick(1, 2, 3, 5),
            "queue_depth": pick(1, 2, 8),
            "vector.lanes": pick(4, 16),
            "vector.latency": pick(1, 4),
            "matrix.rows": pick(4, 7, 16, 33, 128),
            "matrix.columns": pick(4, 12, 16, 40, 128),
            "matrix.overlap": pick(True, False),
            "matrix.accumulator_bytes": ON_CHIP,
            "scratchpad.bytes": ON_CHIP,
            "matrix.cycles_per_row": {name: pick(1, 2, 4) for name in MAC_TYPES},
            "matrix.weight_rows_per_cycle": pick(1, 0.5, 3, 1024),
            "shared_memory": {
                "bytes": 5 * SHARED_PART,
                "bytes_per_cycle": pick(2.5, 64),
                "latency": pick(0, 9),
            },
            "flash": pick(
                None, *({"bytes_per_cycle": n, "burst_bytes": pick(1, 32), "latency": 40} for n in (0.3, 4))
            ),
            "dma.bytes_per_cycle": pick(8, 24, 1.7),
            "dma.burst_bytes": pick(2, 16, 64),
            "dma.latency": pick(3, 100),
            "fetch": pick(None, {"cache_opcodes": 64}, {"cache_opcodes": 512}),
            "pipeline": {
                "queue_latency": pick(0, 1, 3),
                "dma_latency": pick(0, 5),
                "dma_lookahead": pick(0, 32),
                "matrix_latency": pick(None, 0, 4),
                "span_hazards": pick(True, False),
                "aligned_bursts": pick(True, False),
                "local_fills": pick(True, False),
                "adjacent_weights": pick(True, False),
            },
        }
    )


class RandomKernel:
    """Opcodes of every unit, on a small part of the memories so that they depend on each other.

    r0 is the input's address and r1 that of this core's part of the output. r4 is that of its part of the
    shared memory, and r5 that of the constants.
    """

    def __init__(self, rng, target, dtype):
        self.rng, self.target, self.dtype, self.code = rng, target, dtype, []
        self.lanes = int(rng.integers(2, 2 * target.lanes + 1))
        self.shape = {"dtype": FLOAT32 if is_float(dtype) else INT32, "lanes": self.lanes}
        self.code += [isa.LoadImmediate(v[4 * n], n, **self.shape) for n in range(3)]
        self.code.append(isa.LoadImmediate(r[2], 1, dtype=self.shape["dtype"]))
        self.code += [isa.CoreId(r[4]), Fma(r[4], r[4], SHARED_PART, 2048), isa.Address(r[5], "constants")]
        self.weights()
        for _ in range(25):
            rng.choice(
                [
                    self.transfer,
                    self.transfer,
                    self.weights,
                    self.multiply,
                    self.multiply,
                    self.vector,
                    self.scalar,
                ]
            )()

    def number(self, low, high, step=1):
        value = int(self.rng.integers(low, high + 1)) * step
        if self.rng.random() < 0.7:
            return value
        register = r[8 + len(self.code) % 16]
        self.code.append(isa.LoadImmediate(register, value))
        return register

    def address(self):
        return self.number(512, 768, 4)

    def space(self):
        return str(self.rng.choice(["scratchpad", "accumulator"]))

    def transfer(self):
        block = self.number(0, 40, 4), self.number(0, 3), self.number(0, 5)
        strides = {f"dst_{name}_stride": self.number(-20, 60, 4) for name in ("outer", "inner")}
        sides = strides | {f"src_{name}_stride": self.number(0, 60, 4) for name in ("outer", "inner")}
        shared = "shared_memory"
        options = [
            isa.Dma(self.address(), r[5], *block, dst_space=self.space(), **sides),
            isa.Dma(self.address(), r[4], *block, dst_space=self.space(), src_space=shared, **sides),
            isa.Dma(r[4], self.address(), *block, dst_space=shared, src_space=self.space(), **sides),
            isa.Dma(r[4], r[int(self.rng.choice([0, 5]))], *block, dst_space=shared, **sides),
            isa.Dma(r[1], r[4], *block, dst_offset=1024, src_space=shared, **sides),
            isa.DmaFill(r[4], 3, *block, dst_space=shared, dtype=self.shape["dtype"], **strides),
            isa.Dma(self.address(), r[0], *block, dst_space=self.space(), **sides),
            isa.Dma(r[1], self.address(), *block, dst_offset=1024, src_space=self.space(), **sides),
            isa.DmaFill(
                self.address(), 3, *block, dst_space=self.space(), dtype=self.shape["dtype"], **strides
            ),
        ]
        self.code.append(options[self.rng.integers(len(options))])

    def weights(self):
        matrix, size = self.target.matrix, self.dtype.itemsize
        rows, columns = (
            self.number(n if self.rng.random() < 0.5 else 0, n) for n in (matrix.rows, matrix.columns)
        )
        strides = self.number(0, 128, size), size if self.rng.random() < 0.6 else self.number(-2, 40, size)
        self.code.append(
            isa.LoadWeights(self.address(), rows, columns, *strides, dtype=self.any_type(INT8, UINT8))
        )

    def multiply(self):
        columns = self.target.matrix.columns
        result = self.address(), self.number(columns, columns + 40, 4)
        source = self.address(), self.number(-10, 50, 4), self.number(0, 20)
        self.code.append(isa.MatrixMultiply(*result, *source, self.rng.random() < 0.6, dtype=self.any_type()))

    def any_type(self, *narrower):
        options = {INT8: [INT8, UINT8], INT16: [INT16, *narrower]}.get(self.dtype, [self.dtype])
        return options[self.rng.integers(len(options))]

    def vector(self):
        a, b, c = (v[4 * n] for n in self.rng.integers(3, size=3))
        where = {
            "space": self.space(),
            "stride": self.number(-3, 30, 4) if self.rng.random() < 0.3 else None,
            "count": self.number(0, self.lanes) if self.rng.random() < 0.3 else None,
        }
        offsets = {"dtype": INT32, "lanes": self.lanes}
        options = [
            [isa.Load(a, self.address(), **where, **self.shape)],
            [isa.Store(self.address(), a, **where, **self.shape)],
            [Fma(a, b, r[2], c, **self.shape), Divide(b, a, 3, **self.shape)],
            [isa.Reduce(r[2], a, "maximum", **self.shape), isa.Slice(v[12], a, 0, 2, **self.shape)],
            [
                isa.Iota(v[12], **offsets),
                Multiply(v[12], v[12], 36, **offsets),
                isa.Gather(a, self.address(), v[12], space=self.space(), offset_type=INT32, **self.shape),
            ],
        ]
        self.code += options[self.rng.integers(len(options))]

    def scalar(self):
        dtype = self.shape["dtype"]
        options = [
            isa.Load(r[2], r[0], 64, dtype=dtype),
            isa.Load(r[2], r[5], 64, dtype=dtype),
            isa.Load(r[2], r[4], space="shared_memory", dtype=dtype),
            isa.Store(r[4], r[2], space="shared_memory", dtype=dtype),
            isa.Store(r[1], r[2], dtype=dtype),
            isa.Load(r[2], self.address(), space=self.space(), dtype=dtype),
            isa.Store(self.address(), r[2], space=self.space(), dtype=dtype),
            Divide(r[2], r[2], 2, dtype=dtype),
        ]
        self.code.append(options[self.rng.integers(len(options))])


def random_program(seed):
    rng = np.random.default_rng(seed)
    target, dtype = random_target(rng), [FLOAT32, INT8, INT16, BFLOAT16, FLOAT16][seed % 5]
    addresses = [
        isa.CoreId(r[1]),
        isa.Address(r[0], "output"),
        Fma(r[1], r[1], 3 * ON_CHIP, r[0]),
        isa.Address(r[0], "input"),
    ]
    spaces = ("scratchpad", "accumulator")
    fill = [*addresses, *(isa.Dma(0, r[0], ON_CHIP, dst_space=space) for space in spaces)]
    save = [isa.Dma(r[1], 0, ON_CHIP, dst_offset=n * ON_CHIP, src_space=x) for n, x in enumerate(spaces, 1)]
    # A loop of as many trips as the core's number and one, so that the cores reach barriers at odd times.
    kernels = [RandomKernel(rng, target, dtype).code for _ in range(2)]
    code, calls = list(fill), []
    for _ in range(3):
        code += addresses
        calls.append(len(code))
        code += [None, isa.Barrier()]
    code += [*addresses, *save, isa.Halt()]
    entries = []
    for body in kernels:
        entries.append(len(code))
        code.append(isa.CoreId(r[3]))
        code += [*body, Add(r[3], r[3], -1), isa.JumpCompare("less_equal", 0, r[3], len(code)), isa.Return()]
    for number, position in enumerate(calls):
        code[position] = isa.Call(entries[number % 2], 2)
    code = [each._replace(checked=each.checked and seed % 3 == 0) for each in code]
    signature = byte_signature([ON_CHIP], [3 * ON_CHIP * target.cores])
    data = rng.integers(0, 256, ON_CHIP, UINT8)
    if is_float(dtype):
        data = (rng.normal(size=ON_CHIP // dtype.itemsize) / 8).astype(dtype).view(UINT8)
    kernels = dict.fromkeys(calls, KernelInfo())
    return program_of(code, target, signature=signature, kernels=kernels, constants=data[:4096].copy()), data


def measured(executable, program, data, with_timeline=True):
    output = np.zeros(program.outputs[0].shape, UINT8)
    counters = np.zeros((executable.cores, *CounterLayout.of(program.assembly).shape), INT64)
    timeline = Timeline(200, np.zeros((executable.cores, KERNEL_TRACK + 1, 4000, 4), INT64))
    executable.measure([data], [output], (), None, counters, timeline if with_timeline else None)
    assert counters[:, :, NANOSECONDS].any()
    counters[:, :, NANOSECONDS] = 0
    return output, counters, timeline.events


@pytest.mark.parametrize(
    ("seed", "cpu"), [*((seed, "host") for seed in range(SEEDS)), (12, "avx2"), (13, "sse2"), (14, "sse2")]
)
def test_engines_agree_on_a_timed_target(seed, cpu):
    program, data = random_program(seed)
    executable = native.load(program, 1, None, cpu_named(cpu))
    got, expected = (
        measured(executable, program, data),
        measured(reference.load(program, 1, None), program, data),
    )
    assert expected[1][:, :, CYCLES].any()
    for mine, theirs in zip(got, expected, strict=True):
        np.testing.assert_array_equal(mine, theirs)

    np.testing.assert_array_equal(measured(executable, program, data, with_timeline=False)[1], expected[1])
    untimed = np.zeros_like(got[0])
    executable.run([data], [untimed])
    np.testing.assert_array_equal(untimed, expected[0])


def test_sums_of_bytes_too_large_for_float32_are_exact():
    target = Target.load("npu16").replace({"matrix.rows": 300})
    code = [
        isa.DmaFill(0, 255, 4096, dst_space="scratchpad", dtype=UINT8),
        isa.LoadWeights(0, 300, 2, 2, 1, dtype=UINT8),
        isa.MatrixMultiply(0, 8, 0, 0, 1, dtype=UINT8),
        isa.Load(r[0], 4, space="accumulator", dtype=INT32),
        isa.Halt(r[0], dtype=INT32),
    ]
    assert (
        native.load(program_of(code, target), 1, None).run((), (), (), np.zeros(1024, UINT8))
        == 300 * 255 * 255
    )
