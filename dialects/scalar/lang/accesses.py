"""Scalar Lang's memory: an immutable value, of which each store, transfer or call makes a new version."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast, get_args

from xdsl.dialects.func import CallOp
from xdsl.ir import Attribute

from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    UINT64,
    DType,
    as_dtype,
    is_float,
    is_integer,
)
from twc.dialects.core.interface import Segment, Space
from twc.dialects.core.misuse import refuses_other_operators
from twc.dialects.core.types import INDEX, value_type
from twc.dialects.core.values import Values
from twc.dialects.opcode.operand_rules import MATRIX_TYPES
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.control import BODY, If, new_counter
from twc.dialects.scalar.lang.folding import split_constant
from twc.dialects.scalar.lang.graph import Control, Kind, Leaf, Node, Parts, Settings, refuse
from twc.dialects.scalar.lang.values import (
    Broadcast,
    Constant,
    Value,
    ValueLike,
    apply,
    as_index,
    as_value,
    converted,
    require_lanes,
)

WORD_BYTES = 8
_FARTHEST_WORD = 2**59
LARGEST_OFFSET = 2**31 - 1


@refuses_other_operators("a memory is not a number; load one with memory[address]")
class Memory(Node):
    """One version of the machine's memories. `memory[address]` loads a word."""

    __slots__ = ()

    def __getitem__(self, address: ValueLike) -> Value:
        return Load(self, address)

    def __setitem__(self, address: ValueLike, value: ValueLike) -> NoReturn:
        refuse("a memory never changes; write memory = sl.Store(memory, address, value)")

    def __iter__(self) -> NoReturn:
        refuse("expected a sequence, not one memory")

    def placeholder(self) -> "Memory":
        return Memory.make(Leaf.ANY_MEMORY, ops.MEMORY, is_safe=False)

    def __repr__(self) -> str:
        return "Memory()"


def InitialMemory() -> Memory:
    """Memory as the program finds it: all zeros."""
    return Memory(Leaf.INITIAL_MEMORY, ops.MEMORY, is_safe=False)


def as_memory(memory: Any) -> Memory:
    if not isinstance(memory, Memory):
        refuse(f"expected a memory, such as sl.InitialMemory(), not {type(memory).__name__}")
    return memory


def _effect(kind: Kind, memory: Memory, operands: Sequence[Value], settings: Settings = ()) -> Memory:
    return Memory.make(kind, ops.MEMORY, (as_memory(memory), *operands), settings, False)


def _space(space: Any) -> Space:
    if not isinstance(space, str) or space not in get_args(Space):
        refuse(f"the memory spaces are {', '.join(get_args(Space))}, not {space!r}")
    return cast(Space, space)


def _flag(value: Any) -> bool:
    if not isinstance(value, int):
        refuse(f"expected True or False, not {value!r}")
    return bool(value)


def _indices(*values: ValueLike) -> list[Value]:
    return [as_index(value, "an address, size or stride") for value in values]


def _scalar(x: ValueLike, what: str) -> Value:
    if (value := as_value(x)).lanes > 1:
        refuse(f"{what} must be a scalar, not {value}")
    return value


def base_and_offset(address: Value) -> tuple[Value, int]:
    if (parts := split_constant(address)) and abs(offset := parts[1].bounds[0]) <= LARGEST_OFFSET:
        return parts[0], offset
    return address, 0


def _lane_operands(
    dtype: DType, lanes: int, stride: "ValueLike | None", count: "ValueLike | None"
) -> tuple[Value | None, Value | None]:
    """The stride and the count, each None where it changes nothing."""
    step = None if stride is None or lanes == 1 else as_index(stride, "a stride")
    active = None if count is None else as_index(count, "a count")
    if active is not None and active.bounds[0] >= lanes:
        active = None
    return None if step is None or step.constant == dtype.itemsize else step, active


def _access(
    address: ValueLike, space: Space, stride: Value | None, count: Value | None, checked: bool
) -> tuple[Value, list[Value], Settings]:
    base, offset = base_and_offset(as_index(address, "an address"))
    settings = (
        ("space", _space(space)),
        ("offset", offset),
        ("strided", stride is not None),
        ("masked", count is not None),
        ("checked", _flag(checked)),
    )
    return base, [x for x in (stride, count) if x is not None], settings


