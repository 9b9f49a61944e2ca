"""The scalar registers, and which of them still await a result from another unit."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import ceil_log2

from twc.hardware.core.decoder import READ_PORT, REGISTER_BITS, REGISTER_PLACES
from twc.hardware.core.parts import Unit, delayed, one_bit, wire

WRITE = data.StructLayout({"register": REGISTER_BITS, "value": 64, "is_loaded": 1, "is_bool": 1})
"""With `is_loaded`, the value is what the memories give in the next cycle."""


class Registers(Unit):
    """Each read port has its own copy. A write takes one more cycle, in which readers get it by a bypass."""

    def __init__(self, count: int) -> None:
        self._count = count
        super().__init__(
            {
                "reads": In(READ_PORT).array(len(REGISTER_PLACES)),
                "write": In(stream.Signature(WRITE, always_ready=True)),
                "loaded": In(64),
                "destination": In(REGISTER_BITS),
                "has_destination": In(1),
                "reserves": In(1),
                "is_late": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, bits = Module(), ceil_log2(self._count)
        writes, latest = delayed(m, self.write.valid, reset=True), delayed(m, self.write.payload)
        value = wire(m, Mux(latest.is_loaded, self.loaded, latest.value))
        value = wire(m, Mux(latest.is_bool, value[:8].any(), value))
        for place, port in zip(REGISTER_PLACES, self.reads, strict=True):
            m.submodules[f"copy_{place}"] = copy = Memory(shape=64, depth=self._count, init=[])
            write, read = copy.write_port(), copy.read_port(domain="comb")
            m.d.comb += [write.en.eq(writes), write.addr.eq(latest.register), write.data.eq(value)]
            m.d.comb += read.addr.eq(port.number)
            m.d.comb += port.value.eq(Mux(writes & (latest.register == port.number), value, read.data))

        awaited = Signal(self._count)
        arriving = one_bit(self.write.valid, self.write.payload.register[:bits])
        m.d.sync += awaited.eq(awaited & ~arriving | one_bit(self.reserves, self.destination[:bits]))
        named = [(port.is_used, port.number) for port in self.reads] + [
            (self.has_destination, self.destination)
        ]
        m.d.comb += self.is_late.eq(
            Cat(used & awaited.bit_select(number[:bits], 1) for used, number in named).any()
        )
        return m
