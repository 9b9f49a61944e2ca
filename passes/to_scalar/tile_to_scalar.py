"""Needs tiled kernels whose allocations have addresses. Leaves the scalar dialect, built with Scalar Lang.

A buffer becomes its address. Every core runs the whole program, so what writes memory outside a parallel loop
is put in a parallel loop of one trip.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

import twc.dialects.scalar.builder as sl
from twc.dialects.core.body import Body
from twc.dialects.core.elements import INT64
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.locations import located
from twc.dialects.core.module import KERNEL_INFO, SIGNATURE, functions, is_private
from twc.dialects.core.types import INDEX, dtype_of
from twc.dialects.scalar import ops as scalar
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import ops
from twc.dialects.tile.buffer_type import buffer_type, is_buffer, layout_of
from twc.dialects.tile.buffer_value import BufferValue
from twc.passes.kernel.kernels import calls_by_callee
from twc.passes.to_scalar.descriptor import Descriptor
from twc.passes.to_scalar.dma_and_matrix import lower_dma_copy, lower_dma_fill, lower_matrix_product
from twc.passes.to_scalar.register_product import lower_register_product
from twc.passes.to_scalar.vector_loops import lower_computation
from twc.passes.to_scalar.vector_lowering import lower_in_blocks
from twc.passes.to_scalar.vector_plan import Computation

_HOT_MACS = 1 << 26
"""For each `tile.matmul` of a kernel, over all its calls."""


def _forks(op: Operation) -> bool:
    return any(isinstance(x, CallOp) or (isinstance(x, ops.ForOp) and x.parallel) for x in op.walk())


def _writes(op: Operation) -> bool:
    return any(isinstance(x, ops.WritingOp) for x in op.walk())


def _after_all_have_read(memory: sl.Memory) -> sl.Memory:
    """No core may overwrite what another has yet to read."""
    return sl.ParallelRange(1, memory, lambda _, memory: memory)


def _first_element(memory: sl.Memory, buffer: BufferValue) -> sl.Value:
    return sl.Read(memory, buffer.address, buffer.layout.dtype, space=buffer.layout.space)


def _describe(buffer: SSAValue, address: sl.Value, sizes: Iterable[sl.Value] = ()) -> BufferValue:
    return BufferValue.of(layout_of(buffer), address, iter(sizes))


def _parameters(operands: Iterable[BufferValue | sl.Value]) -> list[sl.Value]:
    return [value for x in operands for value in (x.parameters if isinstance(x, BufferValue) else [x])]


class _Lowering:
    def __init__(self, target: Target, is_hot: bool) -> None:
        self.target, self.is_hot = target, is_hot
        self.values: dict[SSAValue, Any] = {}
        """A BufferValue for each buffer, and a Scalar Lang value for each scalar."""

    def on_every_core(self, block: Block, memory: sl.Memory) -> sl.Memory:
        """Lower a block that is outside every parallel loop."""
        has_fork = any(map(_forks, block.ops))

        def is_shared(op: Operation) -> bool:
            return _forks(op) or (has_fork and isinstance(op, ops.LoadOp))

        for shared, group in groupby(block.ops, is_shared):
            run = list(group)
            if shared or not any(map(_writes, run)):
                memory = self._lower_all(run, memory, is_forked=False)
                if any(isinstance(op, ops.LoadOp) for op in run):
                    memory = _after_all_have_read(memory)
            else:
                memory = sl.ParallelRange(
                    1, memory, lambda _, m, run=run: self._lower_all(run, m, is_forked=True)
                )
        return memory

    def _lower_all(self, run: Iterable[Operation], memory: sl.Memory, *, is_forked: bool) -> sl.Memory:
        for op in run:
            with sl.at(op.location):
                operands = [self.values[operand] for operand in op.operands]
                if op.results:
                    self.values[op.results[0]] = self._value(op, operands, memory)
                else:
                    memory = self._effect(op, operands, memory, is_forked)
        return memory

    def _lower_block(self, block: Block, memory: sl.Memory, is_forked: bool) -> sl.Memory:
        return (
            self._lower_all(block.ops, memory, is_forked=True)
            if is_forked
            else self.on_every_core(block, memory)
        )

    def _value(self, op: Operation, operands: list[Any], memory: sl.Memory) -> BufferValue | sl.Value:
        match op:
            case ops.ViewOp():
                source, indices = operands[0], operands[1 : 1 + len(op.steps)]
                address, itemsize = source.address, source.layout.dtype.itemsize
                for index, step in zip(indices, op.steps, strict=True):
                    address = address + index * (step * itemsize)
                return _describe(op.result, address + op.offset * itemsize, operands[1 + len(op.steps) :])
            case scalar.ConstantOp():
                return sl.Constant(op.value, dtype_of(op.result.type))
            case scalar.ElementwiseOp():
                given = dtype_of(op.result.type) if op.operation.result == "given" else None
                return sl.apply(op.operation.name, *operands, dtype=given)
            case scalar.CheckIndexOp():
                return sl.CheckIndex(*operands)
            case ops.AllocOp() if op.address is not None:
                base = sl.Address("private") if ops.area_of(op) == "private" else sl.Constant(0, INT64)
                return _describe(op.result, base + op.address)
            case ops.ConstantOp():
                return _describe(op.result, sl.ConstantAddress(op.values))
            case ops.LoadOp():
                return _first_element(memory, operands[0])
            case _:
                raise _refusal(op)

    def _effect(self, op: Operation, operands: list[Any], memory: sl.Memory, is_forked: bool) -> sl.Memory:
        match op:
            case ops.CallScalarOp():
                return sl.Call(op.callee, memory, _parameters(operands))
            case ops.WritingOp():
                return self._write(
                    op, [Descriptor.of(x) if isinstance(x, BufferValue) else x for x in operands], memory
                )
            case ops.ForOp():
                return self._loop(op, operands, memory, is_forked)
            case ops.CheckOp():
                return sl.Check(memory, operands[0], op.message)
            case ops.IfOp():
                then, otherwise = (
                    self._lower_block(region.block, memory, is_forked) for region in op.regions
                )
                return sl.If(operands[0], then, otherwise)
            case CallOp() if not is_forked:
                return sl.Call(op.callee.string_value(), memory, _parameters(operands), op.attributes)
            case ops.DeallocOp() | ReturnOp():
                return memory
            case _:
                raise _refusal(op)

    def _loop(self, op: ops.ForOp, operands: list[Any], memory: sl.Memory, is_forked: bool) -> sl.Memory:
        start, stop, *keep_going = operands

        def trip(index: sl.Value, memory: sl.Memory) -> sl.Memory:
            self.values[op.block.args[0]] = index
            return self._lower_block(op.block, memory, is_forked or op.parallel)

        if keep_going:
            settled = (lambda memory: memory) if is_forked else _after_all_have_read
            _, memory = sl.For(
                (start, memory),
                lambda index, memory: (index < stop) & _first_element(memory, keep_going[0]),
                lambda index, memory: (index + op.step, trip(index, settled(memory))),
            )
            return settled(memory)
        if not op.parallel:
            return sl.Range(start, stop, op.step, (memory,), lambda index, memory: (trip(index, memory),))[0]
        count = sl.apply("divide", stop - start + (op.step - 1), op.step)
        return sl.ParallelRange(count, memory, lambda number, memory: trip(start + number * op.step, memory))

    def _write(self, op: ops.WritingOp, operands: list[Any], memory: sl.Memory) -> sl.Memory:
        destination, *inputs = operands
        match op:
            case ops.MatmulOp() if destination.space == "accumulator":
                return lower_matrix_product(memory, destination, inputs[0], inputs[1], inputs[2], self.target)
            case ops.MatmulOp():
                return lower_register_product(
                    memory, [*operands[:3], *operands[4:]], operands[3], self.target, self.is_hot
                )
            case ops.CopyOp() if self.target.dma and (destination.space == "main") != (
                inputs[0].space == "main"
            ):
                return lower_dma_copy(memory, destination, inputs[0])
            case ops.FillOp() if self.target.dma:
                return lower_dma_fill(memory, destination, inputs[0])
            case ops.ComputeOp():
                settings = op.combiner, op.accumulate, op.ordered, op.lookups
                computation = Computation(destination, tuple(inputs), op.body, *settings)
            case _:
                computation = Computation(destination, tuple(inputs), Body((destination.dtype,)))
        blocked = lower_in_blocks(memory, computation, self.target) if self.target.timed else None
        return lower_computation(memory, computation, self.target) if blocked is None else blocked


def _refusal(op: Operation) -> Error:
    reasons: dict[type[Operation], str] = {
        ops.AllocOp: "has no address; run plan-arena first",
        ops.NestOp: "is not tiled; run tile-loops or stage-tiles first",
        ops.PackOp: "is left over; run pack-constants first",
        CallOp: "cannot be inside a parallel loop or give results",
    }
    return UnsupportedError(
        located(op.location, f"{op.name} {reasons.get(type(op), 'cannot be part of tile IR')}")
    )


def _entry_addresses(function: FuncOp) -> list[sl.Value]:
    signature = SIGNATURE.get(function)
    layouts = [layout_of(argument) for argument in function.args]
    specs = [*signature.inputs, *signature.outputs] if signature else []
    expected = [buffer_type(spec.shape, spec.dtype).data for spec in specs]
    if signature is None or layouts != expected:
        raise Error(
            located(function.location, "the entry function's buffers must be those of its twc.signature")
        )
    inputs = [sl.Address("input", i) for i in range(len(signature.inputs))]
    return inputs + [sl.Address("output", i) for i in range(len(signature.outputs))]


def _is_hot(function: FuncOp, callers: Iterable[CallOp]) -> bool:
    macs = sum(info.macs for info in map(KERNEL_INFO.get, callers) if info)
    return macs > 0 and macs >= _HOT_MACS * sum(isinstance(op, ops.MatmulOp) for op in function.walk())


def _lower_function(function: FuncOp, target: Target, callers: Iterable[CallOp]) -> FuncOp:
    private = is_private(function)

    def body(memory: sl.Memory, *parameters: sl.Value) -> sl.Memory:
        lowering = _Lowering(target, target.timed or _is_hot(function, callers))
        for argument, value in zip(
            function.args, parameters if private else _entry_addresses(function), strict=True
        ):
            if argument.type != INDEX and None in layout_of(argument).shape:
                raise Error(located(function.location, "a function's buffers must have static sizes"))
            lowering.values[argument] = _describe(argument, value) if is_buffer(argument) else value
        return lowering.on_every_core(function.body.block, memory)

    with sl.at(function.location):
        lowered = sl.build_function(
            function.sym_name.data, len(function.args) * private, body, private=private
        )
    lowered.attributes.update(function.attributes)
    lowered.location = function.location
    return lowered


@dataclass(frozen=True)
class TileToScalar(ModulePass):
    """Turn tile ops into loops over SIMD values, DMA transfers and matrix steps."""

    name = "tile-to-scalar"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        callers = calls_by_callee(op)
        for function in functions(op):
            if not function.function_type.outputs:
                own_callers = callers.get(function.sym_name.data, ())
                Rewriter.replace_op(function, _lower_function(function, get_target(op), own_callers))
