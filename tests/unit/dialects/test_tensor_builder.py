"""Tensor Lang's types, names, constants and refusals."""

import re

import numpy as np
import pytest
from tensor_checks import AT_TENSOR_LEVEL, COMPILED, assert_same

import twc
import twc.scalar as sl
import twc.tensor as twct
from twc.dialects.core.locations import node_location, sources
from twc.dialects.core.module import SIGNATURE, entry_function
from twc.dialects.tensor import builder

A, B, IMAGE = twct.Placeholder(3, 4), twct.Placeholder(5, 6), twct.Placeholder(1, 3, 8, 8, axes="bcyx")
BYTES, FLAG = twct.Placeholder(3, dtype="int8"), twct.Placeholder(dtype=bool)


def leak_from_a_loop():
    inside = []
    total = twct.For(2, A, lambda i, x: inside.append(x) or x + 1)
    return builder.build_module(total + inside[0])


def nest(depth):
    x = A
    for _ in range(depth):
        x = twct.If(FLAG, x, A)
    return builder.build_module(x)


REFUSALS = [
    (lambda: A + B, "add: shapes (3, 4) and (5, 6) do not broadcast"),
    (lambda: A @ B, "cannot multiply shapes (3, 4) and (5, 6)"),
    (lambda: twct.concatenate([A, B]), "cannot join shapes (3, 4) and (5, 6)"),
    (lambda: twct.stack([A, B]), "cannot stack shapes (3, 4) and (5, 6)"),
    (lambda: A.reshape(5, -1), "cannot reshape (3, 4) to (5, -1)"),
    (lambda: twct.conv(IMAGE, twct.ones(2, 4, 3, 3)), "shape (1, 3, 8, 8) with weights (2, 4, 3, 3)"),
    (lambda: twct.max_pool(IMAGE, 9), "a window of (9, 9) does not fit in the shape (1, 3, 8, 8)"),
    (lambda: twct.max_pool(IMAGE, 2, 0), "must be positive"),
    (
        lambda: twct.conv(IMAGE, twct.ones(2, 3, 3, 3), A),
        "shape (3, 4) does not give one value for each channel",
    ),
    (lambda: twct.einsum("ij,jk", A, B), "shapes (3, 4) and (5, 6) do not suit"),
    (lambda: twct.einsum("ij->k", A), "must appear once, and in an operand"),
    (lambda: twct.pad(A, 1, "mirror"), "the mode is constant, edge"),
    (lambda: twct.pad(A, 1, np.ones(3)), "the mode is constant, edge, reflect"),
    (lambda: A.sum(0, keepdims=np.ones(3)), "expected True or False, not array"),
    (lambda: twct.max_pool(IMAGE, 2, ceil_mode="no"), "expected True or False, not 'no'"),
    (lambda: twct.For(2, (A, A), lambda i, x: x), "the body must be a function of 3 arguments"),
    (lambda: float(A.sum()), "has no values until"),
    (lambda: int(twct.ones(2)), "is not a single number"),
    (lambda: A.sum(2), "axis 2 is outside the shape (3, 4)"),
    (lambda: A.sum((0, -2)), "repeats an axis"),
    (lambda: A.sum(0.5), "expected an integer, not 0.5"),
    (lambda: IMAGE.sum("z"), "has no axis 'z'"),
    (lambda: A[3], "index 3 is outside an axis of size 3"),
    (lambda: A[0, 0, 0], "too many indices"),
    (lambda: A[A], "indices must be integers"),
    (lambda: A[A.any()], "a mask must have axes"),
    (lambda: A[:0].argmax(0), "the empty axis 0"),
    (lambda: A.__setitem__(0, 1), "x.at[index].set"),
    (lambda: A & A, "and is not defined on f32"),
    (lambda: A + "one", "expected a tensor, an array or a number, not str"),
    (lambda: BYTES + 300, "300 out of bounds for int8"),
    (lambda: bool(FLAG), "branch on it with If"),
    (lambda: A.numpy(), "has no values until its program runs"),
    (lambda: twct.If(A > 0, A, A), "use where"),
    (lambda: twct.If(FLAG, A, B), "one branch gives float32[3, 4] and the other float32[5, 6]"),
    (lambda: twct.For(2, A, lambda i, x: x.T), "takes float32[3, 4] but gives float32[4, 3]"),
    (leak_from_a_loop, "used outside it"),
    (lambda: nest(33), "nest at most 32 deep"),
    (lambda: twct.Placeholder(2, dtype="complex64"), "is not an element type"),
    (lambda: twct.Placeholder(2, -1), "has a negative size"),
    (lambda: twct.Placeholder(2, 2, axes="xx"), "a different letter for each axis"),
    (lambda: twct.Placeholder(*[1] * 17), "at most 16 axes"),
    (lambda: twct.ones(2**21, 1) * twct.ones(2**21), "beyond the limit of 2**40 elements"),
    (lambda: twct.arange(2**40), "the limit is 134,217,728"),
    (lambda: builder.build_module(A + 1, inputs=[B]), "which inputs= lacks"),
    (lambda: builder.build_module(A, inputs=[A, A]), "lists a placeholder twice"),
    (lambda: builder.build_module(A, inputs=[A + 1]), "a list of placeholders"),
    (lambda: builder.build_module([twct.Placeholder(name="x"), twct.Placeholder(name="x")]), "named 'x'"),
]


