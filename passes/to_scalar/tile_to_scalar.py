"""Needs tiled kernels whose allocations have addresses. Leaves the scalar dialect, built with Scalar Lang.

A buffer becomes its address, with Vector Lang vectors for a shape or strides that only the run knows. The patterns
for what writes whole tiles are in the files beside this one.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import twc.dialects.scalar.builder as sl
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.locations import located
from twc.dialects.core.module import ARGUMENT_COUNT, KERNEL_INFO, SIGNATURE, Annotation, functions, is_private
from twc.dialects.core.rewriting import ops_in
from twc.dialects.core.sizes import bounds_of
from twc.dialects.core.types import INDEX, dtype_of
from twc.dialects.scalar import ops as scalar
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import buffer_type, is_buffer, layout_of
from twc.dialects.tile.nest import NestOp
from twc.passes.kernel.kernels import calls_by_callee
from twc.passes.to_scalar.conversion import Conversion, ConversionPattern, OneCoreOp
from twc.passes.to_scalar.descriptors import Descriptor, sliced, whole
from twc.passes.to_scalar.dma_and_matrix import CopyByDma, FillByDma, MultiplyOnMatrixUnit
from twc.passes.to_scalar.loops import Buffer
from twc.passes.to_scalar.register_product import MultiplyInLoops, MultiplyInRegisters
from twc.passes.to_scalar.unrolled_blocks import MultiplyUnrolled
from twc.passes.to_scalar.vectorize import VectorizeCompute, VectorizeCopy

_HOT_MACS = 1 << 26
"""A kernel is worth more compile time if each `tile.matmul` does this many multiply-adds over all its calls."""

HOT = Annotation("twc.hot", bool, False)
"""On a kernel that is lowered without its callers, if those have its `macs_to_be_hot`."""


def _first_element(memory: sl.Memory, buffer: Buffer) -> sl.Value:
    return sl.Read(memory, buffer.base, buffer.dtype, space=buffer.space)


def _arguments(call: Operation, operands: Sequence[Any]) -> list[sl.Value]:
    """A buffer is passed as its address, followed by its `?` sizes."""
    arguments: list[sl.Value] = []
    for value, operand in zip(call.operands, operands, strict=True):
        if is_buffer(value):
            sizes = zip(operand.shape, layout_of(value).shape, strict=True)
            arguments += [operand.base, *(size for size, static in sizes if static is None)]
        else:
            arguments.append(operand)
    return arguments


class LowerConstant(ConversionPattern):
    def lower(self, op: scalar.ConstantOp, _: sl.Memory) -> sl.Value:
        return sl.Constant(op.value, dtype_of(op.result.type))


class LowerElementwise(ConversionPattern):
    def lower(self, op: scalar.ElementwiseOp, _: sl.Memory, *operands: sl.Value) -> sl.Value:
        return sl.apply(op.operation.name, *operands, dtype=dtype_of(op.result.type))


class LowerCheckIndex(ConversionPattern):
    def lower(self, op: scalar.CheckIndexOp, _: sl.Memory, index: sl.Value, size: sl.Value) -> sl.Value:
        return sl.CheckIndex(index, size)


class LowerView(ConversionPattern):
    def lower(self, op: ops.ViewOp, _: sl.Memory, source: Buffer, *numbers: sl.Value) -> Descriptor:
        itemsize, count, conversion = source.dtype.itemsize, op.index_count, self.conversion
        address, described = source.base, conversion.values[op.source]
        for index, step in zip(numbers, op.steps_in(source), strict=False):
            address += index * (step * itemsize) if isinstance(step, int) else index * step * itemsize
        assert isinstance(described, Descriptor)
        address += op.offset * itemsize
        return sliced(described, layout_of(op.result), address, numbers[count:], folds=conversion.is_static)


class LowerAlloc(ConversionPattern):
    def lower(self, op: ops.AllocOp, _: sl.Memory) -> Descriptor | None:
        area = sl.Address("private") if ops.area_of(op) == "private" else sl.Constant(0)
        return None if op.address is None else whole(layout_of(op.result), area + op.address)


class LowerConstantBuffer(ConversionPattern):
    def lower(self, op: ops.ConstantOp, _: sl.Memory) -> Descriptor:
        return whole(layout_of(op.result), sl.ConstantAddress(op.values))


class LowerLoad(ConversionPattern):
    def lower(self, op: ops.LoadOp, memory: sl.Memory, buffer: Buffer) -> sl.Value:
        return _first_element(memory, buffer)


class LowerCheck(ConversionPattern):
    def lower(self, op: ops.CheckOp, memory: sl.Memory, condition: sl.Value) -> sl.Memory:
        return sl.Check(memory, condition, op.message)


class LowerIf(ConversionPattern):
    def lower(self, op: ops.IfOp, memory: sl.Memory, condition: sl.Value) -> sl.Memory:
        return sl.If(condition, *(self.conversion.convert(region, memory) for region in op.regions))


class LowerCountedLoop(ConversionPattern):
    def lower(
        self, op: ops.ForOp, memory: sl.Memory, start: sl.Value, stop: sl.Value, *_: Buffer
    ) -> sl.Memory | None:
        def trip(index: sl.Value, memory: sl.Memory) -> sl.Memory:
            return self.conversion.convert(op.body, memory, index, forks=op.parallel)

        if not op.parallel:
            return None if op.keep_going else sl.Range(start, stop, op.step, memory, trip)[0]
        count = sl.apply("divide", stop - start + (op.step - 1), op.step)
        return sl.ParallelRange(count, memory, lambda number, memory: trip(start + number * op.step, memory))


class LowerLoopWithExit(ConversionPattern):
    def lower(
        self, op: ops.ForOp, memory: sl.Memory, start: sl.Value, stop: sl.Value, keep_going: Buffer
    ) -> sl.Memory:
        def after_all_have_read(memory: sl.Memory) -> sl.Memory:
            return memory if self.conversion.is_forked else sl.ParallelRange(1, memory, lambda _, same: same)

        def goes_on(index: sl.Value, memory: sl.Memory) -> sl.Value:
            return (index < stop) & _first_element(memory, keep_going)

        def trip(index: sl.Value, memory: sl.Memory) -> tuple[sl.Value, sl.Memory]:
            return index + op.step, self.conversion.convert(op.body, after_all_have_read(memory), index)

        return after_all_have_read(sl.For((start, memory), goes_on, trip)[1])


class LowerOneCore(ConversionPattern):
    def lower(self, op: OneCoreOp, memory: sl.Memory) -> sl.Memory:
        return sl.ParallelRange(
            1, memory, lambda _, inner: self.conversion.convert(op.body, inner, forks=True)
        )


class LowerCall(ConversionPattern):
    def lower(self, op: CallOp, memory: sl.Memory, *operands: Any) -> sl.Memory | None:
        if self.conversion.is_forked or op.results:
            return None
        return sl.Call(op.callee.string_value(), memory, _arguments(op, operands), op.attributes)


class LowerScalarCall(ConversionPattern):
    def lower(self, op: ops.CallScalarOp, memory: sl.Memory, *operands: Any) -> sl.Memory:
        return sl.Call(op.callee, memory, _arguments(op, operands))


class EraseMarker(ConversionPattern):
    def lower(self, op: ops.DeallocOp | ReturnOp, memory: sl.Memory, *_: Any) -> sl.Memory:
        return memory


class RefuseTheRest(ConversionPattern):
    def lower(self, op: Operation, *_: Any) -> NoReturn:
        reasons: dict[type[Operation], str] = {
            ops.AllocOp: "has no address; run plan-arena first",
            NestOp: "is not tiled; run tile-loops or stage-tiles first",
            ops.PackOp: "is left over; run pack-constants first",
            CallOp: "cannot be inside a parallel loop or give results",
        }
        reason = reasons.get(type(op), "cannot be part of tile IR")
        raise UnsupportedError(located(op.location, f"{op.name} {reason}"))


# fmt: off
_PATTERNS = (
    LowerElementwise, LowerConstant, LowerView, LowerAlloc, LowerConstantBuffer, LowerLoad, LowerCheckIndex,
    LowerIf, LowerCountedLoop, LowerLoopWithExit, LowerOneCore, LowerCall, LowerScalarCall, LowerCheck,
    CopyByDma, FillByDma, VectorizeCopy, MultiplyUnrolled, VectorizeCompute,
    MultiplyOnMatrixUnit, MultiplyInRegisters, MultiplyInLoops,
    EraseMarker, RefuseTheRest,
)
# fmt: on


def _entry_addresses(function: FuncOp) -> list[sl.Value]:
    """The buffers, and then the sizes that a run is given."""
    signature = SIGNATURE.get(function)
    specs, dims = ([*signature.inputs, *signature.written], signature.dims) if signature else ([], [])
    expected = [buffer_type(bounds_of(spec.shape), spec.dtype) for spec in specs] + [INDEX] * len(dims)
    if signature is None or list(function.body.block.arg_types) != expected:
        raise Error(
            located(function.location, "the entry function's buffers must be those of its twc.signature")
        )
    inputs = [sl.Address("input", i) for i in range(len(signature.inputs))]
    outputs = [sl.Address("output", i) for i in range(len(signature.written))]
    return [*inputs, *outputs, *map(sl.Argument, range(len(dims)))]


def macs_of(callers: Iterable[CallOp]) -> int:
    return sum(info.macs for info in map(KERNEL_INFO.get, callers) if info)


def macs_to_be_hot(function: FuncOp) -> int:
    return max(_HOT_MACS * sum(isinstance(op, ops.MatmulOp) for op in ops_in(function.body)), 1)


def _lower_function(function: FuncOp, target: Target, callers: Iterable[CallOp]) -> FuncOp:
    private = is_private(function)

    def body(memory: sl.Memory, *parameters: sl.Value) -> sl.Memory:
        pairs = zip(function.args, parameters if private else _entry_addresses(function), strict=True)
        if any(x.type != INDEX and not layout_of(x).is_static for x in function.args):
            raise Error(located(function.location, "a function's buffers must have static sizes"))
        hot = target.timed or HOT.get(function) or macs_of(callers) >= macs_to_be_hot(function)
        conversion = Conversion(
            _PATTERNS, target, is_hot=hot, is_static=INDEX not in function.body.block.arg_types
        )
        arguments = (whole(layout_of(x), value) if is_buffer(x) else value for x, value in pairs)
        return conversion.convert(function.body, memory, *arguments)

    with sl.at(function.location):
        lowered = sl.build_function(
            function.sym_name.data, len(function.args) * private, body, private=private
        )
    lowered.attributes.update(function.attributes)
    lowered.location = function.location
    if not private:
        ARGUMENT_COUNT.set(lowered, function.body.block.arg_types.count(INDEX))
    return lowered


class TileToScalar(ModulePass):
    """Turn tile ops into loops over SIMD values, DMA transfers and matrix steps."""

    name = "tile-to-scalar"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        callers = calls_by_callee(op)
        for function in functions(op):
            if not function.function_type.outputs:
                own_callers = callers.get(function.sym_name.data, ())
                Rewriter.replace_op(function, _lower_function(function, get_target(op), own_callers))
