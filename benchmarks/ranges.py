"""One MiniLM program for batches of 1 to 8 and 1 to 512 tokens, against ONNX Runtime and static programs."""

import time
from functools import partial

import numpy as np

import twc
from benchmarks.cases import Case, minilm_at
from benchmarks.measuring import check_close, interleaved, show, verdict

RANGES = {"batch_size": range(1, 9), "sequence_length": range(1, 513)}
SIZES = ((1, 5), (1, 93), (3, 301), (8, 128))
THREADS = (1, 2)


def _first_result(case: Case, shapes: dict | None) -> tuple[twc.Program, float]:
    start = time.perf_counter()
    program = twc.lower(case.model, shapes=shapes, cache=False)
    twc.Runtime().execute(program, case.inputs)
    return program, time.perf_counter() - start


def main() -> None:
    cases = {f"{batch} x {tokens}": minilm_at(batch, tokens) for batch, tokens in SIZES}
    short = minilm_at(1, 93)
    _first_result(short, short.shapes)  # which imports the compiler
    _, static_seconds = _first_result(short, short.shapes)
    program, seconds = _first_result(short, RANGES)
    times = f"{seconds:.2f}", f"{static_seconds:.2f}", verdict(seconds / static_seconds, 2)
    show("Ranges: cold compile", ["With ranges s", "Static 1 x 93 s", "Ratio"], [times])

    rows: list[list[str]] = []
    for name, case in cases.items():
        for threads in THREADS:
            ours = partial(twc.Runtime(threads=threads).execute, program, case.inputs)
            theirs = partial(case.session(threads).run, None, case.inputs)
            check_close(name, ours(), np.asarray(theirs()[0]))
            own, peer = interleaved([ours, theirs])
            rows.append(
                [name, str(threads), f"{own * 1e3:.4g}", f"{peer * 1e3:.4g}", verdict(own / peer, 1.0)]
            )
    show("Ranges: run time", ["Size", "Threads", "twc ms", "ONNX Runtime ms", "Ratio"], rows)

    rows, on_chip = [], twc.lower(short.model, "npu16", shapes=RANGES, cache=False)
    for name, case in cases.items():
        own, static = (twc.Runtime().profile(x, case.inputs).cycles for x in (on_chip, case.lower("npu16")))
        assert own and static
        rows.append([name, f"{own:,}", f"{static:,}", verdict(own / static, 1.25)])
    show("Ranges: cycles on npu16", ["Size", "With ranges", "Static", "Ratio"], rows)
