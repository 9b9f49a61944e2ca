"""The scalar and vec dialects: each verifier rule's message, the syntax, and the interpreter."""

import re

import numpy as np
import pytest
from scalar_programs import WORDS, Generator, build

import twc
import twc.scalar as sl
from twc.dialects.core.interpreter import Halted, Interpreter
from twc.dialects.core.module import MEMORY_PLAN, NO_OVERFLOW, entry_function
from twc.dialects.scalar.builder import build_module
from twc.dialects.scalar.interpreter import ScalarFunctions
from twc.dialects.sim.memory import Memory
from twc.dialects.target.attribute import get_target
from twc.dialects.vec.interpreter import VecFunctions

FUNCTION = """
func.func private @f(%m: M, %i: i64, %n: i32, %c: i1, %x: f32, %v: vector<4xf32>, %w: vector<8xf32>,
                     %flags: vector<4xi1>, %list: !vec.vector<2, i64>) {
  BODY
  func.return
}"""
DMA = 'dst_space = "scratchpad", src_space = "main"'
NOTHING = "{ scalar.yield() }"

RULES = {
    "scalar.constant(value = 1.0) : vector<4xf32>": "is a scalar; broadcast it",
    "scalar.constant(value = 300) : i8": "300 is not a value of type i8",
    "scalar.constant(value = 1.5) : i64": "1.5 is not a value of type i64",
    "scalar.add(%i) : i64": "Expected 2 operands, but got 1",
    "scalar.add(%i, %x) : i64": "add needs operands of one type",
    "scalar.add(%v, %w) : vector<8xf32>": "must have the same number of lanes",
    "scalar.less(%v, %x) : i1": "gives vector<4xi1>, not i1",
    "scalar.broadcast(%i) : vector<4xf32>": "makes a SIMD value of a scalar of its type",
    "scalar.iota() : i64": "gives a SIMD value of numbers",
    'scalar.reduce(%x, combiner = "add") : f32': "makes a scalar of a SIMD value of its type",
    'scalar.reduce(%flags, combiner = "add") : i1': "add is not defined on i1",
    "scalar.slice(%v) : i32": "keeps the element type",
    "scalar.slice(%v, start = 3) : vector<2xf32>": "takes lanes that vector<4xf32> does not have",
    "scalar.check_index(%x, %i) : f32": "takes and gives one integer type",
    "scalar.check_index(%n, %i) : i32": "its size is a scalar of the index's type",
    'scalar.address(segment = "input") : i32': "Expected attribute i64",
    'scalar.address(segment = "input", index = -1) : i64': "its index cannot be negative",
    "scalar.constant_address(values = Values(i8, [1], [1])) : i8": "Expected attribute i64",
    "scalar.argument(index = 0) : vector<4xi64>": "scalar.argument: is a scalar",
    "scalar.argument(index = -1) : i64": "its index cannot be negative",
    "scalar.load(%i, %i) : f32": "operand 'memory' at position 0 does not verify",
    "scalar.load(%m, %n) : f32": "operand 'address' at position 1 does not verify",
    "scalar.load(%m, %i, masked = true) : vector<4xf32>": "takes a stride only if strided",
    "scalar.load(%m, %i, %i, strided = true) : f32": "only a SIMD access has a stride or a count",
    f"scalar.load(%m, %i, offset = {2**63}) : f32": "its offset must fit 64 bits",
    f"scalar.prefetch(%m, %i, offset = {2**63}) : M": "its offset must fit 64 bits",
    "scalar.store(%m, %i, %x) : f32": "f32 should be of base attribute scalar.memory",
    "scalar.gather(%m, %i, %v) : vector<4xf32>": "needs an i32 or i64 offset a lane",
    "scalar.prefetch(%m, %x) : M": "operand 'address' at position 1 does not verify",
    f"scalar.dma(%m, %i, %i, %i, %i, {DMA}) : M": "takes up to two counts, each with two strides",
    'scalar.dma_fill(%m, %i, %v, %i, space = "main") : M': "fills with a scalar",
    'scalar.dma_fill(%m, %i, %x, %i, %i, space = "main") : M': "takes up to two counts, each with a stride",
    "scalar.load_weights(%m, %i, %i, %i, %i, %i, dtype = i32) : M": "the matrix unit takes i8, ui8, i16, bf16",
    "scalar.matrix_multiply(%m, %i, %i, %i, %i, %i, %i, dtype = i8) : M": "Expected attribute i1",
    "scalar.matrix_multiply(%m, %i, %i, %i, %i, %i, %c, dtype = f64) : M": "the matrix unit takes i8, ui8, i16, bf16",
    'scalar.check(%m, %i, message = "no") : M': "Expected attribute i1 but got i64",
    "scalar.halt(%m, %v) : M": "its status is a scalar",
    f"scalar.if(%i) {NOTHING} {NOTHING}": "Expected attribute i1 but got i64",
    f"scalar.if(%c) : i64 {{ scalar.yield(%i) }} {NOTHING}": "its block must yield (i64)",
    f"scalar.for(%n, %i) (%k: i64) {NOTHING}": "operand 'start' at position 0 does not verify",
    f"scalar.for(%i, %i, step = 0) (%k: i64) {NOTHING}": "its step must be a positive i64",
    f"scalar.for(%i, %i, %x) (%k: i64) {NOTHING}": "gives the types it carries",
    f"scalar.for(%i, %i) {NOTHING}": "its block must take (i64)",
    f"scalar.while() {NOTHING} {NOTHING}": "its block must yield (i1)",
    "scalar.parallel(%m, %n) : M (%k: i64, %a: M) { scalar.yield(%a) }": "operand 'count' at position 1",
    """scalar.parallel(%m, %i) : M (%k: i64, %a: M) {
         %b = scalar.parallel(%a, %i) : M (%j: i64, %d: M) { scalar.yield(%d) }
         scalar.yield(%b)
       }""": "cannot be inside another parallel loop",
    "%a = scalar.store(%m, %i, %i) : M  %b = scalar.load(%m, %i) : i64": (
        "scalar.load uses a version of memory that an earlier op has superseded"
    ),
    f"scalar.if(%c) {{ %a = scalar.store(%m, %i, %i) : M  scalar.yield() }} {NOTHING}": (
        "scalar.if changes memory, so it must yield the new version"
    ),
    """scalar.for(%i, %i, %m) : M (%k: i64, %a: M) {
         %b = scalar.store(%m, %i, %i) : M
         scalar.yield(%b)
       }""": "scalar.store uses a version of memory that an earlier op has superseded",
    "scalar.if(%c) : M, M { scalar.yield(%m, %m) } { scalar.yield(%m, %m) }": "holds two versions of memory",
    "vec.allocate() : i64": "i64 should be of base attribute vec.vector",
    "vec.allocate(%i) : !vec.vector<2, i64>": "takes 2 elements or none",
    "vec.allocate(%x) : !vec.vector<1, i64>": "the vector's elements are i64",
    "vec.allocate() : !vec.vector<99999999, i64>": "a vector has at most",
    "vec.allocate() : !vec.vector<1, 1>": "expected an element type",
    "vec.copy(%list) : !vec.vector<3, i64>": "gives the type that it takes",
    "vec.modify(%list, %i, %i) : !vec.vector<2, i8>": "gives the type that it takes",
    "vec.modify(%list, %n, %i) : !vec.vector<2, i64>": "operand 'index' at position 1 does not verify",
    "vec.read(%list, %n) : i64": "operand 'index' at position 1 does not verify",
    "vec.read(%list, %i) : f32": "the vector's elements are i64",
}