def Read(
    memory: Memory,
    address: ValueLike,
    dtype: Any,
    lanes: int = 1,
    *,
    space: Space = "main",
    stride: "ValueLike | None" = None,
    count: "ValueLike | None" = None,
    checked: bool = False,
) -> Value:
    """The value at a byte address. Lanes are `stride` bytes apart; those from `count` on are 0."""
    require_lanes(lanes)
    dtype = as_dtype(dtype)
    step, active = _lane_operands(dtype, lanes, stride, count)
    if active is not None and lanes == 1:
        return If(active > 0, Read(memory, address, dtype, space=space, checked=checked), 0)
    if step is not None and step.constant == 0 and active is None:
        return Broadcast(Read(memory, address, dtype, space=space, checked=checked), lanes)
    base, extra, settings = _access(address, space, step, active, checked)
    return Value.make(
        ops.LoadOp, value_type(dtype, lanes), (as_memory(memory), base, *extra), settings, False
    )


def Write(
    memory: Memory,
    address: ValueLike,
    value: ValueLike,
    *,
    space: Space = "main",
    stride: "ValueLike | None" = None,
    count: "ValueLike | None" = None,
    checked: bool = False,
) -> Memory:
    """Memory with the value at a byte address. Lanes are `stride` bytes apart; `count` are written."""
    value = as_value(value)
    step, active = _lane_operands(value.dtype, value.lanes, stride, count)
    if active is not None and value.lanes == 1:
        return If(active > 0, Write(memory, address, value, space=space, checked=checked), memory)
    base, extra, settings = _access(address, space, step, active, checked)
    return _effect(ops.StoreOp, memory, (base, value, *extra), settings)


def _word_address(address: ValueLike) -> Value:
    # Clamped, so that a wild address cannot wrap around into memory.
    word = apply("minimum", as_index(address, "an address"), _FARTHEST_WORD)
    return apply("maximum", word, -_FARTHEST_WORD) * WORD_BYTES


def Load(memory: Memory, address: ValueLike, dtype: Any = INT64) -> Value:
    """The word at an address, as the type: a word holds an int64, or a float64 for the floating types."""
    word = FLOAT64 if is_float(dtype := as_dtype(dtype)) else INT64
    return Read(memory, _word_address(address), word, checked=True).astype(dtype)


def Store(memory: Memory, address: ValueLike, value: ValueLike) -> Memory:
    """Memory with the word at an address replaced."""
    if type(value) is int and value >= 2**63:
        value = Constant(value, UINT64)
    value = _scalar(value, "a word")
    word = value.astype(FLOAT64 if is_float(value.dtype) else INT64)
    return Write(memory, _word_address(address), word, checked=True)


def Gather(
    memory: Memory,
    address: ValueLike,
    offsets: ValueLike,
    dtype: Any,
    *,
    space: Space = "main",
    checked: bool = False,
) -> Value:
    """Each lane from `address` plus its own offset in bytes."""
    base, offsets = as_index(address, "an address"), as_value(offsets)
    if not is_integer(offsets.dtype):
        refuse(f"offsets must be integers, not {offsets}")
    if offsets.lanes == 1 or offsets.kind is ops.BroadcastOp:
        offset = as_index(offsets if offsets.lanes == 1 else offsets.operands[0], "an offset")
        return Broadcast(Read(memory, base + offset, dtype, space=space, checked=checked), offsets.lanes)
    offsets = offsets if offsets.dtype == INT32 else offsets.astype(INT64)
    settings = (("space", _space(space)), ("checked", _flag(checked)))
    type = value_type(as_dtype(dtype), offsets.lanes)
    return Value.make(ops.GatherOp, type, (as_memory(memory), base, offsets), settings, False)


def Prefetch(memory: Memory, address: ValueLike) -> Memory:
    """A hint that this byte of main memory will be read soon. It never faults."""
    base, offset = base_and_offset(as_index(address, "an address"))
    return _effect(ops.PrefetchOp, memory, (base,), (("offset", offset),))


def _dimensions(counts: Sequence[ValueLike], *strides: Sequence[ValueLike]) -> list[Value]:
    if not all(isinstance(side, Sequence) and len(side) == len(counts) <= 2 for side in (counts, *strides)):
        refuse("a transfer takes at most two counts, and a stride for each")
    return _indices(*counts, *(stride for side in strides for stride in side))


def Dma(
    memory: Memory,
    dst: ValueLike,
    src: ValueLike,
    run: ValueLike,
    counts: Sequence[ValueLike] = (),
    dst_strides: Sequence[ValueLike] = (),
    src_strides: Sequence[ValueLike] = (),
    *,
    dst_space: Space,
    src_space: Space,
    checked: bool = False,
) -> Memory:
    """Copy runs of `run` contiguous bytes. `counts` go outermost first, with byte strides on both sides."""
    operands = [*_indices(dst, src, run), *_dimensions(counts, dst_strides, src_strides)]
    settings = (
        ("dst_space", _space(dst_space)),
        ("src_space", _space(src_space)),
        ("checked", _flag(checked)),
    )
    return _effect(ops.DmaOp, memory, operands, settings)


