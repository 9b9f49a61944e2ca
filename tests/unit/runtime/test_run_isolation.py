"""A run's result depends on neither an earlier run nor the state of its threads."""

import numpy as np
import pytest
import torch

import twc
import twc.scalar as sl
import twc.tensor as twct
import twc.tile as tl

everywhere = pytest.mark.parametrize("target", ["host", "npu16"])
ROWS = np.arange(1, 33, dtype=np.float32).reshape(4, 8)


def like_data(data, _):
    return data.shape, data.dtype


@twc.custom_op("named_row", shape=like_data)
def named_row(out, data, row):
    tl.copy(out[tl.load(row)], tl.stage(data[tl.load(row)]))


@twc.custom_op("row_by_branch", shape=like_data)
def row_by_branch(out, data, row):
    for i in tl.loop(4):
        with tl.when(tl.equal(i, tl.load(row))):
            tl.copy(out[i], tl.stage(data[i]))


@twc.custom_op("row_by_loop", shape=like_data)
def row_by_loop(out, data, row):
    for i in tl.loop(tl.load(row), tl.load(row) + 1):
        tl.copy(out[i], tl.stage(data[i]))


@twc.custom_op("row_by_scalars", shape=like_data, language="scalar")
def row_by_scalars(memory, out, data, row):
    i = row.load(memory, ())
    return sl.Range(0, 8, 1, (memory,), lambda j, m: (out.store(m, (i, j), data.load(m, (i, j))),))[0]


@twc.custom_op("row_through_a_buffer", shape=like_data)
def row_through_a_buffer(out, data, row):
    local = tl.alloc(data.shape, data.dtype)
    tl.copy(local[tl.load(row)], data[tl.load(row)])
    tl.copy(out, local)


@everywhere
@pytest.mark.parametrize("engine", ["native", "reference"])
@pytest.mark.parametrize("op", [named_row, row_by_branch, row_by_loop, row_by_scalars, row_through_a_buffer])
def test_what_a_kernel_leaves_unwritten_is_zero(op, engine, target):
    data, row = twct.Placeholder(4, 8), twct.Placeholder(dtype="int64")
    program = twc.lower((op(data, row), op(data * 2, row) + 1), target)
    out = np.full((4, 8), 7, np.float32), np.full((4, 8), 7, np.float32)
    for chosen in (1, 3, 0):
        direct, inner = twc.Runtime(engine).execute(program, ROWS, np.int64(chosen), out=out)
        expected = ROWS * (np.arange(4) == chosen)[:, None]
        np.testing.assert_array_equal(direct, expected)
        np.testing.assert_array_equal(inner, expected * 2 + 1)


@everywhere
@pytest.mark.parametrize("trips", [1, 3, 200_000])
def test_a_buffer_reads_as_zeros_before_it_is_filled(target, trips):
    @twc.custom_op("running_total", shape=lambda a: (a.shape, a.dtype))
    def running_total(out, a):
        @tl.schedule(out.shape, tile=(4,), parallel=True)
        def tiles(part):
            total, step = tl.alloc([part], a.dtype), tl.stage(a[part])
            for _ in tl.loop(trips):
                tl.map(lambda p, q: p + q, total, total, step)
            tl.copy(out[part], total)

        tiles.run()

    program = twc.lower(running_total(twct.Placeholder(8)), target)
    for row in ROWS[:2]:
        np.testing.assert_array_equal(twc.Runtime().execute(program, row), row * trips)


def test_a_sum_onto_a_new_accumulator_starts_at_zero():
    @twc.custom_op("gram", shape=lambda a: ((4, 4), a.dtype))
    def gram(out, a):
        total, rows = tl.accumulator((4, 4), a.dtype), tl.stage(a)
        tl.matmul(total, rows, rows.T, accumulate=True)
        tl.copy(out, total)

    program = twc.lower(gram(twct.Placeholder(4, 8)), "npu16")
    for rows in (ROWS, -ROWS):
        np.testing.assert_array_equal(twc.Runtime().execute(program, rows), ROWS @ ROWS.T)


def test_a_kernel_that_writes_all_it_reads_gets_no_fill():
    @twc.custom_op("column_sums", shape=lambda a: (a.shape[1:], a.dtype))
    def column_sums(out, a):
        total = tl.stage(a[0])
        for i in tl.loop(1, 4):
            tl.map(lambda p, q: p + q, total, total, tl.stage(a[i]))
        tl.copy(out, total)

    assert "tile.fill" not in twc.ir(column_sums(twct.Placeholder(4, 8)), "npu16", level="tile").text()


READS_BEFORE_WRITING = """
func.func @main(%x: !tile.buffer<8xf32>, %y: !tile.buffer<8xf32>, %z: !tile.buffer<8xf32>)
    attributes {twc.signature = SIGNATURE} {
  %kept = tile.alloc() : !tile.buffer<8xf32>
  tile.copy(%y, %kept)
  tile.copy(%kept, %x)
  func.return
}
"""


@everywhere
@pytest.mark.parametrize("engine", ["native", "reference"])
def test_ir_that_reads_before_writing_sees_no_earlier_run(engine, target, tmp_path):
    specs = [f'TensorSpec("{name}", [8], f32)' for name in "xyz"]
    signature = f"#twc.literal<Signature(inputs = [{specs[0]}], outputs = [{specs[1]}, {specs[2]}])>"
    (tmp_path / "a.mlir").write_text(READS_BEFORE_WRITING.replace("SIGNATURE", signature))
    twc.lower(tmp_path / "a.mlir", target).save(tmp_path / "a.twx")
    program = twc.load(tmp_path / "a.twx")
    for row in ROWS:
        assert not np.any(twc.Runtime(engine).execute(program, row, out=(row.copy(), row.copy())))


@pytest.fixture
def flush():
    yield torch.set_flush_denormal
    torch.set_flush_denormal(False)


@everywhere
@pytest.mark.parametrize("modes", [(True, False), (False, True)])
def test_subnormals_stay_whatever_the_callers_mode(flush, modes, target):
    data = np.full(1 << 18, 1e-38, np.float32)
    expected = (data * np.float32(0.01)).view(np.int32)
    program = twc.lower(twct.Placeholder(1 << 18) * 0.01, twc.Target.load(target).replace({"cores": 2}))
    for mode in modes:
        flush(mode)
        for threads in (1, 2):
            result = twc.Runtime(threads=threads).execute(program, data)
            np.testing.assert_array_equal(result.view(np.int32), expected)
        assert (data[0] * np.float32(0.01) == 0) == mode, "the caller's mode is put back"


@everywhere
@pytest.mark.parametrize("engine", ["native", "reference"])
def test_subnormal_constants_stay_while_compiling(flush, engine, target):
    x, tiny = twct.Placeholder(4), twct.constant(np.float32(1e-38))
    result = x * (tiny * np.float32(0.01))
    expected = (np.float32(1e-38) * np.float32(0.01)).view(np.int32)
    flush(True)
    given = twc.Runtime(engine).execute(twc.lower(result, target), np.ones(4, np.float32))
    assert (given.view(np.int32) == expected).all()
