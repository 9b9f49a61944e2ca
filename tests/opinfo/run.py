"""Run PyTorch's samples of its operators through torch.compile on twc, and compare them with eager mode."""

import argparse
import gc
import json
import logging
import multiprocessing
import re
import signal
import sys
import warnings
from collections import Counter
from multiprocessing.connection import wait
from pathlib import Path

import numpy as np
import torch
from samples import ERRORS, KINDS, OPERATORS, samples_of
from verdicts import (
    INTERNAL,
    NOT_COUNTED,
    REFUSED,
    RIGHT,
    WRONG,
    Outcome,
    judge,
    judge_error_input,
    silence_dynamo_statistics,
)

from twc.dialects.target.host import available_cores

MOST_SECONDS = 600
STARTED = Outcome(INTERNAL, f"the process crashed, was interrupted or took over {MOST_SECONDS} s")
"""Logged before each sample, so it stands unless the sample's own outcome follows."""
VERDICTS = (RIGHT, REFUSED, WRONG, INTERNAL, NOT_COUNTED)
AGAIN = {"missing": (), "failed": (WRONG, INTERNAL), "refused": (WRONG, INTERNAL, REFUSED), "all": VERDICTS}


def read_log(path, start=0):
    """The last outcome for each (operator, kind, number), in the lines from the byte `start` on."""
    rows = map(json.loads, path.read_bytes()[start:].split(b"\n")[:-1])
    return {tuple(row[:3]): Outcome(*row[3:]) for row in rows}


def spread(count, most):
    return np.linspace(0, count - 1, min(count, most or count), dtype=int).tolist()


def work(groups, position, settled, options):
    """Run the groups from `position` on. It is shared with the parent, who restarts a worker that dies."""
    with options.log.open("a", buffering=1) as log:
        while position.value < len(groups):
            name, kind = groups[position.value]
            samples = samples_of(name, kind)
            for number in spread(len(samples), options.most):
                if (key := (name, kind, number)) in settled:
                    continue
                log.write(json.dumps([*key, *STARTED]) + "\n")
                signal.alarm(MOST_SECONDS)
                if kind == ERRORS:
                    outcome = judge_error_input(samples[number], options.target, options.ranges)
                else:
                    outcome = judge(name, samples[number], options.target, options.ranges)
                signal.alarm(0)
                log.write(json.dumps([*key, *outcome]) + "\n")
            position.value += 1


def run_all(groups, settled, options):
    forking, log_start = multiprocessing.get_context("fork"), options.log.stat().st_size
    workers = {}

    def start(share, position):
        done = settled | read_log(options.log, log_start).keys()
        process = forking.Process(target=work, args=(share, position, done, options), daemon=True)
        process.start()
        workers[process.sentinel] = process, share, position, done

    gc.freeze()
    for job in range(options.jobs):
        start(groups[job :: options.jobs], forking.Value("i", 0, lock=False))
    while workers:
        process, share, position, done = workers.pop(wait(list(workers))[0])
        process.join()
        if position.value < len(share):
            group = share[position.value]
            if not any(key[:2] == group and key not in done for key in read_log(options.log, log_start)):
                sys.exit(f"cannot make the samples of {group}")
            start(share, position)


def report(outcomes):
    """Print the failures and a table of counts. Gives the number of failures."""
    failures = {key: outcome for key, outcome in outcomes.items() if outcome.verdict in (WRONG, INTERNAL)}
    for (name, kind, number), (verdict, detail) in sorted(failures.items()):
        print(f"{name} {kind} {number}: {verdict}: {detail}")
    counts = Counter((kind, verdict) for (_, kind, _), (verdict, _) in outcomes.items())
    for label, *cells in [("", *VERDICTS), *((k, *(counts[k, v] for v in VERDICTS)) for k in KINDS)]:
        print(f"{label:10}", *(f"{cell:>16}" for cell in cells))
    return len(failures)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the operators whose names match")
    parser.add_argument("--kind", action="append", choices=KINDS, help="by default all")
    parser.add_argument("--most", type=int, help="samples of each operator and kind, evenly spread")
    parser.add_argument("--target", default="host")
    parser.add_argument("--ranges", action="store_true", help="give every size a range")
    parser.add_argument("--jobs", type=int, default=available_cores(), help="processes")
    parser.add_argument("--log", type=Path, help="by default build/opinfo-TARGET.jsonl")
    parser.add_argument(
        "--run",
        choices=AGAIN,
        default="all",
        help="the samples that the log lacks; also those that failed; also those that were refused; or all",
    )
    options = parser.parse_args()
    name = Path(options.target).stem + "-ranges" * options.ranges
    options.log = options.log or Path(__file__).parents[2] / f"build/opinfo-{name}.jsonl"
    options.log.parent.mkdir(parents=True, exist_ok=True)
    options.log.touch()
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    silence_dynamo_statistics()

    names = [name for name in OPERATORS if re.search(options.pattern, name)]
    if not names:
        parser.error(f"no operator matches {options.pattern!r}")
    groups = [(name, kind) for kind in options.kind or KINDS for name in names]
    start = options.log.stat().st_size if options.run == "all" else 0
    settled = {
        key for key, (verdict, _) in read_log(options.log).items() if verdict not in AGAIN[options.run]
    }
    run_all(groups, settled, options)
    chosen = set(groups)
    return int(report({k: v for k, v in read_log(options.log, start).items() if k[:2] in chosen}) > 0)


if __name__ == "__main__":
    sys.exit(main())
