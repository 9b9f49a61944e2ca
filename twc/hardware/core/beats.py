"""The vector unit's first stage, which cuts an opcode into beats of one cycle each.

A beat covers a register of the opcode's widest type, or one lane of a strided access or a gather.
"""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, enum, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from twc.dialects.opcode.instruction import MOST_REGISTERS_IN_GROUP
from twc.dialects.target.description import Target
from twc.dialects.target.tables import VectorUnit
from twc.hardware.core.alu import TASK, Function, divides
from twc.hardware.core.decoder import OPERAND, REGISTER_BITS
from twc.hardware.core.parts import ELEMENT, Bits, Unit, any_of, low_ones, wire
from twc.hardware.core.sizes import on_chip_bits, register_count
from twc.hardware.interface.programs import POSITION_BITS


class Form(enum.Enum, shape=3):
    ELEMENTWISE = 0
    IOTA = 1
    REDUCE = 2
    LOAD = 3
    STORE = 4
    GATHER = 5


def vector_of(target: Target) -> VectorUnit:
    assert target.vector is not None
    return target.vector


def _shared_fields() -> dict[str, Bits]:
    """A scalar operand is repeated to fill its 64 bits."""
    fields = {"position": POSITION_BITS, "form": Form, "a_type": ELEMENT, "result_size": 2}
    return fields | {"a": OPERAND, "b": OPERAND, "c": OPERAND, "in_accumulators": 1, "address": 64}


def vector_command(target: Target) -> data.StructLayout:
    """`lanes` are those that are computed, from the source's lane `start`. Only `live_lanes` count."""
    lanes = range(MOST_REGISTERS_IN_GROUP * vector_of(target).register_bytes + 1)
    fields = {"function": Function, "type": ELEMENT, "lanes": lanes, "live_lanes": lanes, "start": lanes}
    fields |= {
        "is_by_lane": 1,
        "stride": on_chip_bits(target),
        "destination": REGISTER_BITS,
        "writes_scalar": 1,
    }
    return data.StructLayout(_shared_fields() | fields)


def operands_layout(target: Target) -> data.StructLayout:
    """What a beat needs to get its operands and to compute."""
    size = vector_of(target).register_bytes
    fields = {"valid": 1, "task": TASK, "lane": range(MOST_REGISTERS_IN_GROUP * size)}
    fields |= {"a_offset": range(size), "live_lanes": range(size + 1), "result_offset": range(size)}
    return data.StructLayout(_shared_fields() | fields | {"continues": 1, "folds": 1})


def result_layout(target: Target) -> data.StructLayout:
    """What becomes of a beat's result. An opcode's last beat names all the registers that it has written."""
    unit = vector_of(target)
    fields = {
        "writes_vector": 1,
        "writes_scalar": 1,
        "register": max(REGISTER_BITS, register_count(unit).bit_length()),
    }
    return data.StructLayout(fields | {"ends_pass": 1, "is_last": 1, "group": unit.registers})


