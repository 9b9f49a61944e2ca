"""How near code for AVX2 alone comes to this CPU's AVX2 peak, on a 1024-cubed product."""

from functools import partial

import numpy as np

import twc
import twc.tensor as twct
from benchmarks.fma_peak import peak_loop
from benchmarks.measuring import check_close, interleaved, show
from twc.engines.native.cpu import Cpu
from twc.engines.native.engine import load

_SIZE = 1024


def main() -> None:
    if not Cpu.host().has("avx2"):
        print("This CPU has no AVX2.")
        return
    target = twc.Target.load("host").replace({"vector.lanes": 8, "vector.registers": 16})
    program = twc.lower(twct.Placeholder(_SIZE, _SIZE) @ twct.Placeholder(_SIZE, _SIZE), target)
    a, b, product = np.random.default_rng(0).standard_normal((3, _SIZE, _SIZE), np.float32)
    executable = load(program, 1, None, Cpu(Cpu.host().triple, "haswell", "+avx,+avx2,+fma,+f16c"))
    run, (peak, peak_macs) = partial(executable.run, [a, b], [product]), peak_loop(8)
    run()
    check_close("AVX2 product", product, a @ b)
    own_seconds, peak_seconds = interleaved([run, peak], rounds=15)
    own, best = 2e-9 * _SIZE**3 / own_seconds, 2e-9 * peak_macs / peak_seconds
    share = f"{own / best:.0%} ({'>=' if own >= 0.8 * best else 'MISSES'} 80%)"
    show(
        "AVX2 code on one thread",
        ["twc GFLOP/s", "FMA peak GFLOP/s", "Share"],
        [[f"{own:.1f}", f"{best:.1f}", share]],
    )
