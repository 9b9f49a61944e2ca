"""Every opcode of an untimed target gives the same bits on the native engine as on the reference engine."""

import itertools

import numpy as np
import pytest
from native_programs import (
    AVX512,
    NEON,
    Cases,
    boundary_values,
    cpu_named,
    hard_values,
    memories_after,
    program_of,
    r,
    v,
)

import twc
import twc.tensor as twct
from twc.dialects.core.elements import (
    BFLOAT16,
    BOOL,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT16,
    INT32,
    INT64,
    SHORT_NAMES,
    STORAGE_ONLY,
    UINT8,
    UINT16,
    is_float,
    is_integer,
    kind,
)
from twc.dialects.core.errors import Error
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.opcode import instruction_set as isa
from twc.engines.native import engine as native
from twc.engines.native.code import compile_translation
from twc.engines.native.translate import CONTROL, RULES, Translation, Variant

TYPES = list(SHORT_NAMES)
LANES = [1, 2, 3, 5, 8, 16, 17, 21, 37]
ON_EACH_CPU = [("host", dtype) for dtype in TYPES] + [
    (cpu, dtype) for cpu in ("avx2", "sse2") for dtype in (BOOL, INT8, INT64, FLOAT16, FLOAT32)
]


def result_types(operation, dtype):
    """The `to` settings that the operation takes on this type; None if it has no such setting."""
    if dtype in STORAGE_ONLY and operation.name not in ("select", "convert", "saturate", "bitcast"):
        return
    for to in TYPES if operation.result == "given" else [None]:
        operands = [BOOL, dtype, dtype] if operation.name == "select" else [dtype] * operation.arity
        try:
            operation.result_type(operands, to)
        except Error:
            continue
        yield to


def elementwise_cases(dtype, seed=0):
    rng, cases = np.random.default_rng([seed, TYPES.index(dtype)]), Cases()
    for name, opcode in isa.OPCODE_OF_OPERATION.items():
        operation = OPERATIONS[name]
        if name == "dot_bfloat16":  # test_dots.py allows for how CPUs round it
            continue
        for to in result_types(operation, dtype):
            for lanes in (1, int(rng.choice(LANES[1:]))):
                operands = []
                for slot in range(operation.arity):
                    form = rng.choice(["vector", "scalar", "immediate"], p=[0.7, 0.1, 0.2])
                    is_condition = name == "select" and slot == 0
                    values = hard_values(
                        rng, BOOL if is_condition else dtype, lanes if form == "vector" else 1
                    )
                    if operation.traps_on_integers and slot == 1 and not is_float(dtype):
                        values[values == 0] = 3
                    operands.append(values.item() if form == "immediate" else cases.load(slot, values))
                settings = ([name], []) if operation.library else ([], [] if to is None else [to])
                instruction = opcode(None, *settings[0], *operands, *settings[1], dtype=dtype, lanes=lanes)
                cases.run(instruction, exact=not operation.library)
    return cases


def lane_cases(dtype, seed=0):
    rng, cases = np.random.default_rng([seed, TYPES.index(dtype)]), Cases()
    for lanes in map(int, rng.choice([*LANES[1:], 48, 100], 4, replace=False)):
        shape = {"dtype": dtype, "lanes": lanes}
        values = hard_values(rng, dtype, lanes)
        source = cases.load(0, values)
        cases.run(isa.Move(None, source, **shape))
        cases.run(isa.LoadImmediate(None, values[0].item(), **shape))
        cases.run(isa.Broadcast(None, cases.load(1, values[-1:]), **shape))
        for length in (1, int(rng.integers(1, lanes + 1))):
            cases.run(isa.Slice(None, source, int(rng.integers(lanes - length + 1)), length, **shape))
        if dtype in STORAGE_ONLY:
            continue
        if dtype != BOOL:
            cases.run(isa.Iota(None, **shape))
        # Ordinary floats, so that the order of combination shows in the result.
        source = cases.load(0, rng.normal(size=lanes).astype(dtype) if is_float(dtype) else values)
        for combiner in ("add", "multiply", "minimum", "maximum"):
            if kind(dtype) in OPERATIONS[combiner].kinds:
                cases.run(isa.Reduce(None, source, combiner, **shape))
        if is_integer(dtype):
            indices = rng.integers(-100 if dtype.kind == "i" else 0, 100, lanes).astype(dtype)
            cases.run(isa.CheckIndex(None, cases.load(0, indices), 100, **shape))
    return cases


