"""What range analysis proves goes unchecked, and what it cannot prove raises on both engines."""

import numpy as np
import pytest

import twc
import twc.scalar as sl
import twc.tensor as twct
import twc.tile as tl

everywhere = pytest.mark.parametrize("target", ["host", "npu16"])
ROWS = np.arange(32, dtype=np.float32).reshape(4, 8)
FAR_INDICES = [-1, 4, 2**32, 2**59, 2**61, 2**63 - 1, -(2**63)]


def lowered(kernel, target):
    op = twc.custom_op(f"bounds_{kernel.__name__}", shape=lambda data, _: ((8,), data.dtype))(kernel)
    return twc.lower(op(twct.Placeholder(4, 8), twct.Placeholder(dtype="int64")), target)


def checked(program):
    return sum(each.checked for each in program.instructions)


def row(out, data, index):
    tl.copy(out, tl.stage(data[tl.load(index)]))


def row_in_a_loop(out, data, index):
    for i in tl.loop(8):
        tl.copy(out[i], tl.stage(data[tl.load(index), i]))


def row_through_a_load(out, data, index):
    numbers = tl.constant([0, 1, 2, 3])
    tl.copy(out, tl.stage(data[tl.load(numbers[tl.load(index)])]))


def last_of_a_loop(out, data, index):
    tl.fill(out, 0)
    for i in tl.loop(tl.minimum(tl.load(index), 0), tl.maximum(tl.minimum(tl.load(index), 2**62), 0) + 1):
        tl.copy(out, tl.stage(data[i]))


@everywhere
@pytest.mark.parametrize("kernel", [row, row_in_a_loop, row_through_a_load, last_of_a_loop])
def test_an_index_from_data_is_checked_against_its_buffer(kernel, target):
    program = lowered(kernel, target)
    assert not checked(program)
    for runtime in map(twc.Runtime, ("reference", "native")):
        np.testing.assert_array_equal(runtime.execute(program, ROWS, np.int64(3)), ROWS[3])
        for index in FAR_INDICES:
            with pytest.raises(twc.ExecutionError, match=r"test_bounds.py:\d+: a read is outside its buffer"):
                runtime.execute(program, ROWS, np.int64(index))


@everywhere
def test_an_index_that_a_branch_tests_needs_no_check(target):
    def tested(out, data, index):
        tl.fill(out, 0)
        i = tl.load(index)
        for column in tl.loop(8):
            with tl.when(i >= 0), tl.when(i < 4):
                tl.copy(out[column], tl.stage(data[i, column]))

    program = lowered(tested, target)
    assert not checked(program) and "Check(" not in str(program)
    for runtime in map(twc.Runtime, ("reference", "native")):
        np.testing.assert_array_equal(runtime.execute(program, ROWS, np.int64(2)), ROWS[2])
        assert not any(runtime.execute(program, ROWS, np.int64(index)).any() for index in FAR_INDICES)


def test_a_loop_that_may_never_end_keeps_the_engines_checks():
    """They are what makes it look for Ctrl-C."""

    def endless(out, data, count):
        tl.copy(out, data[0])
        for _ in tl.loop(tl.load(count)):
            tl.map(lambda x: x + 1, out, out)

    assert checked(lowered(endless, "host"))


SOME_ROWS = """
func.func @main(%x: !tile.buffer<4x8xf32>, %count: !tile.buffer<i64>, %y: !tile.buffer<4x8xf32>) attributes {
    twc.signature = #twc.literal<Signature(inputs = [TensorSpec("x", [4, 8], f32), TensorSpec("count", [], i64)],
    outputs = [TensorSpec("y", [4, 8], f32)])>} {
  %n = tile.load(%count) : i64
  %no = scalar.constant(value = false) : i1
  %out = tile.view(%y, %n) : !tile.buffer<?x8xf32, [8, 1]>
  %lhs = tile.view(%x, %n) : !tile.buffer<?x4xf32, [8, 1]>
  tile.matmul(%out, %lhs, %x, %no)
  func.return
}
"""


@pytest.mark.parametrize("engine", ["reference", "native"])
def test_a_size_from_data(engine):
    program, runtime = twc.lower(twc.parse(SOME_ROWS)), twc.Runtime(engine)
    for count in (-40, -3, 0, 3, 4):
        expected = ROWS[:, :4] @ ROWS * (np.arange(4) < count)[:, None]
        np.testing.assert_array_equal(runtime.execute(program, ROWS, np.int64(count)), expected)
    for count in (5, 2**61, -(2**63)):
        with pytest.raises(twc.ExecutionError, match="outside its buffer"):
            runtime.execute(program, ROWS, np.int64(count))


def test_a_caller_that_spills_around_scalar_lang_is_checked():
    """Scalar Lang may write anywhere in a core's memory, and so over the caller's addresses."""

    def around(out, data, _):
        for i in tl.loop(4):
            tl.scalar(lambda memory, to: to.store(memory, (), sl.Constant(1.0)), out[0])
            tl.copy(out, data[i])

    program = lowered(around, "host")
    assert all(
        each.checked for each in program.instructions if each.lanes > 1 and each.opcode.accesses_memory
    )


@pytest.mark.parametrize("target", ["simd8", "npu16"])
def test_parsed_tile_ir_gives_the_direct_programs_opcodes(target):
    result = twct.Softmax(twct.Placeholder(70, 50) @ twct.Placeholder(50, 90))
    direct, parsed = (
        twc.lower(result, target),
        twc.lower(twc.parse(str(twc.ir(result, target, level="tile")))),
    )
    assert list(parsed.instructions) == list(direct.instructions) and not checked(parsed)
    assert parsed.assembly.is_trusted == (target == "simd8")


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(40, 1600, 37), (33, 7, 70)])
def test_a_large_product_by_hand_is_cut_into_register_blocks(dtype, rows, depth, columns):
    sums = "int32" if dtype == "int8" else dtype

    @twc.custom_op("thrice", shape=lambda a, b: ((rows, columns), sums))
    def thrice(out, a, b):
        for i in tl.loop(2):
            tl.matmul(out, a, b, accumulate=i > 0)
        tl.matmul(out, a, b, accumulate=True)

    result = thrice(twct.Placeholder(rows, depth, dtype=dtype), twct.Placeholder(depth, columns, dtype=dtype))
    assert str(twc.ir(result, "simd8", level="tile")).count("tile.matmul") > 2
    a, b = (
        np.random.default_rng(0).integers(-9, 9, x).astype(dtype) for x in ((rows, depth), (depth, columns))
    )
    actual = twc.Runtime().execute(twc.lower(result, "simd8"), a, b)
    np.testing.assert_array_equal(actual, 3 * (a.astype(np.int64) @ b.astype(np.int64)))


def test_a_copy_may_write_one_place_twice():
    text = SOME_ROWS.replace("tile.matmul(%out, %lhs, %x, %no)", "tile.copy(%out, %lhs)")
    program = twc.lower(twc.parse(text.replace("?x8xf32, [8, 1]", "?x4xf32, [8, 0]")))
    np.testing.assert_array_equal(twc.Runtime().execute(program, ROWS, np.int64(4))[:, 0], ROWS[:, 3])
