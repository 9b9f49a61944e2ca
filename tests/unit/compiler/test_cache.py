import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
import safetensors.numpy
from command_line import expected, save_model, weights

import twc
import twc.tensor as twct
from twc.compiler import cache, driver
from twc.runtime import twx

X = np.random.default_rng(1).standard_normal((3, 20)).astype(np.float32)
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_users_code):
    monkeypatch.setenv("TWC_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("twc.support.version.IMPORTED_AT", time.time_ns() * 2)
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model.onnx")


@pytest.fixture
def compiles(monkeypatch):
    """Lowers a model, checks the program, and says whether the compiler ran."""
    calls, original = [], driver.compile_program
    monkeypatch.setattr(
        driver, "compile_program", lambda *args, **kw: calls.append(1) or original(*args, **kw)
    )

    def lower(model, target="host", *, batch=3, seed=0, **options):
        calls.clear()
        program = twc.lower(model, target, shapes={"batch": batch}, **options)
        result = twc.Runtime().execute(program, X[:batch])
        np.testing.assert_allclose(result, expected(X[:batch], seed), atol=1e-5)
        return bool(calls)

    return lower


def wide_product():
    return twct.Placeholder(1, 512) @ np.random.default_rng(0).standard_normal((512, 640), np.float32)


def test_the_key_is_contents_shapes_and_target(compiles, model, tmp_path):
    assert compiles(model) and not compiles(model)
    assert not compiles(shutil.copy(model, tmp_path / "copy.onnx"))
    assert compiles(model, batch=2) and compiles(model, "simd8") and compiles(model, cache=False)
    assert compiles(model, twc.Target.load("simd8").replace({"vector.lanes": 4}))
    assert compiles(save_model(model, seed=1), seed=1)
    assert compiles(onnx.load(model), seed=1) and not compiles(onnx.load(model), seed=1)


def test_the_key_covers_external_data(compiles, tmp_path):
    model = save_model(tmp_path / "model.onnx", **EXTERNAL)
    graph = model.read_bytes()
    assert compiles(model) and not compiles(model)
    (tmp_path / "weights.bin").unlink()
    assert save_model(model, seed=1, **EXTERNAL).read_bytes() == graph
    assert compiles(model, seed=1)


def test_a_remembered_digest_does_not_outlive_a_change(compiles, model, monkeypatch):
    monkeypatch.setattr(cache, "_REMEMBERED_FROM_BYTES", 0)
    stat = model.stat()
    assert compiles(model) and not compiles(model)
    save_model(model, seed=1)
    os.utime(model, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert model.stat().st_size == stat.st_size and compiles(model, seed=1)


@pytest.mark.parametrize("jobs", ["1", "3"])
def test_other_work_runs_only_while_a_new_file_is_hashed(model, tmp_path, monkeypatch, jobs):
    monkeypatch.setattr(cache, "_REMEMBERED_FROM_BYTES", 0)
    monkeypatch.setattr(cache, "_CHUNK_BYTES", 48)
    monkeypatch.setattr("twc.support.threads._PART_BYTES", 100)
    monkeypatch.setenv("TWC_COMPILE_JOBS", jobs)
    calls = []

    def digests(path):
        return cache.fingerprint(path, if_new=lambda: calls.append(1)).digests

    first = digests(model)
    assert digests(model) == digests(shutil.copy(model, tmp_path / "copy.onnx")) == first and len(calls) == 1
    assert digests(save_model(model, seed=1)) != first and len(calls) == 2


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_external_data_that_is_edited_through_a_map(compiles, tmp_path, monkeypatch, target):
    monkeypatch.setattr(cache, "_REMEMBERED_FROM_BYTES", 0)
    model = save_model(tmp_path / "model.onnx", **EXTERNAL)
    mapped = np.memmap(tmp_path / "weights.bin", np.float32, "r+", shape=weights().shape)
    for seed in (1, 2):  # only the first write to a page leaves a timestamp
        mapped[:] = weights(seed)
        assert compiles(model, target, seed=seed) and not compiles(model, target, seed=seed)


@pytest.mark.parametrize("is_undone", [False, True])
@pytest.mark.parametrize("options", [{}, EXTERNAL], ids=["model", "external data"])
def test_what_changes_during_its_compile_is_not_stored(compiles, tmp_path, monkeypatch, options, is_undone):
    model, build = save_model(tmp_path / "model.onnx", **options), driver.build_module
    file = tmp_path / options.get("location", "model.onnx")
    old = file.read_bytes()

    def build_from_other_weights(*arguments):
        file.write_bytes(old.replace(weights(0).tobytes(), weights(1).tobytes()))
        module = build(*arguments)
        if is_undone:
            file.write_bytes(old)
        return module

    with monkeypatch.context() as patch:
        patch.setattr(driver, "build_module", build_from_other_weights)
        assert compiles(model, seed=1)
    file.write_bytes(old)
    assert compiles(model)


def test_the_constants_of_ir_are_read_as_they_are_now(model, tmp_path):
    ir = twc.ir(model, shapes={"batch": 3})
    ir.save(path := tmp_path / "model.mlir")
    copy = shutil.copy(path, tmp_path / "copy.mlir")
    assert str(ir)  # which keeps its constants at hand
    (key,) = safetensors.numpy.load_file(f"{path}.safetensors")
    for seed in (0, 1):
        safetensors.numpy.save_file({key: weights(seed)}, f"{path}.safetensors")
        np.testing.assert_allclose(twc.Runtime().execute(twc.lower(path), X), expected(X, seed), atol=1e-5)
    np.testing.assert_allclose(twc.Runtime().execute(twc.lower(copy), X), expected(X), atol=1e-5)


@pytest.mark.parametrize("is_in_a_file", [False, True])
def test_users_code_turns_the_cache_off(compiles, model, tmp_path, is_in_a_file):
    assert compiles(model)
    if is_in_a_file:
        (tmp_path / "plugin.py").write_text("")
        twc.load_plugin(tmp_path / "plugin.py")
    else:
        twc.onnx.operator("Unused")(abs)
    assert compiles(model) and compiles(model)


def test_entries_are_private_and_abandoned_ones_go(compiles, model, folder):
    folder.mkdir(0o755)
    (folder / ".twc-0123.tmp").write_text("half")
    assert compiles(model)
    assert {(path.suffix, path.stat().st_mode & 0o777) for path in folder.iterdir()} == {
        (".twx", 0o600),
        (".json", 0o600),
    }


@pytest.mark.parametrize("shared", ["", "relative", "./relative", "~/relative"])
def test_a_relative_xdg_cache_home_is_ignored(compiles, model, tmp_path, monkeypatch, shared):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TWC_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", shared)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert compiles(model)
    assert sorted(os.listdir()) == ["home", "model.onnx"]


def test_the_key_covers_the_compilers_source(compiles, model, tmp_path, monkeypatch):
    assert {"pipeline.py", "instruction_set.py", "engine.py"} <= set(map(os.path.basename, cache._sources()))
    source = tmp_path / "pass.py"
    monkeypatch.setattr(cache, "_sources", lambda: [source])
    monkeypatch.setattr(cache, "compiler_version", cache.source_digest.__wrapped__)
    source.write_text("old")
    assert compiles(model) and not compiles(model)
    source.write_text("new")
    monkeypatch.setattr("twc.support.version.IMPORTED_AT", 0)  # this process still runs the old source
    assert compiles(model) and compiles(model)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-5], lambda data: data[:-3] + b"bad"]
)
def test_damaged_entries_are_rebuilt(compiles, model, folder, damage):
    assert compiles(model)
    for path in list(folder.iterdir()):
        data = path.read_bytes()
        path.unlink()
        path.write_bytes(damage(data))
    assert compiles(model) and not compiles(model)