def DmaFill(
    memory: Memory,
    dst: ValueLike,
    value: ValueLike,
    run: ValueLike,
    counts: Sequence[ValueLike] = (),
    strides: Sequence[ValueLike] = (),
    *,
    space: Space,
) -> Memory:
    """Fill runs of `run` contiguous bytes with a scalar."""
    start, size = _indices(dst, run)
    operands = [start, _scalar(value, "what fills memory"), size, *_dimensions(counts, strides)]
    return _effect(ops.DmaFillOp, memory, operands, (("space", _space(space)),))


def _matrix_type(dtype: Any) -> Settings:
    if (dtype := as_dtype(dtype)) not in MATRIX_TYPES:
        refuse(f"the matrix unit takes int8, uint8, int16, bfloat16, float16 or float32, not {dtype.name}")
    return (("dtype", dtype),)


def LoadWeights(
    memory: Memory,
    address: ValueLike,
    dtype: Any,
    rows: ValueLike,
    columns: ValueLike,
    row_stride: ValueLike,
    column_stride: ValueLike,
) -> Memory:
    """Load a block of the scratchpad into the matrix unit."""
    operands = _indices(address, rows, columns, row_stride, column_stride)
    return _effect(ops.LoadWeightsOp, memory, operands, _matrix_type(dtype))


def MatrixMultiply(
    memory: Memory,
    dst: ValueLike,
    dst_stride: ValueLike,
    src: ValueLike,
    src_stride: ValueLike,
    count: ValueLike,
    dtype: Any,
    accumulate: ValueLike,
) -> Memory:
    """Stream `count` rows from the scratchpad through the loaded weights into the accumulators."""
    adds = converted(_scalar(accumulate, "whether to accumulate"), BOOL)
    operands = [*_indices(dst, dst_stride, src, src_stride, count), adds]
    return _effect(ops.MatrixMultiplyOp, memory, operands, _matrix_type(dtype))


def Address(segment: Segment, index: int = 0) -> Value:
    """Where a segment of main memory starts; `index` is the number of an input or output."""
    if not isinstance(segment, str) or segment not in get_args(Segment):
        refuse(f"the segments are {', '.join(get_args(Segment))}, not {segment!r}")
    if type(index) is not int or index < 0:
        refuse(f"the index of an input or output must be an int from 0 on, not {index!r}")
    if segment == "shared":
        return Constant(0)
    return Value.make(ops.AddressOp, INDEX, (), (("segment", segment), ("index", index)))


def ConstantAddress(values: Values) -> Value:
    """Where the values lie in main memory, row-major and aligned."""
    return Value.make(ops.ConstantAddressOp, INDEX, (), (("values", values),))


def Call(
    name: str, memory: Memory, arguments: Sequence[ValueLike], attributes: Mapping[str, Attribute] = {}
) -> Memory:
    """Memory after a function that `build_function` made has run."""
    settings = (("callee", name), ("attributes", tuple(attributes.items())))
    return _effect(CallOp, memory, _indices(*arguments), settings)


def Check(memory: Memory, condition: Value, message: str) -> Memory:
    """Stop the run with `message` as its error unless the condition holds."""
    return _effect(ops.CheckOp, memory, (condition,), (("message", message),))


def Halt(status: ValueLike = 0, memory: Memory | None = None) -> Memory:
    """Stop the program with a status, after the stores of `memory` if it is given."""
    value = _scalar(status, "a status")
    value = value.astype(FLOAT64 if is_float(value.dtype) else INT64)
    return _effect(ops.HaltOp, InitialMemory().placeholder() if memory is None else memory, (value,))


def ParallelRange(count: ValueLike, memory: Memory, body: Callable[[Value, Memory], Memory]) -> Memory:
    """Run `body(i, memory)` for each `i` in `range(count)`, shared among the cores, and wait for all."""
    trips, memory = as_index(count, "a loop's count"), as_memory(memory)
    if trips.bounds[1] <= 0:
        return memory
    counter, variable = new_counter(Constant(0), trips, 1), memory.new_variable()
    # A single trip is still a parallel loop, since only one core may run it, and an empty one is a barrier.
    written = as_memory(call_back(BODY, body, Constant(0) if trips.constant == 1 else counter, variable))
    parts = Parts((trips,), (memory,), (), (written,))
    return Control.of(ops.ParallelOp, parts, (variable,), (counter,)).result(0)