@pytest.mark.parametrize(("body", "message"), RULES.items(), ids=range(len(RULES)))
def test_verifier_messages(body, message):
    with pytest.raises(twc.Error, match=re.escape(message)):
        twc.parse(re.sub(r"\bM\b", "!scalar.memory", FUNCTION.replace("BODY", body)))


def test_a_yield_needs_a_branch_or_loop():
    with pytest.raises(twc.Error, match="belongs in a scalar branch or loop"):
        twc.parse("func.func @main() { scalar.yield() }")


def interpret(ir, *arguments):
    main = entry_function(ir.module)
    memory = Memory(get_target(ir.module), MEMORY_PLAN.get(main), arguments=arguments)
    try:
        Interpreter(ir.module, ScalarFunctions(memory), VecFunctions()).call(main, [memory])
    except Halted as halted:
        return halted.status, memory.shared.tobytes()
    except twc.ExecutionError:
        return None
    return 0, memory.shared.tobytes()


def execute(ir, *arguments):
    try:
        end = twc.Runtime(engine="reference").execute(twc.lower(ir), *arguments)
    except twc.ExecutionError:
        return None
    return end.status, end.memory.tobytes()


@pytest.mark.parametrize("seed", range(12))
def test_ir_round_trips_and_means_what_its_opcodes_do(seed):
    result, inputs = build(Generator(seed, linear=True).program())
    ir = twc.ir(build_module(result, inputs, WORDS), "scalar")
    assert str(twc.parse(str(ir))) == str(ir)
    finished = twc.parse(str(twc.ir(ir, level="scalar")))
    assert interpret(ir, 3, 5, 2) == interpret(finished, 3, 5, 2) == execute(ir, 3, 5, 2)


