"""What the scalar ops mean, on one core. A value is an array of no or one dimension; memory changes in place."""

from typing import Any, cast

import numpy as np
from xdsl.interpreter import (
    Interpreter,
    InterpreterFunctions,
    PythonValues,
    ReturnedValues,
    impl,
    impl_terminator,
    register_impls,
)

from twc.dialects.core import operations
from twc.dialects.core.elements import INT64, UINT8, Array, DType
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.interpreter import Halted
from twc.dialects.core.types import dtype_of, lanes_of
from twc.dialects.opcode import instruction_set
from twc.dialects.opcode.instruction import Instruction, Opcode
from twc.dialects.opcode.operand_rules import checked_index
from twc.dialects.scalar import ops
from twc.dialects.sim.memory import Memory
from twc.dialects.target.attribute import get_target


def _lanes(op: ops.AccessOp, args: PythonValues, dtype: DType, lanes: int) -> tuple[int, int]:
    """How many lanes are active, and the bytes between them."""
    count = min(max(int(args[-1]), 0), lanes) if op.masked else lanes
    return count, int(args[-len(op.lane_operands)]) if op.strided else dtype.itemsize


def _padded(values: Array, filler: int) -> list[int]:
    return [filler] * (2 - len(values)) + [int(value) for value in values]


def _run_elementwise(_: Any, __: Interpreter, op: ops.ElementwiseOp, args: PythonValues) -> PythonValues:
    return (op.operation.evaluate(args, dtype_of(op.result.type)),)


