"""What it costs to ask for four times as many threads as there are CPUs."""

from collections.abc import Collection
from functools import partial

import numpy as np

import twc
from benchmarks.cases import CASES, normalized_product
from benchmarks.measuring import interleaved, show, verdict

# The last is about the smallest that the compiler shares out at all.
_CASES = {
    "minilm": CASES["minilm"],
    "product-512": CASES["product-512"],
    "product-48": partial(normalized_product, 48, 48, 48),
}


def main(only: Collection[str]) -> None:
    cpus = twc.Runtime().threads
    counts, rows = (cpus, 4 * cpus), list[list[str]]()
    for name in (name for name in _CASES if not only or name in only):
        case = _CASES[name]()
        program = case.lower()
        runs = [partial(twc.Runtime(threads=n).execute, program, *case.inputs.values()) for n in counts]
        if not np.array_equal(*(run() for run in runs)):
            raise SystemExit(f"{name}: the output depends on the number of threads")
        few, many = interleaved(runs)
        rows.append([name, f"{few * 1e3:.4g}", f"{many * 1e3:.4g}", verdict(many / few, 2)])
    show(f"Threads on {cpus} CPUs", ["Model", *(f"threads={n}, ms" for n in counts), "Ratio"], rows)
