"""The tile dialect: buffers, loops over tiles, copies between memories and tile-sized compute.

Indices are `i64` values of the scalar dialect. Ops run in block order; only a parallel loop's iterations may
run at once.
"""

import math
from collections.abc import Iterable
from typing import Any, Literal, TypeVar

import numpy as np
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import (
    MemoryAllocEffect,
    MemoryFreeEffect,
    MemoryReadEffect,
    MemoryWriteEffect,
    NoTerminator,
    Pure,
    RecursiveMemoryEffect,
    SymbolTable,
)

from twc.dialects.core.access import Lookup
from twc.dialects.core.body import Body
from twc.dialects.core.elements import BOOL, Array, DType, is_integer, product_type
from twc.dialects.core.errors import Error
from twc.dialects.core.module import Annotation
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.core.types import CONDITION, INDEX, dtype_of, value_type
from twc.dialects.core.values import Values, blank, is_blank
from twc.dialects.core.view import View
from twc.dialects.scalar.ops import MEMORY, ParallelOp
from twc.dialects.tile.buffer_type import BufferType, is_buffer, layout_of

_View = TypeVar("_View", bound=View[Any, Any])

HOLDS_CONSTANT = Annotation("tile.holds_constant", bool, False)
"""On an allocation that a constant is loaded into, which a profile then counts as that constant."""


def _require_same_shape(*buffers: SSAValue) -> None:
    require(len({layout_of(buffer).shape for buffer in buffers}) == 1, "its buffers must have one shape")


@irdl_op_definition
class AllocOp(Op):
    """A row-major buffer, which may reuse an earlier one's bytes. Inside a parallel loop, each core has its own.

    `address` is its byte offset in its memory, once the arena is planned.
    """

    name = "tile.alloc"
    traits = traits_def(MemoryAllocEffect())
    result = result_def(BufferType)
    address = literal_def[int | None](int | None, None)

    def verify_(self) -> None:
        require(layout_of(self.result).is_row_major, "must give a static row-major buffer")
        require((self.address or 0) >= 0, "its address cannot be negative")


@irdl_op_definition
class DeallocOp(Op):
    """Ends the life of an allocation, whose bytes may then serve another."""

    name = "tile.dealloc"
    traits = traits_def(MemoryFreeEffect())
    buffer = operand_def(BufferType)

    def verify_(self) -> None:
        owner = self.buffer.owner
        require(
            isinstance(owner, AllocOp) and owner.parent is self.parent, "needs an allocation of its own block"
        )


@irdl_op_definition
class ConstantOp(Op):
    """A read-only buffer in main memory."""

    name = "tile.constant"
    traits = traits_def(Pure())
    result = result_def(BufferType)
    values = literal_def(Values)

    def verify_(self) -> None:
        layout, array = layout_of(self.result), self.values.array
        fits = (
            layout.is_row_major
            and layout.space == "main"
            and (layout.size, layout.dtype) == (array.size, array.dtype)
        )
        require(fits, "must give a row-major buffer in main memory, with its values' size and type")


@irdl_op_definition
class ViewOp(Op):
    """The same memory with another shape and strides, from `offset + sum(steps[i] * indices[i])` elements on.

    The operands after the indices are the result's `?` sizes, and then its `?` strides. Only a view can take a
    buffer with such strides. Its first indices, which `steps` does not list, move along them.
    """

    name = "tile.view"
    traits = traits_def(Pure())
    source = operand_def(BufferType)
    numbers = var_operand_def(INDEX)
    result = result_def(BufferType)
    steps = literal_def(tuple[int, ...], ())
    offset = literal_def(int, 0)

    @property
    def index_count(self) -> int:
        return layout_of(self.source).strides.count(None) + len(self.steps)

    @property
    def indices(self) -> tuple[SSAValue, ...]:
        """Those that `steps` goes with."""
        return self.numbers[(count := self.index_count) - len(self.steps) : count]

    @property
    def sizes(self) -> tuple[SSAValue, ...]:
        return self.numbers[self.index_count :][: layout_of(self.result).shape.count(None)]

    @property
    def strides(self) -> tuple[SSAValue, ...]:
        return self.numbers[self.index_count + layout_of(self.result).shape.count(None) :]

    @property
    def moves(self) -> list[tuple[SSAValue, SSAValue]]:
        """Each `?` stride of the source, after its index."""
        owner = self.source.owner
        return list(zip(self.numbers, owner.strides, strict=False)) if isinstance(owner, ViewOp) else []

    def steps_in(self, source: View[Any, Any]) -> list[Any]:
        """The step of every index, given the source in any arithmetic."""
        strides = zip(source.strides, layout_of(self.source).strides, strict=False)
        return [*(stride for stride, static in strides if static is None), *self.steps]

    def applied_to(self, source: _View, numbers: Iterable[Any] = ()) -> _View:
        """Its result, given its operands' values in any arithmetic."""
        given = iter(numbers)
        offset = self.offset + sum(step * next(given) for step in self.steps_in(source))
        return source.strided(*layout_of(self.result).filled(given), offset)

    def verify_(self) -> None:
        source, result = layout_of(self.source), layout_of(self.result)
        require(
            (source.dtype, source.space) == (result.dtype, result.space), "cannot change the type or space"
        )
        expected = self.index_count + (*result.shape, *result.strides).count(None)
        require(len(self.numbers) == expected, "needs one index per step and one size per '?'")
        if None in source.strides:
            require(isinstance(self.source.owner, ViewOp), "only a view can give a buffer with a '?' stride")
        if None in result.strides:
            are_views = all(isinstance(use.operation, ViewOp) for use in self.result.uses)
            require(are_views, "only a view can take a buffer with a '?' stride")
        if not self.numbers and source.is_row_major and 0 not in result.shape:
            low, high = self.applied_to(whole_view(self.source)).span
            require(
                low >= 0 and high < source.size,
                f"reaches positions {low} to {high} of {source.size} elements",
            )


