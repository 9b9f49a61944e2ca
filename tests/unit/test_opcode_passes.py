"""The back end against the scalar interpreter, and the quality of the code that it gives."""

import os
import random

import numpy as np
import pytest
from random_scalar_ir import RandomProgram

import twc
import twc.dialects.scalar.builder as sl
from twc.context import CompilerContext
from twc.dialects.interpreter import MachineSettings
from twc.dialects.opcode.assemble import assemble
from twc.dialects.opcode.instruction_set import Move
from twc.dialects.target_attribute import set_target
from twc.dialects.verifier import verify_module
from twc.passes.opcode import PASSES
from twc.passes.opcode.spills import spills_in_innermost_loops
from twc.passes.sim.run import run
from twc.program import Program

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", "12"))


def lowered(module, passes=PASSES):
    for each in passes:
        each.apply(CompilerContext(), module)
    verify_module(module)
    return module


def compiled(result, target, passes=PASSES):
    module = sl.build_module(result)
    set_target(module, target)
    return lowered(module, passes)


def machine(base, scalars, vectors):
    return twc.Target.load(base).replace({"scalar.registers": scalars, "vector.registers": vectors})


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_programs_mean_the_same_on_few_registers(seed):
    choose = random.Random(seed).choice
    target = machine(("simd8", "npu16")[seed % 2], choose((8, 8, 11, 32)), choose((8, 9, 13, 16, 32)))
    program = RandomProgram(seed, target.replace({"vector.lanes": 4}))
    settings = MachineSettings(engine="reference")
    expected = run(CompilerContext(), program.module, settings, program.arguments)
    actual = run(CompilerContext(), lowered(program.module), settings, program.arguments)
    assert expected.memory.any()
    np.testing.assert_array_equal(actual.memory, expected.memory)


def product_loops(rows, lanes, outer_values):
    """A block of a matrix product, unrolled twice, inside a loop that keeps other values alive."""
    memory = sl.InitialMemory()
    scales = [sl.Read(memory, 4096 * i, np.float32, lanes) for i in range(2)]
    bases = [sl.Read(memory, 8 * i, np.int64) for i in range(outer_values)]

    def block(row, memory):
        def step(k, *sums):
            for half in (0, 512):
                weights = sl.Read(memory, k + half, np.float32, lanes)
                factors = [sl.Read(memory, row + k + half + 4 * i, np.float32) for i in range(rows)]
                sums = [sl.apply("fma", weights, x, total) for x, total in zip(factors, sums, strict=True)]
            return tuple(sums)

        zeros = (sl.Broadcast(sl.Constant(0, np.float32), lanes),) * rows
        for i, total in enumerate(sl.Range(0, 8192, 1024, zeros, step)):
            memory = sl.Write(memory, bases[i % outer_values] + row, total * scales[0] + scales[1])
        return (sl.Write(memory, row, sum(base * row for base in bases)),)

    return sl.Range(0, 4096, 1024, (memory,), block)[0]


@pytest.mark.parametrize(
    ("rows", "group", "registers"), [(6, 4, 32), (7, 4, 32), (8, 3, 32), (14, 2, 32), (6, 2, 16), (3, 2, 8)]
)
def test_a_product_loop_neither_spills_nor_moves(rows, group, registers):
    module = compiled(product_loops(rows, 8 * group, outer_values=20), machine("simd8", 20, registers))
    assert "spill" in str(module)
    assert spills_in_innermost_loops(module) == {}
    code = assemble(module).instructions
    end = next(i for i, each in enumerate(code) if each.opcode.name == "JumpCompare")
    inner = code[code[end].get("target_program_counter") : end]
    assert sum(each.opcode.name == "Fma" for each in inner) == 2 * rows
    assert not any(each.opcode is Move for each in inner)


def test_a_loop_that_must_spill_is_reported():
    module = compiled(product_loops(5, 16, outer_values=1), machine("simd8", 16, 8))
    assert spills_in_innermost_loops(module)["main"] > 0


def test_a_value_too_wide_for_the_target_names_the_key():
    wide = sl.Reduce("add", sl.Iota(128, np.int32) + sl.Argument(dtype=np.int32))
    with pytest.raises(
        twc.TargetError, match=r"vector.lanes = 8 is too small: i32x128 would cover 16 registers"
    ):
        compiled(wide, twc.Target.load("simd8"))
    with pytest.raises(twc.TargetError, match="i32x128 needs a vector unit"):
        compiled(wide, twc.Target.load("scalar"))


def test_scheduling_hides_the_latency_of_independent_chains():
    memory, target = sl.InitialMemory(), twc.Target.load("npu16")
    for chain in range(8):
        value = sl.Read(memory, 256 * chain, np.float32, 64, space="scratchpad")
        for _ in range(10):
            value = sl.apply("fma", value, value, 0.5)
        memory = sl.Write(memory, 256 * chain, value, space="scratchpad")

    def cycles(passes):
        module = compiled(memory, target, passes)
        assert "spill" not in str(module)
        return twc.Runtime("reference").profile(Program(assemble(module), target)).cycles

    # Eight chains of twelve opcodes on four registers, each done four cycles after it leaves the unit.
    assert cycles([each for each in PASSES if each.name != "schedule-opcodes"]) > 8 * 11 * (4 + 4)
    assert cycles(PASSES) == 8 * 12 * 4 + 4
