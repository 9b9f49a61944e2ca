"""The committed tree installs outside the checkout, from a git URL and from a wheel, and runs the README.

One virtual environment serves every test: each adds its extra, and takes it away again.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
from tflite_models import Graph, Op, Tensor, constant, save

import twc

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
_, EXAMPLE, *BLOCKS = BLOCK.findall((ROOT / "README.md").read_text(encoding="utf-8"))
NEEDS = {
    "rtl": re.compile(r"\brtl\b"),
    "torch": re.compile("import torch"),
    "dask": re.compile("--scheduler"),
}
"""What gives away a step that needs each extra."""


class User:
    """A shell in a folder of its own, whose Python has nothing installed."""

    def __init__(self, home):
        self.folder, self.venv = home / "work", home / "venv"
        self.folder.mkdir()
        subprocess.run([sys.executable, "-m", "venv", self.venv], check=True)
        self.variables = os.environ | {"PATH": f"{self.venv}/bin{os.pathsep}{os.environ['PATH']}"}
        self.variables.pop("PYTHONPATH", None)  # it could lead back to the checkout
        self.variables.pop("PYTHONDONTWRITEBYTECODE", None)
        self.run(f"git clone '{ROOT}' ../clone && pip wheel --no-deps --wheel-dir .. ../clone")
        (self.wheel,) = home.glob("twcompiler-*.whl")
        self.repository = f"git+file://localhost{home}/clone"  # pip 23 wants a host

    def run(self, text, language="sh", status=0):
        command = ["sh" if language == "sh" else self.venv / "bin/python", "-c", text]
        done = subprocess.run(command, cwd=self.folder, env=self.variables, capture_output=True, text=True)
        print(f"$ {text}\n{(done.stdout + done.stderr)[-2000:]}")
        assert done.returncode == status
        return done.stdout + done.stderr

    def install(self, extra=""):
        """From each source in turn. They must give the same files, so what runs on one runs on the other."""
        name, records = f"twcompiler[{extra}]" if extra else "twcompiler", []
        for source in (self.repository, self.wheel.as_uri()):
            self.run(f"pip uninstall -qy twcompiler && pip install -q --no-compile '{name} @ {source}'")
            assert "modelled cycles" in self.run(EXAMPLE[1], EXAMPLE[0])
            records.append(self.files())
        assert records[0] == records[1]

    def files(self):
        """The hash of each installed file, by its path."""
        (record,) = self.venv.glob(f"lib/*/site-packages/twcompiler-{twc.__version__}.dist-info/RECORD")
        rows = (line.split(",") for line in record.read_text().splitlines())
        return {path: digest for path, digest, _ in rows if not path.endswith("direct_url.json")}

    def packages(self):
        return {line.partition("==")[0] for line in self.run("pip list --format freeze").split()}


def steps(language, text):
    return text.replace("\\\n", "").splitlines() if language == "sh" else [text]


def write_models(folder):
    """The files that the README takes a user to have."""
    text = """<ir_version: 10, opset_import: ["" : 18]>
    scores (float[batch_size, 4] pixels) => (float[batch_size, 4] y) { y = Softmax(pixels) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    np.save(folder / "image.npy", np.zeros((2, 4), np.float32))
    x, y = Tensor((1, 32), "int8", 0.1), Tensor((1, 16), "int8", 0.5)
    weights, bias = (
        constant(twc.tensor.random(16, 32, seed=0), "int8", 0.01),
        constant(range(16), scale=0.001),
    )
    save(folder / "model.tflite", Graph(Op("FULLY_CONNECTED", [x, weights, bias], y, "FullyConnected")))
    blocks = dict(BLOCK.findall((ROOT / "docs/linalg.md").read_text(encoding="utf-8")))
    (folder / "model.mlir").write_text(blocks["mlir"])


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("home"))
    write_models(user.folder)
    user.install()
    return user


@pytest.fixture
def with_extra(user):
    """Installs one, and runs the README's blocks that need it."""

    def install(extra):
        user.install(extra)
        blocks = [block for block in BLOCKS if NEEDS[extra].search(block[1])]
        return "".join(
            user.run(step, language) for language, text in blocks for step in steps(language, text)
        )

    before = user.packages()
    yield install
    if added := user.packages() - before:
        user.run(f"pip uninstall -qy {' '.join(added)}")


def test_every_extra_for_users_is_tried():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert set(extras) - {"test", "hardware", "models", "bench"} == set(NEEDS)


def test_the_wheel_holds_every_file_of_the_source_and_no_other(user):
    source = set(user.run("git -C ../clone ls-files twc dialects passes").split()) - {
        "twc/dialects",
        "twc/passes",
    }
    installed = {path for path in user.files() if not path.startswith(("../", "twcompiler-"))}
    assert installed == {f"twc/{path.removeprefix('twc/')}" for path in source}


def test_the_readme_runs_without_extras(user):
    assert user.run("twc --version").split() == ["twc", twc.__version__]
    assert "modelled cycles" in user.run("python ../clone/examples/demo.py")
    for language, text in BLOCKS:
        for step in steps(language, text):
            if NEEDS["rtl"].search(step):
                assert "pip install '.[rtl]'" in user.run(step, status=1)
            elif not NEEDS["torch"].search(step):
                user.run(step, language)
    assert (np.load(user.folder / "result.npz")["y"] == 0.25).all()
    assert "<html" in (user.folder / "profile.html").read_text(encoding="utf-8")
    assert "tensor.matmul" in user.run("twc-opt model.mlir")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_an_export_builds_and_runs(user):
    np.zeros(4, np.float32).tofile(user.folder / "x.bin")
    user.run("twc export model.onnx --shape batch_size=1 -o c")
    user.run("cc c/example.c c/model.o -lm -lpthread && ./a.out x.bin y.bin")
    assert np.fromfile(user.folder / "y.bin", np.float32).tolist() == [0.25] * 4


@pytest.mark.skipif(not shutil.which("verilator"), reason="needs Verilator")
def test_the_rtl_extra(user, with_extra):
    assert "cycles on the RTL" in with_extra("rtl")
    assert (user.folder / "design/twc_machine.v").exists()


def test_the_torch_extra(user, with_extra):
    (user.folder / "model.pt2").touch()
    assert "pip install '.[torch]'" in user.run("twc run model.pt2", status=1)
    assert "tensor([[" in with_extra("torch")
    export = "torch.export.export(torch.nn.ReLU(), (torch.ones(3),))"
    user.run(f"import torch; torch.export.save({export}, 'model.pt2')", "python")
    user.run("twc run model.pt2")


def test_the_dask_extra(user, with_extra):
    sweep = "twc sweep model.tflite --no-cache --vary matrix.rows=8,16 --scheduler"
    assert "pip install '.[dask]'" in user.run(f"{sweep} no-such-protocol://", status=1)
    with_extra("dask")
    on_a_cluster = f"""
import subprocess, distributed
with distributed.LocalCluster(
    n_workers=1, host="127.0.0.1", dashboard_address=None, processes=False, protocol="tcp://"
) as cluster:
    subprocess.run([*{sweep.split()}, cluster.scheduler_address], check=True)
"""
    assert "Recommended" in user.run(on_a_cluster, "python")
