"""The matrix unit: a loader that shifts weights into an array, and a pipeline that streams rows past them.

Each element of a row goes to a whole row of multipliers, and each column ends in a tree of adders.
"""

from collections.abc import Sequence
from itertools import pairwise

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from twc.dialects.target.description import Target
from twc.dialects.target.tables import MatrixUnit
from twc.hardware.core.parts import ELEMENT, Bits, Unit, delayed, low_bytes, low_ones, wire
from twc.hardware.core.ports import memory_port
from twc.hardware.core.sizes import on_chip_bits, operand_bits, operand_bytes, weight_ports

LATENCY = 4
"""The cycles after a row's own: its data arrive, are multiplied, are added to the old sums, and are written."""


class Way(enum.Enum, shape=2):
    """What one read of weights gives."""

    ROW = 0
    COLUMN = 1
    ELEMENT = 2


def _unit_of(target: Target) -> MatrixUnit:
    assert target.matrix is not None
    return target.matrix


def turn_bits(target: Target) -> int:
    """Loads and multiplies have a queue each. A command's `turn` counts those of the other kind before it."""
    return (target.queue_depth + 2).bit_length()


def _shared_fields(target: Target) -> dict[str, Bits]:
    unit = _unit_of(target)
    shape = {"rows": range(unit.rows + 1), "columns": range(unit.columns + 1)}
    return {"turn": turn_bits(target), "type": ELEMENT, "address": on_chip_bits(target), **shape}


def weights_command(target: Target) -> data.StructLayout:
    strides = dict.fromkeys(("row_stride", "column_stride"), on_chip_bits(target))
    return data.StructLayout(_shared_fields(target) | strides | {"way": Way})


def stream_command(target: Target) -> data.StructLayout:
    """`rows` and `columns` are those of the weights."""
    places = dict.fromkeys(("stride", "sums_address", "sums_stride"), on_chip_bits(target))
    count = range(_unit_of(target).max_stream_rows + 1)
    return data.StructLayout(_shared_fields(target) | places | {"count": count, "accumulates": 1})


def _operands(m: Module, unit: MatrixUnit, line: Bits, type: Bits, count: int) -> list[Bits]:
    """The first elements of some bytes, as the multipliers take them."""
    operands = []
    for index in range(count):
        byte = line.word_select(index, 8)
        operand = Cat(byte, byte[-1] & type.is_signed).as_signed()
        if operand_bytes(unit) == 2:
            operand = Mux(type.size[0], line.word_select(index, 16).as_signed(), operand)
        operands.append(wire(m, operand))
    return operands


def _weights_layout(unit: MatrixUnit) -> data.ArrayLayout:
    return data.ArrayLayout(unit.columns * operand_bits(unit), unit.rows)


def _sum(values: Sequence[Bits]) -> Bits:
    half = len(values) // 2
    return _sum(values[:half]) + _sum(values[half:]) if half else values[0]


