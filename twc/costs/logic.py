"""The gates of one core, as sums of terms that follow the structure of the generated hardware.

`make area` fits each term's gates to Yosys's synthesis, and writes them to gates.toml.
"""

import math
from functools import cache
from pathlib import Path

from twc.dialects.opcode.timing import BLOCK_SHIFT, LINE_OPCODES
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit, VectorUnit
from twc.hardware.bus.sizes import BusSizes
from twc.hardware.core import sizes

Terms = dict[str, float]

FITTED_GATES = Path(__file__).with_name("gates.toml")

_INTEGER_BITS = {"int8": 9, "int16": 16}


def terms_of(target: Target) -> dict[str, Terms]:
    """For each block that the machine has. A block's name starts with its part of the area, then a dot."""
    bits, bus, places = sizes.on_chip_bits(target), BusSizes.of(target), target.queue_depth + 1
    unfinished = sizes.capacities(target)
    # An opcode that loads weights writes nothing, so it has half a record.
    records = sum(unfinished.values()) - unfinished.get("weights", 0) / 2
    has_vector, has_matrix = target.vector is not None, target.matrix is not None
    blocks: dict[str, Terms] = {
        "scalar.issue": {
            "fixed": 1,
            "divider_bits": _divider_bits(64, target.scalar.slow_cycles),
            "bounds_multiplier_bits": bits**2,
        },
        "scalar.registers": {"fixed": 1, "registers": target.scalar.registers},
        "fetch.control": {
            "fixed": 1,
            "lines": sizes.cache_opcodes(target) / LINE_OPCODES,
            "bursts": bus.fetch_bursts,
        },
        "queues.hazards": {"records": records, "record_bits": records * (bits - BLOCK_SHIFT)},
        "queues.commands": {
            "wide_places": places * (1 + has_vector),
            "address_bits": places * bits * (3 + has_vector + 7 * has_matrix),
        },
        "dma.control": {"fixed": 1, "bus_bytes": bus.data_bytes, "bursts": bus.data_bursts},
        "ports.crossbar": _crossbar_terms(target),
    }
    if target.vector:
        blocks |= _vector_terms(target.vector)
    if target.matrix:
        blocks |= _matrix_terms(target.matrix)
    return blocks


def _divider_bits(width: int, cycles: int) -> int:
    return width * math.ceil(width / cycles)


def _shifter_bytes(width: int) -> int:
    """The bytes of all stages of a shifter."""
    stages = (width - 1).bit_length()
    return stages << stages


def _crossbar_terms(target: Target) -> Terms:
    widths = sizes.client_widths(target)
    ports = {"first", "second", *(("write_sums", "read_sums", "read_copy") if target.matrix else ())}
    routes = sum(len(ports.intersection(sizes.ROUTES[name.rstrip("0123456789")])) for name in widths)
    return {
        "routed_bytes": routes * sizes.row_bytes(target),
        "shifter_bytes": sum(map(_shifter_bytes, (*widths.values(), widths.get("vector", 1)))),
        "address_bits": routes * sizes.on_chip_bits(target),
    }


def _vector_terms(unit: VectorUnit) -> dict[str, Terms]:
    size = unit.register_bytes
    alus = {64: size // 8, 32: size // 8, 16: size // 4, 8: size // 2}
    return {
        "vector.alus": {
            "lanes": unit.lanes,
            "divider_bits": sum(n * _divider_bits(width, unit.slow_cycles) for width, n in alus.items()),
        },
        "vector.pipeline": {
            "fixed": 1,
            "shifter_bytes": _shifter_bytes(size),
            "staged_bytes": size * unit.latency,
            "registers": unit.registers,
        },
    }


def _matrix_terms(unit: MatrixUnit) -> dict[str, Terms]:
    cells, bits, ports = unit.rows * unit.columns, sizes.operand_bits(unit), sizes.weight_ports(unit)
    # Cells that take several cycles for a row share their multipliers.
    rates = [(_INTEGER_BITS.get(name, 0), cycles) for name, cycles in unit.cycles_per_row.items()]
    return {
        "matrix.loader": {
            "fixed": 1,
            "weight_bits": bits * math.prod(math.ceil(n / ports) * ports for n in (unit.rows, unit.columns)),
            "line_bytes": ports * max(unit.rows, unit.columns) * sizes.operand_bytes(unit),
        },
        "matrix.multipliers": {
            "fixed": 1,
            "product_bits": cells * max(width**2 / cycles for width, cycles in rates),
            "tree_bits": cells * math.log2(unit.rows) * max(width / cycles for width, cycles in rates),
            "copied_bits": cells * bits * unit.overlap,
            "columns": unit.columns,
        },
    }


@cache
def _fitted_gates() -> dict[str, dict[str, Terms]]:
    import tomllib  # a profile with no technology does without it

    return tomllib.loads(FITTED_GATES.read_text(encoding="utf-8"))


def gates_of(target: Target) -> dict[str, float]:
    """By block, in two-input NAND gates. It leaves out RAMs and floating point."""
    gates: dict[str, float] = {}
    for block, terms in terms_of(target).items():
        part, _, name = block.partition(".")
        gates[block] = sum(_fitted_gates()[part][name][term] * count for term, count in terms.items())
    return gates
