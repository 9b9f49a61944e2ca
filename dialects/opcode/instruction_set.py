"""Every opcode, defined once: code, operands, unit, cost and meaning.

The opcode dialect, the encoding, the reference engine and the manual derive from `OPCODES`. A code never
changes once it is released. In a meaning, a vector is a NumPy array, a scalar is a NumPy scalar, and an
address, size or stride is an int.
"""

import inspect
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from twc.dialects.core.elements import (
    FLOAT32,
    INT32,
    INT64,
    SHORT_NAMES,
    UINT8,
    Array,
    DType,
    is_float,
)
from twc.dialects.core.errors import ExecutionError
from twc.dialects.core.interface import Segment, Space
from twc.dialects.core.limits import MAX_MEMORY_BYTES
from twc.dialects.core.operations import FLOAT, INTEGER, NUMERIC, OPERATIONS, Combiner, Operation
from twc.dialects.opcode.core import Core
from twc.dialects.opcode.instruction import REQUIRED, Instruction, Opcode, Operand, OperandType
from twc.dialects.opcode.operand_rules import CHECK_FAILED, check_block, checked_index
from twc.dialects.target.tables import LARGEST_MATRIX_SIDE

FIRST_CUSTOM_CODE = 0x8000
"""Codes from here on are for the opcodes that a program defines for itself."""

OPCODES: dict[str, Opcode] = {}

OPCODE_OF_OPERATION: dict[str, Opcode] = {}
"""For each primitive of OPERATIONS. The library functions all give Maths, whose `function` names them."""

COMPARISONS = ("equal", "not_equal", "less", "less_equal")
LIBRARY_FUNCTIONS = tuple(name for name, operation in OPERATIONS.items() if operation.library)


def _destination(type: OperandType = "element") -> Operand:
    return Operand("dst", "destination", type)


def _source(name: str, type: OperandType = "element", default: Any = REQUIRED) -> Operand:
    return Operand(name, "source", type, default)


def _index(name: str, default: Any = REQUIRED) -> Operand:
    return Operand(name, "source", "index", default)


def _number(name: str, default: Any = REQUIRED) -> Operand:
    return Operand(name, "setting", "index", default)


def _choice(name: str, choices: tuple[Any, ...], default: Any = REQUIRED) -> Operand:
    return Operand(name, "setting", "index", default, choices)


def _space(name: str = "space") -> Operand:
    return _choice(name, get_args(Space), "main")


_LABEL = Operand("target_program_counter", "label")
_OFFSET = _number("offset", 0)


def _opcode(code: int, *operands: Operand, **facts: Any) -> Callable[[Callable[..., Any]], Opcode]:
    """Define the opcode that has the decorated function's name, docstring and meaning."""

    def define(meaning: Callable[..., Any]) -> Opcode:
        name, summary = meaning.__name__, " ".join((inspect.getdoc(meaning) or "").split())
        OPCODES[name] = Opcode(name, code, operands, meaning, summary, **facts)
        return OPCODES[name]

    return define


_CONTROL: dict[str, Any] = {"unit": "scalar", "has_effects": True}
_ACCESS: dict[str, Any] = {"accesses_memory": True, "has_effects": True}


# Control


@_opcode(0x01, _source("status", "scalar", 0), cost="drain", **_CONTROL)
def Halt(core: Core, _: Instruction, status: Any) -> None:
    """Stop this core. Core 0's status is the program's."""
    core.halt(status.item())


@_opcode(0x02, _LABEL, kinds="", **_CONTROL)
def Jump(core: Core, _: Instruction, target: int) -> None:
    """Go on at the target."""
    core.jump(target)


@_opcode(0x03, _source("condition", "scalar"), _LABEL, **_CONTROL)
def JumpIf(core: Core, _: Instruction, condition: Any, target: int) -> None:
    """Jump unless the condition is zero."""
    if condition:
        core.jump(target)


@_opcode(
    0x04,
    _choice("comparison", COMPARISONS),
    _source("lhs", "scalar"),
    _source("rhs", "scalar"),
    _LABEL,
    **_CONTROL,
)
def JumpCompare(core: Core, _: Instruction, comparison: str, lhs: Any, rhs: Any, target: int) -> None:
    """Jump if the comparison of lhs with rhs holds."""
    if OPERATIONS[comparison].meaning(lhs, rhs):
        core.jump(target)


@_opcode(0x05, _LABEL, _number("arguments", 0), kinds="", **_CONTROL)
def Call(core: Core, _: Instruction, target: int, arguments: int) -> None:
    """Push the next position on the return stack and jump. The callee may read the first `arguments` scalar
    registers, which hold i64, and no others."""
    core.call(target, arguments)