def test_transfers_and_the_matrix_unit():
    to_chip, to_main = (
        {"dst_space": "scratchpad", "src_space": "main"},
        {"dst_space": "main", "src_space": "accumulator"},
    )
    memory = sl.Write(sl.InitialMemory(), 0, sl.LoadImmediate(0x060504030201))
    memory = sl.Dma(sl.Prefetch(memory, 0), 0, 0, 3, (2,), (8,), (3,), **to_chip)
    memory = sl.DmaFill(memory, 0, sl.Constant(100, np.int32), 16, space="accumulator")
    memory = sl.LoadWeights(memory, 0, np.int8, 3, 2, 1, 8)
    memory = sl.MatrixMultiply(memory, 0, 8, 0, 8, 2, np.int8, sl.Argument())
    ir = twc.ir(build_module(sl.Dma(memory, 0, 0, 16, **to_main), words=2), "npu16")
    rows = np.arange(1, 7, dtype=np.int32).reshape(2, 3)
    assert interpret(ir, 1) == execute(ir, 1) == (0, (rows @ rows.T + 100).tobytes())


def test_simd_accesses():
    memory = sl.Write(sl.InitialMemory(), 28, sl.Iota(8, np.int32) + 1, stride=-4, count=sl.Argument())
    picked = sl.Gather(memory, 0, sl.Iota(4) * 8, np.int32) + sl.Read(memory, 16, np.int32, 4, count=2)
    result = sl.Reduce("add", sl.Slice(picked, 1, 2)) + sl.Slice(picked, 0)
    ir = twc.ir(build_module(sl.Write(memory, 0, sl.Broadcast(result, 2)), words=4), "simd8")
    assert interpret(ir, 6) == execute(ir, 6) == (0, np.int32([17, 17, 6, 5, 4, 3, 2, 1]).tobytes())


def test_a_product_loop_that_cannot_overflow_keeps_no_counter():
    lhs, rhs, memory = sl.Argument(), sl.Argument(), sl.InitialMemory()

    def step(k, *sums):
        row = sl.Read(memory, rhs + 32 * k, np.float32, 8)
        return [
            total + row * sl.Read(memory, lhs + 4 * (99 * r + k), np.float32) for r, total in enumerate(sums)
        ]

    sums = sl.Range(0, 99, 1, [sl.Broadcast(np.float32(0), 8)] * 3, step)
    module = build_module(sl.Write(memory, 0, sums[0] - sums[1] - sums[2]))
    NO_OVERFLOW.set(entry_function(module), True)
    (loop,) = (op for op in twc.ir(module, "simd8", level="scalar").module.walk() if op.name == "scalar.for")
    names = sorted(op.name.removeprefix("scalar.") for op in loop.block.ops)
    assert (loop.step, names) == (32, ["add", *["fma"] * 3, *["load"] * 4, "yield"])
