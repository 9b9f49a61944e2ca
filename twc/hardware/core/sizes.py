"""The sizes of a core's ports, queues and memories. The area model reads them too, so this needs no Amaranth."""

import math

from twc.dialects.opcode.instruction import MOST_REGISTERS_IN_GROUP
from twc.dialects.opcode.timing import bus_bytes
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit, VectorUnit

ROUTES = {
    "vector": ("first", "write_sums", "read_copy"),
    "rows": ("second",),
    "old_sums": ("read_sums",),
    "new_sums": ("write_sums",),
    "dma_writes": ("first", "second", "write_sums"),
    "dma_reads": ("first", "second", "read_copy"),
    "weights": ("first", "second"),
    "scalar": ("first", "second", "write_sums", "read_copy"),
}
"""The ports that each client may use, the most urgent client first. The first four are never refused."""

CACHED_OPCODE_BYTES = 76
_USUAL_CACHE_OPCODES = 512
_MOST_TRANSFERS_UNDER_WAY = 16
_TYPE_BYTES = {"int8": 1, "int16": 2, "bfloat16": 2, "float16": 2, "float32": 4}


def on_chip_bits(target: Target) -> int:
    """The width of an address in the scratchpad or the accumulators."""
    assert target.scratchpad is not None
    largest = max(target.scratchpad.bytes, target.matrix.accumulator_bytes if target.matrix else 0)
    return (largest - 1).bit_length()


def cache_opcodes(target: Target) -> int:
    return target.fetch.cache_opcodes if target.fetch else _USUAL_CACHE_OPCODES


def operand_bytes(unit: MatrixUnit) -> int:
    """What enters each row of the array in a cycle."""
    return max(-(-_TYPE_BYTES[name] // cycles) for name, cycles in unit.cycles_per_row.items())


def operand_bits(unit: MatrixUnit) -> int:
    """With one more bit, signed and unsigned bytes are both signed numbers."""
    return max(9, *(8 * _TYPE_BYTES[name] for name in unit.cycles_per_row))


def weight_ports(unit: MatrixUnit) -> int:
    return math.ceil(unit.weight_rows_per_cycle)


def register_count(unit: VectorUnit) -> int:
    """After the program's registers come a spare group, and one that a slice of the last may read."""
    return unit.registers + MOST_REGISTERS_IN_GROUP + 1


def capacities(target: Target) -> dict[str, int]:
    """For each kind that the target has, how many opcodes can be issued and not yet done."""
    assert target.dma is not None
    under_way = {"dma": min(target.dma.latency // 4 + 2, _MOST_TRANSFERS_UNDER_WAY)}
    if target.vector:
        under_way["vector"] = target.vector.latency + 1
    if target.matrix:
        under_way |= {"weights": 1, "stream": 2}
    return {kind: target.queue_depth + count for kind, count in under_way.items()}


def client_widths(target: Target) -> dict[str, int]:
    """The bytes of each client's port, by its name. Ports for weights are numbered."""
    widths = {"vector": target.vector.register_bytes} if target.vector else {}
    if matrix := target.matrix:
        size, sums = operand_bytes(matrix), 4 * matrix.columns
        widths |= {"rows": matrix.rows * size, "old_sums": sums, "new_sums": sums}
    widths |= dict.fromkeys(("dma_writes", "dma_reads"), bus_bytes(target))
    if matrix:
        line = max(matrix.rows, matrix.columns) * operand_bytes(matrix)
        widths |= {f"weights{number}": line for number in range(weight_ports(matrix))}
    return widths | {"scalar": 8}


def row_bytes(target: Target) -> int:
    """Wide enough that the matrix unit and the DMA seldom meet in a bank."""
    widths = client_widths(target)
    weights = sum(width for name, width in widths.items() if name.startswith("weights"))
    return 1 << (max(2 * max(widths.values()), 4 * weights, 4 * bus_bytes(target)) - 1).bit_length()
