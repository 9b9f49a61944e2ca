"""Every Python program in the docs and examples of an earlier release still runs. They are read from git."""

import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASES = {"0.1.0": "a7c39bd", "0.2.0": "74583e6"}
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def released_files(commit):
    """The bytes of each file by its path, or nothing if git does not have the commit."""
    command = ["git", "archive", commit, "README.md", "docs", "examples"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        return {member.name: files.extractfile(member).read() for member in files if member.isfile()}


def programs():
    for release, commit in RELEASES.items():
        if not (files := released_files(commit)):
            absent = pytest.mark.skip(reason=f"needs git, and a clone whose history has {commit}")
            yield pytest.param({}, "", id=release, marks=absent)
        for path, data in files.items():
            is_example = path.startswith("examples/") and path.endswith(".py")
            if is_example or (path.endswith(".md") and PYTHON_BLOCK.search(data.decode())):
                yield pytest.param(files, path, id=f"{release}/{path}")


@pytest.mark.parametrize(("files", "path"), list(programs()))
def test_it_runs(files, path, tmp_path):
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    script, text = tmp_path / path, files[path].decode()
    if path.endswith(".md"):
        script = tmp_path / "page.py"
        script.write_text("\n".join(PYTHON_BLOCK.findall(text)), encoding="utf-8")
    elif "from_pretrained" in text:
        pytest.importorskip("transformers", reason="downloads a model, and needs the `models` extra")
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
