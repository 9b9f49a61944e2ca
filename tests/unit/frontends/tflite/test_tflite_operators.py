"""Random models of one operator equal TensorFlow Lite Micro. TWC_FUZZ_COUNT sets how many are tried."""

import os

import numpy as np
import pytest
from tflite_cases import CASES, Draw, draw_graphs
from tflite_models import Graph, Op, Tensor, constant, has_floats, run_litert, run_micro, run_uncompiled, save

import twc
from twc.frontends.tflite import operators  # noqa: F401 (it fills the table)
from twc.frontends.tflite.conversion.registry import CONVERTERS

COUNT = int(os.environ.get("TWC_FUZZ_COUNT", 0))
WITH_STATE = {
    "VAR_HANDLE",
    "READ_VARIABLE",
    "ASSIGN_VARIABLE",
    "CALL_ONCE",
    "SVDF",
    "LSTM",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
}
"""test_tflite_state.py has these."""
LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "AVERAGE_POOL_2D", "SOFTMAX")


def assert_same(ours, theirs, what=""):
    ours = ours if isinstance(ours, tuple | list) else [ours]
    for a, b in zip(ours, theirs, strict=True):
        if b.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, err_msg=what, strict=True)
        else:
            np.testing.assert_array_equal(a, b, err_msg=what, strict=True)


def compiled(path, inputs, target="host"):
    program = twc.lower(path, target, cache=False)
    assert target != "micro256" or not has_floats(program)
    return twc.Runtime(threads=1).execute(program, *inputs)


def drawn(tmp_path, kind, dtype, seed):
    graphs = draw_graphs(kind, dtype, seed)
    path, inputs = save(tmp_path / "model.tflite", *graphs), [x.sample for x in graphs[0].inputs]
    return path, inputs, run_micro(path, inputs, len(graphs[0].outputs))


def test_every_operator_has_cases():
    assert {kind for kind, _ in CASES} == set(CONVERTERS) - WITH_STATE


