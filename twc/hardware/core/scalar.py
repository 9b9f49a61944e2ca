"""The scalar unit: arithmetic, jumps and calls, and single accesses to the on-chip memories."""

from typing import Any, get_args

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.memory import Memory as Ram
from amaranth.lib.wiring import In, Out

from twc.dialects.core.interface import Segment
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.operand_rules import MOST_NESTED_CALLS
from twc.dialects.target.description import Target
from twc.hardware.core import ports
from twc.hardware.core.alu import MOST_SLOW_CYCLES, Alu, divides, fault_of
from twc.hardware.core.decoder import DECODED, Memory, is_one_of
from twc.hardware.core.parts import Bits, Unit, choose, element, low_ones, wire
from twc.hardware.core.ports import memory_port
from twc.hardware.core.sizes import on_chip_bits
from twc.hardware.interface.faults import Fault
from twc.hardware.interface.programs import FIRST_SLOTS, POSITION_BITS, SLOT_BITS


class Scalar(Unit):
    """Runs the opcode that is offered, and takes it in its last cycle. It does not take one that has a fault."""

    def __init__(self, target: Target) -> None:
        self._target = target
        super().__init__(
            {
                "opcodes": In(stream.Signature(DECODED)),
                "address": In(on_chip_bits(target)),
                "is_access": In(1),
                "may_write": In(1),
                "memory": Out(memory_port(on_chip_bits(target), 8)),
                "argument": In(64),
                "result": Out(64),
                "jump": Out(stream.Signature(POSITION_BITS, always_ready=True)),
                "fault": Out(Fault),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, decoded, is_offered = Module(), self.opcodes.payload, self.opcodes.valid
        slow_cycles = self._target.scalar.slow_cycles
        m.submodules.alu = alu = Alu(64, slow_cycles)
        step, is_slow = Signal(range(MOST_SLOW_CYCLES)), wire(m, divides(decoded.function))
        has_result = wire(m, ~is_slow | (step == slow_cycles - 1))
        m.d.sync += step.eq(Mux(is_offered & ~has_result, step + 1, 0))
        m.d.comb += [
            alu.task.function.eq(decoded.function),
            alu.task.type.eq(decoded.type),
            alu.task.step.eq(step),
            alu.a.eq(element(m, decoded.a.value, 0, decoded.a_type, 64)),
            alu.b.eq(element(m, decoded.b.value, 0, decoded.type, 64)),
            alu.c.eq(element(m, decoded.c.value, 0, decoded.type, 64)),
        ]
        known = {isa.Address: self._address(m), isa.Argument: self.argument, isa.CoreId: 0, isa.CoreCount: 1}
        with m.Switch(decoded.code):
            for opcode, value in known.items():
                with m.Case(opcode.code):
                    m.d.comb += self.result.eq(value)
            with m.Default():
                m.d.comb += self.result.eq(alu.result)

        with m.If(alu.failed):
            m.d.comb += Value.cast(self.fault).eq(fault_of(decoded.function))
        with m.Elif(is_one_of(decoded, isa.Check) & ~alu.a.any()):
            m.d.comb += self.fault.eq(Fault.CHECK_FAILED)
        can_end = wire(m, is_offered & has_result & (self.may_write | ~decoded.writes_scalar))
        side = wire(m, Mux(decoded.dst.is_used, decoded.dst, decoded.src), decoded.src.shape())
        m.d.comb += [
            self.memory.valid.eq(can_end & self.is_access),
            self.memory.write.eq(decoded.dst.is_used),
            self.memory.in_accumulators.eq(side.space == Memory.ACCUMULATOR),
            self.memory.address.eq(self.address),
            self.memory.mask.eq(low_ones(1 << decoded.type.size, 8)),
            self.memory.write_data.eq(decoded.a.value),
            self.opcodes.ready.eq(
                can_end & (~self.is_access | self.memory.ready) & (self.fault == Fault.NONE)
            ),
        ]
        self._jump(m, alu)
        return m

    def _address(self, m: Module) -> Bits:
        decoded = self.opcodes.payload
        slots: dict[Segment, Any] = dict(FIRST_SLOTS)
        for segment in ("input", "output"):
            slots[segment] += 2 * decoded.number[:SLOT_BITS]
        slot = choose(m, decoded.choice, [slots[segment] for segment in get_args(Segment)], SLOT_BITS)
        return Cat(Const(0, ports.SEGMENT_BIT), slot) + decoded.src.address

    def _jump(self, m: Module, alu: Alu) -> None:
        decoded, runs = self.opcodes.payload, self.opcodes.ready
        calls, returns = wire(m, is_one_of(decoded, isa.Call)), wire(m, is_one_of(decoded, isa.Return))
        m.submodules.return_stack = stack = Ram(shape=POSITION_BITS, depth=MOST_NESTED_CALLS, init=[])
        push = stack.write_port()
        top = stack.read_port(transparent_for=[push])
        depth = Signal(range(MOST_NESTED_CALLS + 1))
        next_depth = wire(m, depth + (runs & calls) - (runs & returns), depth.shape())
        m.d.sync += depth.eq(next_depth)
        with m.If(calls & (depth == MOST_NESTED_CALLS) | returns & (depth == 0)):
            m.d.comb += self.fault.eq(Fault.RETURN_STACK)

        holds = {
            "equal": alu.equal,
            "not_equal": ~alu.equal,
            "less": alu.less,
            "less_equal": alu.less | alu.equal,
        }
        compares = choose(m, decoded.choice, [holds[name] for name in isa.COMPARISONS], 1)
        jumps = calls | returns | is_one_of(decoded, isa.Jump)
        jumps |= is_one_of(decoded, isa.JumpIf) & alu.a.any() | is_one_of(decoded, isa.JumpCompare) & compares
        m.d.comb += [
            push.en.eq(runs & calls),
            push.addr.eq(depth),
            push.data.eq(decoded.position + 1),
            top.addr.eq(next_depth - 1),
            self.jump.valid.eq(runs & jumps),
            self.jump.payload.eq(Mux(returns, top.data, decoded.number)),
        ]