@_opcode(0x06, kinds="", **_CONTROL)
def Return(core: Core, _: Instruction) -> None:
    """Go on after the latest Call. No register keeps its value."""
    core.return_to_caller()


@_opcode(0x07, kinds="", cost="drain", **_CONTROL)
def Barrier(core: Core, _: Instruction) -> None:
    """Wait until every core is at a Barrier."""
    core.wait_at_barrier()


@_opcode(0x08, _source("condition", "scalar"), **_CONTROL)
def Check(core: Core, _: Instruction, condition: Any) -> None:
    """It is an error if the condition is zero."""
    if not condition:
        raise ExecutionError(CHECK_FAILED)


# What the core knows


@_opcode(
    0x10,
    _destination("index"),
    _choice("segment", get_args(Segment)),
    _number("index", 0),
    _OFFSET,
    unit="scalar",
    kinds="",
)
def Address(core: Core, _: Instruction, segment: Segment, index: int, offset: int) -> int:
    """The address of a segment of main memory, plus offset. `index` says which input or output.

    For the constants, it is a hint that a machine may ignore.
    """
    return core.address_of(segment, index) + offset


@_opcode(0x11, _destination("index"), _number("index", 0), unit="scalar", kinds="")
def Argument(core: Core, _: Instruction, index: int) -> int:
    """One of the integers that the program was started with."""
    return core.argument(index)


@_opcode(0x12, _destination("index"), unit="scalar", kinds="")
def CoreId(core: Core, _: Instruction) -> int:
    """This core's number, from 0."""
    return core.number


@_opcode(0x13, _destination("index"), unit="scalar", kinds="")
def CoreCount(core: Core, _: Instruction) -> int:
    """How many cores run the program."""
    return core.core_count


# Registers


@_opcode(0x20, _destination(), _source("value", "scalar"))
def LoadImmediate(core: Core, _: Instruction, value: Any) -> Any:
    """The value, in every lane."""
    return value


@_opcode(0x21, _destination(), _source("src"))
def Move(core: Core, _: Instruction, src: Any) -> Any:
    """A copy of src. The two groups may overlap."""
    return src


@_opcode(0x22, _destination(), _source("src", "scalar"))
def Broadcast(core: Core, _: Instruction, src: Any) -> Any:
    """The scalar src, in every lane."""
    return src


@_opcode(0x23, _destination(), kinds=NUMERIC)
def Iota(core: Core, instruction: Instruction) -> Array:
    """Each lane's number, from 0; integers wrap."""
    return np.arange(instruction.lanes).astype(instruction.dtype)


@_opcode(
    0x24,
    _destination("scalar"),
    _source("src"),
    _choice("combiner", get_args(Combiner)),
    unit="vector",
    cost="reduction",
)
def Reduce(core: Core, instruction: Instruction, src: Any, combiner: Combiner) -> Any:
    """Combine the lanes by halves: while n > 1 lanes are left, with h the largest power of two below n,
    lane i becomes combiner(lane i, lane i + h) for each i < n - h, and h lanes are left."""
    lanes = np.full(instruction.lanes, src)
    while len(lanes) > 1:
        half = 1 << (len(lanes) - 1).bit_length() - 1
        lanes, upper = lanes[:half], lanes[half:]
        lanes[: len(upper)] = OPERATIONS[combiner].meaning(lanes[: len(upper)], upper)
    return lanes[0]


@_opcode(0x25, _destination("slice"), _source("src"), _number("start"), _number("length"), unit="vector")
def Slice(core: Core, instruction: Instruction, src: Any, start: int, length: int) -> Array:
    """`length` of src's lanes, from `start`. A single lane is a scalar."""
    return np.full(instruction.lanes, src)[start : start + length]


@_opcode(0x26, _destination(), _source("index"), _index("size"), kinds=INTEGER, has_effects=True)
def CheckIndex(core: Core, _: Instruction, index: Any, size: int) -> Array:
    """The index, plus size if it is negative. One outside [-size, size) is an error."""
    return checked_index(index, size)


# Memory

_LANES_IN_MEMORY = (_OFFSET, _space(), _index("stride", None), _index("count", None))


def _active_lanes(instruction: Instruction, stride: int | None, count: int | None) -> tuple[int, int]:
    active = instruction.lanes if count is None else min(max(count, 0), instruction.lanes)
    return active, instruction.dtype.itemsize if stride is None else stride


