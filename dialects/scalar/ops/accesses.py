"""The ops that read or change memory: loads, stores, DMA, the matrix unit, checks and halting."""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def, var_operand_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect, NoMemoryEffect

from twc.dialects.core.elements import INT32, INT64, DType
from twc.dialects.core.interface import Space
from twc.dialects.core.op import literal_def, require
from twc.dialects.core.types import CONDITION, INDEX, dtype_of, lanes_of, value_type
from twc.dialects.opcode.operand_rules import MATRIX_TYPES
from twc.dialects.scalar.ops.memory import MemoryType
from twc.dialects.scalar.ops.values import ScalarOp


def _require_offset(offset: int) -> None:
    require(-(2**63) <= offset < 2**63, "its offset must fit 64 bits")


class AccessOp(ScalarOp):
    """A load or store at `address + offset`.

    If it is `strided`, an operand gives the bytes from lane to lane. If it is `masked`, a last operand gives
    the count of active lanes: the others load as 0 and are not touched. If it is `checked`, the engines
    check it even in a function that is proven to stay in bounds.
    """

    memory = operand_def(MemoryType)
    address = operand_def(INDEX)
    lane_operands = var_operand_def(INDEX)

    space = literal_def[Space](Space, "main")
    offset = literal_def(int, 0)
    strided = literal_def(bool, False)
    masked = literal_def(bool, False)
    checked = literal_def(bool, False)

    @property
    def stride(self) -> SSAValue | None:
        return self.lane_operands[0] if self.strided else None

    @property
    def count(self) -> SSAValue | None:
        return self.lane_operands[-1] if self.masked else None

    def check_access(self, value: SSAValue) -> None:
        expected = self.strided + self.masked
        require(
            len(self.lane_operands) == expected, "takes a stride only if strided, and a count only if masked"
        )
        _require_offset(self.offset)
        dtype_of(value.type)
        is_simd = lanes_of(value.type) > 1
        require(is_simd or not (self.strided or self.masked), "only a SIMD access has a stride or a count")


@irdl_op_definition
class LoadOp(AccessOp):
    """Read a scalar or a SIMD value."""

    name = "scalar.load"
    traits = traits_def(NoMemoryEffect())
    result = result_def()

    def verify_(self) -> None:
        self.check_access(self.result)


@irdl_op_definition
class StoreOp(AccessOp):
    """Write a scalar or a SIMD value."""

    name = "scalar.store"
    traits = traits_def(MemoryWriteEffect())
    memory = operand_def(MemoryType)
    address = operand_def(INDEX)
    value = operand_def()
    lane_operands = var_operand_def(INDEX)
    result = result_def(MemoryType)

    def verify_(self) -> None:
        self.check_access(self.value)


@irdl_op_definition
class GatherOp(ScalarOp):
    """Read each lane from `address` plus its own offset."""

    name = "scalar.gather"
    traits = traits_def(NoMemoryEffect())
    memory = operand_def(MemoryType)
    address = operand_def(INDEX)
    offsets = operand_def()
    result = result_def()
    space = literal_def[Space](Space, "main")
    checked = literal_def(bool, False)

    def verify_(self) -> None:
        dtype_of(self.result.type)
        matches = lanes_of(self.offsets.type) == lanes_of(self.result.type) > 1
        require(
            matches and dtype_of(self.offsets.type) in (INT32, INT64), "needs an i32 or i64 offset a lane"
        )


class EffectOp(ScalarOp):
    """An op that gives the next version of memory."""

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    memory = operand_def(MemoryType)
    result = result_def(MemoryType)


@irdl_op_definition
class PrefetchOp(EffectOp):
    """A hint that `address + offset` in main memory will be read soon. It never faults."""

    name = "scalar.prefetch"
    memory = operand_def(MemoryType)
    address = operand_def(INDEX)
    offset = literal_def(int, 0)

    def verify_(self) -> None:
        _require_offset(self.offset)


