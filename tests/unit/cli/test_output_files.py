"""Writing an output loses nothing else."""

import os
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import command_line
import numpy as np
import pytest
from command_line import expected, save_model

import twc
from twc.support.files import write_atomically, write_text

X = np.random.default_rng(1).standard_normal((3, 20)).astype(np.float32)
MODEL = ["m.onnx", "--shape=batch=3"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, no_users_code):
    monkeypatch.chdir(tmp_path)
    save_model("m.onnx", save_as_external_data=True, location="m.onnx.data", size_threshold=0)
    Path("base").write_text('base = "npu16"')
    Path("machine").write_text('base = "base"')
    Path("plugin").write_text("")
    np.savez("x.npz", x=X)


@pytest.fixture
def run(capsys):
    return partial(command_line.run, capsys)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_a_log_behind_stdout_is_added_to(target):
    Path("log.txt").write_text("earlier\n")
    with open("log.txt", "a") as log:
        command = [sys.executable, "-c", "from twc.cli.main import main; main()", "profile", *MODEL]
        subprocess.run([*command, "--target", target, "--csv=/dev/stdout", "--json=log.txt"], stdout=log)
    text = Path("log.txt").read_text()
    assert text.startswith("earlier\nname,") and text.index('"kernels"') < text.rindex("total")


@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
@pytest.mark.parametrize("mode", ["a", "w"])
def test_an_open_file_is_written_where_it_stands(name, mode):
    with open("log", mode) as log:
        os.symlink(f"/dev/fd/{log.fileno()}", "link")
        print("before", file=log, flush=True)
        write_text(name.format(log.fileno()), "between\n")
        print("after", file=log)
    assert Path("log").read_text() == "before\nbetween\nafter\n"


def test_arrays_and_ir_arrive_whole_through_a_descriptor(run):
    with open("m.mlir", "a") as text, open("y.npz", "a") as arrays:
        assert run("compile", *MODEL, "--emit=tensor", "-o", f"/dev/fd/{text.fileno()}").status == 0
        assert run("run", "m.mlir", "--input=x.npz", "-o", f"/dev/fd/{arrays.fileno()}").status == 0
    assert "\n// constant " in Path("m.mlir").read_text()
    np.testing.assert_allclose(np.load("y.npz")["file"], expected(X), atol=1e-5)


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
@pytest.mark.parametrize(
    ("arguments", "read"),
    [
        (["compile", *MODEL, "-o"], "m.onnx.data"),
        (["compile", *MODEL, "--target=npu16", "--no-cache", "-o"], "m.onnx.data"),
        (["compile", *MODEL, "--target=machine", "--emit=tile", "-o"], "base"),
        (["compile", *MODEL, "--load=plugin", "--emit=asm", "-o"], "plugin"),
        (["compile", "m.mlir", "-o"], "m.mlir.safetensors"),
        (["compile", "m.mlir", "--emit=tile", "-o"], "m.mlir"),
        (["opt", "m.mlir", "-o"], "m.mlir"),
        (["run", *MODEL, "--input=x.npz", "-o"], "x.npz"),
        (["profile", *MODEL, "--target=machine", "--csv"], "machine"),
        (["sweep", *MODEL, "--vary=cores=1", "--csv"], "m.onnx.data"),
    ],
)
def test_a_command_does_not_write_over_what_it_reads(run, arguments, read, link):
    twc.ir("m.onnx", shapes={"batch": 3}).save("m.mlir")
    if link:
        link(read, "link")
    before = contents()
    ended = run(*arguments, "link" if link else read)
    assert ended.status == 1 and "cannot write" in ended.err and contents() == before


def test_nor_do_the_files_that_it_names_itself(run):
    twc.ir("m.onnx", shapes={"batch": 3}).save("m.mlir")
    Path("copy.mlir").write_text(Path("m.mlir").read_text())
    os.rename("machine", "map.json")
    before = contents()
    assert "it is the model's constants" in run("compile", "copy.mlir", "--emit=tile", "-o", "m.mlir").err
    assert "it is the target" in run("vectors", *MODEL, "--target=map.json", "-o", ".").err
    assert contents() == before


@pytest.mark.parametrize("read", ["m.onnx", "m.onnx.data", "machine", "base"])
def test_python_does_not_write_over_what_it_has_read(read):
    target, before = twc.Target.load("machine"), contents()
    program = twc.lower("m.onnx", target, shapes={"batch": 3})
    for write in (
        program.save,
        twc.ir("m.onnx", shapes={"batch": 3}).save,
        lambda path: twc.log_opcodes(program, path, X),
        lambda path: twc.sweep("m.onnx", {"cores": [1]}, shapes={"batch": 3}, csv=path),
    ):
        with pytest.raises(twc.Error, match=f"cannot write {read}: it is the"):
            write(read)
    assert contents() == before


@pytest.mark.parametrize(
    "arguments",
    [
        *(["compile", "-o", name] for name in ("m.so", "m.SO.1", "m.dll", "m.o", "new.onnx")),
        ["compile", "--emit=tile", "-o", "m.twx"],
        ["compile", "--emit=asm", "-o", "m.mlir"],
        ["run", "-o", "y.npy"],
        ["profile", "--csv", "p.html"],
        ["profile", "--trace", "p.json.gz"],
    ],
)
def test_a_name_that_would_mislead(run, arguments):
    ended = run(arguments[0], *MODEL, *arguments[1:])
    assert ended.status == 1 and "end its name in" in ended.err and not os.path.exists(arguments[-1])


def test_what_a_killed_writer_leaves_goes_with_the_next_write():
    def temporaries():
        return len(list(Path().glob(".twc-*")))

    code = (
        "import os, twc.support.files\nwith twc.support.files.write_atomically('a'): os.kill(os.getpid(), 9)"
    )
    with write_atomically("alive") as file:
        assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
        assert temporaries() == 2
        file.write(b"whole")
    write_text("b", "")
    assert temporaries() == 0 and Path("alive").read_text() == "whole"


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_a_constant_does_not_follow_a_read_only_array(target):
    X.tofile("values")
    mapped, locked = np.memmap("values", np.float32, "r", shape=X.shape), X.copy()
    locked.flags.writeable = False
    total = twc.tensor.Placeholder(X.shape) + mapped + locked
    locked.flags.writeable = True
    locked[:] = 0
    Path("values").write_bytes(bytes(X.nbytes))
    np.testing.assert_allclose(twc.Runtime().execute(twc.lower(total, target), X), 3 * X, rtol=1e-6)
