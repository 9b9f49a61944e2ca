"""MLPerf Tiny's reference models: their results beside TFLite's interpreters, and their cycles on micro256."""

import statistics
from pathlib import Path

import numpy as np

import twc
from benchmarks.measuring import check_close, show, verdict
from tests.support.tflite_models import ETHOS_U55_CYCLES, has_floats, run_litert, run_micro

_FLOAT_MODELS = ("pretrainedResnet", "kws_ref_model_float32")
_SEEDS = range(8)


def _cycles_if_exact(path: Path) -> int:
    runtime, programs = twc.Runtime(threads=1), [twc.lower(path, target) for target in ("host", "micro256")]
    if has_floats(programs[1]):
        raise SystemExit(f"{path.name}: the listing for micro256 has a float opcode")
    # Fainter inputs keep a classifier's outputs from all being the lowest or the highest.
    inputs = [twc.tensor.random(programs[0].inputs[0].shape, seed=seed) >> seed % 4 for seed in _SEEDS]
    for x in inputs:
        (expected,) = run_micro(path, [x])
        for program in programs:
            if not np.array_equal(runtime.execute(program, x), expected):
                raise SystemExit(
                    f"{path.name}: on {program.target.name} it differs from TensorFlow Lite Micro"
                )
    return runtime.profile(programs[1], inputs[0]).cycles


def _difference(path: Path) -> float:
    program, largest = twc.lower(path), 0.0
    for seed in _SEEDS:
        x = twc.tensor.random(program.inputs[0].shape, dtype="float32", seed=seed) * 2**seed
        ours, (theirs,) = twc.Runtime(threads=1).execute(program, x), run_litert(path, [x])
        check_close(path.name, ours, theirs)
        largest = max(largest, float(np.abs(ours - theirs).max()))
    return largest


def main(folder: Path) -> None:
    paths = {name: folder / f"{name}.tflite" for name in (*ETHOS_U55_CYCLES, *_FLOAT_MODELS)}
    if missing := [path.name for path in paths.values() if not path.is_file()]:
        raise SystemExit(f"{folder} lacks {', '.join(missing)}")
    pairs = {name: (_cycles_if_exact(paths[name]), theirs) for name, theirs in ETHOS_U55_CYCLES.items()}
    rows = [
        [name, f"{ours:,}", f"{theirs:,}", f"{ours / theirs:.2f}"] for name, (ours, theirs) in pairs.items()
    ]
    mean = statistics.geometric_mean(ours / theirs for ours, theirs in pairs.values())
    header = ["Model", "micro256 cycles", "Ethos-U55 cycles", "Ratio"]
    show(
        "Equal to TensorFlow Lite Micro, bit for bit",
        header,
        [*rows, ["Geometric mean", "", "", verdict(mean, 0.9)]],
    )
    print("The Ethos-U55's cycles are a yardstick: they include its driver, and its memories differ.\n")
    differences = [[name, f"{_difference(paths[name]):.1e}"] for name in _FLOAT_MODELS]
    show("Beside LiteRT's own kernels", ["Model", "Largest difference"], differences)
