"""The tables of a target file, one for each part of a machine, with their keys, limits and defaults."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from twc.dialects.target.keys import entries, key

LARGEST_MATRIX_SIDE = 1024

MAC_TYPES = ("int8", "float32", "int16", "bfloat16", "float16")
"""The operand types that a matrix unit can have."""

AREA_PARTS: tuple[str, ...] = ("scalar", "fetch", "queues", "vector", "matrix", "dma", "ports")
AREA_PARTS += ("scratchpad", "accumulator", "shared_memory", "dram", "flash")

_MOST_CYCLES = 1_000_000
_MOST_BYTES = 1 << 30
_MOST_ENERGY = 1_000_000_000
_LEAST_AREA, _MOST_AREA = 1e-6, 1_000_000
SLOW_CYCLES = 8
_LEAST_RATE, _MOST_RATE = 0.001, 65536
_MEMORIES = ("main", "scratchpad", "accumulator", "shared_memory")


@dataclass(frozen=True, kw_only=True)
class ScalarUnit:
    registers: int = key(int, "64-bit registers", 8, 256, default=32)
    slow_cycles: int = key(int, "cycles of a division or of library maths", 1, _MOST_CYCLES, SLOW_CYCLES)


@dataclass(frozen=True, kw_only=True)
class VectorUnit:
    lanes: int = key(int, "32-bit lanes per register", 2, 256)
    registers: int = key(int, "vector registers", 8, 256, default=32)
    latency: int = key(int, "cycles from an opcode's end to its result", 0, _MOST_CYCLES, default=4)
    slow_cycles: int = key(
        int, "cycles per register of division, square root and library maths", 1, _MOST_CYCLES, SLOW_CYCLES
    )
    dot_bytes: bool = key(bool, "whether a lane sums four products of signed bytes", default=False)
    dot_mixed_bytes: bool = key(bool, "the same, of unsigned by signed bytes", default=False)
    dot_byte_pairs: bool = key(bool, "whether half a lane sums two such products", default=False)
    dot_bfloat16: bool = key(bool, "whether a lane sums two products of bfloat16", default=False)

    @property
    def register_bytes(self) -> int:
        return 4 * self.lanes


@dataclass(frozen=True, kw_only=True)
class MatrixUnit:
    rows: int = key(int, "rows of the block of weights: the depth of a product", 1, LARGEST_MATRIX_SIDE)
    columns: int = key(int, "columns of the block of weights: results per row", 1, LARGEST_MATRIX_SIDE)
    max_stream_rows: int = key(int, "most rows that one multiply streams", 1, 65536, default=256)
    accumulator_bytes: int = key(int, "memory for results, per core", 4, _MOST_BYTES)
    overlap: bool = key(bool, "whether the next weights load during a multiply", default=True)
    cycles_per_row: Mapping[str, int] = entries(
        int, "by operand type; a type not listed runs on the vector unit", MAC_TYPES, 1, _MOST_CYCLES
    )
    weight_rows_per_cycle: float = key(
        float, "rows of weights that load while one row would stream", _LEAST_RATE, _MOST_RATE, default=1
    )


@dataclass(frozen=True, kw_only=True)
class CpuMatrix:
    """A matrix unit for int8 and bfloat16 that reads and writes main memory."""

    rows: int = key(int, "rows of the block of weights: the depth of a product", 1, LARGEST_MATRIX_SIDE)
    columns: int = key(int, "columns of the block of weights: results per row", 1, LARGEST_MATRIX_SIDE)

    @property
    def unit(self) -> MatrixUnit:
        """It takes a kilobyte of weights a cycle."""
        cycles = math.ceil(self.rows * self.columns / 1024)
        rates = {"int8": cycles, "bfloat16": 2 * cycles}
        return MatrixUnit(
            rows=self.rows,
            columns=self.columns,
            max_stream_rows=65536,
            accumulator_bytes=0,
            cycles_per_row=rates,
        )


@dataclass(frozen=True, kw_only=True)
class Scratchpad:
    bytes: int = key(int, "on-chip memory, per core", 256, _MOST_BYTES)


@dataclass(frozen=True, kw_only=True)
class Dma:
    bytes_per_cycle: float = key(float, "bandwidth of main memory, for all cores", _LEAST_RATE, _MOST_RATE)
    burst_bytes: int = key(int, "each contiguous run is rounded up to this", 1, 65536, default=16)
    latency: int = key(int, "cycles from a transfer's end to its data", 0, _MOST_CYCLES, default=100)


@dataclass(frozen=True, kw_only=True)
class Flash:
    bytes_per_cycle: float = key(float, "bandwidth of the flash, for all cores", _LEAST_RATE, _MOST_RATE)
    burst_bytes: int = key(int, "each contiguous run is rounded up to this", 1, 65536, default=16)
    latency: int = key(int, "cycles from a transfer's end to its data", 0, _MOST_CYCLES, default=100)


@dataclass(frozen=True, kw_only=True)
class SharedMemory:
    bytes: int = key(int, "on-chip memory that every core reaches by DMA", 256, _MOST_BYTES)
    bytes_per_cycle: float = key(float, "its bandwidth, for all cores", _LEAST_RATE, _MOST_RATE, default=64)
    latency: int = key(int, "cycles from a transfer's end to its data", 0, _MOST_CYCLES, default=10)


@dataclass(frozen=True, kw_only=True)
class Fetch:
    cache_opcodes: int = key(int, "opcodes that the instruction cache holds", 64, 65536)


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """How the units are built. The defaults leave all of it out."""

    queue_latency: int = key(int, "cycles from an opcode's issue until it can start", 0, _MOST_CYCLES, 0)
    dma_latency: int = key(int, "cycles that DMA adds to a memory's latency", 0, _MOST_CYCLES, 0)
    dma_lookahead: int = key(int, "beats of the bus that DMA asks for ahead", 0, _MOST_CYCLES, 0)
    matrix_latency: int | None = key(int, "cycles from a multiply's end to its sums", 0, _MOST_CYCLES, None)
    span_hazards: bool = key(bool, "whether an access's gaps count for hazards", default=False)
    aligned_bursts: bool = key(bool, "whether bursts start at multiples of their size", default=False)
    local_fills: bool = key(bool, "whether filling on-chip memory leaves main memory alone", default=False)
    adjacent_weights: bool = key(bool, "whether only adjacent weights load together", default=False)


@dataclass(frozen=True, kw_only=True)
class Cache:
    l1_bytes: int = key(int, "first-level data cache, per core", 1024, _MOST_BYTES, default=32 << 10)
    l2_bytes: int = key(int, "second-level cache, per core", 1024, _MOST_BYTES, default=512 << 10)
    l3_bytes: int = key(int, "last-level cache, shared", 0, 1 << 40, default=8 << 20)
    line_bytes: int = key(int, "a cache line", 4, 4096, default=64)


@dataclass(frozen=True, kw_only=True)
class Energy:
    """An event that is not listed has the technology's price, or else costs nothing."""

    static_mw: float | None = key(float, "power drawn whatever runs", 0, _MOST_ENERGY, default=None)
    mac_pj: Mapping[str, float] = entries(
        float, "per multiply-add issued, by operand type", MAC_TYPES, 0, _MOST_ENERGY
    )
    opcode_pj: Mapping[str, float] = entries(
        float, "per opcode, by unit", ("scalar", "vector", "matrix", "dma"), 0, _MOST_ENERGY
    )
    read_pj: Mapping[str, float] = entries(
        float, "per byte read, by memory", (*_MEMORIES, "flash"), 0, _MOST_ENERGY
    )
    write_pj: Mapping[str, float] = entries(float, "per byte written, by memory", _MEMORIES, 0, _MOST_ENERGY)


@dataclass(frozen=True, kw_only=True)
class Area:
    """None leaves a figure as the technology has it."""

    gate_um2: float | None = key(float, "a two-input NAND gate", _LEAST_AREA, _MOST_AREA, None)
    sram_bit_um2: float | None = key(float, "a bit of RAM", _LEAST_AREA, _MOST_AREA, None)
    interface_mm2_per_gb_s: float | None = key(float, "bandwidth to DRAM or flash", 0, _MOST_AREA, None)
    unit_mm2: Mapping[str, float] = entries(
        float, "a whole part, per core if each has its own", AREA_PARTS, 0, _MOST_AREA
    )


@dataclass(frozen=True, kw_only=True)
class InstructionCost:
    """Enables a user's instruction. None leaves a cost as the instruction's definition has it."""

    cycles: int | None = key(
        int, "cycles that it holds its unit, per register if vector", 1, _MOST_CYCLES, default=None
    )
    latency: int | None = key(int, "cycles from its end to its result", 0, _MOST_CYCLES, default=None)
