"""Models in C programs, on CPUs."""

import subprocess

import numpy as np
import pytest
from command_line import expected, run, save_model
from exported import (
    STRICT,
    build,
    command,
    in_c,
    in_python,
    needs,
    needs_arm,
    needs_cc,
    on_x86,
    run_c,
    run_example,
)

import twc
import twc.scalar
import twc.tensor as twct
from twc.export.cpus import named_cpu

pytestmark = needs_cc

SET_UP = """
size_t bytes = MODEL_WORKSPACE_BYTES(2);
char *memory = malloc(bytes + 1), *w = memory + 1;
memset(memory, 0xff, bytes + 1);
expect(model_setup(w, bytes, 2) == TWC_OK);
"""


def network(target=None, rows=70):
    x = twct.Placeholder(rows, 96)
    weights = twct.constant(np.random.default_rng(0).standard_normal((96, 200), np.float32))
    return twc.lower((twct.Softmax(twct.LayerNorm(x @ weights)), twct.tanh(x)), target)


def rows(count, seed=1):
    return np.random.default_rng(seed).standard_normal((count, 96), np.float32)


@pytest.mark.parametrize(("flags", "threads"), [((), 1), (("-static",), 3), (("-std=c99", "-pedantic"), 2)])
def test_the_example_gives_the_values_of_python(tmp_path, flags, threads):
    program = network()
    found = in_c(program, tmp_path, [rows(70)], *flags, threads=threads)
    for ours, theirs in zip(found, in_python(program, [rows(70)]), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_it_needs_only_the_c_library_and_never_allocates(tmp_path):
    twc.write_c(network(), tmp_path)
    symbols = [line.split()[-2:] for line in command("nm", "-g", tmp_path / "model.o").splitlines()]
    needed = {name for kind, name in symbols if kind == "U" and not name.startswith("pthread_")}
    assert needed <= {"clock_gettime", "memcpy", "memset", "sched_yield", "usleep", "getauxval"}
    verbs = ("reset", "run", "setup", "state", "teardown")
    assert [name for kind, name in symbols if kind != "U"] == [f"model_{verb}" for verb in verbs]
    command("cc", "-shared", "-Wl,-z,text,--fatal-warnings", "model.o", "-o", "model.so", cwd=tmp_path)
    command("c++", *STRICT, "-pedantic", "-x", "c++", "-fsyntax-only", "example.c", cwd=tmp_path)


@needs_arm
@pytest.mark.parametrize("cpu", ["aarch64", "aarch64+dotprod+i8mm+bf16"])
def test_arm(tmp_path, cpu):
    program = network(named_cpu(cpu).target, twct.Dim("rows", 90))
    found = in_c(program, tmp_path, [rows(37)], cpu=cpu)
    for ours, theirs in zip(found, in_python(program, [rows(37)]), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("cpu", "emulated", "suffices"),
    [
        pytest.param(*case, marks=[needs("qemu-x86_64"), on_x86])
        for case in [
            ("x86-64", "qemu64", True),
            ("x86-64-v2", "qemu64", False),
            ("x86-64-v2", "Nehalem", True),
            ("x86-64-v3", "SandyBridge", False),
            ("x86-64-v3", "Haswell,-xsave", False),
            ("x86-64-v3", "Haswell", True),
            ("alderlake", "Haswell", False),
            ("x86-64-v4", "Haswell", False),
        ]
    ]
    + [
        pytest.param("aarch64+dotprod", "cortex-a53", False, marks=needs_arm),
        pytest.param("aarch64+dotprod", "cortex-a76", True, marks=needs_arm),
        pytest.param("aarch64+i8mm", "cortex-a76", False, marks=needs_arm),
    ],
)
def test_a_cpu_without_the_features_gets_an_error(tmp_path, cpu, emulated, suffices):
    twc.write_c(twct.Placeholder(40) * 3 + 1, tmp_path, cpu=cpu)
    np.arange(40, dtype=np.float32).tofile(tmp_path / "x")
    qemu = "qemu-aarch64" if "aarch64" in cpu else "qemu-x86_64"
    words = [qemu, "-cpu", emulated, build(tmp_path, cpu=cpu)[-1], "x", "y"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    if suffices:
        assert np.fromfile(tmp_path / "y", np.float32).tolist() == list(range(1, 121, 3))
    else:
        assert done.returncode == 1 and "exported for another CPU" in done.stderr


def test_faults_and_misuse_are_statuses(tmp_path):
    index, divisor = twct.Placeholder(1, dtype="int64"), twct.Placeholder(1, dtype="int32")
    table = twct.constant(np.array([10, 20, 30], np.int32))
    twc.write_c(table[index] // divisor, tmp_path, inputs=[index, divisor])
    statements = """
    int64_t index = 3; int32_t divisor = 0, result;
    const void *in[] = {&index, &divisor}; void *out[] = {&result};
    expect(model_run(w, in, out, NULL) == TWC_BAD_INDEX);
    index = 2;
    expect(model_run(w, in, out, NULL) == TWC_DIVISION_BY_ZERO);
    divisor = 5;
    expect(model_run(w, in, out, NULL) == TWC_OK && result == 6);
    expect(model_teardown(w) == TWC_OK);
    expect(model_run(w, in, out, NULL) == TWC_BAD_WORKSPACE && model_teardown(w) == TWC_BAD_WORKSPACE);
    expect(model_run(NULL, in, out, NULL) == TWC_BAD_WORKSPACE);
    expect(model_setup(w, bytes - 1, 2) == TWC_BAD_WORKSPACE && model_setup(NULL, bytes, 1) == TWC_BAD_WORKSPACE);
    expect(model_setup(w, bytes, 0) == TWC_NO_THREADS);
    """
    run_c(tmp_path, SET_UP + statements)


def test_state_grows_is_saved_and_must_be_reset_after_a_fault(tmp_path):
    cache = twct.State(twct.Dim("past", 4, least=0), dtype="int32")
    calls, new = twct.State(dtype="int32", initial=100), twct.Placeholder(twct.Dim("new", 3), dtype="int32")
    longer = twct.concatenate([cache, 60 // new], 0)
    twc.write_c(longer + calls, tmp_path, updates={cache: longer, calls: calls + 100})
    statements = """
    int32_t x[3] = {1, 2, 3}, y[7]; int64_t sizes[MODEL_DIMS], shape[1];
    const void *in[] = {x}; void *out[] = {y}, *state; char saved[MODEL_STATE_BYTES];
    sizes[MODEL_DIM_NEW] = 2;
    expect(model_run(w, in, out, sizes) == TWC_OK && y[0] == 160 && y[1] == 130);
    expect(model_state(w, &state, sizes) == TWC_OK && sizes[MODEL_DIM_PAST] == 2);
    memcpy(saved, state, sizeof saved);
    sizes[MODEL_DIM_NEW] = 4;
    expect(model_run(w, in, out, sizes) == TWC_BAD_SIZE && model_run(w, in, out, NULL) == TWC_BAD_SIZE);
    sizes[MODEL_DIM_NEW] = 3;
    expect(model_run(w, in, out, sizes) == TWC_OK && y[0] == 260 && y[4] == 220);
    expect(model_output_shape(0, sizes, shape) == 20 && shape[0] == 5);
    expect(model_run(w, in, out, sizes) == TWC_STATE_FULL);
    memcpy(state, saved, sizeof saved);
    x[1] = 0;
    expect(model_run(w, in, out, sizes) == TWC_DIVISION_BY_ZERO && model_run(w, in, out, sizes) == TWC_NEEDS_RESET);
    sizes[MODEL_DIM_NEW] = 1;
    expect(model_reset(w) == TWC_OK && model_run(w, in, out, sizes) == TWC_OK && y[0] == 160);
    """
    run_c(tmp_path, SET_UP + statements)


def test_the_first_run_fixes_the_size_of_a_batch_of_state(tmp_path):
    batch = twct.Dim("batch", 4)
    total, x = twct.State(batch), twct.Placeholder(batch)
    twc.write_c(total + x, tmp_path, updates={total: total + x})
    statements = """
    float x[4] = {1, 2, 3, 4}, y[4]; const void *in[] = {x}; void *out[] = {y}; int64_t two = 2, three = 3;
    expect(model_run(w, in, out, &two) == TWC_OK && model_run(w, in, out, &three) == TWC_BAD_SIZE);
    expect(model_run(w, in, out, &two) == TWC_OK && y[1] == 4);
    expect(model_reset(w) == TWC_OK && model_run(w, in, out, &three) == TWC_OK && y[2] == 3);
    """
    run_c(tmp_path, SET_UP + statements)


def test_a_size_that_depends_on_data(tmp_path):
    x = twct.Placeholder(twct.Dim("n", 20))
    (found,) = in_c(twc.lower(x[x > 0][::2]), tmp_path, [[1, -2, 3, 4, 0, 5, 6]])
    assert found.tolist() == [1, 4, 6]


def test_two_models_run_side_by_side_in_one_program(tmp_path):
    x = twct.Placeholder(300, 300)
    for name, result in (("first", x @ x), ("second", x @ x + 1)):
        twc.write_c(result, tmp_path / name, name=name)
    prelude = """
    #include <pthread.h>
    static void *work(void *number) {
        float *x = malloc(FIRST_INPUT0_BYTES), *y = malloc(FIRST_OUTPUT0_BYTES), value = (float)(size_t)number;
        const void *in[] = {x}; void *out[] = {y};
        void *a = malloc(FIRST_WORKSPACE_BYTES(2)), *b = malloc(SECOND_WORKSPACE_BYTES(2));
        expect(!first_setup(a, FIRST_WORKSPACE_BYTES(2), 2) && !second_setup(b, SECOND_WORKSPACE_BYTES(2), 2));
        expect(first_run(b, in, out, NULL) == TWC_BAD_WORKSPACE);
        for (int i = 0; i < 90000; i++) x[i] = value;
        for (int i = 0; i < 10; i++) {
            expect(!first_run(a, in, out, NULL) && y[0] == 300 * value * value && y[89999] == y[0]);
            expect(!second_run(b, in, out, NULL) && y[0] == 300 * value * value + 1 && y[89999] == y[0]);
        }
        expect(!first_teardown(a) && !second_teardown(b));
        return NULL;
    }
    """
    statements = (
        "pthread_t t; pthread_create(&t, NULL, work, (void *)2); work((void *)3); pthread_join(t, NULL);"
    )
    paths = {suffix: [f"{name}/model.{suffix}" for name in ("first", "second")] for suffix in "ho"}
    run_c(tmp_path, statements, sources=paths["o"], headers=paths["h"], prelude=prelude)


NAMES = ['a"b\\', "*/ x /*", "int", "größe", "模型", "a b", "a_b", "A_B", "??/", "9\n#error", "$model", "_"]


@pytest.mark.parametrize("name", ['it\'s "*/"', "int", "模型", "3d", ""])
def test_any_name_gives_a_valid_header(tmp_path, name):
    inputs = [twct.Placeholder(twct.Dim(NAMES[1], 3), name=each) for each in NAMES]
    twc.write_c(sum(inputs), tmp_path, inputs=inputs, name=name)
    command("c++", *STRICT, "-x", "c++", "-fsyntax-only", "example.c", cwd=tmp_path)
    usage = subprocess.run(build(tmp_path, "-std=c99"), capture_output=True).stderr.decode()
    assert "".join(f"  input {each}\n" for each in NAMES) in usage


def test_a_name_stays_clear_of_the_driver(tmp_path):
    twc.write_c(-twct.Placeholder(3, dtype="int8"), tmp_path, "micro256", name="twc_driver")
    command("cc", *STRICT, "-fsyntax-only", "model.c", cwd=tmp_path)


def test_the_command(tmp_path, capsys):
    model, folder = save_model(tmp_path / "m.onnx"), tmp_path / "out"
    ended = run(capsys, "export", model, "-o", folder, "--shape", "batch=1..9")
    assert ended == (0, f"{folder}: model.h, model.o, example.c\n", "")
    x = np.ones((5, 20), np.float32)
    x.tofile(tmp_path / "x.bin")
    command(*(executable := build(folder)), "x.bin", "y.bin", cwd=tmp_path)  # the file tells the size
    np.testing.assert_allclose(np.fromfile(tmp_path / "y.bin", np.float32), expected(x).flat, atol=1e-5)
    (tmp_path / "x.bin").write_bytes(bytes(81))
    with pytest.raises(AssertionError, match=r"x\.bin: its length does not suit its input"):
        command(*executable, "x.bin", "y.bin", cwd=tmp_path)


def test_the_example_asks_for_sizes_that_the_files_leave_open(tmp_path):
    program = twc.lower(twct.Placeholder(twct.Dim("a", 4), twct.Dim("b", 4)).T)
    twc.write_c(program, tmp_path)
    x, executable = np.arange(6, dtype=np.float32).reshape(2, 3), build(tmp_path)
    assert run_example(executable, tmp_path, program, [x])[0].tolist() == x.T.tolist()
    command(*executable, "a=3", "in0.bin", "out0.bin", cwd=tmp_path)
    assert np.fromfile(tmp_path / "out0.bin", np.float32).tolist() == [0, 2, 4, 1, 3, 5]
    with pytest.raises(AssertionError, match="a: the files do not tell this size"):
        command(*executable, "in0.bin", "out0.bin", cwd=tmp_path)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--cpu", "arch64"], "did you mean aarch64?"),
        (["--cpu", "x86-64-v3+avx512vnni"], "x86-64-v3 has no extension 'avx512vnni'"),
        (["--cpu", "aarch64", "--target", "micro256"], "is an accelerator"),
        (["--target", "npu16", "--set", "cores=2"], "the driver is for one core"),
    ],
)
def test_refusals(tmp_path, capsys, without_trials, flags, message):
    model = save_model(tmp_path / "m.onnx")
    ended = run(capsys, "export", model, "-o", tmp_path / "out", "--shape", "batch=1", *flags)
    assert ended.status == 1 and message in ended.err and not (tmp_path / "out").exists()


def test_a_saved_program_keeps_its_target(tmp_path, without_trials):
    for target in ("host", "npu16"):
        twc.lower(twct.Placeholder(2) + 1, target).save(tmp_path / f"{target}.twx")
    assert twc.write_c(tmp_path / "host.twx", tmp_path, cpu="aarch64")[1].name == "model.o"
    with pytest.raises(twc.Error, match="'npu16' is an accelerator"):
        twc.write_c(tmp_path / "npu16.twx", tmp_path, cpu="aarch64")


def test_a_users_own_file_is_kept(tmp_path):
    (tmp_path / "example.c").write_text("int main;")
    with pytest.raises(twc.Error, match=r"twc did not write its example\.c"):
        twc.write_c(twct.Placeholder(2) + 1, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["example.c"]