@_opcode(0x30, _destination(), _index("src_address"), *_LANES_IN_MEMORY, cost="access", **_ACCESS)
def Load(
    core: Core,
    instruction: Instruction,
    address: int,
    offset: int,
    space: Space,
    stride: int | None,
    count: int | None,
) -> Array:
    """Lane i is read at src_address + offset + i * stride; without a stride, the lanes are adjacent.
    Lanes from `count` on are 0, and their memory is not touched."""
    active, step = _active_lanes(instruction, stride, count)
    values = core.read(space, address + offset, instruction.dtype, (active,), (step,))
    if active == instruction.lanes:
        return values
    return np.concatenate([values, np.zeros(instruction.lanes - active, instruction.dtype)])


@_opcode(0x31, _index("dst_address"), _source("src"), *_LANES_IN_MEMORY, cost="access", **_ACCESS)
def Store(
    core: Core,
    instruction: Instruction,
    address: int,
    src: Any,
    offset: int,
    space: Space,
    stride: int | None,
    count: int | None,
) -> None:
    """Write the first `count` lanes of src, lowest first, where Load would read them."""
    active, step = _active_lanes(instruction, stride, count)
    core.write(space, address + offset, src[:active] if src.ndim else np.full(active, src), (step,))


@_opcode(
    0x32,
    _destination(),
    _index("src_address"),
    _source("offsets", "offsets"),
    _OFFSET,
    _space(),
    _choice("offset_type", tuple(SHORT_NAMES), INT64),
    cost="indexed",
    **_ACCESS,
)
def Gather(
    core: Core, instruction: Instruction, address: int, offsets: Any, offset: int, space: Space, _: DType
) -> Array:
    """Lane i is read at src_address + offset + offsets[i]."""
    addresses = np.full(instruction.lanes, offsets).astype(INT64) + address + offset
    return core.gather(space, addresses, instruction.dtype)


@_opcode(0x33, _index("src_address"), _OFFSET, unit="scalar", kinds="", has_effects=True)
def Prefetch(core: Core, _: Instruction, address: int, offset: int) -> None:
    """A hint that this place in main memory will soon be read. Any address is allowed."""


# Transfers

_BLOCK = (_index("run"), _index("outer_count", 1), _index("inner_count", 1))


def _side(name: str) -> tuple[Operand, ...]:
    strides = _index(f"{name}_outer_stride", 0), _index(f"{name}_inner_stride", 0)
    return *strides, _number(f"{name}_offset", 0), _space(f"{name}_space")


@_opcode(
    0x40,
    _index("dst_address"),
    _index("src_address"),
    *_BLOCK,
    *_side("dst"),
    *_side("src"),
    unit="dma",
    cost="transfer",
    kinds="",
    **_ACCESS,
)
def Dma(
    core: Core, _: Instruction, dst: int, src: int, run: int, outer: int, inner: int, *sides: Any
) -> None:
    """Copy outer_count x inner_count runs of `run` bytes, in that order, from one space to another, of
    which at least one is main or shared memory. A size of 0 or less does nothing."""
    (*dst_strides, dst_offset, dst_space), (*src_strides, src_offset, src_space) = sides[:4], sides[4:]
    check_block(run, outer, inner, *dst_strides)
    if min(run, outer, inner) > 0:
        if run * outer * inner > MAX_MEMORY_BYTES:
            raise ExecutionError(f"a transfer of {run * outer * inner} bytes is outside every memory")
        block = core.read(src_space, src + src_offset, UINT8, (outer, inner, run), (*src_strides, 1))
        core.write(dst_space, dst + dst_offset, block, (*dst_strides, 1))


