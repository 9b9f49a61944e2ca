"""Tile Lang's schedules: what they compute on a CPU and on an accelerator, and what they refuse."""

import numpy as np
import pytest

import twc
import twc.scalar as sl
import twc.tensor as twct
import twc.tile as tl

X = np.arange(13 * 21, dtype=np.float32).reshape(13, 21) - 100
MACHINES = {"simd8": twc.Target.load("simd8"), "npu16": twc.Target.load("npu16").replace({"cores": 2})}
on_each_machine = pytest.mark.parametrize("target", MACHINES.values(), ids=MACHINES)


def run(kernel, *arrays, target="simd8", shape=None, engine="native"):
    op = twc.custom_op("under test", shape=lambda x, *_: shape or x)(kernel)
    result = op(*(twct.Placeholder(*array.shape, dtype=array.dtype) for array in arrays))
    return twc.Runtime(engine, threads=2).execute(twc.lower(result, target), *arrays)


@on_each_machine
@pytest.mark.parametrize("edges", ["peel", "mask", "pad"])
def test_ragged_edges(target, edges):
    def kernel(out, x):
        @tl.schedule(x.shape, (4, 8), order=(1, 0), parallel=True, edges=edges)
        def tiles(rows, columns):
            local = tl.stage(x[rows, columns])
            tl.map(lambda a, b: a * 2 + b, local, local, tl.stage(x[0, columns]))
            tl.copy(out[rows, columns], local)

        tiles.run()

    for engine in ("native", "reference"):
        np.testing.assert_array_equal(run(kernel, X, target=target, engine=engine), X * 2 + X[0])


@on_each_machine
@pytest.mark.parametrize("edges", ["peel", "mask", "pad"])
def test_a_sequential_axis_reduces_inside_a_parallel_one(target, edges):
    def kernel(out, x):
        tl.fill(out, -np.inf)

        @tl.schedule(x.shape, (5, 8), parallel=[0], edges=edges)
        def tiles(rows, columns):
            best = tl.stage(out[rows])
            tl.reduce("maximum", best[:, None], tl.stage(x[rows, columns], padding=-np.inf), accumulate=True)
            tl.copy(out[rows], best)

        tiles.run()

    np.testing.assert_array_equal(run(kernel, X, target=target, shape=((13,), "float32")), X.max(1))


@on_each_machine
@pytest.mark.parametrize("edges", ["peel", "mask", "pad"])
def test_product_over_ragged_tiles(target, edges):
    def kernel(out, a, b):
        @tl.schedule(out.shape, (8, 8), parallel=True, edges=edges)
        def tiles(rows, columns):
            sums = tl.accumulator((rows, columns), "float32")

            @tl.schedule([a.shape[1]], [16], edges=edges)
            def steps(depth):
                tl.matmul(sums, tl.stage(a[rows, depth]), tl.stage(b[depth, columns]), depth.number > 0)

            steps.run()
            tl.copy(out[rows, columns], sums)

        tiles.run()

    np.testing.assert_array_equal(
        run(kernel, X, X.T.copy(), target=target, shape=((13, 13), "float32")), X @ X.T
    )


def doubled_then_shifted(shift, **options):
    def kernel(out, x):
        doubled = tl.alloc((x.shape[0] + 4, x.shape[1]), x.dtype, "main")
        tl.fill(doubled, 0)
        loops = tl.schedule(x.shape[:1], [4], **options)
        first = loops(lambda rows: tl.map(lambda a: a * 2, doubled[rows + 2], x[rows]))
        second = loops(lambda rows: tl.copy(out[rows], doubled[rows + 2 + shift]))
        first.fuse(second).run()

    return kernel


def test_fused_schedules_share_their_loops():
    np.testing.assert_array_equal(run(doubled_then_shifted(0, parallel=True), X), X * 2)
    np.testing.assert_array_equal(run(doubled_then_shifted(-1), X), np.vstack([0 * X[:1], X[:-1] * 2]))