@pytest.mark.parametrize("target", ["host", "npu16"])
def test_a_large_entry_is_the_whole_program_and_tells_damage(folder, target, without_trials):
    program = cache.cached("0" * 64, lambda: twc.lower(wide_product(), target, cache=False))
    (path,) = folder.iterdir()
    entry = twc.load(path)
    assert twx.to_bytes(entry) == twx.to_bytes(program) and entry.sections == program.sections
    assert bool(entry.sections) == (target == "host")
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    with pytest.raises(twc.Error, match="checksum does not match"):
        twc.load(path)


def test_an_entry_is_whole_after_short_writes(folder, monkeypatch):
    def write(descriptor, pieces, position):
        return os.pwrite(descriptor, b"".join(pieces)[:100_001], position)

    monkeypatch.setattr(os, "pwritev", write)
    program = cache.cached("0" * 64, lambda: twc.lower(wide_product(), cache=False))
    (path,) = folder.iterdir()
    assert twx.to_bytes(twc.load(path)) == twx.to_bytes(program)


def test_an_entry_whose_machine_code_fails_is_not_stored(folder, monkeypatch):
    def interrupt(program):
        raise KeyboardInterrupt

    monkeypatch.setattr("twc.engines.native.engine.precompile", interrupt)
    with pytest.raises(KeyboardInterrupt):
        cache.cached("0" * 64, lambda: twc.lower(wide_product(), cache=False))
    assert not list(folder.iterdir())


def test_what_was_used_longest_ago_goes_first(compiles, model, folder, monkeypatch):
    assert compiles(model, batch=1) and compiles(model, batch=2) and not compiles(model, batch=1)
    limit = sum(path.stat().st_size for path in folder.glob("*.twx")) * 5 // 4 + 4096
    monkeypatch.setenv("TWC_CACHE_BYTES", str(limit))
    (folder / "mine.twx").write_bytes(bytes(limit))
    assert compiles(model, batch=3) and (folder / "mine.twx").exists()
    assert not compiles(model, batch=3) and not compiles(model, batch=1) and compiles(model, batch=2)


def test_a_cache_that_cannot_be_written_is_no_obstacle(compiles, model, monkeypatch):
    monkeypatch.setenv("TWC_CACHE_DIR", str(model / "not a folder"))
    assert compiles(model) and compiles(model)


def test_processes_fill_it_at_once_and_a_hit_loads_no_compiler(model, folder):
    def start(check):
        code = f"""
import sys, numpy, twc
twc.support.version.IMPORTED_AT *= 2
program = twc.lower({str(model)!r}, shapes={{"batch": 3}})
print(twc.Runtime().execute(program, numpy.ones((3, 20))).sum())
assert {check}"""
        return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE)

    writers = [start(True) for _ in range(3)]
    printed = [writer.communicate()[0] for writer in writers]
    reader = start("program.sections and not {'xdsl', 'onnx'} & set(sys.modules)")
    printed.append(reader.communicate()[0])
    assert [process.returncode for process in (*writers, reader)] == [0] * 4
    np.testing.assert_allclose(list(map(float, printed)), expected(np.ones((3, 20))).sum(), rtol=1e-5)
    assert not list(folder.glob(".twc-*"))