def access_program(dtype, checked, seed=0):
    """Copies between random places of the first and second halves of a memory."""
    rng, half, instructions = np.random.default_rng([seed, TYPES.index(dtype)]), 1 << 17, []

    def maybe_register(register, number):
        if number is None or rng.random() < 0.5:
            return number
        # Through memory, so that the translation cannot see the value.
        return instructions.extend([isa.Store(0, number), isa.Load(register, 0)]) or register

    def lanes_in_memory(lanes):
        close = dtype.itemsize * int(rng.choice([-4, -1, 2, 3, 4]))
        stride = [None, None, None, dtype.itemsize, 0, 1, -24, 17, close, close][rng.integers(10)]
        count = [None, None, int(rng.integers(-1, lanes + 2))][rng.integers(3)]
        return {"stride": maybe_register(r[2], stride), "count": maybe_register(r[3], count)}

    for case in range(24):
        lanes = int(rng.choice(LANES))
        shape = {"dtype": dtype, "lanes": lanes, "checked": checked}
        value, place = r[4] if lanes == 1 else v[0], 2048 * (case + 1) + int(rng.integers(64))
        if case % 4:
            where = lanes_in_memory(lanes)
            instructions.append(isa.Load(value, maybe_register(r[1], place), 5, **where, **shape))
        else:
            offsets, offset_type = r[5] if lanes == 1 else v[8], [INT32, INT64][case // 4 % 2]
            index_shape = {"dtype": offset_type, "lanes": lanes}
            instructions += [
                isa.Load(offsets, place, **index_shape),
                isa.OPCODES["Remainder"](offsets, offsets, 1000, **index_shape),
                isa.Gather(value, place, offsets, 3, offset_type=offset_type, **shape),
            ]
        where = lanes_in_memory(lanes)
        instructions.append(isa.Store(maybe_register(r[1], half + place), value, -7, **where, **shape))
        instructions.append(isa.Prefetch(1 << 50))
    return program_of([*instructions, isa.Halt()], shared=2 * half)


def test_every_opcode_has_a_translation():
    assert {*RULES, *CONTROL} == set(isa.OPCODES.values())


@pytest.mark.parametrize(("cpu", "dtype"), ON_EACH_CPU, ids=str)
def test_elementwise_opcodes(cpu, dtype):
    elementwise_cases(dtype).check(cpu_named(cpu))


@pytest.mark.parametrize(("cpu", "dtype"), ON_EACH_CPU, ids=str)
def test_opcodes_across_lanes(cpu, dtype):
    lane_cases(dtype).check(cpu_named(cpu))


@pytest.mark.parametrize(("cpu", "dtype"), ON_EACH_CPU, ids=str)
def test_loads_stores_and_gathers(cpu, dtype):
    program = access_program(dtype, checked=TYPES.index(dtype) % 3 == 1)
    memory = np.random.default_rng(0).integers(0, 256, program.workspace_bytes, UINT8)
    got, expected = memories_after(program, memory, cpu_named(cpu))
    assert (got != memory).any()
    np.testing.assert_array_equal(got, expected)


@pytest.mark.parametrize("dtype", [INT8, INT64, FLOAT32], ids=str)
def test_every_pair_of_boundary_values(dtype):
    values, cases = boundary_values(dtype), Cases()
    pairs = np.array(list(itertools.product(values, values)), dtype)
    for name in ("minimum", "maximum", "divide", "remainder", "shift_left", "shift_right", "less_equal"):
        if kind(dtype) in OPERATIONS[name].kinds:
            usable = pairs[pairs[:, 1] != 0] if OPERATIONS[name].traps_on_integers else pairs
            opcode = isa.OPCODE_OF_OPERATION[name]
            assert_map_agrees(opcode(v[16], v[0], v[8], dtype=dtype, lanes=16), list(usable.T))
    for name, constant in itertools.product(
        ("minimum", "maximum"), (0.0, -0.0, 1.0, np.nan) * is_float(dtype)
    ):
        source, opcode = cases.load(0, values), isa.OPCODE_OF_OPERATION[name]
        cases.run(opcode(None, source, constant, dtype=dtype, lanes=len(values)))
        cases.run(opcode(None, constant, source, dtype=dtype, lanes=len(values)))
    if is_float(dtype):
        cases.check()


def assert_map_agrees(instruction, operands, cpu=None):
    """Run an instruction from v0 (and v8) to v16 along whole arrays."""
    dtype, lanes = instruction.dtype, instruction.lanes
    result, _ = instruction.type_of(instruction.opcode.operands[0])
    count = -(-len(operands[0]) // lanes) * lanes
    size = count * dtype.itemsize
    memory = np.concatenate(
        [*(np.resize(x, count).view(UINT8) for x in operands), np.zeros(count * 8, UINT8)]
    )
    instructions = [
        isa.LoadImmediate(r[0], 0),
        isa.LoadImmediate(r[1], size * len(operands)),
        *(isa.Load(v[8 * n], r[0], size * n, dtype=dtype, lanes=lanes) for n in range(len(operands))),
        instruction,
        isa.Store(r[1], v[16], dtype=result, lanes=lanes),
        isa.OPCODES["Add"](r[0], r[0], lanes * dtype.itemsize),
        isa.OPCODES["Add"](r[1], r[1], lanes * result.itemsize),
        isa.JumpCompare("less", r[0], size, 2),
        isa.Halt(),
    ]
    memories = memories_after(program_of(instructions, shared=len(memory)), memory, cpu)
    got, expected = (np.frombuffer(each, result, count, size * len(operands)) for each in memories)
    with np.errstate(invalid="ignore"):
        same = (got.view(f"u{result.itemsize}") == expected.view(f"u{result.itemsize}")) | (
            (got != got) & (expected != expected)
        )
    assert same.all(), f"{instruction}: {got[~same]} should be {expected[~same]}"


@pytest.mark.parametrize("cpu", ["host", "sse2"])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_every_16_bit_float_and_every_tie_between_two(cpu, dtype):
    every = np.arange(1 << 16, dtype=UINT16).view(dtype)
    assert_map_agrees(
        isa.OPCODES["Convert"](v[16], v[0], FLOAT32, dtype=dtype, lanes=128), [every], cpu_named(cpu)
    )
    with np.errstate(invalid="ignore"):
        wide = every.astype(FLOAT32).astype(FLOAT64)
        ties = ((wide[:-1] + wide[1:]) / 2).astype(FLOAT32).view(INT32)
    around = np.concatenate([ties - 1, ties, ties + 1]).view(FLOAT32)
    assert_map_agrees(
        isa.OPCODES["Convert"](v[16], v[0], dtype, dtype=FLOAT32, lanes=128), [around], cpu_named(cpu)
    )


@pytest.mark.parametrize("dtype", [BOOL, INT16, FLOAT16, FLOAT32], ids=str)
def test_aarch64_code_needs_no_helper_from_a_compiler_runtime(dtype):
    for program in (elementwise_cases(dtype).program(), access_program(dtype, checked=True)):
        text = native.assembly(program, NEON)
        assert "ret" in text
        assert "bl\t__" not in text


@pytest.mark.parametrize("extremum", [twct.min, twct.max])
def test_a_brief_simulation_combines_masks_on_avx512(extremum):
    program = twc.lower(extremum(twct.Placeholder(15, 17, dtype="bool"), axis=0), "npu16")
    translation = Translation(program, AVX512, Variant())
    assert translation.is_brief
    assert all(compile_translation(program, translation))
