"""Simulating ResNet-50 on npu16, values and cycles, beside ONNX Runtime's float32 run on one thread."""

from functools import partial

import twc
from benchmarks.cases import from_zoo
from benchmarks.measuring import check_close, interleaved, show, verdict

# Two correct runs of a quantized model differ by a few rounding steps.
_TOLERANCES = {"resnet50": 1e-4, "resnet50-qdq": 0.1}


def main() -> None:
    exact = from_zoo("resnet50")
    peer = partial(exact.session(1).run, None, exact.inputs)
    rows: list[list[str]] = []
    for name, tolerance in _TOLERANCES.items():
        case = from_zoo(name)
        simulate = partial(twc.Runtime(threads=1).profile, case.lower("npu16"), case.inputs)
        profile = simulate()
        check_close(name, profile.outputs, case.session(1).run(None, case.inputs)[0], tolerance)
        ours, theirs = interleaved([simulate, peer], rounds=3)
        rows.append([name, f"{profile.cycles:,}", f"{ours:.2f}", f"{theirs:.3f}", verdict(ours / theirs, 20)])
    show("Simulation on npu16", ["Model", "Modelled cycles", "twc s", "ONNX Runtime s", "Ratio"], rows)
