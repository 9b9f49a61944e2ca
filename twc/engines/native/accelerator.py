"""What the DMA and matrix opcodes do to memory: support code that is the same for every target that has them."""

from collections.abc import Callable

from twc.dialects.core.elements import FLOAT32, INT16, INT32, SHORT_NAMES, DType, is_float
from twc.dialects.opcode.operand_rules import MATRIX_TYPES
from twc.engines.native.conversions import ELEMENTS, convert
from twc.engines.native.cpu import Cpu
from twc.engines.native.ir import I1, I64, PTR, VOID, Function, Module, Operand, Value, type_of
from twc.engines.native.layout import WEIGHT_ROW_ALIGNMENT
from twc.engines.native.memory import masked_read, masked_write
from twc.engines.native.state import Core, Record

COPY, FILL = "twc_copy", "twc_fill"
LOAD_WEIGHTS = {dtype: f"twc_load_weights_{SHORT_NAMES[dtype]}" for dtype in MATRIX_TYPES}
MULTIPLY = {dtype: f"twc_multiply_{SHORT_NAMES[dtype]}" for dtype in MATRIX_TYPES}
EXPORTS = (COPY, FILL)

_ROWS_AT_ONCE = 8

# Sums of this many products of 8-bit integers are exact in float32, whose multiply-adds are far faster.
_EXACT_DEPTH = 256

_FLOAT = type_of("float", 1)

_Writer = Callable[[Function, DType], None]


def accelerator_module(cpu: Cpu) -> Module:
    module = Module(cpu)
    _copy(module.define(COPY, VOID, [PTR, PTR, *[I64] * 7], public=True))
    _fill(module.define(FILL, VOID, [PTR, *[I64] * 6], public=True))
    return module


def define_matrix_functions(module: Module, dtype: DType, load_weights: _Writer, multiply: _Writer) -> Module:
    """Each type has its own, as a target has few of them."""
    load_weights(module.define(LOAD_WEIGHTS[dtype], VOID, [PTR, PTR, *[I64] * 4], public=True), dtype)
    multiply(module.define(MULTIPLY[dtype], VOID, [PTR, PTR, I64, PTR, I64, I64, I1], public=True), dtype)
    return module


def define_on_vectors(module: Module, dtype: DType) -> Module:
    return define_matrix_functions(module, dtype, _load_weights, _multiply)


def _copy(f: Function) -> None:
    dst, src, run, outer, inner, dst_outer, dst_inner, src_outer, src_inner = f.parameters
    with f.when(run > 0), f.range(0, outer) as i, f.range(0, inner) as j:
        to, source = (
            f.offset(dst, i * dst_outer + j * dst_inner),
            f.offset(src, i * src_outer + j * src_inner),
        )
        f.call("memcpy", PTR, to, source, run)
    f.leave()


def _fill(f: Function) -> None:
    """`pattern` is eight bytes of copies of the value, and `run` a multiple of the value's size."""
    dst, pattern, run, outer, inner, outer_stride, inner_stride = f.parameters
    with f.when(run > 0), f.range(0, outer) as i, f.range(0, inner) as j:
        start, whole = f.offset(dst, i * outer_stride + j * inner_stride), run & -16
        with f.range(0, whole, 16) as offset:
            f.store(f.splat(pattern, 2), f.offset(start, offset))
        with f.range(whole, run) as offset:
            f.store(f.cast("trunc", pattern >> (offset & 7) * 8, "i8"), f.offset(start, offset))
    f.leave()


def _widened(f: Function, pointer: Value, dtype: DType, lanes: int, wide: DType = FLOAT32) -> Value:
    values = f.load(type_of(ELEMENTS[dtype], lanes), pointer)
    return values if dtype == wide else convert(f, values, dtype, wide)


def _weight_row_bytes(core: Record) -> Value:
    return ((core["weight_columns"] + (WEIGHT_ROW_ALIGNMENT - 1)) & -WEIGHT_ROW_ALIGNMENT) * 4


