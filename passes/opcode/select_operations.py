"""The patterns that choose the opcode for each scalar op that is not control flow."""

from collections.abc import Sequence

from xdsl.dialects.func import CallOp
from xdsl.ir import SSAValue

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
    def lower(self, op: ops.ConstantOp, code: Selector) -> Source:
        dtype = dtype_of(op.result.type)
        return (float if is_float(dtype) else bool if dtype == BOOL else int)(op.value)


class SelectElementwise(Selection):
    def lower(self, op: ops.ElementwiseOp, code: Selector) -> Source:
        if not op.operation.primitive:
            raise UnsupportedError(
                located(op.location, f"{op.name} has no opcode: run the scalar passes first")
            )
        types = dtype_of(op.operands[-1].type), lanes_of(op.result.type), dtype_of(op.result.type)
        return code.apply(op.operation.name, code.sources_of(op.operands), *types)


class SelectBroadcast(Selection):
    def lower(self, op: ops.BroadcastOp, code: Selector) -> Source:
        return code.sources[op.source]


class SelectIota(Selection):
    def lower(self, op: ops.IotaOp, code: Selector) -> Source:
        return code.compute(isa.Iota, **type_of(op.result))


class SelectReduce(Selection):
    def lower(self, op: ops.ReduceOp, code: Selector) -> Source:
        return code.compute(isa.Reduce, code.sources[op.source], op.combiner, **type_of(op.source))


class SelectSlice(Selection):
    def lower(self, op: ops.SliceOp, code: Selector) -> Source:
        source, length = code.sources[op.source], lanes_of(op.result.type)
        if isinstance(source, Temporary) and code.types[source.number][1] not in (1, length):
            return code.compute(isa.Slice, source, op.start, length, **type_of(op.source))
        return source


class SelectCheckIndex(Selection):
    def lower(self, op: ops.CheckIndexOp, code: Selector) -> Source:
        (index, size), dtype = code.sources_of(op.operands), dtype_of(op.size.type)
        if isinstance(size, Temporary) and dtype != INT64:
            size = code.apply("convert", [size], dtype, 1, INT64)
        return code.compute(isa.CheckIndex, index, size, **type_of(op.result))


class SelectAddress(Selection):
    def lower(self, op: ops.AddressOp, code: Selector) -> Source:
        return 0 if op.segment == "shared" else code.compute(isa.Address, op.segment, op.index)


class SelectConstantAddress(Selection):
    def lower(self, op: ops.ConstantAddressOp, code: Selector) -> Source:
        return code.constant_address(op.values, op.location)


class SelectArgument(Selection):
    def lower(self, op: ops.ArgumentOp, code: Selector) -> Source:
        argument, dtype = code.compute(isa.Argument, op.index), dtype_of(op.result.type)
        return argument if dtype == INT64 else code.apply("convert", [argument], INT64, 1, dtype)


class SelectAccess(Selection):
    def lower(self, op: ops.LoadOp | ops.StoreOp, code: Selector) -> Source | None:
        value = op.value if isinstance(op, ops.StoreOp) else op.result
        base, offset = code.address(op.address, op.offset)
        stride, count = (None if each is None else code.sources[each] for each in (op.stride, op.count))
        named = type_of(value) | {"offset": offset, "space": op.space, "checked": op.checked}
        named["stride"] = None if stride == named["dtype"].itemsize else stride
        named["count"] = None if type(count) is int and count >= named["lanes"] else count
        if isinstance(op, ops.LoadOp):
            return code.compute(isa.Load, base, **named)
        code.emit(isa.Store(base, code.sources[value], **named))
        return None


class SelectGather(Selection):
    def lower(self, op: ops.GatherOp, code: Selector) -> Source:
        base, offset = code.address(op.address)
        operands = base, code.sources[op.offsets], offset, op.space, dtype_of(op.offsets.type)
        return code.compute(isa.Gather, *operands, checked=op.checked, **type_of(op.result))


class SelectPrefetch(Selection):
    def lower(self, op: ops.PrefetchOp, code: Selector) -> None:
        code.emit(isa.Prefetch(*code.address(op.address, op.offset)))


def _padded(code: Selector, values: Sequence[SSAValue], filler: int) -> list[Source]:
    """The outer and the inner of a transfer's counts or strides."""
    return [filler] * (2 - len(values)) + code.sources_of(values)


class SelectDma(Selection):
    def lower(self, op: ops.DmaOp, code: Selector) -> None:
        (dst, dst_offset), (src, src_offset) = code.address(op.dst), code.address(op.src)
        block = code.sources[op.run], *_padded(code, op.counts, 1)
        dst_side = *_padded(code, op.dst_strides, 0), dst_offset, op.dst_space
        src_side = *_padded(code, op.src_strides, 0), src_offset, op.src_space
        code.emit(isa.Dma(dst, src, *block, *dst_side, *src_side, checked=op.checked))


class SelectDmaFill(Selection):
    def lower(self, op: ops.DmaFillOp, code: Selector) -> None:
        dst, offset = code.address(op.dst)
        block = code.sources[op.run], *_padded(code, op.counts, 1)
        side = *_padded(code, op.strides, 0), offset, op.space
        code.emit(isa.DmaFill(dst, code.sources[op.value], *block, *side, checked=False, **type_of(op.value)))


class SelectLoadWeights(Selection):
    def lower(self, op: ops.LoadWeightsOp, code: Selector) -> None:
        base, offset = code.address(op.address)
        code.emit(
            isa.LoadWeights(base, *code.sources_of(op.operands[2:]), offset, dtype=op.dtype, checked=False)
        )


class SelectMatrixMultiply(Selection):
    def lower(self, op: ops.MatrixMultiplyOp, code: Selector) -> None:
        (dst, dst_offset), (src, src_offset) = code.address(op.dst), code.address(op.src)
        rest = code.sources_of((op.src_stride, op.count, op.accumulate))
        operands = dst, code.sources[op.dst_stride], src, *rest, dst_offset, src_offset
        code.emit(isa.MatrixMultiply(*operands, dtype=op.dtype, checked=False))


class SelectCheck(Selection):
    def lower(self, op: ops.CheckOp, code: Selector) -> None:
        # A program keeps the place of each opcode that can fail, so the message travels as part of that.
        place = node_location(located(op.location, op.message))
        code.emit(isa.Check(code.sources[op.condition], dtype=BOOL), location=place)


class SelectHalt(Selection):
    def lower(self, op: ops.HaltOp, code: Selector) -> None:
        code.emit(isa.Halt(code.sources[op.status], **type_of(op.status)))


class SelectCall(Selection):
    def lower(self, op: CallOp, code: Selector) -> None:
        call = Instruction(Invoke, (op.callee.string_value(), *code.sources_of(op.operands)))
        code.emit(call, kernel=KERNEL_INFO.get(op))
