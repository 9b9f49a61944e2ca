"""Record what a corpus of programs compiles to, and compare it with an earlier record.

    python tests/tools/corpus.py before.json                  # before a change
    python tests/tools/corpus.py after.json --against before.json

A record has each program's listing, modelled cycles and compile time. Values are checked on the way.
The exit status is 1 if any program takes more cycles than before.
"""

import argparse
import difflib
import json
import re
import statistics
import sys
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "support"))
sys.path.insert(0, str(Path(__file__).parents[1] / "models"))

from accelerator_cases import CASES, Draw, machine
from zoo import ZOO

import twc

# The same on every computer, unlike "host".
CPU = twc.Target.load("simd8").replace({"cores": 2})
MODELS = ("minilm", "minilm-quantized", "resnet50", "resnet50-qdq", "mobilenetv2", "distilgpt2")


def measure(lower, inputs, check=None):
    start = time.process_time()
    program = lower()
    seconds, cycles = time.process_time() - start, None
    if program.target.timed:
        profile = twc.Runtime().profile(program, *inputs)
        cycles, outputs = profile.cycles, profile.outputs
    elif check:
        outputs = twc.Runtime(threads=1).execute(program, *inputs)
    if check:
        check(outputs)
    # Without the source lines in comments, and the positions that one more opcode would shift.
    listing = re.sub(r"(?m)^ *\d+ | +#.*|(?<=target_program_counter=)\d+", "", str(program))
    return {"listing": listing.splitlines(), "cycles": cycles, "seconds": seconds}


def measure_drawn(case, seed, scale, target):
    draw = Draw(seed, scale)
    results = case(draw)
    return measure(partial(draw.lower, results, target), draw.arrays, partial(draw.check, results))


def measure_model(name, target):
    model = ZOO[name]()
    return measure(partial(twc.lower, model.path, target, shapes=model.shapes, cache=False), [model.inputs])


def programs(with_models):
    for number, case in enumerate(CASES):
        targets = {"host": "host", "cpu": CPU, "npu16": "npu16", "drawn": machine([number, 1])}
        for name, target in targets.items():
            for scale in (1, 3):
                yield (
                    f"{case.__name__}/{name}/{scale}",
                    partial(measure_drawn, case, [scale, number], scale, target),
                )
    for model in MODELS if with_models else ():
        for target in ("host", "npu16"):
            yield f"model-{model}/{target}", partial(measure_model, model, target)


def compare(before, after, show_listings):
    shared = [name for name in after if name in before]
    changed = [name for name in shared if before[name]["listing"] != after[name]["listing"]]
    for name in changed:
        old, new = before[name], after[name]
        cycles = f", {old['cycles']:,} -> {new['cycles']:,} cycles" if new["cycles"] != old["cycles"] else ""
        print(f"{name}: {len(old['listing'])} -> {len(new['listing'])} lines{cycles}")
        if show_listings:
            print(*difflib.unified_diff(old["listing"], new["listing"], lineterm=""), sep="\n")
    ratio = statistics.geometric_mean(after[name]["seconds"] / before[name]["seconds"] for name in shared)
    slower = [name for name in shared if (after[name]["cycles"] or 0) > (before[name]["cycles"] or 0)]
    print(f"{len(changed)} of {len(shared)} listings changed; {len(slower)} take more cycles")
    print(f"compiling takes {ratio:.2f} times as long, as a geometric mean")
    return not slower


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier record")
    parser.add_argument("--only", default="", help="a regular expression for names such as pooling/npu16/3")
    parser.add_argument("--models", action="store_true", help="also whole models, which are downloaded")
    parser.add_argument("--diff", action="store_true", help="show how the listings changed")
    options = parser.parse_args()
    record = {name: run() for name, run in programs(options.models) if re.search(options.only, name)}
    options.output.write_text(json.dumps(record))
    if options.against and not compare(json.loads(options.against.read_text()), record, options.diff):
        sys.exit(1)


if __name__ == "__main__":
    main()