@pytest.mark.parametrize(("mistake", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_name_the_cause_and_the_line(mistake, message):
    with pytest.raises(twc.Error, match=rf"^{re.escape(__file__)}:\d+: .*{re.escape(message)}"):
        mistake()


def test_the_line_is_the_one_with_the_mistake():
    with pytest.raises(twc.Error) as caught:
        twct.attention(A, B, B)
    assert str(caught.value).startswith(f"{__file__}:{caught.tb.tb_lineno}: ")


@pytest.mark.parametrize(
    ("result", "dtype"),
    [
        (BYTES + 1, "int8"),
        (BYTES * 0.5, "float32"),
        (BYTES / BYTES, "float32"),
        (BYTES @ BYTES, "int32"),
        (BYTES.sum(), "int32"),
        (BYTES.max(), "int8"),
        (BYTES + np.ones(3, "uint8"), "int16"),
        (np.ones(3, "int64") + BYTES.astype("float16"), "float16"),
        (A.astype(twct.bfloat16) + A.astype("float16"), "float32"),
        (A / np.sqrt(2), "float32"),
        (A + np.ones(4), "float64"),
        (FLAG + 1, "int64"),
        (twct.Softmax(BYTES), "float32"),
        (twct.Relu(BYTES), "int8"),
    ],
)
def test_result_types(result, dtype):
    assert result.dtype == dtype


def test_letters_follow_their_axes():
    moved = twct.Relu(IMAGE * 2).transpose("byxc")
    assert (moved.axes, moved.shape) == ("byxc", (1, 8, 8, 3))
    assert repr(twct.avg_pool(moved, 2)[0].max("yx")) == "<reduce: float32[3] c>"
    assert twct.concatenate([moved, moved], "x").shape == (1, 8, 16, 3)
    assert (A.named("tf") @ A.named("sf").T).axes == "ts"


def test_inputs_follow_creation_unless_listed():
    def names(*arguments):
        signature = SIGNATURE.get(entry_function(builder.build_module(*arguments)))
        return [(spec.name, spec.shape) for spec in signature.inputs]

    first, second = twct.Placeholder(1), twct.Placeholder(2, name="input0")
    assert names(second - first) == [("input0_", (1,)), ("input0", (2,))]
    assert names(second, [second, A]) == [("input0", (2,)), ("input1", (3, 4))]


def test_a_constant_is_a_snapshot():
    array = np.ones(3)
    tensor = twct.constant(array)
    array[:] = 2
    assert_same(tensor.numpy(), np.ones(3))


def test_a_constant_of_one_element_is_a_number():
    assert (int(twct.arange(5).sum()), float(twct.ones(1, 1) / 4)) == (10, 0.25)


def test_a_type_error_inside_a_body_is_the_users_own():
    with pytest.raises(TypeError, match="has no len"):
        twct.For(2, A, lambda i, x: len(5))


def test_constants_are_evaluated_once_on_demand():
    doubled = twct.For(3, twct.arange(3), lambda i, x: twct.If(i == 1, x, x * 2))
    assert doubled.is_constant and not (doubled + BYTES).is_constant
    assert doubled.numpy().tolist() == [0, 4, 8]
    assert doubled.numpy().base is doubled.numpy().base


def test_an_importer_names_its_nodes():
    with builder.at(node_location("layer.1")):
        result = A + A
        with pytest.raises(twc.Error, match=r"^layer\.1: add"):
            A + B
    assert sources(entry_function(builder.build_module(result)).body.block.first_op.location) == ["layer.1"]


def test_what_is_built_before_a_loop_stays_outside_it():
    outside = twct.exp(A)
    block = entry_function(builder.build_module(twct.For(2, A, lambda i, x: x * outside))).body.block
    assert [op.name for op in block.ops] == ["tensor.exp", "tensor.constant", "tensor.for", "func.return"]


@pytest.mark.parametrize("way", [*AT_TENSOR_LEVEL, "host"])
def test_a_scalar_function_is_mapped_lazily(way):
    def safe_ratio(a, b):
        return sl.If(b != 0, a // b, -1)

    arrays = [np.array([[7], [-7]], "int32"), np.array([2, 0], "int32")]
    results = (AT_TENSOR_LEVEL | COMPILED)[way](lambda a, b: twct.map(safe_ratio, a, b), arrays)
    assert_same(results, np.array([[3, -1], [-4, -1]], "int32"))


def test_random_data():
    assert twct.random(30, 40).dtype == np.int8 and twct.random(30, 40).min() < -100
    assert np.array_equal(twct.random(5, dtype="float16", seed=1), twct.random((5,), dtype="float16", seed=1))