class Loader(Unit):
    """Fills the whole array for every block, from below by rows or from the right by columns.

    Single elements enter at the end of the last row, and go on from each row's start to the end of the one above.
    """

    def __init__(self, target: Target) -> None:
        self._unit = unit = _unit_of(target)
        port = memory_port(on_chip_bits(target), max(unit.rows, unit.columns) * operand_bytes(unit))
        super().__init__(
            {
                "commands": In(stream.Signature(weights_command(target))),
                "may_load": In(1),
                "is_loading": Out(1),
                "done": Out(1),
                "memory": Out(port).array(weight_ports(unit)),
                "weights": Out(_weights_layout(unit).elem_shape).array(unit.rows),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, command, unit, ports = Module(), self.commands.payload, self._unit, len(self.memory)
        rows, columns = (-(-side // ports) * ports for side in (unit.rows, unit.columns))
        by_rows, by_elements = wire(m, command.way == Way.ROW), wire(m, command.way == Way.ELEMENT)
        line, row = Signal(range(max(rows, columns))), Signal(range(rows))
        line_offset, row_offset = (Signal.like(command.address, name=name) for name in ("along", "down"))
        stride = wire(m, Mux(by_rows, command.row_stride, command.column_stride))
        length = Mux(by_rows, command.columns, Mux(by_elements, row < command.rows, command.rows))
        length = wire(m, length << command.type.size[0])
        lines = wire(m, Mux(by_rows, command.rows, command.columns))
        m.d.comb += self.is_loading.eq(self.commands.valid & self.may_load)

        advances, is_waiting, arrived = Signal(), [], []
        for number, port in enumerate(self.memory):
            is_served, size = (
                Signal(name=f"is_served_{number}"),
                wire(m, Mux(line + number < lines, length, 0)),
            )
            m.d.comb += [
                port.valid.eq(self.is_loading & ~is_served),
                port.address.eq(command.address + row_offset + line_offset + number * stride),
                port.mask.eq(low_ones(size, len(port.mask))),
            ]
            m.d.sync += is_served.eq((is_served | port.ready) & ~advances)
            is_waiting.append(~is_served & ~port.ready)
            read = port.read_data & low_bytes(delayed(m, size), len(port.mask))
            if ports > 1:  # a line may have to wait for the others
                kept = Signal.like(port.read_data, reset_less=True)
                read = Mux(delayed(m, port.ready), read, kept)
                m.d.sync += kept.eq(read)
            arrived.append(wire(m, read))

        ends_line = line == Mux(by_rows, rows, columns) - ports
        is_last = wire(m, ends_line & (~by_elements | (row == rows - 1)))
        m.d.comb += [advances.eq(~Cat(is_waiting).any()), self.commands.ready.eq(advances & is_last)]
        m.d.comb += self.done.eq(self.commands.ready)
        with m.If(self.commands.ready):
            m.d.sync += [each.eq(0) for each in (line, line_offset, row, row_offset)]
        with m.Elif(advances & ends_line):
            m.d.sync += [line.eq(0), line_offset.eq(0), row.eq(row + 1)]
            m.d.sync += row_offset.eq(row_offset + command.row_stride)
        with m.Elif(advances):
            m.d.sync += [line.eq(line + ports), line_offset.eq(line_offset + ports * stride)]
        self._shift(m, arrived, delayed(m, advances, reset=True), rows, columns)
        return m

    def _shift(self, m: Module, arrived: Sequence[Bits], shifts: Bits, rows: int, columns: int) -> None:
        unit, bits, ports = self._unit, operand_bits(self._unit), len(arrived)
        way, type = delayed(m, self.commands.payload.way), delayed(m, self.commands.payload.type)
        padding = [Const(0, bits)] * ports
        lines = [_operands(m, unit, each, type, max(unit.rows, unit.columns)) + padding for each in arrived]
        array = [Signal(columns * bits, name=f"row_{row}", reset_less=True) for row in range(rows)]
        below = [*array, *(Cat(line[:columns]) for line in lines)][ports:]
        chained = [*(row[: ports * bits] for row in array[1:]), Cat(line[0] for line in lines)]
        for index, row in enumerate(array):
            entering = Mux(way == Way.COLUMN, Cat(line[index] for line in lines), chained[index])
            with m.If(shifts & (way == Way.ROW)):
                m.d.sync += row.eq(below[index])
            with m.Elif(shifts):
                m.d.sync += row.eq(Cat(row[ports * bits :], entering))
        m.d.comb += [out.eq(row) for out, row in zip(self.weights, array, strict=False)]


class Multiplier(Unit):
    """Streams one row in each cycle. With `overlap` it keeps a copy of the weights, which frees the loader."""

    def __init__(self, target: Target) -> None:
        self._unit = unit = _unit_of(target)
        bits = on_chip_bits(target)
        super().__init__(
            {
                "commands": In(stream.Signature(stream_command(target))),
                "may_start": In(1),
                "must_pause": In(1),
                "weights": In(_weights_layout(unit).elem_shape).array(unit.rows),
                "rows": Out(memory_port(bits, unit.rows * operand_bytes(unit))),
                "old_sums": Out(memory_port(bits, 4 * unit.columns)),
                "new_sums": Out(memory_port(bits, 4 * unit.columns)),
                "starts": Out(1),
                "begun": Out(1),
                "is_draining": Out(1),
                "writes_next": Out(1),
                "done": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, command, unit = Module(), self.commands.payload, self._unit
        fields = {"valid": 1, "is_first": 1, "is_last": 1, "accumulates": 1, "type": ELEMENT}
        fields |= {"address": len(command.address), "bytes": range(4 * unit.columns + 1)}
        fields |= {"row_bytes": range(len(self.rows.mask) + 1)}
        stages = [Signal(data.StructLayout(fields), name=f"stage_{index}") for index in range(LATENCY + 1)]
        m.d.sync += [later.eq(earlier) for earlier, later in pairwise(stages)]
        new, arriving, multiplying, adding, writing = stages

        row = Signal.like(command.count)
        offset, sums_offset = Signal.like(command.address), Signal.like(command.address)
        address, size = wire(m, command.sums_address + sums_offset, len(offset)), wire(m, command.columns * 4)
        is_stale = Cat(
            each.valid & (address < each.address + each.bytes) & (each.address < address + size)
            for each in (arriving, multiplying)
        ).any()
        goes = self.commands.valid & (row.any() | self.may_start) & ~self.must_pause
        goes, is_last = wire(m, goes & ~(command.accumulates & is_stale)), wire(m, row + 1 == command.count)
        row_bytes = wire(m, command.rows << command.type.size[0])
        with m.If(goes):
            steps = (row, 1), (offset, command.stride), (sums_offset, command.sums_stride)
            m.d.sync += [counter.eq(Mux(is_last, 0, counter + step)) for counter, step in steps]
        m.d.comb += [
            self.commands.ready.eq(goes & is_last),
            self.starts.eq(goes & ~row.any()),
            self.begun.eq(goes | row.any()),
            self.is_draining.eq(Cat(each.valid for each in stages[1:]).any()),
            self.writes_next.eq(adding.valid),
            self.done.eq(writing.valid & writing.is_last),
            new.valid.eq(goes),
            new.is_first.eq(~row.any()),
            new.is_last.eq(is_last),
            new.accumulates.eq(command.accumulates),
            new.type.eq(command.type),
            new.address.eq(address),
            new.bytes.eq(size),
            new.row_bytes.eq(row_bytes),
            self.rows.valid.eq(goes),
            self.rows.address.eq(command.address + offset),
            self.rows.mask.eq(low_ones(row_bytes, len(self.rows.mask))),
            self.old_sums.valid.eq(multiplying.valid & multiplying.accumulates),
            self.new_sums.valid.eq(writing.valid),
            self.new_sums.write.eq(1),
        ]
        for port, stage in ((self.old_sums, multiplying), (self.new_sums, writing)):
            mask = low_ones(stage.bytes, len(port.mask))
            m.d.comb += [port.in_accumulators.eq(1), port.address.eq(stage.address), port.mask.eq(mask)]
        self._multiply(m, arriving, adding)
        return m

    def _multiply(self, m: Module, arriving: Bits, adding: Bits) -> None:
        unit, bits, weights = self._unit, operand_bits(self._unit), self.weights
        if unit.overlap:
            weights = [Signal.like(row, name=f"row_{k}", reset_less=True) for k, row in enumerate(weights)]
            with m.If(arriving.valid & arriving.is_first):
                m.d.sync += [kept.eq(row) for kept, row in zip(weights, self.weights, strict=True)]
        line = wire(m, self.rows.read_data & low_bytes(arriving.row_bytes, len(self.rows.mask)))
        operands = [delayed(m, each) for each in _operands(m, unit, line, arriving.type, unit.rows)]
        old, sums = wire(m, Mux(adding.accumulates, self.old_sums.read_data, 0)), []
        for column in range(unit.columns):
            factors = (row.word_select(column, bits).as_signed() for row in weights)
            total = delayed(m, _sum([x * weight for x, weight in zip(operands, factors, strict=True)]))
            sums.append(delayed(m, (old.word_select(column, 32) + total)[:32]))
        m.d.comb += self.new_sums.write_data.eq(Cat(sums))


class Matrix(Unit):
    """Starts loads and multiplies in the order in which they were issued."""

    def __init__(self, target: Target) -> None:
        self._target, self.loader, self.multiplier = target, Loader(target), Multiplier(target)
        inner = self.multiplier.signature.members
        members = {name: inner[name] for name in self._PASSED_ON}
        members |= {"loads": self.loader.signature.members["commands"], "multiplies": inner["commands"]}
        members |= {"weights": self.loader.signature.members["memory"]}
        flags = ("load_begun", "load_done", "multiply_begun", "multiply_done", "is_busy", "writes_next")
        super().__init__(members | dict.fromkeys(flags, Out(1)) | {"must_pause": In(1)})

    _PASSED_ON = ("rows", "old_sums", "new_sums")

    def elaborate(self, platform: None) -> Module:
        m = Module()
        m.submodules.loader, m.submodules.multiplier = loader, multiplier = self.loader, self.multiplier
        pairs = [(getattr(self, name), getattr(multiplier, name)) for name in self._PASSED_ON]
        pairs += [(self.loads, loader.commands), (self.multiplies, multiplier.commands)]
        for outer, inner in (*pairs, *zip(self.weights, loader.memory, strict=True)):
            wiring.connect(m, wiring.flipped(outer), inner)
        m.d.comb += [kept.eq(row) for kept, row in zip(multiplier.weights, loader.weights, strict=True)]

        loaded, started = Signal(turn_bits(self._target)), Signal(turn_bits(self._target))
        now_started = wire(m, started + multiplier.starts, len(started))
        m.d.sync += [loaded.eq(loaded + loader.done), started.eq(now_started)]
        may_load, may_start = self.loads.payload.turn == now_started, self.multiplies.payload.turn == loaded
        is_busy = loader.is_loading | multiplier.begun
        if not _unit_of(self._target).overlap:
            may_load &= ~multiplier.begun & ~multiplier.is_draining
            may_start &= ~multiplier.is_draining
            is_busy |= multiplier.is_draining
        m.d.comb += [
            loader.may_load.eq(may_load),
            multiplier.may_start.eq(may_start),
            multiplier.must_pause.eq(self.must_pause),
            self.load_begun.eq(loader.is_loading),
            self.load_done.eq(loader.done),
            self.multiply_begun.eq(multiplier.begun),
            self.multiply_done.eq(multiplier.done),
            self.writes_next.eq(multiplier.writes_next),
            self.is_busy.eq(is_busy),
        ]
        return m
