"""The target table of the CPU that this process runs on."""

import math
import os
import platform
from functools import cache
from pathlib import Path

from numpy._core._multiarray_umath import __cpu_features__  # pyright: ignore[reportMissingImports]

from twc.dialects.target.keys import Table

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")

# The widest first: a CPU feature, its 32-bit lanes and its vector registers.
_VECTOR_UNITS = (("AVX512_SKX", 16, 32), ("AVX2", 8, 16), ("ASIMD", 4, 32), ("SSE2", 4, 16))


def available_cores() -> int:
    """The CPUs that the process may run on, or as many as its container's quota pays for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota, period = _CPU_QUOTA.read_text().split() if _CPU_QUOTA.exists() else ("max", "")
    return cores if quota == "max" else min(cores, math.ceil(int(quota) / int(period)))


@cache
def _caches() -> Table:
    """What Linux says of the data caches. Elsewhere the defaults of the cache table stand."""
    table: Table = {}
    for size in sorted(_CACHES.glob("index*/size")):
        kind, level, line = (
            (size.parent / f).read_text().strip() for f in ("type", "level", "coherency_line_size")
        )
        kilobytes = int(size.read_text().strip().removesuffix("K"))
        if kind != "Instruction" and level in ("1", "2", "3") and kilobytes:
            table |= {f"l{level}_bytes": 1024 * kilobytes, "line_bytes": int(line)}
    return table


def host_table() -> Table:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    units = [
        {"lanes": lanes, "registers": count}
        for name, lanes, count in _VECTOR_UNITS
        if __cpu_features__.get(name)
    ]
    return {
        "name": "host",
        "cores": available_cores(),
        "scalar": {"registers": 16 if is_x86 else 31},
        "vector": units[0] if units else None,
        "cache": _caches(),
    }
