"""Choosing the opcode for each scalar op that is not control flow."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.dialects.func import CallOp
from xdsl.ir import Operation, SSAValue

from twc.dialects.core.elements import BOOL, INT64, DType, is_float
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.interface import align
from twc.dialects.core.locations import located, node_location
from twc.dialects.core.module import KERNEL_INFO
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.types import dtype_of, lanes_of
from twc.dialects.core.values import Values
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.instruction import Instruction, Opcode
from twc.dialects.opcode.lines import Invoke, Line, Source, Temporary, result_type
from twc.dialects.opcode.ops import DataOp
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import wrap
from twc.dialects.target.description import Target

_Add = isa.OPCODES["Add"]


def type_of(value: SSAValue) -> dict[str, Any]:
    return {"dtype": dtype_of(value.type), "lanes": lanes_of(value.type)}


class ConstantPool:
    """Gives equal values one place in the "constants" segment."""

    def __init__(self, existing: Sequence[DataOp]) -> None:
        self.new_ops: list[DataOp] = []
        self._offsets = {op.values: op.offset for op in existing}
        self._end = max((op.end for op in existing), default=0)

    def offset_of(self, values: Values, location: LocationAttr) -> int:
        if values not in self._offsets:
            op = DataOp.build(offset=align(self._end), values=values, location=location)
            self.new_ops.append(op)
            self._offsets[values], self._end = op.offset, op.end
        return self._offsets[values]


class Selector:
    """Builds the lines of one function. It emits every result; those that no line reads are removed later."""

    def __init__(self, target: Target, pool: ConstantPool) -> None:
        self.target, self.pool = target, pool
        self.lines: list[Line] = []
        self.location: LocationAttr = UNKNOWN_LOC
        self.sources: dict[SSAValue, Source] = {}
        self.types: list[tuple[DType, int]] = []
        """By the number of the temporary."""
        self.definitions: dict[Temporary, Instruction] = {}
        """Of the temporaries that are written in one place only."""

    def new_temporary(self, dtype: DType = INT64, lanes: int = 1) -> Temporary:
        self.types.append((dtype, lanes))
        return Temporary(len(self.types) - 1)

    def emit(self, instruction: Instruction) -> None:
        self.lines.append(Line(instruction, self.location))

    def compute(self, opcode: Opcode, *operands: Any, checked: bool = False, **named: Any) -> Temporary:
        dst = Temporary(len(self.types))
        instruction = self.definitions[dst] = opcode(dst, *operands, checked=checked, **named)
        self.types.append(result_type(instruction))
        self.emit(instruction)
        return dst

    def base_and_offset(self, source: Source) -> tuple[Source, int]:
        """An i64 as a sum whose second term is known now."""
        if not isinstance(source, Temporary):
            return 0, int(source)
        definition = self.definitions.get(source)
        if definition and definition.opcode is _Add and type(definition.operands[2]) is int:
            return definition.operands[1:]
        return source, 0

    def add(self, source: Source, amount: int) -> Source:
        base, offset = self.base_and_offset(source)
        offset = wrap(offset + amount)
        if not isinstance(base, Temporary):
            return offset
        definition = self.definitions.get(base)
        if offset and definition and definition.opcode is isa.Address:
            _, segment, index, start = definition.operands
            return self.compute(isa.Address, segment, index, wrap(start + offset))
        return self.compute(_Add, base, offset) if offset else base

    def apply(
        self, name: str, operands: Sequence[Source], dtype: DType, lanes: int, to: DType | None = None
    ) -> Source:
        """A primitive operation on values of `dtype`. `to` is the result's type where that can be chosen."""
        operation = OPERATIONS[name]
        if name in ("add", "subtract") and lanes == 1 and dtype == INT64:
            lhs, rhs = operands
            if type(rhs) is int:
                return self.add(lhs, rhs if name == "add" else -rhs)
            if type(lhs) is int and name == "add":
                return self.add(rhs, lhs)
        function = (name,) if operation.library else ()
        given = (to,) if operation.result == "given" else ()
        return self.compute(
            isa.OPCODE_OF_OPERATION[name], *function, *operands, *given, dtype=dtype, lanes=lanes
        )

    def constant_address(self, values: Values) -> Source:
        return self.compute(isa.Address, "constants", offset=self.pool.offset_of(values, self.location))

    def _address(self, value: SSAValue, offset: int = 0) -> tuple[Source, int]:
        base, more = self.base_and_offset(self.sources[value])
        offset = wrap(offset + more)
        return (base, offset) if isinstance(base, Temporary) else (offset, 0)

    def select(self, op: Operation) -> None:
        if (rule := _RULES.get(type(op))) is None:
            raise UnsupportedError("has no opcode: lower it to the scalar dialect first")
        if (source := rule(self, op)) is not None:
            self.sources[op.results[0]] = source

    # Values

    def _constant(self, op: ops.ConstantOp) -> Source:
        dtype = dtype_of(op.result.type)
        return float(op.value) if is_float(dtype) else bool(op.value) if dtype == BOOL else int(op.value)

    def _elementwise(self, op: ops.ElementwiseOp) -> Source:
        operation, operands = op.operation, [self.sources[operand] for operand in op.operands]
        dtype, lanes = dtype_of(op.operands[-1].type), lanes_of(op.result.type)
        if not operation.primitive:
            raise UnsupportedError("has no opcode: run the scalar passes first")
        return self.apply(operation.name, operands, dtype, lanes, dtype_of(op.result.type))

    def _broadcast(self, op: ops.BroadcastOp) -> Source:
        return self.sources[op.source]

    def _iota(self, op: ops.IotaOp) -> Source:
        return self.compute(isa.Iota, **type_of(op.result))

    def _reduce(self, op: ops.ReduceOp) -> Source:
        return self.compute(isa.Reduce, self.sources[op.source], op.combiner, **type_of(op.source))

    def _slice(self, op: ops.SliceOp) -> Source:
        source, length = self.sources[op.source], lanes_of(op.result.type)
        if not isinstance(source, Temporary) or self.types[source.number][1] in (1, length):
            return source
        return self.compute(isa.Slice, source, op.start, length, **type_of(op.source))

    def _check_index(self, op: ops.CheckIndexOp) -> Source:
        size, dtype = self.sources[op.size], dtype_of(op.size.type)
        if isinstance(size, Temporary) and dtype != INT64:
            size = self.apply("convert", [size], dtype, 1, INT64)
        return self.compute(isa.CheckIndex, self.sources[op.index], size, **type_of(op.result))

    def _segment(self, op: ops.AddressOp) -> Source:
        return 0 if op.segment == "shared" else self.compute(isa.Address, op.segment, op.index)

    def _constant_address(self, op: ops.ConstantAddressOp) -> Source:
        return self.constant_address(op.values)

    def _argument(self, op: ops.ArgumentOp) -> Source:
        argument, dtype = self.compute(isa.Argument, op.index), dtype_of(op.result.type)
        return argument if dtype == INT64 else self.apply("convert", [argument], INT64, 1, dtype)

    # Memory

    def _access(self, op: ops.AccessOp, value: SSAValue) -> tuple[Source, dict[str, Any]]:
        base, offset = self._address(op.address, op.offset)
        stride, count = (None if each is None else self.sources[each] for each in (op.stride, op.count))
        dtype, lanes = dtype_of(value.type), lanes_of(value.type)
        return base, {
            "offset": offset,
            "space": op.space,
            "stride": None if stride == dtype.itemsize else stride,
            "count": None if type(count) is int and count >= lanes else count,
            "dtype": dtype,
            "lanes": lanes,
            "checked": op.checked,
        }

    def _load(self, op: ops.LoadOp) -> Source:
        base, named = self._access(op, op.result)
        return self.compute(isa.Load, base, **named)

    def _store(self, op: ops.StoreOp) -> None:
        base, named = self._access(op, op.value)
        self.emit(isa.Store(base, self.sources[op.value], **named))

    def _gather(self, op: ops.GatherOp) -> Source:
        base, offset = self._address(op.address)
        operands = base, self.sources[op.offsets], offset, op.space, dtype_of(op.offsets.type)
        return self.compute(isa.Gather, *operands, checked=op.checked, **type_of(op.result))

    def _prefetch(self, op: ops.PrefetchOp) -> None:
        self.emit(isa.Prefetch(*self._address(op.address, op.offset)))

    def _padded(self, values: Sequence[SSAValue], filler: int) -> list[Source]:
        """The outer and the inner of a transfer's counts or strides."""
        return [filler] * (2 - len(values)) + [self.sources[value] for value in values]

    def _dma(self, op: ops.DmaOp) -> None:
        (dst, dst_offset), (src, src_offset) = self._address(op.dst), self._address(op.src)
        block = self.sources[op.run], *self._padded(op.counts, 1)
        dst_side = *self._padded(op.dst_strides, 0), dst_offset, op.dst_space
        src_side = *self._padded(op.src_strides, 0), src_offset, op.src_space
        self.emit(isa.Dma(dst, src, *block, *dst_side, *src_side, checked=op.checked))

    def _dma_fill(self, op: ops.DmaFillOp) -> None:
        dst, offset = self._address(op.dst)
        block = self.sources[op.run], *self._padded(op.counts, 1)
        side = *self._padded(op.strides, 0), offset, op.space
        self.emit(isa.DmaFill(dst, self.sources[op.value], *block, *side, checked=False, **type_of(op.value)))

    def _load_weights(self, op: ops.LoadWeightsOp) -> None:
        base, offset = self._address(op.address)
        block = (self.sources[value] for value in op.operands[2:])
        self.emit(isa.LoadWeights(base, *block, offset, dtype=op.dtype, checked=False))

    def _matrix_multiply(self, op: ops.MatrixMultiplyOp) -> None:
        (dst, dst_offset), (src, src_offset) = self._address(op.dst), self._address(op.src)
        rest = (self.sources[value] for value in (op.src_stride, op.count, op.accumulate))
        operands = dst, self.sources[op.dst_stride], src, *rest, dst_offset, src_offset
        self.emit(isa.MatrixMultiply(*operands, dtype=op.dtype, checked=False))

    def _check(self, op: ops.CheckOp) -> None:
        # A program keeps the place of each opcode that can fail, so the message travels as part of that.
        place = node_location(located(self.location, op.message))
        self.lines.append(Line(isa.Check(self.sources[op.condition], dtype=BOOL), place))

    def _halt(self, op: ops.HaltOp) -> None:
        self.emit(isa.Halt(self.sources[op.status], **type_of(op.status)))

    def _call(self, op: CallOp) -> None:
        arguments = (self.sources[value] for value in op.operands if not ops.is_memory(value))
        call = Instruction(Invoke, (op.callee.string_value(), *arguments))
        self.lines.append(Line(call, self.location, kernel=KERNEL_INFO.get(op)))


_RULES: dict[type[Operation], Callable[[Selector, Any], Source | None]] = {
    **dict.fromkeys(ops.ELEMENTWISE.values(), Selector._elementwise),
    ops.ConstantOp: Selector._constant,
    ops.BroadcastOp: Selector._broadcast,
    ops.IotaOp: Selector._iota,
    ops.ReduceOp: Selector._reduce,
    ops.SliceOp: Selector._slice,
    ops.CheckIndexOp: Selector._check_index,
    ops.AddressOp: Selector._segment,
    ops.ConstantAddressOp: Selector._constant_address,
    ops.ArgumentOp: Selector._argument,
    ops.LoadOp: Selector._load,
    ops.StoreOp: Selector._store,
    ops.GatherOp: Selector._gather,
    ops.PrefetchOp: Selector._prefetch,
    ops.DmaOp: Selector._dma,
    ops.DmaFillOp: Selector._dma_fill,
    ops.LoadWeightsOp: Selector._load_weights,
    ops.MatrixMultiplyOp: Selector._matrix_multiply,
    ops.CheckOp: Selector._check,
    ops.HaltOp: Selector._halt,
    CallOp: Selector._call,
}
