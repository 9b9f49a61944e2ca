"""The matrix opcodes on Intel's AMX: the same support functions as in accelerator.py, on its eight tiles.

A tile has up to 16 rows of 64 bytes. Four hold a block of sums, two the block's rows, and two its weights.
"""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache

from twc.dialects.core.elements import BFLOAT16, INT8, UINT8, DType
from twc.dialects.opcode.operand_rules import MATRIX_TYPES, weights_suit
from twc.dialects.target.description import Target
from twc.dialects.target.host import AMX
from twc.engines.native.accelerator import define_matrix_functions
from twc.engines.native.conversions import ELEMENTS
from twc.engines.native.cpu import Cpu
from twc.engines.native.ir import I8, VOID, Function, Module, Operand, Value, type_of
from twc.engines.native.memory import masked_read
from twc.engines.native.state import Core, Record

TILES_REQUEST = (158, 0x1023, 18)
"""The system call by which a process asks Linux for the tiles: arch_prctl, its request, and their number."""

_TILE_ROWS, _TILE_BYTES = 16, 64
_SIDE = 2 * _TILE_ROWS
"""The rows and the columns of a block of sums."""
_WEIGHT_ROW_BYTES = 4 * _SIDE
"""The unit keeps a word for each column, with as many steps of the sum as fit."""
_SUMS, _ROWS, _WEIGHTS = ((0, 1), (2, 3)), (4, 5), (6, 7)

_PRODUCTS = {
    (INT8, INT8): "tdpbssd",
    (INT8, UINT8): "tdpbsud",
    (UINT8, INT8): "tdpbusd",
    (UINT8, UINT8): "tdpbuud",
    (BFLOAT16, BFLOAT16): "tdpbf16ps",
}


@cache
def _are_granted() -> bool:
    return sys.platform == "linux" and ctypes.CDLL(None).syscall(*map(ctypes.c_long, TILES_REQUEST)) == 0


def runs_on_tiles(target: Target, cpu: Cpu) -> bool:
    """Otherwise ordinary vectors stand in for the unit."""
    unit = target.cpu_matrix
    is_suited = unit is not None and unit.columns == _SIDE and unit.rows % _TILE_BYTES == 0
    return is_suited and all(map(cpu.has, AMX)) and (cpu != Cpu.host() or _are_granted())


def define_on_tiles(module: Module, dtype: DType) -> Module:
    return define_matrix_functions(module, dtype, _load_weights, _multiply)


def _first(f: Function, count: Value, lanes: int) -> Value:
    """The mask of so many lanes, from 0 to all."""
    return f.constants("i8", range(lanes)) < f.splat(f.cast("trunc", count, "i8"), lanes)