@on_each_machine
def test_indices_from_data_and_tables(target):
    def kernel(out, x, order):
        signs = tl.constant([1, -1] * 7, "float32")
        for row in tl.loop(x.shape[0]):
            tl.map(lambda a, sign: a * sign, out[row], x[tl.load(order[row])], signs[row])

    order = np.arange(13, dtype=np.int32)[::-1]
    np.testing.assert_array_equal(run(kernel, X, order, target=target), X[::-1] * ([[1], [-1]] * 7)[:13])


@on_each_machine
@pytest.mark.parametrize(
    "pick", [lambda i: (i - 7) // 3 + 3 + (i - 7) % 3, lambda i: i // -3 + 4 + 3 * i % (i + 1) // 2]
)
def test_indices_divide_as_in_python(target, pick):
    def kernel(out, x):
        for row in tl.loop(x.shape[0]):
            tl.copy(out[row], x[pick(row)])

    np.testing.assert_array_equal(run(kernel, X, target=target), X[pick(np.arange(13))])


@on_each_machine
@pytest.mark.parametrize("size", [5, 200])
def test_a_lookup_is_mapped(target, size):
    table, indices = np.arange(size, dtype=np.float32) // 40 + (np.arange(size) == 3), X.astype(np.int8)
    expected = table[indices.astype(int).clip(0, size - 1)] + 1

    def entry(index):
        return sl.Lookup(table, index) + 1

    mapped = twc.lower(twct.map(entry, twct.Placeholder(*X.shape, dtype="int8")), target)
    np.testing.assert_array_equal(twc.Runtime().execute(mapped, indices), expected)
    found = run(lambda out, x: tl.map(entry, out, x), indices, target=target, shape=(X.shape, table.dtype))
    np.testing.assert_array_equal(found, expected)


def test_shape_and_strides_are_vectors():
    def describe(memory, out, x):
        def store(axis, memory):
            return axis + 1, out.store(
                out.store(memory, (0, axis), x.shape[axis]), (1, axis), x.strides[axis]
            )

        return sl.For((0, memory), lambda axis, _: axis < 2, store)[1]

    found = run(lambda out, x: tl.scalar(describe, out, x.T[2:]), X, shape=((2, 2), "int64"))
    np.testing.assert_array_equal(found, [[19, 13], [1, 21]])


def test_a_bad_index_stops_the_run():
    def kernel(out, x):
        tl.scalar(
            lambda memory, out, x: out.store(
                memory, (), x.load(memory, (0, x.load(memory, (0, 0)).astype("int32")))
            ),
            out,
            x,
        )

    with pytest.raises(twc.Error, match="index"):
        run(kernel, X, shape=((), "float32"))


def rows_of(body, **options):
    return lambda out, x: tl.schedule(x.shape[:1], [4], **options)(lambda rows: body(out, x, rows)).run()


def racing_reader(out, x):
    tl.copy(out, x)
    tl.schedule([12], [4], parallel=True)(lambda rows: tl.map(abs, out[rows + 1], tl.stage(out[rows]))).run()


def staged_outside(out, x):
    local = tl.stage(x)
    tl.schedule(x.shape[:1], [4], parallel=True)(lambda rows: tl.copy(out[rows], local[rows])).run()


REFUSALS = [
    (rows_of(lambda out, x, rows: tl.copy(out[0], x[rows.start]), parallel=True), "writes the same place"),
    (racing_reader, "the loop cannot be parallel"),
    (doubled_then_shifted(1), "the schedules cannot be fused"),
    (
        rows_of(lambda out, x, rows: tl.copy(out[rows, 1:], x[rows, 1:])),
        r"never writes element \[0, 0\] of output 0",
    ),
    (rows_of(lambda out, x, rows: tl.map(abs, out[rows], out[rows])), "nothing has written this place yet"),
    (rows_of(lambda out, x, rows: tl.copy(out[rows], x[rows - 1])), "reading input 0: reaches positions -21"),
    (rows_of(lambda out, x, rows: None, after=[[1], [-1]]), "no order of waves"),
    (
        rows_of(lambda out, x, _: rows_of(print, parallel=True)(out, x), parallel=True),
        "cannot run inside another",
    ),
    (lambda out, x: tl.copy(x, out), "cannot write its inputs"),
    (lambda out, x: tl.copy(out, x.T), r"does not fit the shape \(13, 21\)"),
    (lambda out, x: x[13], "elements 13 to 13 are outside"),
    (lambda out, x: tl.matmul(out, x, x), "cannot multiply"),
    (lambda out, x: tl.schedule((4, 4, 4), (2, 2, 2), parallel=[0, 2]), "neighbours in the order"),
    (lambda out, x: tl.schedule((4,), (2,))(print).fuse(tl.schedule((4,), (1,))), "the same loops"),
    (lambda out, x: [bool(i) for i in tl.loop(3)], "known only at run time"),
    (lambda out, x: [0 for i in tl.loop(3) if i < 2], "known only at run time"),
    (lambda out, x: [0 for i in tl.loop(3) if i == 2], "known only at run time"),
    (lambda out, x: x + 1, "a buffer has no operators"),
    (rows_of(lambda out, x, rows: x[2 * rows]), "a span can only be moved"),
    (lambda out, x: [i / 2 for i in tl.loop(3)], "an index has only"),
    (lambda out, x: [i < 1.5 for i in tl.loop(3)], "expected an integer or a loop's index, not float"),
    (lambda out, x: [i * 0.5 for i in tl.loop(3)], "expected an integer or a loop's index, not float"),
    (lambda out, x: [(i < 2) & (i > 0) for i in tl.loop(3)], "do not combine"),
    (lambda out, x: tl.fill(out, None), "None is not a value of type float32"),
    (lambda out, x: tl.map(lambda p, q: p, out, x), "must be a function of 1 argument"),
    (lambda out, x: tl.schedule(x.shape, 4), "tile= takes a list of integers"),
    (lambda out: None, "must be a function of 2 arguments"),
    (lambda out, x: x, "returns nothing"),
    (staged_outside, "each core has its own scratchpad"),
    (lambda out, x: tl.copy(out, tl.alloc((999, 999), "float32")[:13, :21]), "scratchpad.bytes"),
]


@pytest.mark.parametrize(("kernel", "reason"), REFUSALS)
def test_illegal_kernels_are_refused_with_the_reason(kernel, reason):
    with pytest.raises(twc.Error, match=reason) as caught:
        run(kernel, X, target="npu16" if "scratchpad" in reason else "simd8")
    assert "test_tile_lang.py" in str(caught.value)


@on_each_machine
def test_a_pinned_schedule_is_kept(target):
    x, weights = twct.Placeholder(*X.shape), np.ones((21, 50), np.float32)
    program = twc.lower(tl.pin(twct.Relu(x @ weights), tile=(4, 20), order=(1, 0)).sum(0), target)
    profile = twc.Runtime().profile(program, X)
    np.testing.assert_array_equal(profile.outputs, np.maximum(X @ weights, 0).sum(0))
    assert "20x4" in profile.kernels[0]["schedule"]


def test_a_pin_cannot_cut_what_a_kernel_needs_whole():
    x = twct.Placeholder(64, 64)
    with pytest.raises(twc.Error, match="axis 1 cannot be cut"):
        twc.lower(tl.pin(twct.Softmax(x), tile=(4, 8)), "simd8")
    with pytest.raises(twc.Error, match="no schedule to pin"):
        twc.lower(tl.pin(x, tile=(4, 8)), "simd8")


@on_each_machine
def test_a_lone_ragged_tile_is_padded_too(target):
    def kernel(out, x):
        @tl.schedule(x.shape, (16, 32), edges="pad")
        def tiles(rows, columns):
            tl.reduce("add", out, tl.stage(x[rows, columns], padding=1))

        tiles.run()

    assert run(kernel, X, target=target, shape=((), "float32")) == X.sum() + 16 * 32 - X.size


@on_each_machine
def test_a_packed_table_is_read_tile_by_tile(target):
    def kernel(out, x):
        packed = tl.pack(tl.constant(X.T).T, (4, 8))
        for row, column in tl.points(packed.shape[:2], parallel=True):
            tl.copy(out[row, column], tl.stage(packed[row, column]))

    expected = np.pad(X, [(0, 3), (0, 3)]).reshape(4, 4, 3, 8).transpose(0, 2, 1, 3)
    np.testing.assert_array_equal(run(kernel, X, target=target, shape=(expected.shape, "float32")), expected)


def test_an_input_that_is_packed_must_be_a_constant():
    with pytest.raises(twc.Error, match=r"test_tile_lang.py:\d+: tile.pack needs a constant"):
        run(lambda out, x: tl.copy(out, tl.pack(x, x.shape)[0, 0]), X)


@on_each_machine
def test_lookups_gather_and_scatter(target):
    def kernel(out, x, ids):
        tl.fill(out, 0)
        tl.scatter(out.lookup(0, 1), x.lookup(0, 1), ids[:, None], combiner="add")

    ids, expected = np.array([2, -1, 2, 0], np.int32), np.zeros_like(X)
    np.add.at(expected, ids, X[ids])
    np.testing.assert_array_equal(run(kernel, X, ids, target=target), expected)
    with pytest.raises(twc.Error, match="index 13"):
        run(kernel, X, ids + 11, target=target)


@on_each_machine
def test_a_checked_index_from_the_scratchpad_picks_a_row(target):
    def kernel(out, x, ids):
        for i in tl.loop(2, parallel=True):
            row = tl.stage(x[tl.load(tl.stage(ids)[i], size=13)])
            tl.map(
                lambda a, b, c: a + b.astype("float32") * c, row, row, tl.select(i < 1, 5, i), np.float32(2)
            )
            tl.copy(out[i], row)

    result = run(kernel, X, np.array([-2, 4], np.int8), target=target, shape=((2, 21), "float32"))
    np.testing.assert_array_equal(result, X[[-2, 4]] + [[10], [2]])


@on_each_machine
def test_a_product_sums_over_several_axes_of_overlapping_windows(target):
    def kernel(out, x, w):
        image, sums = tl.stage(x), tl.accumulator((8, 4), "float32")
        weights = tl.stage(w)
        tl.matmul(sums, image.strided((8, 2, 3), (1, 21, 1)), weights, prefetch=[weights[..., 0]])
        tl.copy(out, sums)

    w = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    expected = np.tensordot(np.lib.stride_tricks.sliding_window_view(X, (2, 3))[0, :8], w)
    np.testing.assert_array_equal(run(kernel, X, w, target=target, shape=((8, 4), "float32")), expected)


@on_each_machine
def test_a_product_of_a_vector(target):
    def kernel(out, x):
        local, sums = tl.stage(x), tl.accumulator((8,), "float32")
        tl.matmul(sums, local[0, :13], local[:, :8])
        tl.copy(out, sums)

    np.testing.assert_array_equal(
        run(kernel, X, target=target, shape=((8,), "float32")), X[0, :13] @ X[:, :8]
    )


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (
            lambda out, x: tl.copy(out[0], x.lookup(0, 0)),
            "only map, reduce and scatter take a buffer with a lookup",
        ),
        (lambda out, x: x.lookup(2, 0), "has no axis 2"),
        (lambda out, x: tl.map(lambda a: a, out, x.lookup(0, 0)), "a plain integer input"),
        (lambda out, x: tl.pack(x, (4,)), "a positive size for each axis"),
        (lambda out, x: [tl.pack(x[i], (4,)) for i in tl.loop(2)], "known when compiling"),
        (lambda out, x: tl.scatter(out, x, combiner="mean"), "a combiner is one of"),
        (lambda out, x: list(tl.tiles(5, 0)), "a positive size"),
        (lambda out, x: tl.copy(out, x.strided(x.shape, (22, 1))), "reaches positions 0 to 284"),
        (lambda out, x: tl.fill(out.strided((2, 2), (1,)), 0), "one stride"),
        (lambda out, x: [tl.fill(out, 1) for _ in tl.loop(2, parallel=True)].pop(), "cannot be parallel"),
    ],
)
def test_misuse_of_the_schedulers_primitives(kernel, message):
    with pytest.raises(twc.Error, match=message):
        run(kernel, X)
