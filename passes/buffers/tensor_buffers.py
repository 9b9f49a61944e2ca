"""Which buffer holds each tensor while `bufferize` replaces a function's ops one by one.

The ops that are not replaced yet read a tensor through a `builtin.unrealized_conversion_cast` of its buffer.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import UNKNOWN_LOC, UnrealizedConversionCastOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from twc.dialects.core.access import row_major
from twc.dialects.core.body import Body
from twc.dialects.core.sizes import bounds_of
from twc.dialects.core.types import dtype_of, shape_of
from twc.dialects.core.values import Values
from twc.dialects.core.view import View
from twc.dialects.tensor import ops as tensor
from twc.dialects.tensor.custom import CustomOp, PinOp
from twc.dialects.tensor.structured import AssembleOp, FusedOp, GenericOp, OverwriteOp
from twc.dialects.tile import lang as tl
from twc.dialects.tile.buffer_type import BufferType, buffer_type, is_buffer, layout_of
from twc.dialects.tile.lang.emitter import emit, scope
from twc.dialects.tile.ops import AllocOp, ConstantOp
from twc.passes.buffers.destinations import Place, placed_pieces, relocated, updated_tensor
from twc.passes.buffers.outlining import Outliner
from twc.passes.buffers.pins import pinned
from twc.passes.buffers.reuse_in_place import can_share
from twc.passes.kernel.generics import unshaped, users
from twc.passes.kernel.lane_products import has_seven_bits
from twc.passes.kernel.stages import Nest, Operand, Stage, lone_nest

_WRITES_ANYWHERE = GenericOp | FusedOp | AssembleOp | OverwriteOp | CustomOp | tensor.IfOp
"""The ops that can compute their results in any buffer that they are given."""


def buffer_type_of(value: SSAValue) -> BufferType:
    return buffer_type(bounds_of(shape_of(value.type)), dtype_of(value.type))


def allocate(value: SSAValue) -> SSAValue:
    return tl.alloc(bounds_of(shape_of(value.type)), dtype_of(value.type), "main").base


def laid_out(base: SSAValue, like: Place) -> Place:
    """The elements of a place, in a tensor or buffer of their own."""
    return View(base, like.dtype, like.extents, row_major(like.bounds))


def tensors_in(buffer: SSAValue) -> list[SSAValue]:
    """The casts that stand for the tensors which lie in a buffer, such as the pieces of an assembly."""
    casts = (use.operation for use in buffer.uses)
    return [cast.results[0] for cast in casts if isinstance(cast, UnrealizedConversionCastOp)]


def readers_of(buffer: SSAValue) -> list[Operation]:
    """The ops that are not replaced yet and need what the buffer holds, once for each use."""
    return [user for tensor in tensors_in(buffer) for user in users(tensor)]


class TensorBuffers:
    def __init__(self, outliner: Outliner, pins: dict[SSAValue, PinOp], shared: Collection[Values]) -> None:
        self.outliner, self.pins, self.shared = outliner, pins, shared
        self.assigned: dict[SSAValue, SSAValue] = {}
        self.placed: dict[SSAValue, Place] = {}
        self.destinations: dict[Operation, Sequence[SSAValue]] = {}
        """For each terminator, the buffers in which it leaves its operands."""
        self.names: dict[SSAValue, str] = {}
        """What a profile calls the program's inputs, outputs, state and constants."""
        self.written: Sequence[SSAValue] = ()
        """The buffers of the outputs and the state."""
        self.state: Sequence[SSAValue] = ()
        self.updates: dict[SSAValue, SSAValue] = {}
        """For each tensor that is the next value of a state, the buffer of that state."""
        self.sizes: dict[str, tl.Int] = {}
        """Each dimension's size, by its name."""
        self._constant_names: dict[int, str] = {}

    def of(self, value: SSAValue) -> SSAValue:
        """The buffer that holds a tensor in row-major order, allocated when it is first wanted."""
        value = unshaped(value)
        if isinstance(constant := value.owner, tensor.ConstantOp):
            buffer = emit(ConstantOp, (), [buffer_type_of(value)], values=constant.values).result
            names = self._constant_names
            self.names[buffer] = names.setdefault(id(constant.values.array), f"constant{len(names)}")
            return buffer
        if value not in self.assigned:
            state = self.updates.get(value)
            self.assigned[value] = state if state and not readers_of(state) else allocate(value)
        return self.assigned[value]

    def _cast(self, value: SSAValue, buffer: SSAValue) -> SSAValue:
        cast = UnrealizedConversionCastOp.create(operands=[buffer], result_types=[value.type])
        scope().block.add_op(cast)
        self.assigned[cast.results[0]] = buffer
        return cast.results[0]

    def cast_of(self, result: SSAValue) -> SSAValue:
        """What stands for a replaced op's result in the ops that still read tensors."""
        place = self.placed.get(result)
        cast = self._cast(result, self.of(place.base if place else result))
        if place:
            self.placed[cast] = place
        return cast

    def take_ops(self, block: Block, arguments: Sequence[SSAValue], destinations: Sequence[SSAValue]) -> None:
        """Move a block's ops to the one being built, with these buffers for its arguments and its results."""
        end = block.last_op
        assert end is not None
        self.destinations[end] = destinations
        for result, destination in zip(map(unshaped, end.operands), destinations, strict=True):
            if destination not in arguments:
                self._compute_in(destination, result, block)
        self.placed |= placed_pieces(block)
        casts = [self._cast(*pair) for pair in zip(block.args, arguments, strict=True)]
        Rewriter.inline_block(block, InsertPoint.at_end(scope().block), casts)

    def _compute_in(self, buffer: SSAValue, result: SSAValue, block: Block) -> None:
        """If the block computes the result, it does so in this buffer, from the first of its updates on."""
        before = updated_tensor(result)
        if not (before or isinstance(result.owner, _WRITES_ANYWHERE)) or result.owner.parent is not block:
            return
        if self.assigned.setdefault(result, buffer) is buffer and before and len(users(before)) == 1:
            self._compute_in(buffer, before, block)

    def take_over(self, result: OpResult, old: SSAValue) -> None:
        """Give a result the buffer of an operand, if that may be written and nothing else still reads it."""
        source, op = self.assigned.get(unshaped(old)), result.op
        if source is None:  # a constant
            return
        held = [x for x in tensors_in(source) if x.owner.parent is op.parent]
        is_last = unshaped(old) in held and [user for x in held for user in users(x)] == [op]
        if is_last and (isinstance(source.owner, AllocOp) or source in self.written):
            self.assigned.setdefault(result, source)

    def start_from(self, result: OpResult, old: SSAValue) -> None:
        """Make the result's buffer hold an operand, by a copy if it must."""
        source = self.of(old)
        self.take_over(result, old)
        self.copy(self.of(result), source, result)

    def state_that_ends_at(self, op: Operation) -> dict[SSAValue, SSAValue]:
        """For each result that is the next value of a state that only the op still reads, the state's buffer."""
        wanted = ((x, self.updates[x]) for x in op.results if x in self.updates and x not in self.assigned)
        return {
            x: state for x, state in wanted if (rest := readers_of(state)) and all(map(op.is_ancestor, rest))
        }

    def compute(self, op: Operation, nest: Nest) -> None:
        """Run the op's nest, which writes over a state if it reads each element before it replaces it."""
        ending = self.state_that_ends_at(op)
        for result, state in ending.items():
            self.assigned[result] = tl.alloc(
                layout_of(state).static_shape, layout_of(state).dtype, "main"
            ).base
        nest = self.run(nest)
        for result, state in ending.items():
            if can_share(nest, own := self.assigned[result], state):
                assert isinstance(own.owner, Operation)
                Rewriter.replace_op(own.owner, [], [state])
                self.assigned[result] = state

    def run(self, nest: Nest) -> Nest:
        """Call a kernel for a nest whose views are of tensors, buffers or temporaries. Gives it on buffers."""
        for result in self.pins.keys() & nest.writers.keys():
            nest = pinned(nest, result, self.pins[result])

        def in_place(view: Operand) -> Operand:
            moved = relocated(view, self.placed[view.base]) if view.base in self.placed else view
            assert moved is not None
            return moved

        nest = nest if self.placed.keys().isdisjoint(nest.buffers) else nest.with_views(in_place)
        buffers = {x: x if is_buffer(x) else self.of(x) for x in nest.buffers if x not in nest.temporaries}
        constants = frozenset(buffer for buffer in buffers.values() if isinstance(buffer.owner, ConstantOp))
        shared = frozenset(
            x for x in constants if isinstance(x.owner, ConstantOp) and x.owner.values in self.shared
        )
        nest = replace(nest.renamed(buffers), constants=constants, shared=shared).simplified()
        if self.outliner.target.has_opcode("dot_byte_pairs"):
            factors = {x.base for stage in nest.stages if stage.contraction for x in stage.inputs} & constants
            small = (
                x for x in factors if isinstance(x.owner, ConstantOp) and has_seven_bits(x.owner.values.array)
            )
            nest = replace(nest, seven_bits=frozenset(small))
        self.outliner.call(nest, self.names)
        return nest

    def copy(self, destination: SSAValue, source: SSAValue, tensor: SSAValue) -> None:
        """Between two buffers for this tensor."""
        if destination is not source and (size := math.prod(shape_of(tensor.type))):
            self.copy_to_place(View(destination, dtype_of(tensor.type), (size,), (1,)), source)

    def move(self, destination: Place, source: Place) -> None:
        """Copy between places of tensors whose offsets or strides are sizes."""
        written, read = (x.on(self.of(x.base)) for x in (destination, source))
        self.outliner.call_move(written, read, self.names)

    def copy_to_place(self, place: Place, source: SSAValue) -> None:
        read, location = laid_out(source, place), scope().location or UNKNOWN_LOC
        self.run(lone_nest(Stage(place, (read,), Body((place.dtype,)), location=location)))