@irdl_op_definition
class DmaOp(EffectOp):
    """Copy runs of `run` bytes. Up to two counts follow, outermost first, then both sides' strides."""

    name = "scalar.dma"
    memory = operand_def(MemoryType)
    dst = operand_def(INDEX)
    src = operand_def(INDEX)
    run = operand_def(INDEX)
    dimensions = var_operand_def(INDEX)
    dst_space = literal_def[Space](Space)
    src_space = literal_def[Space](Space)
    checked = literal_def(bool, False)

    @property
    def counts(self) -> tuple[SSAValue, ...]:
        return self.dimensions[: len(self.dimensions) // 3]

    @property
    def dst_strides(self) -> tuple[SSAValue, ...]:
        return self.dimensions[len(self.counts) : 2 * len(self.counts)]

    @property
    def src_strides(self) -> tuple[SSAValue, ...]:
        return self.dimensions[2 * len(self.counts) :]

    def verify_(self) -> None:
        require(len(self.dimensions) in (0, 3, 6), "takes up to two counts, each with two strides")


@irdl_op_definition
class DmaFillOp(EffectOp):
    """Fill runs of `run` bytes with a scalar. Up to two counts follow, outermost first, then strides."""

    name = "scalar.dma_fill"
    memory = operand_def(MemoryType)
    dst = operand_def(INDEX)
    value = operand_def()
    run = operand_def(INDEX)
    dimensions = var_operand_def(INDEX)
    space = literal_def[Space](Space)

    @property
    def counts(self) -> tuple[SSAValue, ...]:
        return self.dimensions[: len(self.dimensions) // 2]

    @property
    def strides(self) -> tuple[SSAValue, ...]:
        return self.dimensions[len(self.dimensions) // 2 :]

    def verify_(self) -> None:
        require(self.value.type == value_type(dtype_of(self.value.type)), "fills with a scalar")
        require(len(self.dimensions) in (0, 2, 4), "takes up to two counts, each with a stride")


@irdl_op_definition
class LoadWeightsOp(EffectOp):
    """Load a block of the scratchpad into the matrix unit."""

    name = "scalar.load_weights"
    memory = operand_def(MemoryType)
    address = operand_def(INDEX)
    rows = operand_def(INDEX)
    columns = operand_def(INDEX)
    row_stride = operand_def(INDEX)
    column_stride = operand_def(INDEX)
    dtype = literal_def[DType](np.dtype)

    def verify_(self) -> None:
        require(self.dtype in MATRIX_TYPES, "the matrix unit takes i8, ui8, i16, bf16, f16 or f32")


@irdl_op_definition
class MatrixMultiplyOp(EffectOp):
    """Stream `count` rows from the scratchpad through the loaded weights into the accumulators."""

    name = "scalar.matrix_multiply"
    memory = operand_def(MemoryType)
    dst = operand_def(INDEX)
    dst_stride = operand_def(INDEX)
    src = operand_def(INDEX)
    src_stride = operand_def(INDEX)
    count = operand_def(INDEX)
    accumulate = operand_def(CONDITION)
    dtype = literal_def[DType](np.dtype)

    def verify_(self) -> None:
        require(self.dtype in MATRIX_TYPES, "the matrix unit takes i8, ui8, i16, bf16, f16 or f32")


@irdl_op_definition
class CheckOp(EffectOp):
    """Stop the run with `message` as its error unless the condition holds."""

    name = "scalar.check"
    memory = operand_def(MemoryType)
    condition = operand_def(CONDITION)
    message = literal_def(str)


@irdl_op_definition
class HaltOp(EffectOp):
    """Stop the program with a status."""

    name = "scalar.halt"
    memory = operand_def(MemoryType)
    status = operand_def()

    def verify_(self) -> None:
        require(self.status.type == value_type(dtype_of(self.status.type)), "its status is a scalar")
