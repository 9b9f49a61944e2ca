"""One program for every size in a range, as its users meet it."""

import json

import numpy as np
import pytest
from encoder import encoder, sentences

import twc
import twc.tensor as tl

ROWS, COLUMNS = tl.Dim("rows", 40), tl.Dim("columns", 9, 0)
RUNTIME = twc.Runtime(threads=2)


def numbers(*shape):
    return np.random.default_rng(0).integers(-5, 6, shape).astype(np.float32)


def gram():
    a, b = tl.Placeholder(ROWS, COLUMNS, name="a"), tl.Placeholder(ROWS, 2 * COLUMNS, name="b")
    return a.T @ b


@pytest.fixture(scope="module")
def program():
    return twc.lower(gram())


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((41, 2), (41, 4), "the dimension 'rows' is from 1 to 40, which does not suit the input 'a'"),
        ((0, 2), (0, 4), "the dimension 'rows' is from 1 to 40"),
        ((5, 2), (6, 4), "disagree on the dimension 'rows': it is 5 by 'a', and 6 in axis 0 of 'b'"),
        ((5, 2), (5, 5), r"disagree on the dimension '2 \* columns': it is 4"),
        ((5,), (5, 4), r"the input 'a' must have the shape \(rows, columns\), not \(5,\)"),
    ],
)
def test_a_wrong_size_names_its_dimension(program, a, b, message):
    with pytest.raises(twc.Error, match=message):
        RUNTIME.execute(program, numbers(*a), numbers(*b))


def test_a_file_keeps_the_ranges_and_the_work_that_follows_them(program, tmp_path):
    program.save(tmp_path / "gram.twx", native=False)
    loaded, a, b = twc.load(tmp_path / "gram.twx"), numbers(7, 3), numbers(7, 6)
    assert (loaded.dims, loaded.outputs[0].shape) == ((ROWS, COLUMNS), (COLUMNS, 2 * COLUMNS))
    profile = RUNTIME.profile(loaded, a, b)
    assert profile.macs == 7 * 3 * 6
    np.testing.assert_array_equal(profile.outputs, a.T @ b)


def test_ir_from_text_runs_in_buffers_of_its_bounds():
    """Its accesses are proven against the bounds alone, and this one reads all of its input's."""
    text = str(twc.ir(tl.Placeholder(ROWS).sum()[None], level="tile"))
    greedy = twc.lower(twc.parse(text.replace("scalar.minimum", "scalar.maximum", 1)))
    around, out = np.ones(40, np.float32), np.empty(1, np.float32)
    assert str(greedy) != str(twc.lower(twc.parse(text)))
    assert RUNTIME.execute(greedy, around[:3], out=out) is out
    assert out.item() == 3


def test_out_has_the_real_size(program):
    a, b, out = numbers(4, 2), numbers(4, 4), np.empty((2, 4), np.float32)
    assert RUNTIME.execute(program, a, b, out=out) is out
    np.testing.assert_array_equal(out, a.T @ b)
    with pytest.raises(twc.Error, match=r"must have the shape \(2, 4\)"):
        RUNTIME.execute(program, a, b, out=np.empty((9, 18), np.float32))


def test_a_size_from_data_is_checked_and_comes_back(tmp_path):
    x, count = tl.Placeholder(8, 2), tl.Placeholder(dtype=tl.int32)
    program, values = twc.lower(x[: tl.bounded(count, 8, name="kept")].T, "npu16"), numbers(8, 2)
    np.testing.assert_array_equal(RUNTIME.execute(program, values, 3), values[:3].T, strict=True)
    with pytest.raises(twc.Error, match="the dimension 'kept' is outside its range of 0 to 8"):
        RUNTIME.execute(program, values, 9)
    with pytest.raises(twc.Error, match="'kept' depends on data"):
        RUNTIME.execute(program, values, 3, out=np.empty((2, 3), np.float32))
    twc.write_vectors(program, tmp_path, values, 3)
    listed = json.loads((tmp_path / "map.json").read_text())
    assert (listed["sizes"], listed["outputs"][0]["shape"]) == ({"kept": 3}, [2, 3])


def test_what_the_formulas_leave_open_is_checked_by_the_run():
    x, y, index = tl.Placeholder(ROWS), tl.Placeholder(COLUMNS), tl.Placeholder(dtype=tl.int64)
    program = twc.lower(x + y + x[index])
    assert RUNTIME.execute(program, [1], [1, 2], -1).tolist() == [3, 4]
    with pytest.raises(twc.Error, match="the size columns must be 1 or"):
        RUNTIME.execute(program, numbers(3), numbers(2), 0)
    with pytest.raises(twc.Error, match="an index is outside an axis of size rows"):
        RUNTIME.execute(program, numbers(3), numbers(3), 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: x + tl.Placeholder(tl.Dim("rows", 41))[0], "the dimension 'rows' has two ranges"),
        (
            lambda x: tl.arange(COLUMNS),
            "needs the dimension 'columns', which none of the program's inputs has",
        ),
        (lambda x: tl.Placeholder(ROWS + COLUMNS), "no input's shape tells the size of the dimension"),
        (lambda x: list(x), "the length rows is known only at run time"),
        (lambda x: tl.conv(tl.zeros(1, 1, 50), x[None, None]), "the size rows is known only at run time"),
        (lambda x: x.astype(tl.int8) * (4 * ROWS), "which int8 cannot hold"),
    ],
)
def test_what_cannot_follow_a_size_is_refused_by_name(build, message):
    with pytest.raises(twc.Error, match=message):
        twc.lower(build(tl.Placeholder(ROWS)))


def test_a_long_sum_keeps_its_digits():
    x = tl.Placeholder(tl.Dim("terms", 1 << 20), 8)
    total = RUNTIME.execute(twc.lower(x.sum(0)), np.full((1_000_001, 8), 0.1, np.float32))
    np.testing.assert_allclose(total, 100_000.1, rtol=5e-5)


@pytest.mark.long
def test_an_encoder_on_npu16_works_in_proportion_with_every_access_proven():
    def lowered(batch, tokens):
        result, inputs = encoder(batch, tokens)
        return twc.lower(result, "npu16", inputs=inputs)

    program = lowered(tl.Dim("batch", 8), tl.Dim("tokens", 512))
    assert "Check " not in str(program)
    ours, static = (RUNTIME.profile(x, *sentences(1, 5)) for x in (program, lowered(1, 5)))
    np.testing.assert_allclose(ours.outputs, static.outputs, atol=1e-4)
    assert ours.macs == static.macs
    assert ours.bound_cycles == pytest.approx(static.bound_cycles, rel=0.01)
    assert ours.cycles <= 1.25 * static.cycles


@pytest.mark.parametrize("layer", [tl.softmax, lambda x: x.mean(1), lambda x: x.T @ x / 100])
def test_a_machine_without_floats_follows_a_length_that_varies(layer):
    def model(x):
        return tl.quantize(layer(tl.dequantize(x, 0.05, np.int8(3))), 0.02)

    x = tl.random(2, 7, seed=0)
    program = twc.lower(model(tl.Placeholder(2, ROWS, dtype=tl.int8)), "micro256")
    np.testing.assert_allclose(RUNTIME.execute(program, x), model(tl.constant(x)).numpy().astype(int), atol=1)
