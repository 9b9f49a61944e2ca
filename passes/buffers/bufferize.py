"""Needs structured tensor ops. Leaves an entry function on buffers that calls kernels, each one `tile.nest`.

The entry function takes its outputs as further arguments. Results and the pieces of an assembly are computed
in their final place where they can be, and copied there otherwise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.access import Access, row_major
from twc.dialects.core.body import Body
from twc.dialects.core.errors import UnsupportedError
from twc.dialects.core.interface import Signature, TensorSpec
from twc.dialects.core.locations import located
from twc.dialects.core.module import SIGNATURE, TRUSTED, entry_function, replace_body
from twc.dialects.core.types import INDEX, dtype_of, shape_of
from twc.dialects.tensor import ops as tensor
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tensor.structured import AssembleOp, FusedOp, GenericOp, OverwriteOp, Place
from twc.dialects.tile import builder as tile
from twc.dialects.tile import ops as tile_ops
from twc.dialects.tile.buffer_type import BufferType, buffer_type, layout_of
from twc.dialects.tile.emitter import append, emit, nested
from twc.dialects.tile.index import Comparison, index_value
from twc.passes.buffers.destinations import Inside, inner_result, placed_pieces
from twc.passes.buffers.outlining import Outliner
from twc.passes.buffers.pins import Pin, pinned, take_pins
from twc.passes.kernel.digits import relocate
from twc.passes.kernel.generics import stage_of, unshaped, users
from twc.passes.kernel.stages import Nest, Ref, Stage, lone_nest


class _Bufferizer:
    def __init__(self, outliner: Outliner, pins: dict[SSAValue, Pin]) -> None:
        self.outliner, self.pins = outliner, pins
        self.buffers: dict[SSAValue, SSAValue] = {}
        self.placed: dict[SSAValue, Inside] = {}
        self.names: dict[SSAValue, str] = {}
        self.constant_names: dict[int, str] = {}

    def buffer(self, value: SSAValue) -> SSAValue:
        """The buffer that holds a tensor in row-major order, allocated when it is first wanted."""
        value = unshaped(value)
        if isinstance(constant := value.owner, tensor.ConstantOp):
            buffer = emit(tile_ops.ConstantOp, (), [_buffer_type(value)], values=constant.values).result
            names = self.constant_names
            self.names[buffer] = names.setdefault(id(constant.values.array), f"constant{len(names)}")
            return buffer
        if value not in self.buffers:
            self.buffers[value] = _allocate(value)
        return self.buffers[value]

    def lower_block(self, block: Block, destinations: Sequence[SSAValue] = ()) -> list[SSAValue]:
        """Lower all but the terminator, leave its operands in `destinations`, and return those operands."""
        *ops, end = block.ops
        results = [unshaped(value) for value in end.operands]
        for result, destination in zip(results, destinations, strict=False):
            computed = isinstance(
                result.owner, GenericOp | FusedOp | AssembleOp | OverwriteOp | CustomOp | tensor.IfOp
            )
            if computed and result.owner.parent is block:
                self.buffers.setdefault(result, destination)
        self.placed |= placed_pieces(block)
        for op in ops:
            with tile.at(op.location):
                self._lower(op)
        for result, destination in zip(results, destinations, strict=False):
            self._copy(destination, self.buffer(result), end.location)
        return results

    def _lower(self, op: Operation) -> None:
        match op:
            case tensor.ConstantOp() | tensor.ReshapeOp():
                pass
            case GenericOp():
                self._run(lone_nest(stage_of(op)))
            case FusedOp():
                self._lower_fused(op)
            case OverwriteOp():
                self._lower_overwrite(op)
            case AssembleOp():
                self._lower_assemble(op)
            case CustomOp():
                append(self.outliner.call_custom(op, [self.buffer(x) for x in (*op.results, *op.inputs)]))
            case tensor.CheckOp():
                emit(tile_ops.CheckOp, [self._load(op.condition)], message=op.message)
            case tensor.IfOp():
                self._lower_if(op)
            case tensor.ForOp():
                self._lower_for(op)
            case _:
                raise UnsupportedError(located(op.location, f"bufferize needs structured ops, not {op.name}"))

    def _run(self, nest: Nest) -> None:
        """Call a kernel for a nest whose refs are to tensors, to buffers or to its temporaries."""
        roots: dict[SSAValue, SSAValue] = {}
        for result in self.pins.keys() & nest.writers.keys():
            nest = pinned(nest, result, self.pins[result])

        def on_buffer(ref: Ref, extents: tuple[int, ...]) -> Ref:
            value, access = ref.buffer, ref.access
            if value in nest.temporaries or isinstance(value.type, BufferType):
                return ref
            if inside := self.placed.get(value):
                value, access = inside.whole, relocate(extents, access, inside.place)
                assert access is not None
            if value not in roots:
                roots[value] = self.buffer(value)
            return Ref(roots[value], ref.dtype, *access)

        stages = tuple(
            stage.with_refs(lambda ref, e=stage.extents: on_buffer(ref, e)) for stage in nest.stages
        )
        read = (ref.buffer for stage in stages for ref in stage.inputs)
        constants = frozenset(buffer for buffer in read if isinstance(buffer.owner, tile_ops.ConstantOp))
        append(self.outliner.call(replace(nest, stages=stages, constants=constants).simplified(), self.names))

    def _copy(self, destination: SSAValue, source: SSAValue, location: LocationAttr) -> None:
        if destination is not source and (size := layout_of(destination).size):
            self._copy_to_place(destination, Place((size,), Access((1,))), source, location)

    def _copy_to_place(
        self, destination: SSAValue, place: Place, source: SSAValue, location: LocationAttr
    ) -> None:
        dtype = layout_of(source).dtype
        output, read = Ref(destination, dtype, *place.access), Ref(source, dtype, row_major(place.extents))
        self._run(lone_nest(Stage(place.extents, output, (read,), Body((dtype,)), location=location)))

    def _lower_fused(self, op: FusedOp) -> None:
        outer = {inner_result(result): result for result in op.results}
        stages = [
            stage_of(stage).with_refs(lambda r: r._replace(buffer=outer.get(r.buffer, r.buffer)))
            for stage in op.stages
        ]
        temporaries = frozenset(stage.result for stage in op.stages if stage.result not in outer)
        self._run(Nest(op.loops, tuple(stages), temporaries))

    def _lower_overwrite(self, op: OverwriteOp) -> None:
        old = unshaped(op.destination)
        source = self.buffer(old)
        is_local = old.owner is op.parent or old.owner.parent is op.parent
        if (
            op.result not in self.buffers
            and is_local
            and isinstance(source.owner, tile_ops.AllocOp)
            and users(old) == [op]
        ):
            self.buffers[op.result] = source
        self._copy(self.buffer(op.result), source, op.location)
        self._run(lone_nest(stage_of(op)))

    def _lower_assemble(self, op: AssembleOp) -> None:
        for piece, place in zip(map(unshaped, op.pieces), op.places, strict=True):
            if piece not in self.placed:
                self._copy_to_place(op.result, place, self.buffer(piece), op.location)

    def _load(self, value: SSAValue) -> SSAValue:
        return tile.load(tile.Buffer.of(self.buffer(value)))

    def _lower_if(self, op: tensor.IfOp) -> None:
        results = [self.buffer(result) for result in op.results]
        then, otherwise = (region.block for region in op.regions)
        condition = Comparison(self._load(op.condition))
        tile.branch(
            condition, lambda: self.lower_block(then, results), lambda: self.lower_block(otherwise, results)
        )

    def _lower_for(self, op: tensor.ForOp) -> None:
        counter, *arguments = op.block.args
        carried = [_allocate(result) for result in op.results]
        for buffer, initial, argument, result in zip(carried, op.initial, arguments, op.results, strict=True):
            self._copy(buffer, self.buffer(initial), op.location)
            self.buffers[argument] = self.buffers[result] = buffer
        keep_going = [] if op.keep_going is None else [carried[op.keep_going]]
        body = Block(arg_types=[INDEX])
        emit(tile_ops.ForOp, [index_value(0), self._load(op.count), *keep_going], blocks=[body])
        with nested(body):
            if counter.first_use is not None:
                tile.fill(tile.Buffer.of(self.buffer(counter)), body.args[0])
            sources = [self.buffer(result) for result in self.lower_block(op.block)]
            for i, source in enumerate(sources):
                if source in carried[:i]:  # about to be overwritten, as when two values swap
                    sources[i] = _allocate(op.results[i])
                    self._copy(sources[i], source, op.location)
            for buffer, source in zip(carried, sources, strict=True):
                self._copy(buffer, source, op.location)


def _buffer_type(value: SSAValue) -> BufferType:
    return buffer_type(shape_of(value.type), dtype_of(value.type))


def _allocate(value: SSAValue) -> SSAValue:
    return tile.alloc(shape_of(value.type), dtype_of(value.type)).root


def _specs(prefix: str, values: Sequence[SSAValue]) -> tuple[TensorSpec, ...]:
    return tuple(TensorSpec(f"{prefix}{i}", shape_of(x.type), dtype_of(x.type)) for i, x in enumerate(values))


def _bufferize(module: ModuleOp, function: FuncOp) -> None:
    old, pins = function.body.block, take_pins(function)
    assert old.last_op is not None
    inputs, outputs = old.args, tuple(old.last_op.operands)
    signature = Signature(_specs("input", inputs), _specs("output", outputs))
    block = Block(arg_types=map(_buffer_type, (*inputs, *outputs)))
    bufferizer = _Bufferizer(Outliner(module, function), pins)
    bufferizer.buffers.update(zip(inputs, block.args, strict=False))
    bufferizer.names.update(
        zip(block.args, (spec.name for specs in signature for spec in specs), strict=True)
    )
    with tile.building(block, function.location):
        bufferizer.lower_block(old, block.args[len(inputs) :])
    block.add_op(ReturnOp())
    main = replace_body(function, block)
    SIGNATURE.set(main, SIGNATURE.get(main) or signature)
    TRUSTED.set(main, True)


@dataclass(frozen=True)
class Bufferize(ModulePass):
    """Give tensors buffers, and outline each group of structured ops as a kernel that equal groups share."""

    name = "bufferize"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (function := entry_function(op)).function_type.outputs:
            _bufferize(op, function)
