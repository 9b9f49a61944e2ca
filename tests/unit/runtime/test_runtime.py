"""What Runtime.execute takes, gives and refuses."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from hand_written import ENGINES, build, copying, op, r0, spec

import twc
from twc.engines.native import engine

PAIR = copying(spec("a:0", (2, 3), "float32"), spec("b", (2,), "int8"))
A, B = np.arange(6, dtype=np.float32).reshape(2, 3), np.int8([1, -2])


@pytest.fixture(params=ENGINES)
def runtime(request):
    return twc.Runtime(request.param)


def passed(value, dtype):
    return twc.Runtime("reference").execute(copying(spec("x", np.shape(value), dtype)), value)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "as it is": lambda a: a,
    "Fortran order": np.asfortranarray,
    "big-endian": lambda a: a.astype(">f4"),
    "reversed": lambda a: a[::-1].copy()[::-1],
    "unaligned": lambda a: np.frombuffer(b"x" + a.tobytes(), a.dtype, offset=1).reshape(a.shape),
    "read-only": read_only,
    "lists": lambda a: a.tolist(),
    "strided DLPack": lambda a: OnlyDLPack(np.repeat(a, 2, axis=1)[:, ::2]),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_values(runtime, layout):
    a, b = runtime.execute(PAIR, LAYOUTS[layout](A), B)
    assert (a.dtype, a.tolist(), b.tolist()) == (np.float32, A.tolist(), [1, -2])


def test_torch_tensors():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor([[1.5, 2], [3, 4]], requires_grad=True).T
    assert passed(tensor, "float32").tolist() == [[1.5, 3], [2, 4]]
    assert passed(tensor.bfloat16(), ml_dtypes.bfloat16).tolist() == [[1.5, 3], [2, 4]]
    with pytest.raises(twc.Error, match="not an array on the CPU"):
        passed(torch.empty(2, device="meta"), "float32")


def test_inputs_by_name(runtime):
    assert runtime.execute(PAIR, {"b": B, "a:0": A})[1].tolist() == [1, -2]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.int64([-128, 127]), "int8"),
        (np.float64([-3.0, 2.0**40]), "int64"),
        (np.int8([-128]), "float16"),
        (np.int64([2**24]), "float32"),
        (np.uint64([2**63]), "float64"),
        (np.int32([0, 1]), "bool"),
        (np.array([True]), "float32"),
        (np.array([3], ml_dtypes.bfloat16), "uint8"),
        (np.int8([-7]), ml_dtypes.bfloat16),
        (7, "uint16"),
    ],
)
def test_an_input_is_converted_if_no_value_changes(value, dtype):
    result = passed(value, dtype)
    assert (result.dtype, result.tolist()) == (dtype, np.asarray(value).tolist())


def test_floats_may_round():
    result = passed(np.float64([0.1, np.inf, np.nan, 1e-60]), "float32")
    np.testing.assert_array_equal(result, np.float32([0.1, np.inf, np.nan, 0]))


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.int64(128), "int8"),
        (np.int8(-1), "uint8"),
        (np.int64(-1), "uint64"),
        (np.uint64(2**63), "int64"),
        (np.float32(0.5), "int32"),
        (np.float32(np.nan), "int32"),
        (np.float32(np.inf), "int32"),
        (np.float64(2.0**63), "int64"),
        (np.int32(2**24 + 1), "float32"),
        (np.int64(2**53 + 1), "float64"),
        (np.int32(70_000), "float16"),
        (np.int16(257), ml_dtypes.bfloat16),
        (np.float64(1e300), "float32"),
        (np.int8(2), "bool"),
    ],
)
def test_an_input_is_refused_if_a_value_would_change(value, dtype):
    with pytest.raises(twc.Error, match=r"'x' is \w+, which cannot hold the \w+ value .* at \[1\]"):
        passed(np.array([0, value], value.dtype), dtype)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((A,), r"takes 2 inputs \('a:0', 'b'\), not 1"),
        ((A.T, B), r"'a:0' must have the shape \(2, 3\), not \(3, 2\)"),
        (({"a:0": A},), "no value is given for the input 'b'"),
        (({"a:0": A, "b": B, "c": B},), "has no input 'c'"),
        ((A, None), "'b' must be an array of int8, not a NoneType"),
        ((A, ["x", "y"]), "not an array of <U1"),
        ((A + 0j, B), "not an array of complex64"),
        ((A, [1, [2]]), "'b' is not an array"),
        ((A, np.ma.masked_equal(B, 1)), "masked elements"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(twc.Error, match=message):
        twc.Runtime("reference").execute(PAIR, *inputs)


@pytest.mark.parametrize("size", [0, 3, 1 << 16])
def test_results_alias_nothing(size):
    program, x, runtime = copying(spec("x", (size,), "uint8")), np.ones(size, np.uint8), twc.Runtime()
    first = runtime.execute(program, x)
    second = runtime.execute(program, x + 1)
    assert (first.sum(), second.sum()) == (size, 2 * size)
    assert not np.shares_memory(first, x)
    assert first.flags.writeable


def test_out_is_filled_and_returned(runtime):
    out = np.empty_like(A), np.empty_like(B)
    a, b = runtime.execute(PAIR, A, B, out=out)
    assert a is out[0] and b is out[1]
    assert (a.tolist(), b.tolist()) == (A.tolist(), B.tolist())


SPARE = np.empty_like(A)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (SPARE, "out must hold 2 arrays, not 1"),
        ((SPARE, [0, 0]), "'b_out' must be a NumPy array"),
        ((SPARE, np.empty(3, np.int8)), "must have the shape"),
        ((SPARE.astype(">f4"), B.copy()), "must be float32, not >f4"),
        ((np.asfortranarray(SPARE), B.copy()), "C-contiguous"),
        ((read_only(SPARE), B.copy()), "writable"),
        ((A, B.copy()), "overlaps an input"),
        ((SPARE, SPARE.view(np.int8)[1, :2]), "overlaps another output"),
    ],
)
def test_wrong_out(out, message):
    with pytest.raises(twc.Error, match=message):
        twc.Runtime("reference").execute(PAIR, A[::-1], B, out=out)


def test_each_run_of_a_scalar_program_starts_from_zeros(runtime):
    code = [op.Load(r0, 16), op.Add(r0, r0, 5), op.Store(16, r0), op.Halt(r0)]
    program = build(*code, target="scalar")
    ends = [runtime.execute(program) for _ in range(2)]
    assert [(end.status, end.memory[2]) for end in ends] == [(5, 5), (5, 5)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((), "takes 1 argument, not 0"), ((1.5,), "an integer"), ((2**63,), "does not fit")],
)
def test_wrong_arguments(arguments, message):
    with pytest.raises(twc.Error, match=message):
        twc.Runtime("reference").execute(build(op.Argument(r0), op.Halt(r0), argument_count=1), *arguments)


@pytest.mark.parametrize("settings", [{"engine": "gpu"}, {"threads": 0}, {"threads": 1.5}, {"max_steps": -1}])
def test_wrong_settings(settings):
    with pytest.raises(twc.Error, match=f"^{next(iter(settings))} must be"):
        twc.Runtime(**settings)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: twc.load_plugin(3), "named by a path"),
        (lambda: twc.lower((), shapes=[3]), "shapes must be of type Mapping, not list"),
        (lambda: twc.write_trace("t.json", PAIR), "profile must be of type Profile"),
        (lambda: twc.write_report("p.html", None, None), "program must be of type Program"),
        (lambda: twc.log_opcodes(PAIR, "log", A, B, max_steps="9"), "max_steps must be"),
        (lambda: twc.load_plugin(""), "is empty"),
        (lambda: twc.lower((), cache="no"), "cache must be of type bool"),
        (lambda: PAIR.save("p.twx", native="no"), "native must be of type bool"),
        (lambda: twc.Target.from_dict(3), "takes a dict"),
        (lambda: twc.kernel_for("tensor.softmax", target=3), "a target's name or a test"),
        (lambda: twc.onnx.operator(len), "an operator has a name"),
        (lambda: twc.onnx.backend.prepare("m.onnx", traget="npu16"), "no keyword 'traget'"),
        (lambda: twc.sweep([], {"cores": [1]}), "at least one model"),
        (lambda: twc.sweep([], ["cores"]), "vary must be of type Mapping"),
        (lambda: twc.sweep([], {}, workers="2"), "workers must be"),
    ],
)
def test_a_wrong_type_is_a_twc_error(mistake, message):
    with pytest.raises(twc.Error, match=message):
        mistake()


def test_only_programs_run():
    with pytest.raises(twc.Error, match=r"runs a Program, from twc\.lower or twc\.load, not a str"):
        twc.Runtime().execute("model.onnx")


def test_threads_may_share_a_program_and_a_runtime(runtime):
    program = copying(spec("x", (50,), "int32"))
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda i: runtime.execute(program, np.full(50, i, np.int32)), range(16))
    assert [set(result.tolist()) for result in results] == [{i} for i in range(16)]


def test_machine_code_is_linked_once(monkeypatch):
    linked, link = [], engine.MachineCode
    monkeypatch.setattr(engine, "MachineCode", lambda *arguments: linked.append(1) or link(*arguments))
    run = engine.load(build(op.Halt()), 1, None).run
    run([], [])
    run([], [])
    assert len(linked) == 1


def test_a_runtime_does_not_keep_a_program_alive(runtime):
    program = build(op.Halt())
    runtime.execute(program)
    reference = weakref.ref(program)
    del program
    gc.collect()
    assert reference() is None
