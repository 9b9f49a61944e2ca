"""Writes the fixtures of this release, which every later release must open."""

import sys
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path.insert(0, str(TESTS / "support"))

from released import INPUT, PACKED_TABLE, WEIGHTS, surface  # noqa: E402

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
with at(line_location("decoder.py", 1)):
    table, ids = twct.unpack(PACKED_TABLE, "Q8_0"), twct.Placeholder(twct.Dim("new", 4), dtype="int32")
    cache = twct.State(twct.Dim("past", 7, least=0), 32, name="cache")
    longer = twct.concatenate([cache, table[ids]], 0)
    decoder = twc.ir(twct.linear(longer.sum(0, keepdims=True), table), updates={cache: longer})

for stem, ir in (("", model), ("decoder.", decoder)):
    for target in ("simd8", "npu16"):
        twc.lower(ir, target).save(folder / f"{stem}{target}.twx", native=False)
    for level in ("tensor", "tile", "scalar", "opcode"):
        twc.ir(ir, "npu16", level=level).save(path := folder / f"{stem}{level}.mlir")
        twc_opt([str(path), "--print-op-generic", "-o", str(path.with_suffix(".generic.mlir"))])
for name in ("micro256", "gemmini"):
    (folder / f"{name}.toml").write_text(twc.Target.load(name).to_toml())
machine = twc.Target.load("npu16").replace({"name": "released", "cores": 2, "matrix.rows": 8})
(folder / "target.toml").write_text(machine.to_toml())
lines = (" ".join((f"{heading}:", *words)) for heading, words in surface().items())
(folder / "api.txt").write_text("\n".join(lines) + "\n")
