"""Models with state equal TensorFlow Lite Micro, call after call. TWC_FUZZ_COUNT sets how many are tried."""

import os

import numpy as np
import pytest
from tflite import ActivationFunctionType as Activation
from tflite_models import Graph, Op, Tensor, constant, has_floats, micro_session, save

import twc

SEEDS = range(2 + int(os.environ.get("TWC_FUZZ_COUNT", 0)) // 1000)


def draw(rng, shape, dtype, most=None):
    if dtype == "float32":
        return rng.standard_normal(shape).astype(dtype)
    most = most or np.iinfo(dtype).max
    return rng.integers(-most, most, shape, dtype, endpoint=True)


def assert_same(ours, theirs):
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def check(path, calls, target="host", oracle=None):
    program, micro = twc.lower(path, target, cache=False), micro_session(oracle or path)
    assert target == "host" or not has_floats(program)
    session, results = twc.Runtime(threads=1).session(program), []
    for inputs in calls:
        results.append(session.execute(*inputs))
        assert_same(
            results[-1].reshape((expected := micro(inputs if not oracle else [inputs[0][:, None]])[0]).shape),
            expected,
        )
    session.reset()
    assert_same(session.execute(*calls[0]), results[0])
    return program


def lstm(rng, dtype, kind="UNIDIRECTIONAL_SEQUENCE_LSTM", steps=None):
    batch, drawn_steps, width, units = (int(rng.integers(1, n)) for n in (4, 6, 20, 20))
    time_major, is_float = bool(rng.integers(2)) and not steps, dtype == "float32"
    outer = [batch] if kind == "LSTM" else [batch, steps or drawn_steps][:: -1 if time_major else 1]

    def tensor(shape, dtype, scale, zero=0, **more):
        return Tensor(shape, "float32", **more) if is_float else Tensor(shape, dtype, scale, zero, **more)

    def weights(columns):
        values = draw(rng, (units, columns), "float32" if is_float else "int8")
        return tensor(values.shape, "int8", rng.uniform(0.002, 0.01), values=values)

    unit, zeros = (1 / 128, rng.integers(-20, 20, 2)) if dtype == "int8" else (1 / 32768, (0, 0))
    x = tensor([*outer, width], dtype, unit * rng.uniform(1, 4), zeros[0])
    hidden = tensor([batch, units], dtype, unit * rng.uniform(0.7, 1.2), zeros[1], is_variable=True)
    cell = tensor([batch, units], "int16", 2.0 ** -int(rng.integers(9, 16)), is_variable=True)
    own, recurrent = [weights(width) for _ in range(4)], [weights(units) for _ in range(4)]
    wide = {"int8": "int32", "int16": "int64"}.get(dtype, dtype)
    biases = [tensor([units], wide, 1e-4, values=draw(rng, units, wide, int(100 / unit))) for _ in own]
    inputs = [x, *own, *recurrent, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4]
    options = {"fused_activation_function": Activation.TANH, "cell_clip": float(rng.choice([0, 0.7, 10]))}
    if kind == "LSTM":
        return Op(kind, inputs, hidden.like([*outer, units]), "LSTM", **options)
    table = "UnidirectionalSequenceLSTM"
    return Op(kind, inputs, hidden.like([*outer, units]), table, time_major=time_major, **options)


def svdf(rng, dtype):
    batch, width, units, rank, length = (int(rng.integers(1, n)) for n in (4, 30, 12, 4, 7))
    filters, is_float = units * rank, dtype == "float32"
    narrow, wide = ("float32",) * 2 if is_float else ("int8", "int32")
    scales = rng.uniform(0.01, 0.02, 4) * [1, 1, 4 / (256 if dtype == "int16" else 1), 1]
    zeros = rng.integers(-30, 30, 3) * [1, dtype == "int8", 1]

    def tensor(shape, dtype, scale, zero=0, **more):
        return Tensor(shape, dtype, None if is_float else scale, zero, **more)

    inputs = [
        tensor([batch, width], narrow, scales[0], zeros[0]),
        tensor([filters, width], narrow, scales[1], values=draw(rng, (filters, width), narrow)),
        tensor([filters, length], dtype, scales[3], values=draw(rng, (filters, length), dtype, 127)),
        tensor([units], wide, scales[2] * scales[3], values=draw(rng, units, wide, 3000)),
        tensor([batch, filters * length], dtype, scales[2], zeros[1], is_variable=True),
    ]
    out, activation = tensor([batch, units], narrow, 0.2, zeros[2]), int(rng.integers(2))
    return Op("SVDF", inputs, out, "SVDF", rank=rank, fused_activation_function=activation)


def layer_case(layer, dtype, seed, path, **options):
    op = layer(rng := np.random.default_rng([seed, len(dtype)]), dtype, **options)
    return save(path, Graph(op)), [[draw(rng, op.inputs[0].shape, op.inputs[0].dtype)] for _ in range(7)]


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
@pytest.mark.parametrize("layer", [lstm, svdf])
def test_layers_equal_micro(layer, dtype, tmp_path):
    for seed in SEEDS:
        path, calls = layer_case(layer, dtype, seed, tmp_path / "model.tflite")
        check(path, calls, "micro256" if seed % 2 and dtype != "float32" else "host")


def test_one_step_of_lstm_is_a_sequence_of_one(tmp_path):
    path, calls = layer_case(lstm, "int8", 0, tmp_path / "step.tflite", kind="LSTM", steps=1)
    check(path, calls, oracle=layer_case(lstm, "int8", 0, tmp_path / "sequence.tflite", steps=1)[0])


def handle(name):
    return Op("VAR_HANDLE", [], Tensor([], "resource"), "VarHandle", container="", shared_name=name)


def read(variable, like):
    return Op("READ_VARIABLE", variable.outputs, like.like())


def assign(variable, value):
    return Op("ASSIGN_VARIABLE", [*variable.outputs, value], [])


def add(a, b):
    return Op("ADD", [a, b], a.like(), "Add")


@pytest.mark.parametrize("is_initialized", [False, True])
def test_a_streaming_window_of_int8(is_initialized, tmp_path):
    x, variable, rng = Tensor([1, 3], "int8", 0.1, -7), handle("window"), np.random.default_rng(0)
    old = read(variable, x.like([4, 3]))
    joined = Op("CONCATENATION", [*old.outputs, x], x.like([5, 3]), "Concatenation", axis=0)
    kept = Op("SLICE", [*joined.outputs, constant([1, 0]), constant([4, 3])], x.like([4, 3]))
    ops = [variable, old, joined, kept, assign(variable, kept.outputs[0])]
    first = constant(draw(rng, (4, 3), "int8"), "int8", 0.1, -7)
    setup = [Graph(same := handle("window"), assign(same, first))] * is_initialized
    once = [Op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)] * is_initialized
    path = save(tmp_path / "model.tflite", Graph(*once, *ops, outputs=joined.outputs), *setup)
    program = check(path, [[draw(rng, (1, 3), "int8")] for _ in range(6)], "micro256")
    assert program.state == (("window", (4, 3), np.int8),)


