"""Users' own instructions: defining, calling, finding, timing and saving them."""

import subprocess
import sys

import numpy as np
import pytest

import twc
import twc.scalar as sl
import twc.tensor as twct
from twc.dialects.opcode.custom import DEFINED
from twc.support import plugins

ENGINES = ("reference", "native")
SQUARES = (np.arange(-4, 12) ** 2).astype(np.float32)


@pytest.fixture(autouse=True)
def forget_definitions(monkeypatch):
    monkeypatch.setattr(plugins, "_has_definitions", False)
    monkeypatch.setattr("twc.extensions.instructions._definers", {})
    yield
    DEFINED.clear()


def having(base, name, **cost):
    return twc.Target.load(base).replace({f"instructions.{name}": cost})


def define_requantize():
    @twc.instruction("requantize")
    def requantize(sums: np.int32, scale: np.float32, offset: np.float32, low: np.float32):
        return sl.apply("saturate", sl.maximum(sums.astype(np.float32) * scale + offset, low), dtype=np.int8)

    return requantize


def quantized_layer(activation):
    x = twct.dequantize(twct.Placeholder(70, 16, dtype="int8"), 0.02, np.int8(3))
    weights = twct.dequantize(
        twct.random(16, 40, seed=0), np.linspace(0.01, 0.02, 40, dtype="float32"), axis=1
    )
    return twct.quantize(activation(x @ weights), 0.05, np.int8(-7))


@pytest.mark.parametrize("activation", [twct.Relu, lambda x: x], ids=["clamped", "clamp skipped"])
@pytest.mark.parametrize("base", ["npu16", "simd8"])
def test_it_is_found_in_a_fused_epilogue(base, activation):
    define_requantize()
    layer, x = quantized_layer(activation), twct.random(70, 16, seed=1)
    plain = twc.Runtime().profile(twc.lower(layer, target=base), x)
    program = twc.lower(layer, target=having(base, "requantize"))
    assert "requantize.i32x" in str(program)
    profiles = [twc.Runtime(engine).profile(program, x) for engine in ENGINES]
    for profile in profiles:
        np.testing.assert_array_equal(profile.outputs, plain.outputs)
        assert profile.opcode_counts["requantize"] == plain.opcode_counts["Saturate"]
        assert "Saturate" not in profile.opcode_counts
    assert profiles[0].cycles == profiles[1].cycles
    assert base != "npu16" or profiles[0].cycles < plain.cycles


def test_a_step_whose_result_is_needed_elsewhere_stays():
    @twc.instruction("absolute_difference", unit="scalar")
    def absolute_difference(a, b):
        return sl.apply("abs", a - b)

    a, b = sl.Argument(), sl.Argument()
    target = having("scalar", "absolute_difference")
    alone = sl.lower(sl.Halt(sl.apply("abs", b - a)), target=target)
    shared = sl.lower(sl.Halt(sl.apply("abs", b - a) * (b - a)), target=target)
    assert ("absolute_difference(" in str(alone), "absolute_difference(" in str(shared)) == (True, False)
    assert [twc.Runtime().execute(program, 7, 2).status for program in (alone, shared)] == [5, -25]


def test_an_operand_may_be_a_constant_that_was_folded_in():
    @twc.instruction("dequantize")
    def dequantize(x: np.int8, zero_point: np.int32, scale: np.float32):
        return (x.astype(np.int32) - zero_point).astype(np.float32) * scale

    x = twct.random(64, seed=0)
    model = twct.map(lambda x: dequantize(x, 5, 0.25), twct.Placeholder(64, dtype="int8"))
    program = twc.lower(model, target=having("simd8", "dequantize"))
    assert "x1=5, x2=0.25)" in str(program)
    np.testing.assert_array_equal(twc.Runtime().execute(program, x), (x.astype(int) - 5) * 0.25)


