"""What `twc rtl` writes, and what it and the rtl engine refuse before they build anything."""

import importlib.util
from pathlib import Path

import pytest
from command_line import run
from hand_written import build, op
from hardware_cases import TINY

import twc
from twc.hardware.design_files import fault_rows, register_rows
from twc.hardware.interface.faults import FAULT_MEANINGS, Fault

HALT = build(op.Halt(), target=TINY)


def test_the_folder_has_the_design_and_a_name_stays_text(tmp_path, capsys):
    name = "x\n`define EVIL */ <script> ```"
    scalar_only = TINY.replace({"name": name, "vector": None, "matrix": None})
    (tmp_path / "target.toml").write_text(scalar_only.to_toml())
    assert run(capsys, "rtl", tmp_path / "target.toml", "-o", tmp_path / "out").status == 0
    files = {
        str(path.relative_to(tmp_path / "out")): path.read_text() for path in tmp_path.glob("out/**/*.*")
    }
    assert {"twc_machine.v", "README.md", "bench/main.cpp", "bench/design.h"} <= files.keys()
    assert "module twc_machine(" in files["twc_machine.v"] and "initial begin" not in files["twc_machine.v"]
    lines = [(path, line[:9]) for path, text in files.items() for line in text.splitlines() if "EVIL" in line]
    assert lines == [("README.md", "    name ")]
    assert str(Path(twc.__file__).parent) not in "".join(files.values())


def test_a_readme_of_the_users_is_kept(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(twc.Error, match="twc did not write the one that is there"):
        twc.write_rtl(TINY, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_target_without_hardware_leaves_no_folder(tmp_path, capsys):
    ended = run(capsys, "rtl", "npu16", "-o", tmp_path / "out")
    assert ended.status == 1 and "set floats = false" in ended.err and not list(tmp_path.iterdir())


def test_without_verilator_the_error_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(twc.Error, match="needs Verilator: apt install verilator"):
        twc.Runtime("rtl").execute(HALT)


def test_without_amaranth_the_error_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for attempt in (lambda: twc.Runtime("rtl").execute(HALT), lambda: twc.write_rtl(TINY, tmp_path)):
        with pytest.raises(twc.Error, match=r"pip install '\.\[rtl\]'"):
            attempt()


def test_a_program_past_the_registers_is_refused():
    with pytest.raises(twc.Error, match="has 17 arguments, and the rtl engine takes at most 16"):
        twc.Runtime("rtl").executable(build(op.Halt(), target=TINY, argument_count=17))


@pytest.mark.parametrize(
    ("engine", "name", "message"),
    [("native", "a.vcd", "comes from the rtl engine"), ("rtl", "a.fst", r"end its name in \.vcd")],
)
def test_waves_that_cannot_be(engine, name, message, tmp_path):
    with pytest.raises(twc.Error, match=message):
        twc.Runtime(engine, waves=tmp_path / name)


def test_the_docs_have_every_register_and_fault():
    page = (Path(__file__).parents[3] / "docs/hardware.md").read_text(encoding="utf-8")
    assert register_rows() in page and fault_rows() in page
    assert {Fault.NONE, *FAULT_MEANINGS} == set(Fault)
