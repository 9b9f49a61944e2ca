"""From a file to the first result in a new process: cold beside IREE, and warm beside ONNX Runtime."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.cases import CASES
from benchmarks.measuring import check_close, show, verdict

_ROUNDS = 3


class _Start(NamedTuple):
    seconds: float
    megabytes: float


def _measure(name: str, folder: Path) -> list[list[str]]:
    case = CASES[name]()
    expected = case.session(1).run(None, case.inputs)[0]
    np.savez(folder / "inputs.npz", **case.inputs)
    case.lower().save(folder / "model.twx")

    def start(tool: str, model: object, cache: str = "unused") -> _Start:
        script = Path(__file__).with_name("first_result.py")
        command = [sys.executable, script, tool, str(model), folder / "inputs.npz", folder / "output.npy"]
        began = time.perf_counter()
        peak = subprocess.check_output(command, env=os.environ | {"TWC_CACHE_DIR": str(folder / cache)})
        seconds = time.perf_counter() - began
        check_close(f"{name} on {tool}", np.load(folder / "output.npy"), expected)
        return _Start(seconds, int(peak.split()[-1]) / 1024)

    starts: dict[str, list[_Start]] = {}
    for turn in range(_ROUNDS):
        runs = {
            "cold": ("twc", case.onnx, f"cache{turn}"),
            "cached": ("twc", case.onnx, f"cache{turn}"),
            "twx": ("twc", folder / "model.twx"),
            "ONNX Runtime": ("onnxruntime", case.onnx),
        } | ({"IREE": ("iree", case.onnx)} if find_spec("iree") else {})
        for label, arguments in runs.items():
            starts.setdefault(label, []).append(start(*arguments))

    def row(measure: str, own: str, peer: str, field: str, limit: float) -> list[str]:
        ours, theirs = (
            statistics.median(getattr(x, field) for x in starts[key]) if key in starts else None
            for key in (own, peer)
        )
        if not (ours and theirs):
            return [name, measure, f"{ours:.3g}", f"{peer} is not installed"]
        return [name, measure, f"{ours:.3g}", f"{peer} {theirs:.3g}", verdict(ours / theirs, limit)]

    return [
        row("empty cache, s", "cold", "IREE", "seconds", 0.4),
        row("warm cache, s", "cached", "ONNX Runtime", "seconds", 2.0),
        row(".twx, s", "twx", "ONNX Runtime", "seconds", 2.0),
        row(".twx, peak MB", "twx", "ONNX Runtime", "megabytes", 1.0),
    ]


def main(only: Collection[str]) -> None:
    rows: list[list[str]] = []
    for name in ("minilm", "resnet50"):
        if not only or name in only:
            with tempfile.TemporaryDirectory() as folder:
                rows += _measure(name, Path(folder))
    show("A new process, to its first result", ["Model", "Measure", "twc", "Peer", "Ratio"], rows)