@_opcode(
    0x41,
    _index("dst_address"),
    _source("value", "scalar"),
    *_BLOCK,
    *_side("dst"),
    unit="dma",
    cost="transfer",
    **_ACCESS,
)
def DmaFill(
    core: Core, _: Instruction, dst: int, value: Any, run: int, outer: int, inner: int, *side: Any
) -> None:
    """Fill runs, placed as for Dma, with as many whole copies of the value as fit in `run` bytes."""
    *strides, offset, space = side
    check_block(run, outer, inner, *strides)
    shape = (outer, inner, run // value.itemsize)
    if min(shape) > 0:
        core.write(space, dst + offset, np.broadcast_to(value, shape), (*strides, value.itemsize))


# The matrix unit

_MATRIX: dict[str, Any] = {"unit": "matrix", "kinds": NUMERIC, **_ACCESS}


@_opcode(
    0x50,
    *map(_index, ("src_address", "rows", "columns", "row_stride", "column_stride")),
    _OFFSET,
    cost="weights",
    **_MATRIX,
)
def LoadWeights(
    core: Core, instruction: Instruction, address: int, rows: int, columns: int, *strides_and_offset: int
) -> None:
    """Replace the matrix unit's weights by a block of i8, ui8, i16, bf16, f16 or f32 from the scratchpad. The
    block may be smaller than the unit; a size below 0 counts as 0. A CPU's unit reads main memory."""
    *strides, offset = strides_and_offset
    shape = (max(rows, 0), max(columns, 0))
    if max(shape) > LARGEST_MATRIX_SIDE:
        raise ExecutionError(f"{shape[0]} x {shape[1]} weights do not fit the matrix unit")
    core.load_weights(
        core.read(core.matrix_spaces[0], address + offset, instruction.dtype, shape, tuple(strides))
    )


@_opcode(
    0x51,
    *map(_index, ("dst_address", "dst_stride", "src_address", "src_stride", "count")),
    _source("accumulate", "flag", False),
    _number("dst_offset", 0),
    _number("src_offset", 0),
    cost="stream",
    **_MATRIX,
)
def MatrixMultiply(core: Core, instruction: Instruction, *operands: Any) -> None:
    """Multiply `count` scratchpad rows, each of as many adjacent elements as the weights have rows, by the
    weights, into accumulator rows of i32 or f32. A sum starts from the accumulator, or from 0 without
    `accumulate`, and takes one Fma for each row of the weights, the first row first. Float rows need
    weights of their own type, and integer rows take any integers that are no wider. A count of 0 or less does
    nothing. A CPU's unit works in main memory, and may add floats in another order and take subnormals as 0."""
    dst, dst_stride, src, src_stride, count, accumulate, dst_offset, src_offset = operands
    if count <= 0:
        return
    dtype, (source, result) = instruction.dtype, core.matrix_spaces
    weights = core.weights_for(dtype, count)
    depth, columns = weights.shape
    rows = core.read(source, src + src_offset, dtype, (count, depth), (src_stride, dtype.itemsize))
    if count > 1 and abs(dst_stride) < 4 * columns:
        raise ExecutionError(f"result rows of {4 * columns} bytes overlap at a stride of {dst_stride}")
    sums = np.zeros((count, columns), FLOAT32 if is_float(dtype) else INT32)
    if accumulate:
        sums = core.read(result, dst + dst_offset, sums.dtype, sums.shape, (dst_stride, 4))
    if is_float(dtype):
        rows, weights = rows.astype(FLOAT32), weights.astype(FLOAT32)
        for k in range(depth):
            sums = OPERATIONS["fma"].evaluate([rows[:, k, None], weights[k], sums], FLOAT32)
    else:
        sums += rows.astype(INT32) @ weights.astype(INT32)
    core.write(result, dst + dst_offset, sums, (dst_stride, 4))


# Elementwise


@_opcode(
    0x60,
    _destination(),
    _choice("function", LIBRARY_FUNCTIONS),
    _source("lhs"),
    _source("rhs", default=None),
    cost="slow",
    kinds=FLOAT,
)
def Maths(core: Core, instruction: Instruction, function: str, *operands: Any) -> Array:
    """A function of the maths library, of lhs or of lhs and rhs. Its last bits may differ between engines."""
    operation = OPERATIONS[function]
    return operation.evaluate(operands[: operation.arity], instruction.dtype)


_FIRST_ELEMENTWISE_CODE = 0x100
"""A primitive's code is this plus its position in OPERATIONS, where new entries therefore go last."""


def _elementwise_operands(operation: Operation) -> tuple[Operand, ...]:
    if operation.name == "select":
        return _destination(), _source("condition", "mask"), _source("if_true"), _source("if_false")
    if operation.result == "given":
        return _destination("converted"), _source("src"), _choice("to", tuple(SHORT_NAMES))
    names = ("src",) if operation.arity == 1 else operation.operand_names
    return _destination("mask" if operation.result == "bool" else "element"), *map(_source, names)


def _elementwise(operation: Operation) -> Opcode:
    name = operation.class_name
    OPCODES[name] = Opcode(
        name,
        _FIRST_ELEMENTWISE_CODE + list(OPERATIONS).index(operation.name),
        _elementwise_operands(operation),
        lambda core, instruction, *operands: operation.meaning(*operands),
        operation.summary,
        cost="slow" if operation.slow else "simple",
        kinds=operation.kinds,
        has_effects=operation.traps_on_integers,
        operation=operation,
    )
    return OPCODES[name]


OPCODE_OF_OPERATION.update(
    (name, Maths if operation.library else _elementwise(operation))
    for name, operation in OPERATIONS.items()
    if operation.primitive
)