class Sequencer(Unit):
    """Starts an opcode when its source registers are written, and then sends a beat in every cycle.

    A destination may overlap its sources. A value that is widened in place starts with its highest lanes. If an
    early beat could still overwrite what a later one reads, the results go to the spare group and are then copied.
    """

    def __init__(self, target: Target) -> None:
        self._target, self._unit = target, vector_of(target)
        super().__init__(
            {
                "commands": In(stream.Signature(vector_command(target))),
                "unwritten": In(self._unit.registers),
                "pass_ended": In(1),
                "accumulators_are_taken": In(1),
                "wants_accumulators": Out(1),
                "begun": Out(1),
                "reads": Out(range(register_count(self._unit))).array(3),
                "operands": Out(operands_layout(target)),
                "result": Out(result_layout(target)),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, unit, size = Module(), self._unit, self._unit.register_bytes
        shift = exact_log2(size)
        copies, awaits_copy, folds = Signal(), Signal(), Signal()
        command = self._command(m, copies)
        lane, step = Signal.like(self.operands.lane), Signal.like(self.operands.task.step)
        offset = Signal(on_chip_bits(self._target))

        widens = wire(m, command.result_size > command.type.size)
        widest = wire(m, Mux(widens, command.result_size, command.type.size))
        descends = wire(m, widens & (command.a.value[:REGISTER_BITS] <= command.destination))
        is_slow, reduces, stores = (
            wire(m, each)
            for each in (divides(command.function), command.form == Form.REDUCE, command.form == Form.STORE)
        )
        is_quick = ~command.is_by_lane & ~is_slow & ((command.lanes << widest) <= unit.latency * size)
        group, sources, clashes = self._groups(m, command, descends)
        uses_spare = wire(m, clashes & ~is_quick & ~copies)

        has_begun = wire(m, lane.any() | step.any() | folds | copies | awaits_copy)
        is_ready = wire(
            m, self.commands.valid & ~awaits_copy & (has_begun | ~(sources & self.unwritten).any())
        )
        m.d.comb += self.wants_accumulators.eq(is_ready & stores & command.in_accumulators)
        goes = wire(m, is_ready & ~(self.wants_accumulators & self.accumulators_are_taken))

        lanes_in_beat = wire(m, Mux(command.is_by_lane, 1, size >> widest))
        next_lane, fold_count = wire(m, lane + lanes_in_beat), wire(m, shift - command.type.size, 4)
        ends_beat = wire(m, Mux(folds, step + 1 == fold_count, ~is_slow | (step == unit.slow_cycles - 1)))
        ends_lanes = wire(m, ends_beat & (folds | (next_lane >= command.lanes)))
        must_fold = wire(m, reduces & ~folds & fold_count.any())
        ends_pass = wire(m, goes & ends_lanes & ~must_fold)
        with m.If(goes):
            m.d.sync += step.eq(Mux(ends_beat, 0, step + 1))
            with m.If(ends_lanes):
                m.d.sync += [lane.eq(0), offset.eq(0), folds.eq(must_fold)]
                m.d.sync += [copies.eq(0), awaits_copy.eq(uses_spare)]
            with m.Elif(ends_beat):
                m.d.sync += [
                    lane.eq(next_lane),
                    offset.eq(offset + Mux(command.is_by_lane, command.stride, size)),
                ]
        with m.If(awaits_copy & self.pass_ended):
            m.d.sync += [awaits_copy.eq(0), copies.eq(1)]

        place = wire(m, Mux(descends, ((command.lanes - 1) & -lanes_in_beat) - lane, lane), len(lane))
        a_byte = wire(m, (command.start + place) << command.a_type.size)
        a_register = wire(m, command.a.value[: len(self.reads[0])] + a_byte[shift:])
        further = wire(m, (lane << command.type.size)[shift:])
        result_byte, left = wire(m, place << command.result_size), wire(m, command.live_lanes - place)
        fills_register = ends_lanes | (ends_beat & ~(next_lane << command.result_size)[:shift].any())
        is_last, beat, result = wire(m, ends_pass & ~uses_spare), self.operands, self.result
        copied = ("position", "form", "a_type", "result_size", "a", "b", "c", "in_accumulators")
        m.d.comb += [beat[name].eq(command[name]) for name in copied]
        m.d.comb += [
            self.commands.ready.eq(is_last),
            self.begun.eq(goes | has_begun),
            self.reads[0].eq(a_register),
            # A slice goes on into the next register, which it reads in b's place.
            self.reads[1].eq(
                Mux(command.b.is_vector, command.b.value[:REGISTER_BITS] + further, a_register + 1)
            ),
            self.reads[2].eq(command.c.value[:REGISTER_BITS] + further),
            beat.valid.eq(goes),
            beat.task.function.eq(command.function),
            beat.task.type.eq(command.type),
            beat.task.step.eq(step),
            beat.lane.eq(lane),
            beat.address.eq(Cat((command.address + offset)[: len(offset)], command.address[len(offset) :])),
            beat.a_offset.eq(a_byte),
            beat.live_lanes.eq(Mux(left < 0, 0, Mux(left < lanes_in_beat, left, lanes_in_beat))),
            beat.result_offset.eq(Mux(reduces, 0, result_byte[:shift])),
            beat.continues.eq(reduces & has_begun),
            beat.folds.eq(folds),
            result.writes_vector.eq(goes & fills_register & ~stores & ~command.writes_scalar),
            result.writes_scalar.eq(is_last & command.writes_scalar),
            result.register.eq(
                Mux(uses_spare, unit.registers, command.destination) + Mux(reduces, 0, result_byte[shift:])
            ),
            result.ends_pass.eq(ends_pass & uses_spare),
            result.is_last.eq(is_last),
            result.group.eq(Mux(is_last, group, 0)),
        ]
        return m

    def _command(self, m: Module, copies: Bits) -> Bits:
        """The oldest opcode, or the move that takes its results from the spare group."""
        given = self.commands.payload
        command = wire(m, given)
        with m.If(copies):
            m.d.comb += [
                command.form.eq(Form.ELEMENTWISE),
                command.function.eq(Function.MOVE),
                command.type.size.eq(given.result_size),
                command.a_type.size.eq(given.result_size),
                command.a.eq(OPERAND.const({"value": self._unit.registers, "is_vector": 1})),
                command.start.eq(0),
                command.is_by_lane.eq(0),
            ]
        return command

    def _groups(self, m: Module, command: Bits, descends: Bits) -> tuple[Bits, Bits, Bits]:
        """Masks of the registers that it writes and reads, and whether it can write one before it reads it."""
        unit, first = self._unit, command.destination

        def group(first: Bits, lanes: Bits, size: Bits, is_used: Bits) -> tuple[Bits, Bits]:
            count = wire(m, ((lanes << size) + unit.register_bytes - 1)[exact_log2(unit.register_bytes) :])
            registers = low_ones(count, MOST_REGISTERS_IN_GROUP) << first[: (unit.registers - 1).bit_length()]
            return wire(m, Mux(is_used, registers[: unit.registers], 0), unit.registers), count

        writes = (command.form != Form.STORE) & ~command.writes_scalar
        written, count = group(first, command.lanes, command.result_size, writes)
        sources, clashes = [], []
        for operand, type in (
            (command.a, command.a_type),
            (command.b, command.type),
            (command.c, command.type),
        ):
            source = operand.value[:REGISTER_BITS]
            read, read_count = group(source, command.start + command.lanes, type.size, operand.is_vector)
            # Writes that move faster than the reads must not catch them up before the end.
            ends_behind = descends | (first + count <= source + read_count)
            stays_behind = Mux(command.result_size <= type.size, first <= source, ends_behind)
            sources.append(read)
            clashes.append((written & read).any() & ~stays_behind)
        return written, wire(m, any_of(sources)), any_of(clashes) & (count > 1)