def _load_weights(f: Function, dtype: DType) -> None:
    core, (_, src, rows, columns, row_stride, column_stride) = Record(f.parameters[0], Core), f.parameters
    size, lanes = dtype.itemsize, f.cpu.vector_bytes // 4
    core["weight_type"] = MATRIX_TYPES.index(dtype) + 1
    core["weight_rows"], core["weight_columns"] = rows, columns
    weights, row_bytes = core["weights"], _weight_row_bytes(core)
    together = f.select(column_stride.equals(size), columns & -lanes, 0)
    with f.range(0, rows) as row:
        source, to = f.offset(src, row * row_stride), f.offset(weights, row * row_bytes)
        for start, stop, width in ((0, together, lanes), (together, columns, 1)):
            with f.range(start, stop, width) as column:
                values = _widened(f, f.offset(source, column * column_stride), dtype, width)
                f.store(values, f.offset(to, column * 4))
    f.leave()


def _multiply(f: Function, dtype: DType) -> None:
    core, (_, dst, dst_stride, src, src_stride, count, accumulate) = (
        Record(f.parameters[0], Core),
        f.parameters,
    )
    depth, lanes, grouped = core["weight_rows"], f.cpu.vector_bytes // 4, count & -_ROWS_AT_ONCE
    widened = f.allocate(f"[{_ROWS_AT_ONCE * _EXACT_DEPTH} x float], align 64")
    factors, sums = INT32 if dtype == INT16 else FLOAT32, FLOAT32 if is_float(dtype) else INT32
    for start, stop, rows in ((0, grouped, _ROWS_AT_ONCE), (grouped, count, 1)):
        with f.range(start, stop, rows) as first:
            results = [f.offset(dst, (first + row) * dst_stride) for row in range(rows)]
            sources = [f.offset(src, (first + row) * src_stride) for row in range(rows)]
            if dtype == FLOAT32:
                _multiply_rows(f, core, results, sources, 0, depth, accumulate, factors, sums)
                continue
            copies = [f.offset(widened, row * 4 * _EXACT_DEPTH) for row in range(rows)]
            with f.range(0, f.max(depth, 1), _EXACT_DEPTH) as skipped:
                part = f.min(depth - skipped, _EXACT_DEPTH)
                for begin, end, width in ((0, part & -lanes, lanes), (part & -lanes, part, 1)):
                    with f.range(begin, end, width) as k:
                        for source, copy in zip(sources, copies, strict=True):
                            place = f.offset(source, (skipped + k) * dtype.itemsize)
                            f.store(_widened(f, place, dtype, width, factors), f.offset(copy, k * 4))
                adds = accumulate | (skipped > 0)
                _multiply_rows(f, core, results, copies, skipped, part, adds, factors, sums)
    f.leave()


def _multiply_rows(
    f: Function,
    core: Record,
    results: list[Value],
    sources: list[Value],
    first_weight_row: Operand,
    depth: Value,
    accumulate: Value,
    factors: DType,
    result: DType,
) -> None:
    """Multiply a few rows of `factors` by `depth` rows of the weights, into rows of `result`."""
    lanes, columns, row_bytes = f.cpu.vector_bytes // 4, core["weight_columns"], _weight_row_bytes(core)
    working, result_type = type_of(ELEMENTS[factors], lanes), type_of(ELEMENTS[result], lanes)
    weights = f.offset(core["weights"], row_bytes * first_weight_row)
    with f.range(0, columns, lanes) as column:
        mask = f.constants("i32", range(lanes)) < f.splat(f.cast("trunc", columns - column, "i32"), lanes)
        places = [f.offset(row, column * 4) for row in results]
        kept = mask & f.splat(accumulate, lanes)
        earlier = [masked_read(f, "load", result_type, place, kept) for place in places]
        sums = [f.variable(start if factors == result else f.constant(working, 0)) for start in earlier]
        with f.range(0, depth) as k:
            row = f.load(_FLOAT.with_lanes(lanes), f.offset(weights, k * row_bytes + column * 4))
            row = f.cast("fptosi", row, working.element)
            for total, source in zip(sums, sources, strict=True):
                factor = f.splat(f.load(working.with_lanes(1), f.offset(source, k * 4)), lanes)
                so_far = total.get()
                total.set(
                    f.intrinsic("fma", factor, row, so_far) if working.is_float else factor * row + so_far
                )
        for total, start, place in zip(sums, earlier, places, strict=True):
            whole = total.get() if factors == result else start + f.cast("fptosi", total.get(), "i32")
            masked_write(f, "store", whole, place, mask)