@pytest.mark.parametrize(("kind", "dtype"), CASES)
def test_the_meaning_is_micros(kind, dtype, tmp_path):
    for seed in range(1, 3 + COUNT // 2000):
        path, inputs, expected = drawn(tmp_path, kind, dtype, seed)
        assert_same(run_uncompiled(path, inputs), expected, f"seed {seed}")


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [key for i, key in enumerate(CASES) if COUNT or i % 16 == 0 or (key[0] in LAYERS and key[1] == "int8")],
)
def test_compiled_programs_equal_micro(kind, dtype, tmp_path):
    for seed in range(100, 101 + COUNT // (5000 if kind in LAYERS else 20_000)):
        path, inputs, expected = drawn(tmp_path, kind, dtype, seed)
        is_integer = all(x.dtype.kind != "f" for x in (*inputs, *expected))
        for target in ("host", "micro256") if is_integer else ("host",):
            assert_same(compiled(path, inputs, target), expected, f"seed {seed} on {target}")


@pytest.mark.parametrize(
    "kind", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV", "BATCH_MATMUL"]
)
@pytest.mark.parametrize("seed", range(4 + COUNT // 2500))
def test_float_inputs_with_int8_weights_equal_litert(kind, seed, tmp_path):
    d = Draw(kind, "float32", seed)
    op = CASES[kind, "float32"](d)
    shape, axis = op.inputs[1].shape, 3 * (kind == "DEPTHWISE_CONV_2D")
    if kind == "BATCH_MATMUL":  # LiteRT corrects for zero points only in the first matrix of a batch
        shape, op.inputs[0] = shape[-2:], d.tensor(op.inputs[0].shape[-2:])
        op.outputs = [Tensor(op.outputs[0].shape[-2:])]
    is_per_channel = kind != "BATCH_MATMUL" and (seed % 2 or kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"))
    is_per_channel |= kind == "CONV_2D" and shape[3] != op.inputs[0].shape[3]  # LiteRT's groups need it
    scales = d.random.uniform(1e-3, 2e-3, shape[axis] if is_per_channel else 1)
    op.inputs[1] = constant(d.numbers(shape, "int8").clip(-127), "int8", scales, axis=axis)
    if kind.endswith("CONV_2D"):
        op.inputs[2:] = [constant(d.numbers([shape[axis]]), "float32")]
    elif kind != "TRANSPOSE_CONV":
        op.options["asymmetric_quantize_inputs"] = seed % 4 >= 2
    graph = Graph(op)
    path, inputs = save(tmp_path / "model.tflite", graph), [x.sample for x in graph.inputs]
    assert_same((run_uncompiled if seed else compiled)(path, inputs), run_litert(path, inputs))


def test_floats_between_int8_tensors_become_a_table(tmp_path):
    x, y, floats = (
        Tensor([16, 16], "int8", 0.02, 9),
        Tensor([16, 16], "int8", 0.05, -100),
        [Tensor([16, 16]) for _ in range(4)],
    )
    graph = Graph(
        Op("DEQUANTIZE", [x], floats[0]),
        Op("EXP", floats[:1], floats[1]),
        Op("MUL", [floats[0], constant([0.3], "float32")], floats[2], "Mul"),
        Op("SUB", floats[1:3], floats[3], "Sub"),
        Op("QUANTIZE", floats[3:], y),
    )
    path, inputs = save(tmp_path / "m.tflite", graph), [np.arange(256).astype("int8").reshape(16, 16)]
    assert_same(compiled(path, inputs, "micro256"), run_micro(path, inputs))


# Where Micro is undefined or has no kernel


def test_space_to_batch_pads_with_the_zero_point(tmp_path):
    x, values = Tensor([1, 3, 1], "int8", 0.5, 7), np.array([[[1], [2], [3]]], "int8")
    op = Op("SPACE_TO_BATCH_ND", [x, constant([2]), constant([[1, 0]])], x.like([2, 2, 1]))
    assert run_uncompiled(save(tmp_path / "m.tflite", Graph(op)), [values])[0].ravel().tolist() == [
        7,
        2,
        1,
        3,
    ]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_a_small_quotient_is_the_nearest_step(dtype, tmp_path):
    a, b = Tensor([4], dtype, 1.0), Tensor([4], dtype, 1.0)
    path = save(tmp_path / "m.tflite", Graph(Op("DIV", [a, b], Tensor([4], dtype, 0.125), "Div")))
    inputs = [np.array([0, 1, -1, 100], dtype), np.array([127, 127, 3, -9], dtype)]
    assert run_uncompiled(path, inputs)[0].tolist() == [0, 0, -3, -89]


@pytest.mark.parametrize(("length", "out", "expected"), [(600, "int8", -128), (8192, "int16", 8 - 2**15)])
def test_softmax_of_a_long_flat_row(length, out, expected, tmp_path):
    x, bits = Tensor([1, length], "int8", 0.1), 8 * np.dtype(out).itemsize
    op = Op("SOFTMAX", [x], Tensor(x.shape, out, 2.0**-bits, -(2 ** (bits - 1))), "Softmax", beta=1.0)
    assert set(run_uncompiled(save(tmp_path / "m.tflite", Graph(op)), [np.ones(x.shape, "int8")])[0][0]) == {
        expected
    }


def test_windows_that_are_mostly_padding_cost_nothing(tmp_path):
    x, values = Tensor([1, 2, 2, 1]), np.arange(4, dtype="float32").reshape(1, 2, 2, 1)
    huge = {"stride_h": 1, "stride_w": 1, "dilation_h_factor": 2**17, "dilation_w_factor": 2**17}
    odd, even = (constant(np.full((1, n, n, 1), 2), "float32") for n in (3, 2))
    ops = [Op("CONV_2D", [x, weights], x.like(), "Conv2D", **huge) for weights in (odd, even)]
    ops.append(
        Op(
            "MAX_POOL_2D",
            [x],
            x.like(),
            "Pool2D",
            stride_h=1,
            stride_w=1,
            filter_height=2**17,
            filter_width=2**17,
        )
    )
    path = save(tmp_path / "m.tflite", Graph(*ops, outputs=[op.outputs[0] for op in ops]))
    assert [y.ravel().tolist() for y in compiled(path, [values])] == [[0, 2, 4, 6], [0] * 4, [3] * 4]


@pytest.mark.parametrize("start", [1, -3])
def test_a_strided_slice_may_move_at_run_time(start, tmp_path):
    x, begin, end = Tensor([5, 3], "int32"), Tensor([2], "int32"), Tensor([2], "int32")
    op = Op(
        "STRIDED_SLICE", [x, begin, end, constant([1, 1])], x.like([2]), "StridedSlice", shrink_axis_mask=2
    )
    values = np.arange(15, dtype="int32").reshape(5, 3)
    inputs = [values, np.array([start, 2], "int32"), np.array([start + 2, 3], "int32")]
    assert_same(compiled(save(tmp_path / "m.tflite", Graph(op)), inputs), [values[start : start + 2, 2]])


@pytest.mark.parametrize(
    ("kind", "inputs", "message"),
    [
        ("GATHER", [np.ones(2, "int8"), np.array([0, -1], "int32")], "GATHER_0: an index is out of range"),
        ("DIV", [np.ones(2, "int8"), np.array([1, 0], "int8")], "DIV_0: integer division by zero"),
        ("RSQRT", [np.array([1, -1], "int8")], "RSQRT_0: an input is negative"),
    ],
)
def test_faults_name_their_operator(kind, inputs, message, tmp_path):
    op = Op(kind, [Tensor([2], x.dtype.name, 0.5) for x in inputs], Tensor([2], "int8", 0.5))
    with pytest.raises(twc.ExecutionError, match=message):
        compiled(save(tmp_path / "m.tflite", Graph(op)), inputs)