def adding(x, name):
    """Operators that add x to a variable."""
    old = read(variable := handle(name), x)
    return [variable, old, total := add(old.outputs[0], x), assign(variable, total.outputs[0])]


def test_a_branch_writes_a_variable(tmp_path):
    condition, (x, a, b) = Tensor([1], "bool"), (Tensor([2]) for _ in range(3))
    branch = Op("IF", [condition, x], x.like(), "If", then_subgraph_index=1, else_subgraph_index=2)
    after = read(variable := handle("total"), x)
    graphs = [Graph(branch, variable, after, add(*branch.outputs, *after.outputs))]
    graphs += [
        Graph(*adding(a, "total"), add(a, a)),
        Graph(*adding(b, "other"), add(b, constant([1, 2], "float32"))),
    ]
    calls = [[np.array([i % 3 != 1]), np.float32([i, 2**i])] for i in range(6)]
    check(save(tmp_path / "model.tflite", *graphs), calls)


def test_a_loop_writes_through_a_handle_that_it_is_given(tmp_path):
    x, variable = Tensor([1]), handle("total")
    loop = Op(
        "WHILE",
        [x, *variable.outputs],
        [x.like(), Tensor([], "resource")],
        "While",
        cond_subgraph_index=1,
        body_subgraph_index=2,
    )
    main = Graph(variable, loop, Op("READ_VARIABLE", loop.outputs[1:], x.like()))
    test = Op("LESS", [count := x.like(), constant([4], "float32")], Tensor([1], "bool"))
    given, *body = adding(value := x.like(), "unused")
    step = add(value, constant([1], "float32"))
    graphs = [Graph(test, inputs=[count, Tensor([], "resource")])]
    graphs += [Graph(*body, step, inputs=[value, *given.outputs], outputs=[*step.outputs, *given.outputs])]
    session = twc.Runtime().session(twc.lower(save(tmp_path / "model.tflite", main, *graphs)))
    assert [session.execute([start])[0] for start in (1, 9, 3)] == [6, 6, 9]


def with_peephole(op):
    op.inputs[9] = op.inputs[12]


def with_constant_cell(op):
    op.inputs[19] = constant(np.zeros(op.inputs[19].shape), "float32")


def with_swapped_weights(op):
    op.inputs[1] = op.inputs[12]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_peephole, "peepholes"),
        (with_constant_cell, "should be a variable tensor"),
        (with_swapped_weights, "has the shape"),
        (lambda op: op.options.update(fused_activation_function=1), "must be TANH"),
    ],
)
def test_other_lstms_are_refused(change, message, tmp_path):
    change(op := lstm(np.random.default_rng(0), "float32"))
    with pytest.raises(twc.Error, match=f"operator UNIDIRECTIONAL_SEQUENCE_LSTM_0: .*{message}"):
        twc.ir(save(tmp_path / "model.tflite", Graph(op)))


def test_misused_variables_are_refused(tmp_path):
    x, y = Tensor([2]), Tensor([3])
    once = Op("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1)
    for graphs, message in (
        ([Graph(*adding(x, "v"), v := handle("v"), assign(v, y), add(x, x))], "cannot become"),
        ([Graph(Op("READ_VARIABLE", [constant(0)], x))], "is not a variable's handle"),
        ([Graph(Op("READ_VARIABLE", [Tensor([], "int32")], x))], "is chosen at run time"),
        ([Graph(handle("v"))], "handles of variables as inputs or outputs"),
        (
            [Graph(*adding(x, "v"), once, add(x, x)), Graph(*adding(constant([1, 2], "float32"), "v"))],
            "before any use",
        ),
    ):
        with pytest.raises(twc.Error, match=message):
            twc.ir(save(tmp_path / "model.tflite", *graphs))