@irdl_op_definition
class PackOp(Op):
    """A constant laid out anew at compile time: cut into `tiles`, each contiguous and padded with zeros.

    The result's shape is the number of tiles along each dimension, followed by `tiles`.
    """

    name = "tile.pack"
    traits = traits_def(Pure())
    source = operand_def(BufferType)
    result = result_def(BufferType)
    tiles = literal_def(tuple[int, ...])

    @staticmethod
    def packed_shape(shape: tuple[int, ...], tiles: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(math.ceil(size / tile) for size, tile in zip(shape, tiles, strict=True)) + tiles

    def evaluate(self, array: Array) -> Array:
        """The packed array. It shares the memory of `array` unless padding is needed."""
        if is_blank(array):
            return blank(self.packed_shape(array.shape, self.tiles), array.dtype)
        padded = tuple(size + -size % tile for size, tile in zip(array.shape, self.tiles, strict=True))
        if padded != array.shape:  # np.pad would transpose it, which is slow and is done once more in the end
            array, values = np.zeros_like(array, shape=padded), array
            array[tuple(map(slice, values.shape))] = values
        pairs = zip(array.shape, self.tiles, strict=True)
        cut = array.reshape([part for size, tile in pairs for part in (size // tile, tile)])
        return cut.transpose([*range(0, cut.ndim, 2), *range(1, cut.ndim, 2)])

    def verify_(self) -> None:
        source, result = layout_of(self.source), layout_of(self.result)
        valid = len(self.tiles) == len(source.shape) and all(tile > 0 for tile in self.tiles)
        require(valid, "needs one positive tile size per dimension")
        shape = self.packed_shape(source.static_shape, self.tiles)
        fits = result.is_row_major and (result.shape, result.dtype, result.space) == (
            shape,
            source.dtype,
            "main",
        )
        require(fits, f"must give a row-major buffer of shape {list(shape)} in main memory")


@irdl_op_definition
class ForOp(Op):
    """Runs its block for `start`, `start + step`, ... below `stop`. Cores share a `parallel` loop's iterations.

    A third operand is a buffer of one bool. The loop ends early if that is false before an iteration.
    """

    name = "tile.for"
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    start = operand_def(INDEX)
    stop = operand_def(INDEX)
    keep_going = var_operand_def(BufferType)
    body = region_def("single_block")
    step = literal_def(int, 1)
    parallel = literal_def(bool, False)

    def verify_(self) -> None:
        require(self.step > 0, "its step must be positive")
        require(self.block.arg_types == (INDEX,), "its block takes one i64")
        require(not (self.parallel and inside_parallel_loop(self)), "parallel loops cannot nest")
        flags = [layout_of(x) for x in self.keep_going]
        is_flag = len(flags) == 1 and flags[0].dtype == BOOL and set(flags[0].shape) <= {1}
        require(is_flag or not flags, "can end early only on a buffer of one i1")
        require(not (flags and self.parallel), "a parallel loop cannot end early")


@irdl_op_definition
class IfOp(Op):
    """Runs its first block if `condition` is true, else its second."""

    name = "tile.if"
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    condition = operand_def(CONDITION)
    then_region = region_def("single_block")
    else_region = region_def("single_block")

    def verify_(self) -> None:
        require(not any(region.block.args for region in self.regions), "its blocks take no arguments")


@irdl_op_definition
class CheckOp(Op):
    """Stops the run with `message` unless `condition` is true."""

    name = "tile.check"
    condition = operand_def(CONDITION)
    message = literal_def(str)


@irdl_op_definition
class LoadOp(Op):
    """The first element of a buffer, as a scalar."""

    name = "tile.load"
    traits = traits_def(MemoryReadEffect())
    buffer = operand_def(BufferType)
    result = result_def()

    def verify_(self) -> None:
        require(
            self.result.type == value_type(layout_of(self.buffer).dtype),
            "must give the buffer's element type",
        )


class WritingOp(Op):
    """An op whose only effect is to write its first operand."""

    traits = traits_def(MemoryReadEffect(), MemoryWriteEffect())
    destination = operand_def(BufferType)


@irdl_op_definition
class FillOp(WritingOp):
    """Sets every element to a scalar. A machine with DMA uses that."""

    name = "tile.fill"
    destination = operand_def(BufferType)
    value = operand_def()

    def verify_(self) -> None:
        fits = self.value.type == value_type(layout_of(self.destination).dtype)
        require(fits, "its value must have the buffer's element type")


@irdl_op_definition
class CopyOp(WritingOp):
    """Copies between buffers that do not overlap. To or from main or shared memory, that is DMA if there is any."""

    name = "tile.copy"
    destination = operand_def(BufferType)
    source = operand_def(BufferType)

    def verify_(self) -> None:
        _require_same_shape(self.destination, self.source)
        require(
            layout_of(self.destination).dtype == layout_of(self.source).dtype,
            "cannot change the element type",
        )


@irdl_op_definition
class ComputeOp(WritingOp):
    """Evaluates `body` at each point of its buffers' common shape; an input may also be a scalar.

    Where the destination's stride is 0, `combiner` reduces. With `accumulate`, it also takes in what the
    destination held. `lookups` has an entry for the destination and then one per input, and moves that buffer
    by indices read from data. With `ordered`, points may write one place, and do so in row-major order.
    """

    name = "tile.compute"
    destination = operand_def(BufferType)
    inputs = var_operand_def()
    combiner = literal_def[Combiner | None](Combiner | None, None)
    accumulate = literal_def(bool, False)
    ordered = literal_def(bool, False)
    lookups = literal_def(tuple[tuple[Lookup, ...], ...], ())
    body = literal_def(Body)

    @property
    def operand_lookups(self) -> tuple[tuple[Lookup, ...], ...]:
        return self.lookups or ((),) * len(self.operands)

    def verify_(self) -> None:
        _require_same_shape(self.destination, *filter(is_buffer, self.inputs))
        layout = layout_of(self.destination)
        require(
            all(is_buffer(x) or x.type == value_type(element_type(x)) for x in self.inputs),
            "takes no vectors",
        )
        dtypes = tuple(map(element_type, self.inputs))
        require(dtypes == self.body.inputs, "the body's inputs must have the inputs' element types")
        require(self.body.dtype == layout.dtype, "the body must give the destination's element type")
        if self.combiner:
            OPERATIONS[self.combiner].result_type([layout.dtype] * 2)
        reduces = any(
            stride == 0 and size != 1 for size, stride in zip(layout.shape, layout.strides, strict=True)
        )
        needs_combiner = self.accumulate or (reduces and not self.ordered)
        require(self.combiner or not needs_combiner, "needs a combiner to reduce or accumulate")
        require(
            not (self.ordered and self.combiner) or self.accumulate, "an ordered combiner must accumulate"
        )
        if not (self.combiner or self.ordered or None in layout.shape):
            low, high = whole_view(self.destination).span
            require(
                not layout.size or layout.size <= high - low + 1, "must be ordered to write one place twice"
            )
        lookups = self.operand_lookups
        require(len(lookups) == len(self.operands), "needs one list of lookups per operand")
        require(self.ordered or not lookups[0], "must be ordered to look up its destination")
        for operand, own in zip(self.operands, lookups, strict=True):
            for lookup in own:
                known = (
                    is_buffer(operand)
                    and 0 <= lookup.operand < len(dtypes)
                    and not lookups[lookup.operand + 1]
                )
                valid = known and is_integer(dtypes[lookup.operand]) and lookup.size > 0
                require(valid, "a lookup needs a buffer, a plain integer input and a positive size")


@irdl_op_definition
class MatmulOp(WritingOp):
    """`destination[m..., n] = sum(lhs[m..., k...] * rhs[k..., n])`, added to what is there if `accumulate`.

    Into the accumulators it runs on the matrix unit; elsewhere the destination is held in vector registers
    meanwhile, so it should fit them. The buffers after `accumulate`, each of shape [k...], are prefetched.
    `seven_bits` promises that one operand is int8 from -64 to 64, or uint8 up to 128. `on_matrix_unit` asks for
    a CPU's matrix unit.
    """

    name = "tile.matmul"
    destination = operand_def(BufferType)
    lhs = operand_def(BufferType)
    rhs = operand_def(BufferType)
    accumulate = operand_def(CONDITION)
    prefetched = var_operand_def(BufferType)
    seven_bits = literal_def(bool, False)
    on_matrix_unit = literal_def(bool, False)

    def verify_(self) -> None:
        out, lhs, rhs = (layout_of(buffer) for buffer in (self.destination, self.lhs, self.rhs))
        fits = out.shape and len(rhs.shape) > 1 and lhs.shape == out.shape[:-1] + rhs.shape[:-1]
        require(
            fits and out.shape[-1:] == rhs.shape[-1:], "needs shapes [m..., n], [m..., k...] and [k..., n]"
        )
        require(
            all(layout_of(x).shape == rhs.shape[:-1] for x in self.prefetched), "prefetches need shape [k...]"
        )
        require(product_type(lhs.dtype, rhs.dtype) == out.dtype, "cannot multiply these element types")


@irdl_op_definition
class CallScalarOp(WritingOp):
    """Calls a function of the scalar dialect, which writes the first `written` buffers and reads the others.

    After the memory, it gets each index, and each buffer's address followed by its `?` sizes.
    """

    name = "tile.call_scalar"
    destination = operand_def(BufferType)
    rest = var_operand_def()
    callee = literal_def(str)
    written = literal_def(int, 1)

    @property
    def function(self) -> FuncOp:
        function = SymbolTable.lookup_symbol(self, self.callee)
        if not isinstance(function, FuncOp):
            raise Error(f"there is no function @{self.callee}")
        return function

    def verify_(self) -> None:
        require(all(is_buffer(x) or x.type == INDEX for x in self.operands), "takes buffers and i64 indices")
        writes = 0 < self.written <= len(self.operands) and all(map(is_buffer, self.operands[: self.written]))
        require(writes, "must write at least one buffer, and only buffers")
        count = sum(1 + layout_of(x).shape.count(None) if is_buffer(x) else 1 for x in self.operands)
        signature = self.function.function_type
        matches = (signature.inputs.data, signature.outputs.data) == ((MEMORY, *[INDEX] * count), (MEMORY,))
        require(matches, f"needs a function from the memory and {count} i64 to the memory")
        forks = any(isinstance(op, ParallelOp | CallOp) for op in self.function.walk())
        require(not forks, "its function runs on one core and calls no other; use a parallel tile loop")


def element_type(value: SSAValue) -> DType:
    return layout_of(value).dtype if is_buffer(value) else dtype_of(value.type)


def inside_parallel_loop(op: Operation) -> bool:
    parent = op.parent_op()
    while parent is not None and not (isinstance(parent, ForOp) and parent.parallel):
        parent = parent.parent_op()
    return parent is not None


def area_of(
    allocation: AllocOp,
) -> Literal["shared", "private", "scratchpad", "accumulator", "shared_memory"]:
    """The memory that an allocation's address counts from."""
    if (space := layout_of(allocation.result).space) != "main":
        return space
    return "private" if inside_parallel_loop(allocation) else "shared"


def root_buffer(buffer: SSAValue) -> SSAValue:
    """The argument, allocation or constant that a buffer is a view of."""
    while isinstance(buffer.owner, ViewOp):
        buffer = buffer.owner.source
    return buffer


def lengths_of(buffer: SSAValue) -> list[SSAValue | int]:
    """Its shape, with the value of each `?`."""
    given = iter(buffer.owner.sizes if isinstance(buffer.owner, ViewOp) else ())
    return [next(given, buffer) if size is None else size for size in layout_of(buffer).shape]


def whole_view(buffer: SSAValue) -> View[SSAValue, int]:
    layout = layout_of(buffer)
    return View(buffer, layout.dtype, layout.static_shape, layout.strides, space=layout.space)


def static_view(buffer: SSAValue) -> View[SSAValue, int]:
    """A buffer as a view of another, through every `tile.view` that takes no run-time number."""
    if isinstance(op := buffer.owner, ViewOp) and not op.numbers and None not in layout_of(op.source).shape:
        return op.applied_to(static_view(op.source))
    return whole_view(buffer)
