"""The energy of a run: its events at the technology's prices, or at the target's own."""

import math
from collections.abc import Mapping
from typing import Any

from twc.costs.area import INTERFACES, area
from twc.costs.technologies import DDR_PJ, TECHNOLOGIES, Technology
from twc.dialects.opcode.encoding import WORD_BYTES
from twc.dialects.opcode.instruction import UNITS
from twc.dialects.target.description import Target
from twc.dialects.target.tables import Energy
from twc.hardware.core import sizes

POWER_PARTS: tuple[str, ...] = (*UNITS, "scratchpad", "accumulator", "shared_memory", *INTERFACES, "static")
ENERGY_FIELDS = ("energy_pj", "power_mw", *(f"{part}_power_mw" for part in POWER_PARTS))

_ACCESS_BYTES = 8


def prices_of(target: Target) -> Energy | None:
    """The technology's, under those that the target lists."""
    own = target.energy
    if target.technology is None:
        return own
    usual = _usual_prices(target, TECHNOLOGIES[target.technology])
    if own is None:
        return usual
    return Energy(
        static_mw=usual.static_mw if own.static_mw is None else own.static_mw,
        mac_pj={**usual.mac_pj, **own.mac_pj},
        opcode_pj={**usual.opcode_pj, **own.opcode_pj},
        read_pj={**usual.read_pj, **own.read_pj},
        write_pj={**usual.write_pj, **own.write_pj},
    )


def _usual_prices(target: Target, technology: Technology) -> Energy:
    add, multiply = technology.add_pj, dict(technology.multiply_pj)
    multiply["int16"] = math.sqrt(multiply["int8"] * multiply.pop("int32"))
    issue = WORD_BYTES * _sram_byte_pj(technology, sizes.cache_opcodes(target) * sizes.CACHED_OPCODE_BYTES)
    opcode: dict[str, float] = dict.fromkeys(UNITS, issue + add["int32"])
    if vector := target.vector:
        # It reads two registers and writes one.
        register = vector.register_bytes * _sram_byte_pj(technology, vector.registers * vector.register_bytes)
        opcode["vector"] += 3 * register + vector.lanes * add["int32"]
    access = {space: _sram_byte_pj(technology, size) for space, size in target.on_chip_bytes.items() if size}
    access["main"] = technology.dram_pj / _ACCESS_BYTES
    powered = sum(mm2 for part, mm2 in area(target).items() if part not in INTERFACES)
    return Energy(
        static_mw=powered * technology.leakage_mw_per_mm2,
        mac_pj={name: pj + add["float32" if "float" in name else "int32"] for name, pj in multiply.items()},
        opcode_pj=opcode,
        read_pj={**access, "flash": DDR_PJ / _ACCESS_BYTES},
        write_pj=access,
    )


def _sram_byte_pj(technology: Technology, size: int) -> float:
    """A power of the size, through the two nearest of the three sizes that are published."""
    small, middle, large = technology.sram_pj
    other = small if size < middle else large
    exponent = math.log(technology.sram_pj[other] / technology.sram_pj[middle], other / middle)
    return technology.sram_pj[middle] * (size / middle) ** exponent / _ACCESS_BYTES


def energy_figures(
    prices: Energy | None, counts: Mapping[str, Any], matrix_macs: Mapping[str, int]
) -> dict[str, Any]:
    """`counts` is a profile's record, and `matrix_macs` the matrix unit's share of its multiply-adds."""
    if prices is None:
        return dict.fromkeys(ENERGY_FIELDS)
    seconds, pj = counts["seconds"], dict.fromkeys(POWER_PARTS, 0.0)
    pj["static"] = (prices.static_mw or 0) * 1e9 * seconds
    for unit, price in prices.opcode_pj.items():
        pj[unit] += price * counts[f"{unit}_opcodes"]
    for name, price in prices.mac_pj.items():
        others = counts[f"{name}_macs_issued"] - matrix_macs[name]
        pj["matrix"] += price * matrix_macs[name]
        pj["vector" if counts["vector_opcodes"] else "scalar"] += price * others
    for way, by_space in (("read", prices.read_pj), ("written", prices.write_pj)):
        for space, price in by_space.items():
            memory = "dram" if space == "main" else space
            pj[memory] += price * counts[f"{memory}_{way}_bytes"]
    total = math.fsum(pj.values())
    powers = (each / seconds / 1e9 if seconds else 0.0 for each in (total, *pj.values()))
    return dict(zip(ENERGY_FIELDS, (total, *powers), strict=True))
