"""Works out what a decoded opcode touches, and the command that its unit would get."""

from amaranth import Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from twc.dialects.opcode import instruction_set as isa
from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit
from twc.hardware.core.alu import Function
from twc.hardware.core.beats import Form, vector_command
from twc.hardware.core.blocks import Bounds, range_layout
from twc.hardware.core.decoder import DECODED, Memory, is_one_of
from twc.hardware.core.matrix import Way, stream_command, turn_bits, weights_command
from twc.hardware.core.parts import Bits, Unit, element, repeated, wire
from twc.hardware.core.ports import Transfer, dma_command
from twc.hardware.core.queues import kinds_layout
from twc.hardware.core.sizes import on_chip_bits
from twc.hardware.interface.faults import Fault


def command_layouts(target: Target) -> dict[str, Bits]:
    """For each kind of work that the target has."""
    layouts = {"dma": dma_command(target)}
    if target.vector:
        layouts["vector"] = vector_command(target)
    if target.matrix:
        layouts |= {"weights": weights_command(target), "stream": stream_command(target)}
    return layouts


class Commands(Unit):
    """An opcode with no `kind` is the scalar unit's, as is a transfer or a multiply of nothing."""

    def __init__(self, target: Target) -> None:
        self._target = target
        members = {"decoded": In(DECODED), "issues": In(1), "kind": Out(kinds_layout()), "fault": Out(Fault)}
        members |= {"reads": Out(range_layout(target)), "writes": Out(range_layout(target))}
        members |= {"address": Out(on_chip_bits(target))}
        super().__init__(members | {kind: Out(layout) for kind, layout in command_layouts(target).items()})

    def elaborate(self, platform: None) -> Module:
        m, decoded, target = Module(), self.decoded, self._target
        m.submodules.source, m.submodules.destination = source, destination = Bounds(target), Bounds(target)
        self._size = size = wire(m, 1 << decoded.type.size)
        self._gathers = gathers = wire(m, is_one_of(decoded, isa.Gather))
        self._is_vector = wire(m, decoded.lanes > 1)
        count = decoded.inner_count
        counted = Mux(count < 0, 0, Mux(count < decoded.lanes, count[:15], decoded.lanes))
        self._live_lanes = wire(m, Mux(decoded.has_count, counted, decoded.lanes))

        for bounds, side in ((source, decoded.src), (destination, decoded.dst)):
            block = bounds.block
            m.d.comb += [block.side.eq(side), block.run.eq(decoded.run & -size)]
            m.d.comb += [block.outer_count.eq(decoded.outer_count), block.inner_count.eq(count)]
            with m.If(is_one_of(decoded, isa.Dma)):
                m.d.comb += block.run.eq(decoded.run)
            with m.If(is_one_of(decoded, isa.Load, isa.Store, isa.Gather)):
                m.d.comb += [block.run.eq(size), block.inner_count.eq(self._live_lanes)]
                m.d.comb += block.side.inner_stride.eq(Mux(decoded.has_stride, side.inner_stride, size))
        offset = element(m, decoded.a.value, 0, decoded.a_type, 64)
        with m.If(gathers & self._is_vector):
            m.d.comb += source.block.is_anywhere.eq(1)
        with m.Elif(gathers):
            m.d.comb += source.block.side.address.eq(decoded.src.address + offset)
        m.d.comb += [self.reads.eq(source.range), self.writes.eq(destination.range)]
        m.d.comb += self.address.eq(Mux(decoded.dst.is_used, decoded.dst.address, source.block.side.address))

        # Of several faults, the one that is assigned last counts.
        with m.If(source.is_outside | destination.is_outside):
            m.d.comb += self.fault.eq(Fault.OUTSIDE_ON_CHIP_MEMORY)
        with m.If((decoded.function == Function.CHECK_INDEX) & (decoded.b.value.as_signed() <= 0)):
            m.d.comb += self.fault.eq(Fault.INDEX_OUT_OF_RANGE)
        self._transfer(m, source, destination)
        if target.vector:
            self._vector(m)
        if target.matrix:
            self._matrix(m, target.matrix, source.block, destination.block)
        with m.If(~decoded.is_known):
            m.d.comb += self.fault.eq(Fault.UNKNOWN_OPCODE)
        return m

    def _transfer(self, m: Module, source: Bounds, destination: Bounds) -> None:
        decoded, command, src, dst = self.decoded, self.dma, source.block.side, destination.block.side
        reads_main = wire(m, src.is_used & (src.space == Memory.MAIN))
        writes_main = wire(m, dst.is_used & (dst.space == Memory.MAIN))
        main, chip = (wire(m, Mux(reads_main, *sides), src.shape()) for sides in ((src, dst), (dst, src)))
        fills = is_one_of(decoded, isa.DmaFill)
        chip = wire(m, Mux(fills, dst, chip), src.shape())
        with m.If(is_one_of(decoded, isa.Dma)):
            m.d.comb += Value.cast(command.kind).eq(Mux(reads_main, Transfer.READ, Transfer.WRITE))
        with m.Elif(reads_main):
            m.d.comb += command.kind.eq(Transfer.LOAD_SCALAR)
        with m.Else():
            m.d.comb += Value.cast(command.kind).eq(
                Mux(writes_main, Transfer.FILL_MAIN, Transfer.FILL_ON_CHIP)
            )
        m.d.comb += [
            self.kind.dma.eq((reads_main | writes_main | fills) & ~destination.is_empty),
            command.position.eq(decoded.position),
            command.run.eq(destination.block.run),
            command.outer_count.eq(destination.block.outer_count),
            command.inner_count.eq(destination.block.inner_count),
            command.main_address.eq(main.address),
            command.main_outer_stride.eq(main.outer_stride),
            command.main_inner_stride.eq(main.inner_stride),
            command.in_accumulators.eq(chip.space == Memory.ACCUMULATOR),
            command.chip_address.eq(chip.address),
            command.chip_outer_stride.eq(chip.outer_stride),
            command.chip_inner_stride.eq(chip.inner_stride),
            command.value.eq(repeated(m, decoded.a.value, decoded.type.size)),
        ]

    def _vector(self, m: Module) -> None:
        decoded, command = self.decoded, self.vector
        forms = {isa.Iota: Form.IOTA, isa.Reduce: Form.REDUCE, isa.Load: Form.LOAD}
        with m.Switch(decoded.code):
            for opcode, form in (forms | {isa.Store: Form.STORE, isa.Gather: Form.GATHER}).items():
                with m.Case(opcode.code):
                    m.d.comb += command.form.eq(form)
        for name, type in (("a", decoded.a_type), ("b", decoded.type), ("c", decoded.type)):
            operand = decoded[name]
            value = Mux(operand.is_vector, operand.value, repeated(m, operand.value, type.size))
            m.d.comb += [command[name].value.eq(value), command[name].is_vector.eq(operand.is_vector)]
        side = wire(m, Mux(decoded.dst.is_used, decoded.dst, decoded.src), decoded.src.shape())
        slices = wire(m, is_one_of(decoded, isa.Slice))
        m.d.comb += [
            self.kind.vector.eq(self._is_vector),
            command.position.eq(decoded.position),
            command.function.eq(decoded.function),
            command.type.eq(decoded.type),
            command.a_type.eq(decoded.a_type),
            command.result_size.eq(decoded.result_type.size),
            command.lanes.eq(Mux(slices, decoded.length, decoded.lanes)),
            command.live_lanes.eq(self._live_lanes),
            command.start.eq(Mux(slices, decoded.number, 0)),
            command.destination.eq(decoded.destination),
            command.writes_scalar.eq(decoded.writes_scalar),
            command.is_by_lane.eq(decoded.has_stride | self._gathers),
            command.in_accumulators.eq(side.space == Memory.ACCUMULATOR),
            command.address.eq(side.address),
            command.stride.eq(side.inner_stride),
        ]

    def _matrix(self, m: Module, unit: MatrixUnit, source: Bits, destination: Bits) -> None:
        decoded, load, stream, size = self.decoded, self.weights, self.stream, self._size
        src, dst, count = decoded.src, decoded.dst, decoded.inner_count
        loads, multiplies = is_one_of(decoded, isa.LoadWeights), is_one_of(decoded, isa.MatrixMultiply)
        rows, columns, has_weights = Signal.like(load.rows), Signal.like(load.columns), Signal()
        load_count, multiply_count = Signal(turn_bits(self._target)), Signal(turn_bits(self._target))
        with m.If(self.issues & self.kind.weights):
            m.d.sync += [rows.eq(load.rows), columns.eq(load.columns), has_weights.eq(1)]
            m.d.sync += load_count.eq(load_count + 1)
        with m.If(self.issues & self.kind.stream):
            m.d.sync += multiply_count.eq(multiply_count + 1)

        with m.If((src.inner_stride == size) | (count <= 1)):
            m.d.comb += load.way.eq(Way.ROW)
        with m.Elif((src.outer_stride == size) | (decoded.outer_count <= 1)):
            m.d.comb += load.way.eq(Way.COLUMN)
        with m.Else():
            m.d.comb += load.way.eq(Way.ELEMENT)
        m.d.comb += [
            self.kind.weights.eq(loads),
            load.turn.eq(multiply_count),
            load.type.eq(decoded.type),
            load.address.eq(src.address),
            load.rows.eq(Mux(decoded.outer_count < 0, 0, decoded.outer_count)),
            load.columns.eq(Mux(count < 0, 0, count)),
            load.row_stride.eq(src.outer_stride),
            load.column_stride.eq(src.inner_stride),
            self.kind.stream.eq(multiplies & (count > 0)),
            stream.turn.eq(load_count),
            stream.type.eq(decoded.type),
            stream.address.eq(src.address),
            stream.stride.eq(src.inner_stride),
            stream.sums_address.eq(dst.address),
            stream.sums_stride.eq(dst.inner_stride),
            stream.rows.eq(rows),
            stream.columns.eq(columns),
            stream.count.eq(count),
            stream.accumulates.eq(decoded.a.value[0]),
        ]
        with m.If(loads):
            m.d.comb += source.run.eq(size)
            with m.If((decoded.outer_count > unit.rows) | (count > unit.columns)):
                m.d.comb += self.fault.eq(Fault.BLOCK_DOES_NOT_FIT)
        with m.If(multiplies):
            m.d.comb += [source.run.eq(rows << decoded.type.size), destination.run.eq(4 * columns)]
            with m.If((count > unit.max_stream_rows) | (count > 1) & (abs(dst.inner_stride) < 4 * columns)):
                m.d.comb += self.fault.eq(Fault.BLOCK_DOES_NOT_FIT)
            with m.If((count > 0) & ~has_weights):
                m.d.comb += self.fault.eq(Fault.NO_WEIGHTS)
