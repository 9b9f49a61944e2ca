"""Run all of ONNX's node tests. A full run on both targets rewrites the table of operators in the docs."""

import argparse
import re
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from node_tests import DISPUTED, FAILED, PASSED, REFUSED, node_tests, run_test
from operator_table import operator_table
from rich.console import Console
from rich.progress import track

from twc.support.files import write_atomically

LEAST_PASSED = {"host": 1969, "npu16": 1969}
TABLE = Path(__file__).parents[2] / "docs" / "onnx-operators.md"


def run_named(name, target):
    return run_test(node_tests()[name], target)


def run_all(names, target, jobs):
    console = Console(stderr=True)
    with ProcessPoolExecutor(jobs) as pool:
        outcomes = pool.map(run_named, names, [target] * len(names), chunksize=8)
        shown = track(outcomes, target, len(names), console=console, disable=not console.is_terminal)
        return dict(zip(names, shown, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the tests whose names match")
    parser.add_argument("--target", action="append", help="by default host and npu16")
    parser.add_argument("--jobs", type=int, help="processes; by default one for each CPU")
    options = parser.parse_args()
    names = [name for name in node_tests() if re.search(options.pattern, name)]
    results, succeeded = {}, True
    for target in options.target or LEAST_PASSED:
        results[target] = outcomes = run_all(names, target, options.jobs)
        for name, (verdict, detail) in outcomes.items():
            if verdict == FAILED:
                print(f"FAILED on {target}: {name}\n{detail}\n")
        counts = Counter(outcome.verdict for outcome in outcomes.values())
        print(
            f"{target}: {', '.join(f'{counts[v]} {v}' for v in (PASSED, REFUSED, DISPUTED, FAILED))}",
            flush=True,
        )
        least = 0 if options.pattern else LEAST_PASSED.get(target, 0)
        if counts[PASSED] < least:
            print(f"{target}: at least {least} must pass")
        succeeded &= not counts[FAILED] and counts[PASSED] >= least
    if not options.pattern and not options.target:
        with write_atomically(TABLE) as file:
            file.write(operator_table(results).encode())
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
