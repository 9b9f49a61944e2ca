"""Models whose sizes have ranges or depend on data, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import by_onnx_runtime, parse
from tensor_checks import as_tuple, interpret

import twc
import twc.tensor as twct
from twc.dialects.core.entry import signature_of
from twc.dialects.core.module import entry_function
from twc.frontends.onnx.importer import import_model

N = twct.Dim("n", 9)


def real(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def assert_agrees(results, model, inputs):
    for result, expected in zip(as_tuple(results), by_onnx_runtime(model, inputs), strict=True):
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5, strict=True)


def outputs_of(module):
    return [spec.shape for spec in signature_of(entry_function(module)).outputs]


def on_rows(body):
    """A graph on x of n rows, with its shape in s, n itself, and some constants."""
    return parse(f"""g (float[n, 6] x) => (y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] first = {{0}}, int64[1] rest = {{-1}},
         float half = {{0.5}}, float three = {{3}}, int64[1] last = {{9223372036854775807}}, bool yes = {{1}}>
        {{ s = Shape(x)  n = Gather(s, zero)  rows = Unsqueeze(n, first)  {body} }}""")


SHAPE_ARITHMETIC = {
    "t = Concat<axis = 0>(rest, rows)  y = Reshape(x, t)": (6, N),
    "k = Mod(rows, two)  u = Add(k, one)  t = Concat<axis = 0>(u, rows)  y = Expand(half, t)": (N % 2 + 1, N),
    "t = ReduceProd(s)  y = Reshape(x, t)": (6 * N,),
    "t = Concat<axis = 0>(rows, rest, rows)  m = Equal(t, rest)  u = Where(m, one, t)  y = Expand(half, u)": (
        N,
        1,
        N,
    ),
    "k = Mul(n, two)  y = Range(n, k, one)": (N,),
    "k = Neg(one)  y = Range(n, zero, k)": (N,),
    "k = Cast<to = 1>(n)  y = Range(k, k, three)": (0,),
    "t = Concat<axis = 0>(rows, rows)  m = ConstantOfShape<value = float[1] {1}>(t)  y = Trilu(m)": (N, N),
    "k = Cast<to = 1>(n)  r = Sqrt(k)  y = Div(x, r)": (N, 6),
    "k = Cast<to = 1>(s)  h = Mul(k, half)  c = Ceil(h)  t = Cast<to = 7>(c)  y = Expand(half, t)": (
        -(-N // 2),
        3,
    ),
    "k = Cast<to = 1>(s)  h = Div(k, three)  t = Cast<to = 7>(h)  y = Expand(half, t)": (N // 3, 2),
    "k = Div(rows, two)  y = Slice(x, k, last, first)": (N - N // 2, 6),
    "k = Sub(rows, one)  y = Slice(x, k, rows, first)": (1, 6),
    "k = Sub(two, s)  h = Div(k, two)  t = Abs(h)  y = Tile(x, t)": None,
    "m = ConstantOfShape<value = int64[1] {1}>(rows)  y = NonZero(m)": (1, N),
    """m = Less(n, two)  y = If(m) <then_branch = a () => (p) { p = Neg(x) },
        else_branch = b () => (q) { q = Concat<axis = 0>(x, x) }>""": None,
    """y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, r) {
        d = Identity(c)  r = Gather(x, i) }>""": (N, 6),
    """y = Loop(n, yes, half) <body = b (int64 i, bool c, float t) => (bool d, float u) {
        d = Identity(c)  r = Gather(x, i)  m = Greater(r, t)  k = Compress(r, m)
        h = ReduceSum<keepdims = 0>(k)  u = Sub(h, t) }>""": (),
}


@pytest.mark.parametrize(("body", "shape"), SHAPE_ARITHMETIC.items())
def test_arithmetic_on_shapes_is_followed(body, shape):
    module = import_model(model := on_rows(body), {"n": range(1, 10)})
    assert shape is None or outputs_of(module) == [shape]
    for rows in (1, 2, 5, 9):
        assert_agrees(interpret(module, [real(rows, 6)]), model, {"x": real(rows, 6)})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Squeeze(x)", r"'Squeeze_3' \(Squeeze\): .* whether the size n is 1"),
        (
            "k = Cast<to = 1>(s)  r = Sqrt(k)  t = Cast<to = 7>(r)  y = Expand(half, t)",
            "follows the dimension 'n'",
        ),
        ("y = Concat<axis = 0>(x, x)  k = ReduceSum(x, rows)", r"\(ReduceSum\): .*the size n is known only"),
        (
            """m = Less(n, two)  y = If(m) <then_branch = a () => (p) { p = Squeeze(x, first) },
                else_branch = b () => (q) { q = Identity(x) }>""",
            r"\(If\): 'cond' depends on the dimension 'n'",
        ),
    ],
)
def test_what_cannot_follow_a_range_is_refused_by_node_and_dimension(body, message):
    with pytest.raises(twc.UnsupportedError, match=message):
        import_model(on_rows(body), {"n": range(1, 10)})


JOINED = parse("""g (float[past, 2] a, float[new, 2] b, float[total, 2] c) => (y) {
    t = Concat<axis = 0>(a, b)  y = Add(t, c) }""")
PAST, NEW = twct.Dim("past", 7, 0), twct.Dim("new", 4)


@pytest.mark.parametrize(
    "shapes",
    [
        {"total": "past + new", "past": range(8), "new": range(1, 5)},
        {"a": (range(8), 2), "b": (range(1, 5), 2), "c": ("past + new", 2)},
        {"past": PAST, "new": range(1, 5), "total": PAST + NEW, "b": (3, 2)},
    ],
)
def test_ways_to_give_ranges(shapes):
    assert outputs_of(import_model(JOINED, shapes)) == [(PAST + NEW, 2)]


def test_a_name_that_is_a_formula_follows_it():
    model = parse("g (float[past] a, float[total] b) => (y) { y = Concat<axis = 0>(a, b) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    assert outputs_of(import_model(model, {"past": range(8)})) == [(2 * PAST + 1,)]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"n": range(3, 3)}, "at least one size"),
        ({"n": range(2, 9, 2)}, "a step of 1"),
        ({"n": range(-1, 9)}, "from 0 up"),
        ({"n": range(1, 2**70)}, r"within 0 to 2\*\*40"),
        ({"n": "n + 1"}, "not a formula"),
        ({"n": range(1, 4), "x": (5, 6)}, "does not fit"),
        ({"x": (1, range(1, 9))}, "does not fit"),
    ],
)
def test_wrong_ranges(shapes, message):
    with pytest.raises(twc.Error, match=message):
        import_model(on_rows("y = Neg(x)"), shapes)


def test_the_cache_tells_ranges_apart(tmp_path, no_users_code):
    onnx.save(parse("g (float[a, b] x) => (y) { y = Neg(x) }"), path := tmp_path / "m.onnx")
    given = [(2, 3), (range(2, 4), 3), (range(2, 5), 3), (twct.Dim("k", 3, 2), 3), (range(2, 4), 3)]
    found = [twc.lower(path, shapes={"x": shape}).inputs[0].shape[0] for shape in given]
    assert found == [2, twct.Dim("a", 3, 2), twct.Dim("a", 4, 2), twct.Dim("k", 3, 2), twct.Dim("a", 3, 2)]


# As Optimum merges decoders: the cached branch gives an empty stand-in for what only the first step computes.
MERGED = parse("""g (float[batch, new, 4] x, float[batch, past, 4] past, bool[1] use_cache_branch)
    => (y, present, once) <float[4, 4] w = {1, 0, 2, 0, 0, 1, 0, -1, 1, 1, 0, 0, 0, -2, 0, 1}> {
    y, present, once = If(use_cache_branch) <
        then_branch = cached () => (float[] a, float[] keys, float[] none) {
            k = MatMul(x, w)  keys = Concat<axis = 1>(past, k)  t = Transpose<perm = [0, 2, 1]>(keys)
            s = MatMul(x, t)  p = Softmax(s)  a = MatMul(p, keys)  none = Constant<value = float[0, 1, 4] {}>() },
        else_branch = first () => (float[] b, float[] own, float[] negated) {
            own = MatMul(x, w)  u = Transpose<perm = [0, 2, 1]>(own)
            r = MatMul(x, u)  q = Softmax(r)  b = MatMul(q, own)  negated = Neg(x) }> }""")


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_a_merged_decoder_is_one_program(target):
    program = twc.lower(MERGED, target, shapes={"batch": range(1, 3), "new": range(1, 5), "past": range(9)})
    past = real(2, 0, 4)
    for step, new in enumerate((3, 1, 2)):
        inputs = {"x": real(2, new, 4), "past": past, "use_cache_branch": np.array([step > 0])}
        _, past, _ = results = twc.Runtime().execute(program, inputs)
        assert_agrees(results, MERGED, inputs)
    assert past.shape == (2, 6, 4)


def test_a_merged_decoder_keeps_its_cache_as_state():
    shapes = {"batch": 1, "new": range(1, 5), "past": range(9)}
    session = twc.Runtime().session(twc.lower(MERGED, shapes=shapes, state={"past": "present"}))
    past = real(1, 0, 4)
    for step, new in enumerate((3, 1, 2, 2, 1)):
        inputs = {"x": real(1, new, 4), "use_cache_branch": np.array([step % 4 > 0])}
        y, past, _ = by_onnx_runtime(MERGED, inputs | {"past": past})
        np.testing.assert_allclose(session.execute(inputs)[0], y, atol=1e-5)


def test_branches_of_fixed_sizes_that_differ():
    module = import_model(MERGED, {"batch": 1, "new": 2, "past": 3})
    for flag in (False, True):
        inputs = {"x": real(1, 2, 4), "past": real(1, 3, 4), "use_cache_branch": np.array([flag])}
        assert_agrees(interpret(module, list(inputs.values())), MERGED, inputs)


def test_a_loop_cannot_stack_selections():
    model = on_rows("""y = Loop(two, yes) <body = b (int64 i, bool c) => (bool d, k) {
        d = Identity(c)  r = Gather(x, i)  k = NonZero(r) }>""")
    with pytest.raises(twc.UnsupportedError, match="sizes depend on each iteration's data"):
        import_model(model, {"n": 2})


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_masks_as_indices(target):
    x = twct.Placeholder(N, 5)
    picked = (x[x > 0], x[x[:, 0] > 0, 1:], x.at[x < 0].set(x[x < 0] * 2), twct.stack(twct.nonzero(x > 1)))
    program = twc.lower(picked, target)
    for a in (real(9, 5), real(4, 5), -np.ones((1, 5), np.float32)):
        wanted = a[a > 0], a[a[:, 0] > 0, 1:], np.where(a < 0, a * 2, a), np.stack(np.nonzero(a > 1))
        for result, expected in zip(twc.Runtime().execute(program, a), wanted, strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