def _load_weights(f: Function, dtype: DType) -> None:
    """Zeros fill up the last tile's depth."""
    core, (_, src, rows, columns, row_stride, column_stride) = Record(f.parameters[0], Core), f.parameters
    core["weight_type"] = MATRIX_TYPES.index(dtype) + 1
    core["weight_rows"], core["weight_columns"] = rows, columns
    size, weights, row_type = dtype.itemsize, core["weights"], type_of(ELEMENTS[dtype], _SIDE)
    steps, are_adjacent = 4 // size, column_stride.equals(size)
    padded = (rows + (_TILE_BYTES // size - 1)) & -(_TILE_BYTES // size)
    together, mask = f.select(are_adjacent, rows, 0), _first(f, columns, _SIDE)
    with f.range(0, padded, steps) as first:
        masks = (f.select(first + step < together, mask, 0) for step in range(steps))
        places = (f.offset(src, (first + step) * row_stride) for step in range(steps))
        parts = [masked_read(f, "load", row_type, *each) for each in zip(places, masks, strict=True)]
        while len(parts) > 1:
            lanes, half = parts[0].type.lanes, len(parts) // 2
            turns = [lane + side * lanes for lane in range(lanes) for side in (0, 1)]
            parts = [f.shuffle(x, turns, y) for x, y in zip(parts[:half], parts[half:], strict=True)]
        f.store(parts[0], f.offset(weights, first * (_WEIGHT_ROW_BYTES // steps)))
    with f.range(together, rows) as row, f.range(0, columns) as column:
        value = f.load(row_type.with_lanes(1), f.offset(src, row * row_stride + column * column_stride))
        start = (row & -steps) * (_WEIGHT_ROW_BYTES // steps) + (row & steps - 1) * size
        f.store(value, f.offset(weights, start + column * 4))
    f.leave()


def _tile(f: Function, name: str, tiles: Sequence[int], *place: Operand) -> None:
    f.call(f"llvm.x86.{name}", VOID, *(f.constant(I8, tile) for tile in tiles), *place)


def _configure(f: Function, height: Value, width: Value) -> None:
    """For tiles of height x width sums."""
    shapes = {tile: (height, width * 4) for pair in _SUMS for tile in pair}
    shapes |= dict.fromkeys(_ROWS, (height, _TILE_BYTES)) | dict.fromkeys(_WEIGHTS, (_TILE_ROWS, width * 4))
    settings = f.allocate("[64 x i8]", zeroed=True)
    f.store(f.constant(I8, 1), settings)  # the only palette
    for tile, (rows, row_bytes) in shapes.items():
        f.store(f.cast("trunc", f.coerce(row_bytes), "i16"), f.offset(settings, 16 + 2 * tile))
        f.store(f.cast("trunc", f.coerce(rows), "i8"), f.offset(settings, 48 + tile))
    f.call("llvm.x86.ldtilecfg", VOID, settings)


def _multiply(f: Function, dtype: DType) -> None:
    """The two halves of an odd number of rows or columns overlap, and both compute the middle one."""
    core, (_, dst, dst_stride, src, src_stride, count, accumulate) = (
        Record(f.parameters[0], Core),
        f.parameters,
    )
    weights, weight_type, columns = core["weights"], core["weight_type"], core["weight_columns"]
    depth_bytes, width = core["weight_rows"] * dtype.itemsize, (columns + 1) >> 1
    whole, column_offsets = depth_bytes & -_TILE_BYTES, (f.coerce(0), (columns - width) * 4)
    ends = f.allocate(f"[{_SIDE * _TILE_BYTES} x i8], align 64")

    def step(product: str, rows: Sequence[Value], stride: Operand, done: Value) -> None:
        block = f.offset(weights, done * (_WEIGHT_ROW_BYTES // 4))
        for tile, offset in zip(_WEIGHTS, column_offsets, strict=True):
            _tile(f, "tileloadd64", [tile], f.offset(block, offset), _WEIGHT_ROW_BYTES)
        for tile, place, sums in zip(_ROWS, rows, _SUMS, strict=True):
            _tile(f, "tileloadd64", [tile], place, stride)
            for total, factor in zip(sums, _WEIGHTS, strict=True):
                _tile(f, product, [total, tile, factor])

    with f.when(columns > 0), f.range(0, count, _SIDE) as first:
        rows = f.min(count - first, _SIDE)
        height = (rows + 1) >> 1
        halves = f.coerce(0), rows - height
        sources = [f.offset(src, (first + half) * src_stride) for half in halves]
        results = {
            tile: f.offset(dst, (first + half) * dst_stride + offset)
            for half, pair in zip(halves, _SUMS, strict=True)
            for offset, tile in zip(column_offsets, pair, strict=True)
        }
        with f.when(first.equals(0) | (rows < _SIDE)):
            _configure(f, height, width)
        # A tile cannot leave out bytes, so the ends of the rows are copied, with zeros after them.
        with f.when(whole < depth_bytes), f.range(0, rows) as row:
            end, mask = (
                f.offset(sources[0], row * src_stride + whole),
                _first(f, depth_bytes - whole, _TILE_BYTES),
            )
            f.store(
                masked_read(f, "load", I8.with_lanes(_TILE_BYTES), end, mask),
                f.offset(ends, row * _TILE_BYTES),
            )
        with f.when(accumulate):
            for tile, place in results.items():
                _tile(f, "tileloadd64", [tile], place, dst_stride)
        with f.when(~accumulate):
            for tile in results:
                _tile(f, "tilezero", [tile])
        for other in (x for x in MATRIX_TYPES if weights_suit(x, dtype)):
            with f.when(weight_type.equals(MATRIX_TYPES.index(other) + 1)):
                product = _PRODUCTS[dtype, other]
                with f.range(0, whole, _TILE_BYTES) as done:
                    step(product, [f.offset(source, done) for source in sources], src_stride, done)
                with f.when(whole < depth_bytes):
                    step(product, [f.offset(ends, half * _TILE_BYTES) for half in halves], _TILE_BYTES, whole)
        for tile, place in results.items():
            _tile(f, "tilestored64", [tile], place, dst_stride)
    _tile(f, "tilerelease", [])
    f.leave()
