"""The patterns that choose the opcode for each scalar op that is not control flow."""

from collections.abc import Sequence

from xdsl.dialects.func import CallOp
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, op_type_rewrite_pattern

from twc.dialects.core.elements import BOOL, INT64, is_float
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.locations import located, node_location
from twc.dialects.core.module import KERNEL_INFO
from twc.dialects.core.types import dtype_of, lanes_of
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.lines import Invoke, Source, Temporary
from twc.dialects.scalar import ops
from twc.passes.opcode.selector import Selection, Selector, type_of


class SelectConstant(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ConstantOp, rewriter: PatternRewriter) -> None:
        dtype = dtype_of(op.result.type)
        self.code(rewriter).sources[op.result] = (
            float if is_float(dtype) else bool if dtype == BOOL else int
        )(op.value)


class SelectElementwise(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ElementwiseOp, rewriter: PatternRewriter) -> None:
        if not op.operation.primitive:
            raise UnsupportedError(
                located(op.location, f"{op.name} has no opcode: run the scalar passes first")
            )
        code = self.code(rewriter)
        types = dtype_of(op.operands[-1].type), lanes_of(op.result.type), dtype_of(op.result.type)
        code.sources[op.result] = code.apply(op.operation.name, code.sources_of(op.operands), *types)


class SelectBroadcast(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.BroadcastOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.sources[op.result] = code.sources[op.source]


class SelectIota(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.IotaOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.sources[op.result] = code.compute(isa.Iota, **type_of(op.result))


class SelectReduce(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ReduceOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.sources[op.result] = code.compute(
            isa.Reduce, code.sources[op.source], op.combiner, **type_of(op.source)
        )


class SelectSlice(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.SliceOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        source, length = code.sources[op.source], lanes_of(op.result.type)
        if isinstance(source, Temporary) and code.types[source.number][1] not in (1, length):
            source = code.compute(isa.Slice, source, op.start, length, **type_of(op.source))
        code.sources[op.result] = source


class SelectCheckIndex(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.CheckIndexOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        (index, size), dtype = code.sources_of(op.operands), dtype_of(op.size.type)
        if isinstance(size, Temporary) and dtype != INT64:
            size = code.apply("convert", [size], dtype, 1, INT64)
        code.sources[op.result] = code.compute(isa.CheckIndex, index, size, **type_of(op.result))


class SelectAddress(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.AddressOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.sources[op.result] = (
            0 if op.segment == "shared" else code.compute(isa.Address, op.segment, op.index)
        )


class SelectConstantAddress(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ConstantAddressOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.sources[op.result] = code.constant_address(op.values, op.location)


class SelectArgument(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.ArgumentOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        argument, dtype = code.compute(isa.Argument, op.index), dtype_of(op.result.type)
        code.sources[op.result] = (
            argument if dtype == INT64 else code.apply("convert", [argument], INT64, 1, dtype)
        )


class SelectAccess(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.LoadOp | ops.StoreOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        value = op.value if isinstance(op, ops.StoreOp) else op.result
        base, offset = code.address(op.address, op.offset)
        stride, count = (None if each is None else code.sources[each] for each in (op.stride, op.count))
        named = type_of(value) | {"offset": offset, "space": op.space, "checked": op.checked}
        named["stride"] = None if stride == named["dtype"].itemsize else stride
        named["count"] = None if type(count) is int and count >= named["lanes"] else count
        if isinstance(op, ops.StoreOp):
            code.emit(isa.Store(base, code.sources[value], **named))
        else:
            code.sources[value] = code.compute(isa.Load, base, **named)


class SelectGather(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.GatherOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        base, offset = code.address(op.address)
        operands = base, code.sources[op.offsets], offset, op.space, dtype_of(op.offsets.type)
        code.sources[op.result] = code.compute(
            isa.Gather, *operands, checked=op.checked, **type_of(op.result)
        )


class SelectPrefetch(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.PrefetchOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.emit(isa.Prefetch(*code.address(op.address, op.offset)))


def _padded(code: Selector, values: Sequence[SSAValue], filler: int) -> list[Source]:
    """The outer and the inner of a transfer's counts or strides."""
    return [filler] * (2 - len(values)) + code.sources_of(values)


class SelectDma(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.DmaOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        (dst, dst_offset), (src, src_offset) = code.address(op.dst), code.address(op.src)
        block = code.sources[op.run], *_padded(code, op.counts, 1)
        dst_side = *_padded(code, op.dst_strides, 0), dst_offset, op.dst_space
        src_side = *_padded(code, op.src_strides, 0), src_offset, op.src_space
        code.emit(isa.Dma(dst, src, *block, *dst_side, *src_side, checked=op.checked))


class SelectDmaFill(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.DmaFillOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        dst, offset = code.address(op.dst)
        block = code.sources[op.run], *_padded(code, op.counts, 1)
        side = *_padded(code, op.strides, 0), offset, op.space
        code.emit(isa.DmaFill(dst, code.sources[op.value], *block, *side, checked=False, **type_of(op.value)))


class SelectLoadWeights(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.LoadWeightsOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        base, offset = code.address(op.address)
        code.emit(
            isa.LoadWeights(base, *code.sources_of(op.operands[2:]), offset, dtype=op.dtype, checked=False)
        )


class SelectMatrixMultiply(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.MatrixMultiplyOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        (dst, dst_offset), (src, src_offset) = code.address(op.dst), code.address(op.src)
        rest = code.sources_of((op.src_stride, op.count, op.accumulate))
        operands = dst, code.sources[op.dst_stride], src, *rest, dst_offset, src_offset
        code.emit(isa.MatrixMultiply(*operands, dtype=op.dtype, checked=False))


class SelectCheck(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.CheckOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        # A program keeps the place of each opcode that can fail, so the message travels as part of that.
        place = node_location(located(op.location, op.message))
        code.emit(isa.Check(code.sources[op.condition], dtype=BOOL), location=place)


class SelectHalt(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ops.HaltOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        code.emit(isa.Halt(code.sources[op.status], **type_of(op.status)))


class SelectCall(Selection):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: CallOp, rewriter: PatternRewriter) -> None:
        code = self.code(rewriter)
        call = Instruction(Invoke, (op.callee.string_value(), *code.sources_of(op.operands)))
        code.emit(call, kernel=KERNEL_INFO.get(op))
