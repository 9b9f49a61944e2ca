"""The ops that read or change memory: loads, stores, DMA, the matrix unit, checks and halting."""

from typing import ClassVar

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import traits_def
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from twc.dialects.base import Operand, Operands, Setting, require
from twc.dialects.elements import BOOL, FLOAT32, INT8, INT32, INT64, UINT8, DType
from twc.dialects.interface import Space
from twc.dialects.scalar.value_ops import ScalarOp, require_indices, require_memory
from twc.dialects.types import dtype_of, lanes_of, value_type

MATRIX_TYPES = (INT8, UINT8, FLOAT32)


def _require_offset(offset: int) -> None:
    require(-(2**63) <= offset < 2**63, "its offset must fit 64 bits")


class AccessOp(ScalarOp):
    """A load or store at `address + offset`.

    If it is `strided`, an operand gives the bytes from lane to lane. If it is `masked`, a last operand gives
    the count of active lanes: the others load as 0 and are not touched. It is `checked` even in a trusted
    function if its address comes from data.
    """

    memory = Operand(0)
    address = Operand(1)
    space = Setting[Space](Space, "main")
    offset = Setting(int, 0)
    strided = Setting(bool, False)
    masked = Setting(bool, False)
    checked = Setting(bool, False)
    variadic: ClassVar[bool] = True

    @property
    def stride(self) -> SSAValue | None:
        return self.operands[self.operand_count] if self.strided else None

    @property
    def count(self) -> SSAValue | None:
        return self.operands[-1] if self.masked else None

    def check_access(self, value: SSAValue) -> None:
        expected = self.operand_count + self.strided + self.masked
        require(len(self.operands) == expected, f"takes {expected} operands with these settings")
        require_indices("an address, stride or count", self.address, self.stride, self.count)
        _require_offset(self.offset)
        dtype_of(value.type)
        is_simd = lanes_of(value.type) > 1
        require(is_simd or not (self.strided or self.masked), "only a SIMD access has a stride or a count")


class LoadOp(AccessOp):
    """Read a scalar or a SIMD value."""

    name = "scalar.load"
    traits = traits_def(MemoryReadEffect())

    def check(self) -> None:
        require_memory(self.memory)
        self.check_access(self.result)


class StoreOp(AccessOp):
    """Write a scalar or a SIMD value."""

    name = "scalar.store"
    traits = traits_def(MemoryWriteEffect())
    value = Operand(2)

    def check(self) -> None:
        require_memory(self.memory, self.result)
        self.check_access(self.value)


class GatherOp(ScalarOp):
    """Read each lane from `address` plus its own offset."""

    name = "scalar.gather"
    traits = traits_def(MemoryReadEffect())
    memory = Operand(0)
    address = Operand(1)
    offsets = Operand(2)
    space = Setting[Space](Space, "main")
    checked = Setting(bool, False)

    def check(self) -> None:
        require_memory(self.memory)
        require_indices("an address", self.address)
        dtype_of(self.result.type)
        matches = lanes_of(self.offsets.type) == lanes_of(self.result.type) > 1
        require(
            matches and dtype_of(self.offsets.type) in (INT32, INT64), "needs an i32 or i64 offset a lane"
        )


class EffectOp(ScalarOp):
    """An op that gives the next version of memory."""

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    memory = Operand(0)

    def check_effect(self, *indices: SSAValue) -> None:
        require_memory(self.memory, self.result)
        require_indices("an address, size or stride", *indices)


class PrefetchOp(EffectOp):
    """A hint that `address + offset` in main memory will be read soon. It never faults."""

    name = "scalar.prefetch"
    address = Operand(1)
    offset = Setting(int, 0)

    def check(self) -> None:
        self.check_effect(self.address)
        _require_offset(self.offset)


class DmaOp(EffectOp):
    """Copy runs of `run` bytes. Up to two counts follow, outermost first, then both sides' strides."""

    name = "scalar.dma"
    dst = Operand(1)
    src = Operand(2)
    run = Operand(3)
    dimensions = Operands(4)
    dst_space = Setting[Space](Space)
    src_space = Setting[Space](Space)
    checked = Setting(bool, False)

    @property
    def counts(self) -> tuple[SSAValue, ...]:
        return self.dimensions[: len(self.dimensions) // 3]

    @property
    def dst_strides(self) -> tuple[SSAValue, ...]:
        return self.dimensions[len(self.counts) : 2 * len(self.counts)]

    @property
    def src_strides(self) -> tuple[SSAValue, ...]:
        return self.dimensions[2 * len(self.counts) :]

    def check(self) -> None:
        self.check_effect(self.dst, self.src, self.run, *self.dimensions)
        require(len(self.dimensions) in (0, 3, 6), "takes up to two counts, each with two strides")


class DmaFillOp(EffectOp):
    """Fill runs of `run` bytes with a scalar. Up to two counts follow, outermost first, then strides."""

    name = "scalar.dma_fill"
    dst = Operand(1)
    value = Operand(2)
    run = Operand(3)
    dimensions = Operands(4)
    space = Setting[Space](Space)

    @property
    def counts(self) -> tuple[SSAValue, ...]:
        return self.dimensions[: len(self.dimensions) // 2]

    @property
    def strides(self) -> tuple[SSAValue, ...]:
        return self.dimensions[len(self.dimensions) // 2 :]

    def check(self) -> None:
        self.check_effect(self.dst, self.run, *self.dimensions)
        require(self.value.type == value_type(dtype_of(self.value.type)), "fills with a scalar")
        require(len(self.dimensions) in (0, 2, 4), "takes up to two counts, each with a stride")


class LoadWeightsOp(EffectOp):
    """Load a block of the scratchpad into the matrix unit."""

    name = "scalar.load_weights"
    address = Operand(1)
    rows = Operand(2)
    columns = Operand(3)
    row_stride = Operand(4)
    column_stride = Operand(5)
    dtype = Setting[DType](np.dtype)

    def check(self) -> None:
        self.check_effect(*self.operands[1:])
        require(self.dtype in MATRIX_TYPES, "the matrix unit takes i8, ui8 or f32")


class MatrixMultiplyOp(EffectOp):
    """Stream `count` rows from the scratchpad through the loaded weights into the accumulators."""

    name = "scalar.matrix_multiply"
    dst = Operand(1)
    dst_stride = Operand(2)
    src = Operand(3)
    src_stride = Operand(4)
    count = Operand(5)
    accumulate = Operand(6)
    dtype = Setting[DType](np.dtype)

    def check(self) -> None:
        self.check_effect(*self.operands[1:6])
        require(self.accumulate.type == value_type(BOOL), "whether it accumulates must be an i1")
        require(self.dtype in MATRIX_TYPES, "the matrix unit takes i8, ui8 or f32")


class CheckOp(EffectOp):
    """Stop the run with `message` as its error unless the condition holds."""

    name = "scalar.check"
    condition = Operand(1)
    message = Setting(str)

    def check(self) -> None:
        self.check_effect()
        require(self.condition.type == value_type(BOOL), "its condition must be an i1")


class HaltOp(EffectOp):
    """Stop the program with a status."""

    name = "scalar.halt"
    status = Operand(1)

    def check(self) -> None:
        self.check_effect()
        require(self.status.type == value_type(dtype_of(self.status.type)), "its status is a scalar")
