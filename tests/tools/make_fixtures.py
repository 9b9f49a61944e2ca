"""Writes the fixtures of this release, which every later release must open."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "support"))

from released import INPUT, WEIGHTS, surface  # noqa: E402

import twc  # noqa: E402
import twc.tensor as twct  # noqa: E402
from twc.cli.opt import main as twc_opt  # noqa: E402
from twc.dialects.core.locations import line_location  # noqa: E402
from twc.dialects.tensor.builder import at  # noqa: E402

folder = TESTS / "fixtures" / twc.__version__
folder.mkdir(parents=True)

with at(line_location("model.py", 1)):
    x = twct.Placeholder(*INPUT.shape, dtype=INPUT.dtype, name="x")
    model = twc.ir(twct.Softmax(twct.LayerNorm(x @ WEIGHTS)))

for target in ("simd8", "npu16"):
    twc.lower(model, target).save(folder / f"{target}.twx", native=False)
for level in ("tensor", "tile", "scalar", "opcode"):
    twc.ir(model, "npu16", level=level).save(folder / f"{level}.mlir")
    twc_opt([f"{folder}/{level}.mlir", "--print-op-generic", "-o", f"{folder}/{level}.generic.mlir"])
machine = twc.Target.load("npu16").replace({"name": "released", "cores": 2, "matrix.rows": 8})
(folder / "target.toml").write_text(machine.to_toml())
lines = (" ".join((f"{heading}:", *words)) for heading, words in surface().items())
(folder / "api.txt").write_text("\n".join(lines) + "\n")