def test_a_constant_must_match_to_the_bit():
    @twc.instruction("halve_and_floor")
    def halve_and_floor(x: np.float32):
        return sl.floor(x * 0.5)

    x, target = twct.Placeholder(64), having("simd8", "halve_and_floor")
    assert "halve_and_floor" in str(twc.lower(twct.floor(x * 0.5), target=target))
    assert "halve_and_floor" in str(twc.lower(twct.map(halve_and_floor, x), target=target))
    assert "halve_and_floor" not in str(twc.lower(twct.floor(x * 0.50001), target=target))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize(("base", "lanes"), [("npu16", 37), ("simd8", 19), ("simd8", 1)])
def test_a_call_means_its_function_with_or_without_the_opcode(base, lanes, enabled, engine):
    @twc.instruction("mixture", unit="vector" if lanes > 1 else "scalar")
    def mixture(index: np.int32, divisor: np.int32, weight: np.float32):
        quotient = sl.If(divisor != 0, index // divisor, -1)
        return sl.Lookup(SQUARES, index) + quotient.astype(np.float32) * weight

    space = "scratchpad" if base == "npu16" else "main"
    index = sl.Iota(lanes, np.int32) + sl.Argument(dtype=np.int32)
    value = mixture(index, index % 3, 0.25)
    memory = sl.Write(sl.InitialMemory(), 0, value, space=space)
    if space == "scratchpad":
        memory = sl.Dma(memory, 0, 0, 4 * lanes, dst_space="main", src_space=space)
    program = sl.lower(memory, target=having(base, "mixture") if enabled else base)
    assert ("mixture." in str(program)) == enabled
    for first in (-5, 14):
        i = np.arange(first, first + lanes)
        expected = SQUARES[i.clip(0, 15)] + np.where(i % 3, i // np.maximum(i % 3, 1), -1) * 0.25
        end = twc.Runtime(engine).execute(program, first)
        np.testing.assert_array_equal(end.memory.view(np.float32)[:lanes], expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_division_by_zero_in_it_stops_the_run(engine):
    @twc.instruction("share", unit="scalar")
    def share(a, b):
        return sl.apply("divide", a, b) + 1

    program = sl.lower(sl.Halt(share(12, sl.Argument())), target=having("scalar", "share"))
    assert twc.Runtime(engine).execute(program, 4).status == 4
    with pytest.raises(twc.ExecutionError, match=r"division by zero.*share\("):
        twc.Runtime(engine).execute(program, 0)


def test_without_annotations_it_exists_for_each_type():
    @twc.instruction("average", unit="scalar")
    def average(a, b):
        return (a + b) >> 1

    narrow, wide = sl.Argument(dtype=np.int8), sl.Argument()
    total = average(narrow, 100).astype(np.int64) + average(wide, 100)
    program = sl.lower(sl.Halt(total), target=having("scalar", "average"))
    assert "average.i8(" in str(program) and "average(" in str(program)
    assert twc.Runtime().execute(program, 100, 100).status == -28 + 100
    with pytest.raises(twc.Error, match=r"average takes \(int64, int64\), not \(float32, int64\)"):
        average(sl.Constant(1, np.float32), 2)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("cost", "cycles", "latency"), [({}, 3, 7), ({"cycles": 5, "latency": 0}, 5, 0)])
def test_its_cost_is_the_targets_or_else_its_own(engine, cost, cycles, latency):
    @twc.instruction("wide", cycles=3, latency=7)
    def wide(x: np.int32):
        return x * x + 1

    @twc.instruction("narrow", unit="scalar", cycles=3, latency=7)
    def narrow(x: np.int64):
        return x * x + 1

    def measure(name, result):
        return twc.Runtime(engine).profile(sl.lower(result, target=having("npu16", name, **cost)), 2).cycles

    # Argument, the instruction twice, Halt.
    assert measure("narrow", sl.Halt(narrow(narrow(sl.Argument())))) == 1 + 2 * (cycles + latency) + 1
    # Argument and Convert, the instruction twice on two registers, then a Store of two with its latency of 4.
    value = wide(wide(sl.Broadcast(sl.Argument(dtype=np.int32), 32)))
    stored = sl.Write(sl.InitialMemory(), 0, value, space="scratchpad")
    assert measure("wide", stored) == 2 + 2 * (2 * cycles + latency) + 2 + 4


def test_ir_and_twx_carry_the_definition(tmp_path):
    define_requantize()
    x = twct.random(70, 16, seed=1)
    ir = twc.ir(quantized_layer(twct.Relu), target=having("npu16", "requantize"), level="opcode")
    ir.save(tmp_path / "layer.mlir")
    expected = twc.Runtime().profile(twc.lower(ir), x)
    DEFINED.clear()
    twc.lower(tmp_path / "layer.mlir").save(tmp_path / "layer.twx")
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys, numpy, twc\n"
        "p = twc.Runtime().profile(twc.load('layer.twx'), numpy.load('x.npy'))\n"
        "print(p.cycles, p.outputs.sum(), p.opcode_counts['requantize'], 'xdsl' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert (
        printed
        == f"{expected.cycles} {expected.outputs.sum()} {expected.opcode_counts['requantize']} False\n"
    )


def test_a_target_that_names_an_undefined_one_is_refused():
    with pytest.raises(twc.TargetError, match=r"\[instructions.missing\], and nothing defines it"):
        twc.lower(twct.Placeholder(8) + 1, target=having("npu16", "missing"))


def test_running_a_definition_again_replaces_it_and_another_function_collides():
    @twc.instruction("offset", unit="scalar")
    def offset(x: np.int64):
        return x * x + 1

    @twc.instruction("offset", unit="scalar")
    def offset(x: np.int64):  # noqa: F811
        return x * x + 2

    program = sl.lower(sl.Halt(offset(sl.Argument())), target=having("scalar", "offset"))
    assert twc.Runtime().execute(program, 3).status == 11
    with pytest.raises(twc.Error, match=r"collides with the one that offset\(\) defines"):
        twc.instruction("offset")(lambda x: x + 1)


REFUSED = {
    "has a loop": lambda x: sl.For((x,), lambda i: i < 9, lambda i: (i + 1,))[0],
    "uses main memory": lambda x: sl.Load(sl.InitialMemory(), x),
    "uses scratchpad memory": lambda x: sl.Read(sl.InitialMemory(), x, np.int8, space="scratchpad"),
    "works across lanes": lambda x: sl.Reduce("add", sl.Iota(4) + x),
    "uses a value that is not among its operands": lambda x: x + sl.Argument(),
    "must give one Scalar Lang value, not tuple": lambda x: (x, x),
    "must give one Scalar Lang value, not memory": lambda x: sl.Store(sl.InitialMemory(), 0, x),
    "has 7 operands": lambda a, b, c, d, e, f, g: a,
    "'rest' must be a plain positional one": lambda *rest: rest[0],
    "Python cannot test it": lambda x: x if x > 0 else -x,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_an_opcode_cannot_do_is_refused(reason):
    with pytest.raises(
        twc.Error, match=rf"test_custom_instructions.py:\d+: cannot define .*'mine': .*{reason}"
    ):
        twc.instruction("mine")(REFUSED[reason])
    assert not DEFINED


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("shift_left", {}, "collides with the built-in opcode ShiftLeft"),
        ("my opcode", {}, "letters, digits and underscores"),
        ("mine", {"unit": "matrix"}, "unit must be"),
        ("mine", {"cycles": 0}, "cycles must be a whole number from 1"),
        ("mine", {"latency": 1.5}, "latency must be a whole number from 0"),
    ],
)
def test_a_bad_name_or_cost_is_refused(name, options, reason):
    with pytest.raises(twc.Error, match=reason):
        twc.instruction(name, **options)(lambda x: x + 1)