@register_impls
class ScalarFunctions(InterpreterFunctions):
    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    vars().update({name: impl(cls)(_run_elementwise) for name, cls in ops.ELEMENTWISE.items()})

    @impl(ops.ConstantOp)
    def constant(self, _: Interpreter, op: ops.ConstantOp, args: PythonValues) -> PythonValues:
        return (np.asarray(op.value, dtype_of(op.result.type)),)

    @impl(ops.InstructionOp)
    def run_instruction(self, _: Interpreter, op: ops.InstructionOp, args: PythonValues) -> PythonValues:
        return (np.broadcast_to(op.definition.evaluate(args), np.broadcast_shapes(*map(np.shape, args))),)

    @impl(ops.BroadcastOp)
    def broadcast(self, _: Interpreter, op: ops.BroadcastOp, args: PythonValues) -> PythonValues:
        return (np.full(lanes_of(op.result.type), args[0]),)

    @impl(ops.IotaOp)
    def iota(self, _: Interpreter, op: ops.IotaOp, args: PythonValues) -> PythonValues:
        return (np.arange(lanes_of(op.result.type)).astype(dtype_of(op.result.type)),)

    @impl(ops.ReduceOp)
    def reduce(self, _: Interpreter, op: ops.ReduceOp, args: PythonValues) -> PythonValues:
        return (operations.reduce(op.combiner, args[0], (0,)),)

    @impl(ops.SliceOp)
    def slice(self, _: Interpreter, op: ops.SliceOp, args: PythonValues) -> PythonValues:
        lanes = lanes_of(op.result.type)
        return (args[0][op.start : op.start + lanes].reshape(lanes if lanes > 1 else ()),)

    @impl(ops.CheckIndexOp)
    def check_index(self, _: Interpreter, op: ops.CheckIndexOp, args: PythonValues) -> PythonValues:
        return (checked_index(args[0], int(args[1])),)

    @impl(ops.AddressOp)
    def address(self, _: Interpreter, op: ops.AddressOp, args: PythonValues) -> PythonValues:
        return (np.asarray(self.memory.address(op.segment, op.index), INT64),)

    @impl(ops.ConstantAddressOp)
    def constant_address(self, _: Interpreter, op: ops.ConstantAddressOp, args: PythonValues) -> PythonValues:
        return (np.asarray(self.memory.constant_address(op.values), INT64),)

    @impl(ops.ArgumentOp)
    def argument(self, _: Interpreter, op: ops.ArgumentOp, args: PythonValues) -> PythonValues:
        if op.index >= len(self.memory.arguments):
            raise ExecutionError(f"the run has no argument {op.index}")
        word = np.asarray(self.memory.arguments[op.index], INT64)
        return (operations.OPERATIONS["convert"].evaluate([word], dtype_of(op.result.type)),)

    @impl(ops.LoadOp)
    def load(self, _: Interpreter, op: ops.LoadOp, args: PythonValues) -> PythonValues:
        dtype, lanes = dtype_of(op.result.type), lanes_of(op.result.type)
        count, stride = _lanes(op, args, dtype, lanes)
        values = np.zeros(lanes, dtype)
        values[:count] = self.memory.read(op.space, int(args[1]) + op.offset, dtype, (count,), (stride,))
        return (values.reshape(lanes if lanes > 1 else ()),)

    @impl(ops.StoreOp)
    def store(self, _: Interpreter, op: ops.StoreOp, args: PythonValues) -> PythonValues:
        values = args[2].reshape(-1)
        count, stride = _lanes(op, args, values.dtype, len(values))
        self.memory.write(op.space, int(args[1]) + op.offset, values[:count], (stride,))
        return args[:1]

    @impl(ops.GatherOp)
    def gather(self, _: Interpreter, op: ops.GatherOp, args: PythonValues) -> PythonValues:
        dtype, base = dtype_of(op.result.type), int(args[1])
        lanes = [self.memory.bytes(op.space, base + offset, dtype.itemsize) for offset in args[2].tolist()]
        return (np.concatenate(lanes, dtype=UINT8).view(dtype),)

    @impl(ops.PrefetchOp)
    def prefetch(self, _: Interpreter, op: ops.PrefetchOp, args: PythonValues) -> PythonValues:
        return args[:1]

    def _as_opcode(self, opcode: Opcode, dtype: DType, *operands: Any) -> None:
        opcode.meaning(cast(Any, self.memory), Instruction(opcode, (), dtype), *operands)

    @impl(ops.DmaOp)
    def dma(self, _: Interpreter, op: ops.DmaOp, args: PythonValues) -> PythonValues:
        counts, dst_strides, src_strides = np.reshape(args[4:], (3, len(op.counts)))
        sides = (*_padded(dst_strides, 0), 0, op.dst_space, *_padded(src_strides, 0), 0, op.src_space)
        self._as_opcode(instruction_set.Dma, UINT8, *map(int, args[1:4]), *_padded(counts, 1), *sides)
        return args[:1]

    @impl(ops.DmaFillOp)
    def dma_fill(self, _: Interpreter, op: ops.DmaFillOp, args: PythonValues) -> PythonValues:
        counts, strides = np.reshape(args[4:], (2, len(op.counts)))
        block = (int(args[3]), *_padded(counts, 1), *_padded(strides, 0), 0, op.space)
        self._as_opcode(instruction_set.DmaFill, args[2].dtype, int(args[1]), args[2], *block)
        return args[:1]

    @impl(ops.LoadWeightsOp)
    def load_weights(
        self, interpreter: Interpreter, op: ops.LoadWeightsOp, args: PythonValues
    ) -> PythonValues:
        unit = get_target(interpreter.module).matrix_unit
        if unit is None or args[2] > unit.rows or args[3] > unit.columns:
            raise ExecutionError(f"the target has no matrix unit for {args[2]} x {args[3]} weights")
        self._as_opcode(instruction_set.LoadWeights, op.dtype, *map(int, args[1:]), 0)
        return args[:1]

    @impl(ops.MatrixMultiplyOp)
    def matrix_multiply(self, _: Interpreter, op: ops.MatrixMultiplyOp, args: PythonValues) -> PythonValues:
        self._as_opcode(instruction_set.MatrixMultiply, op.dtype, *map(int, args[1:]), 0, 0)
        return args[:1]

    @impl(ops.CheckOp)
    def check(self, _: Interpreter, op: ops.CheckOp, args: PythonValues) -> PythonValues:
        if not args[1]:
            raise ExecutionError(op.message)
        return args[:1]

    @impl(ops.HaltOp)
    def halt(self, _: Interpreter, op: ops.HaltOp, args: PythonValues) -> PythonValues:
        raise Halted(args[1].item())

    @impl_terminator(ops.YieldOp)
    def yield_(
        self, _: Interpreter, op: ops.YieldOp, args: PythonValues
    ) -> tuple[ReturnedValues, PythonValues]:
        return ReturnedValues(args), ()

    @impl(ops.IfOp)
    def if_(self, interpreter: Interpreter, op: ops.IfOp, args: PythonValues) -> PythonValues:
        return interpreter.run_ssacfg_region(op.regions[0 if args[0] else 1], ())

    @impl(ops.ForOp)
    def for_(self, interpreter: Interpreter, op: ops.ForOp, args: PythonValues) -> PythonValues:
        carried = args[2:]
        for counter in range(int(args[0]), int(args[1]), op.step):
            carried = interpreter.run_ssacfg_region(op.regions[0], (np.asarray(counter, INT64), *carried))
        return carried

    @impl(ops.WhileOp)
    def while_(self, interpreter: Interpreter, op: ops.WhileOp, args: PythonValues) -> PythonValues:
        while (tested := interpreter.run_ssacfg_region(op.regions[0], args))[0]:
            args = interpreter.run_ssacfg_region(op.regions[1], tested[1:])
        return tested[1:]

    @impl(ops.ParallelOp)
    def parallel(self, interpreter: Interpreter, op: ops.ParallelOp, args: PythonValues) -> PythonValues:
        for counter in range(int(args[1])):
            interpreter.run_ssacfg_region(op.regions[0], (np.asarray(counter, INT64), args[0]))
        return args[:1]
