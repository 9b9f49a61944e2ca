"""A machine's area by part, from its target alone."""

import math
from typing import Any

from twc.costs.logic import gates_of
from twc.costs.technologies import FLOAT_UNIT_GATES, TECHNOLOGIES
from twc.dialects.core.errors import TargetError
from twc.dialects.target.description import Target, TargetLike
from twc.dialects.target.tables import AREA_PARTS, Area
from twc.hardware.core import sizes

INTERFACES = ("dram", "flash")
_COMMON_PARTS = ("shared_memory", *INTERFACES)

_CONTROL_RAM_BITS = 42_496
"""The return stack, and the tables of arguments and segments."""
_MULTIPLEXER_GATES = 3


def area(target: TargetLike) -> dict[str, float]:
    """The mm2 of each part of a machine that has a `technology`. A part that it lacks has 0."""
    target = Target.load(target)
    if not target.timed:
        raise TargetError(f"{target.name} has no area: only a machine with a scratchpad has one")
    if target.technology is None:
        raise TargetError(f'{target.name} has no area without a technology: set technology = "7nm" or "45nm"')
    technology, own = TECHNOLOGIES[target.technology], target.area or Area()
    gate, bit, interface = (
        getattr(technology, name) if getattr(own, name) is None else getattr(own, name)
        for name in ("gate_um2", "sram_bit_um2", "interface_mm2_per_gb_s")
    )
    mm2 = dict.fromkeys(AREA_PARTS, 0.0)
    for block, gates in (*gates_of(target).items(), *_unfitted_gates(target).items()):
        mm2[block.partition(".")[0]] += gates * gate / 1e6
    for part, bits in ram_bits(target).items():
        mm2[part] += bits * bit / 1e6
    for part, memory in zip(INTERFACES, (target.dma, target.flash), strict=True):
        if memory:
            mm2[part] = memory.bytes_per_cycle * target.clock_mhz / 1000 * interface
    # A file may give the area of a part that only its variants have.
    present = {"dram", *["flash"] * bool(target.flash), *(part for part, each in mm2.items() if each)}
    mm2 |= {part: each for part, each in own.unit_mm2.items() if part in present}
    return {part: each * (1 if part in _COMMON_PARTS else target.cores) for part, each in mm2.items()}


def area_figures(target: Target) -> dict[str, Any]:
    """The fields of a profile or a row, which are None without a technology."""
    if target.technology is None:
        return dict.fromkeys(("area_mm2", *(f"{part}_area_mm2" for part in AREA_PARTS)))
    parts = area(target)
    return {"area_mm2": math.fsum(parts.values()), **{f"{part}_area_mm2": x for part, x in parts.items()}}


def ram_bits(target: Target) -> dict[str, int]:
    """Of one core, and of the shared memory. The accumulators have two copies, and vector registers three."""
    vector, on_chip = target.vector, target.on_chip_bytes
    return {
        "scalar": _CONTROL_RAM_BITS,
        "fetch": 8 * sizes.cache_opcodes(target) * sizes.CACHED_OPCODE_BYTES,
        "vector": 3 * 8 * vector.register_bytes * sizes.register_count(vector) if vector else 0,
        "scratchpad": 8 * on_chip["scratchpad"],
        "accumulator": 2 * 8 * on_chip["accumulator"],
        "shared_memory": 8 * on_chip["shared_memory"],
    }


def _unfitted_gates(target: Target) -> dict[str, float]:
    """Of what the generated hardware lacks."""
    gates: dict[str, float] = {}
    if target.floats:
        gates["scalar"] = FLOAT_UNIT_GATES["float32"]
        gates["vector"] = FLOAT_UNIT_GATES["float32"] * target.lanes if target.vector else 0
    if matrix := target.matrix:
        # The float types share the largest unit that any of them needs.
        cell = max(FLOAT_UNIT_GATES.get(name, 0) / cycles for name, cycles in matrix.cycles_per_row.items())
        gates["matrix"] = cell * matrix.rows * matrix.columns
    if shared := target.shared_memory:
        gates["shared_memory"] = _MULTIPLEXER_GATES * 2 * 8 * shared.bytes_per_cycle * target.cores
    return gates
