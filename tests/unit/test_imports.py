"""Imports run one way, twc > passes > dialects, and nothing is loaded before it is needed."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
from import_cycles import cycles

import twc
import twc.tensor as twct

ROOT = Path(__file__).parents[2]
COMPILER = {"xdsl", "onnx", "torch"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("dialects", ("twc.dialects.",)),
        ("passes", ("twc.dialects.", "twc.passes.")),
        ("twc", ("twc",)),
    ],
)
def test_imports_run_one_way_and_are_absolute(folder, allowed):
    wrong = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in (ROOT / folder).rglob("*.py")
        for name in imports_of(path)
        if name.partition(".")[0] in ("", "twc", "dialects", "passes", "tests")
        and not name.startswith(allowed)
    ]
    assert wrong == []


def test_no_files_or_folders_import_each_other():
    assert cycles() == []


@pytest.mark.parametrize(
    "sources",
    [
        {"a.py": "import twc.b", "b.py": "def f():\n    from twc import a"},
        {"a.py": "import twc.b", "b.py": "if TYPE_CHECKING:\n    from twc.a import A"},
        {"a.py": "import twc.b", "b.py": 'import_module(f"twc.{name}")'},
        {"x/a.py": "import twc.y.b", "x/b.py": "", "y/a.py": "import twc.x.b", "y/b.py": ""},
        {"x/a.py": "import twc.x.y.a", "x/b.py": "", "x/y/a.py": "import twc.x.b"},
    ],
)
def test_every_kind_of_cycle_is_found(tmp_path, sources):
    for name, text in sources.items():
        (path := tmp_path / "twc" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert len(cycles(tmp_path)) == 1


def test_the_engines_know_nothing_of_the_compiler():
    above = ("xdsl", "twc.passes", "twc.dialects.tensor", "twc.dialects.tile", "twc.dialects.scalar")
    names = [name for path in (ROOT / "twc/engines").rglob("*.py") for name in imports_of(path)]
    assert names and [name for name in names if name.startswith(above)] == []


def packages_loaded_by(code):
    report = "import atexit, sys; atexit.register(lambda: print(*{m.split('.')[0] for m in sys.modules}))\n"
    done = subprocess.run([sys.executable, "-c", report + code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("flag", ["--version", "--help", "run --help"])
def test_help_and_version_load_nothing(flag):
    loaded = packages_loaded_by(f"from twc.cli.main import main; main({flag.split()})")
    assert "twc" in loaded and not loaded & {*COMPILER, "numpy", "llvmlite"}


def test_running_a_twx_loads_no_compiler(tmp_path):
    path = str(tmp_path / "double.twx")
    twc.lower(2 * twct.Placeholder(3)).save(path)
    loaded = packages_loaded_by(
        "import twc; from twc.cli.main import main\n"
        f"assert twc.Runtime().execute(twc.load({path!r}), [1, 2, 3]).tolist() == [2, 4, 6]\n"
        f"assert main(['run', {path!r}]) == main(['profile', {path!r}]) == 0"
    )
    assert "llvmlite" in loaded and not loaded & COMPILER


def test_every_public_name_exists():
    assert all(getattr(twc, name) is not None for name in twc.__all__)
    assert twc.tensor is twct and not hasattr(twc, "missing")


def test_compiling_for_a_cpu_loads_no_more_than_it_needs_and_keeps_what_is_frozen():
    code = (
        "import gc, sys, twc, twc.tensor as t; gc.freeze()\n"
        "twc.lower(t.softmax(t.Placeholder(2, 8) + 1)); assert gc.get_freeze_count(); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    needless = ("xdsl.interpreters", "safetensors", "twc.passes.schedule.accelerator.search")
    assert "twc.passes.pipeline" in loaded and not set(needless) & set(loaded)
