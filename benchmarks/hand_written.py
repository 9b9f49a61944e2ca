"""What IR that was parsed, and a product that is scheduled by hand, cost beside the compiler's own programs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import twc
import twc.tensor as twct
import twc.tile as tl
from benchmarks.cases import CASES
from benchmarks.measuring import interleaved, show, verdict

_MODELS = ("product-512", "minilm", "resnet50")


@twc.custom_op(
    "tiled_product", shape=lambda a, b: ((a.shape[0], b.shape[1]), "int32" if a.dtype == "int8" else a.dtype)
)
def tiled_product(out: tl.View, a: tl.View, b: tl.View) -> None:
    """The host's kernel of examples/hand_scheduled_product.py."""

    @tl.schedule(out.bounds, tile=(128, 64), parallel=True)
    def tiles(rows: tl.Span, columns: tl.Span) -> None:
        sums = tl.accumulator((rows, columns), out.dtype)
        tl.matmul(sums, tl.stage(a[rows]), tl.stage(b[:, columns]))
        tl.copy(out[rows, columns], sums)

    tiles.run()


def _row(name: str, programs: Sequence[twc.Program], inputs: Sequence[Any], limit: float) -> list[str]:
    runs = [partial(twc.Runtime(threads=1).execute, program, *inputs) for program in programs]
    if not np.array_equal(*(run() for run in runs)):
        raise SystemExit(f"{name}: the outputs differ")
    own, other = interleaved(runs)
    checked = sum(each.checked for each in programs[1].instructions)
    return [name, f"{own * 1e3:.4g}", f"{other * 1e3:.4g}", str(checked), verdict(other / own, limit)]


def main() -> None:
    rows: list[list[str]] = []
    for name in _MODELS:
        case = CASES[name]()
        ir = twc.ir(case.model, shapes=case.shapes, level="tile")
        programs = case.lower(), twc.lower(twc.parse(str(ir)))
        rows.append(_row(f"{name}, as parsed tile IR", programs, list(case.inputs.values()), 1.15))
    for dtype in ("int8", "float32"):
        a, b = (twct.Placeholder(512, 512, dtype=dtype) for _ in "ab")
        inputs = np.random.default_rng(0).integers(-128, 128, (2, 512, 512)).astype(dtype)
        programs = twc.lower(a @ b), twc.lower(tiled_product(a, b))
        rows.append(_row(f"{dtype} product of 512, by hand", programs, list(inputs), 1.25))
    show(
        "Written by others, on one thread", ["Program", "Automatic, ms", "This, ms", "Checked", "Ratio"], rows
    )
