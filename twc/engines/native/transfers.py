"""The DMA and matrix opcodes: their checks, and a call to the support code in accelerator.py."""

from twc.dialects.opcode.operand_rules import MATRIX_TYPES, MOST_REWRITTEN_BYTES, weights_suit
from twc.engines.native.accelerator import COPY, FILL, LOAD_WEIGHTS, MULTIPLY
from twc.engines.native.bounds import reach
from twc.engines.native.conversions import to_stored
from twc.engines.native.ir import I32, I64, VOID, Value
from twc.engines.native.site import Site
from twc.engines.native.state import Fault


def _side(site: Site, name: str, fault: Fault, run: Value) -> tuple[Value, list[Value]]:
    """The pointer and strides of one side of a transfer."""
    counts = [site.scalar("outer_count"), site.scalar("inner_count")]
    strides = [site.scalar(f"{name}_outer_stride"), site.scalar(f"{name}_inner_stride")]
    place = site[f"{name}_space"], site.scalar(f"{name}_address"), site[f"{name}_offset"]
    return reach(site, fault, *place, run, *zip(counts, strides, strict=True)), strides


def _limit_rewrites(site: Site, run: Value, outer: Value, inner: Value, strides: list[Value]) -> None:
    """The instruction set's `check_block`, for a destination that is known to be in bounds."""
    if site.instruction.checked:
        f, written, spanned = site.f, site.f.max(run, 0), run
        for count, stride in zip((outer, inner), strides, strict=True):
            written = f.call("llvm.smul.fix.sat.i64", I64, written, f.max(count, 0), f.constant(I32, 0))
            spanned += (count - 1) * f.max(stride, stride * -1)
        site.fail_if(
            (written > 0) & (written > spanned + MOST_REWRITTEN_BYTES), Fault.REWRITES, written, spanned
        )


def dma(site: Site) -> None:
    run, outer, inner = map(site.scalar, ("run", "outer_count", "inner_count"))
    src, src_strides = _side(site, "src", Fault.READ, run)
    dst, dst_strides = _side(site, "dst", Fault.WRITE, run)
    _limit_rewrites(site, run, outer, inner, dst_strides)
    site.f.call(COPY, VOID, dst, src, run, outer, inner, *dst_strides, *src_strides)


def dma_fill(site: Site) -> None:
    f, size = site.f, site.instruction.dtype.itemsize
    run, outer, inner = site.scalar("run") & -size, site.scalar("outer_count"), site.scalar("inner_count")
    dst, strides = _side(site, "dst", Fault.WRITE, run)
    _limit_rewrites(site, run, outer, inner, strides)
    pattern = f.reinterpret(f.splat(to_stored(f, site.scalar("value")), 8 // size), I64)
    f.call(FILL, VOID, dst, pattern, run, outer, inner, *strides)


def load_weights(site: Site) -> None:
    f, dtype, matrix = site.f, site.instruction.dtype, site.layout.matrix
    assert matrix is not None
    rows, columns = f.max(site.scalar("rows"), 0), f.max(site.scalar("columns"), 0)
    row_stride, column_stride = site.scalar("row_stride"), site.scalar("column_stride")
    site.fail_if((rows > matrix.rows) | (columns > matrix.columns), Fault.WEIGHTS_SIZE, rows, columns)
    place = site.layout.matrix_spaces[0], site.scalar("src_address"), site["offset"]
    src = reach(site, Fault.READ, *place, dtype.itemsize, (rows, row_stride), (columns, column_stride))
    f.call(LOAD_WEIGHTS[dtype], VOID, site.core.pointer, src, rows, columns, row_stride, column_stride)


def matrix_multiply(site: Site) -> None:
    f, core, dtype, matrix = site.f, site.core, site.instruction.dtype, site.layout.matrix
    assert matrix is not None
    count, accumulate = f.max(site.scalar("count"), 0), site.scalar("accumulate")
    src_stride, dst_stride = site.scalar("src_stride"), site.scalar("dst_stride")
    row_bytes = core["weight_columns"] * 4
    suiting = sum(1 << n for n, weights in enumerate(MATRIX_TYPES, 1) if weights_suit(weights, dtype))
    suits = f.constant(I64, suiting) >> core["weight_type"] & 1
    site.fail_if((count > 0) & suits.equals(0), Fault.WEIGHTS_TYPE, core["weight_type"])
    site.fail_if(count > matrix.max_stream_rows, Fault.STREAM_LENGTH, count)
    overlap = (count > 1) & (dst_stride < row_bytes) & (dst_stride > row_bytes * -1)
    site.fail_if(overlap, Fault.ROWS_OVERLAP, row_bytes, dst_stride)

    source = site.layout.matrix_spaces[0], site.scalar("src_address"), site["src_offset"]
    result = site.layout.matrix_spaces[1], site.scalar("dst_address"), site["dst_offset"]
    src = reach(site, Fault.READ, *source, core["weight_rows"] * dtype.itemsize, (count, src_stride))
    dst = reach(site, Fault.WRITE, *result, row_bytes, (count, dst_stride))
    if site.tape is not None:
        # Reading the sums adds bytes, but no dependence that writing them does not have.
        rows_read = [(f.select(accumulate, count, 0), 0)]
        site.tape.note("accumulator", False, f.constant(I64, 0), row_bytes, rows_read, is_tracked=False)
    f.call(MULTIPLY[dtype], VOID, core.pointer, dst, dst_stride, src, src_stride, count, accumulate)
