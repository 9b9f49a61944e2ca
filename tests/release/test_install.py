"""twc installs outside the checkout, from a wheel and from a git URL, and runs the README's example."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_committed_tree_installs_and_runs(source, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it could lead back to the checkout
    scripts, requirement = tmp_path / "venv/bin", f"git+{ROOT.as_uri()}"
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    if source == "wheel":
        run("git", "clone", ROOT, "clone", cwd=tmp_path)
        run(scripts / "pip", "wheel", "--no-deps", "./clone", cwd=tmp_path)
        (requirement,) = tmp_path.glob("twcompiler-*.whl")
    run(scripts / "pip", "install", "--no-compile", requirement, cwd=tmp_path)

    (record,) = tmp_path.glob("venv/lib/*/site-packages/twcompiler-*.dist-info/RECORD")
    folders = {line.split("/")[0] for line in record.read_text().splitlines()}
    assert folders == {"twc", record.parent.name, ".."}  # the last holds the commands

    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert "modelled cycles" in run(scripts / "python", "-c", example, cwd=tmp_path)
    _, version = run(scripts / "twc", "--version", cwd=tmp_path).split()
    assert record.parent.name == f"twcompiler-{version}.dist-info"
    run(scripts / "twc", "profile", ROOT / "tests/fixtures/0.1.0/tensor.mlir", "--html=p.html", cwd=tmp_path)
    assert "rows = 16" in run(scripts / "twc", "targets", "npu16", cwd=tmp_path)
    assert "lower-to-opcodes" in run(scripts / "twc-opt", "--list-passes", cwd=tmp_path)
