"""The AXI4 manager port, which fetch and the DMA share."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from twc.dialects.opcode.encoding import WORD_BYTES
from twc.hardware.bus.axi import ADDRESS_BITS, INCREMENTING, axi4
from twc.hardware.bus.sizes import BusSizes
from twc.hardware.core.parts import Unit

DATA_ID, FETCH_ID = 0, 1

BURST = data.StructLayout({"address": ADDRESS_BITS, "more_beats": 8})
"""`more_beats` is AXI's length, which leaves out the first beat."""

_NORMAL_UNCACHED = 0b0010
"""Not bufferable, so a write's response means that it has reached memory."""
_DATA, _INSTRUCTION = 0b010, 0b110
_BURSTS_AWAITING_DATA = 8


def read_beat(data_bytes: int) -> data.StructLayout:
    return data.StructLayout({"data": 8 * data_bytes, "last": 1, "failed": 1})


def write_beat(data_bytes: int) -> data.StructLayout:
    return data.StructLayout({"data": 8 * data_bytes, "strobes": data_bytes})


def fetch_port(data_bytes: int) -> wiring.Signature:
    """Its bursts have beats of one word, whatever the width of the bus."""
    beats = stream.Signature(read_beat(data_bytes), always_ready=True)
    return wiring.Signature({"reads": Out(stream.Signature(BURST)), "read_beats": In(beats)})


def data_port(data_bytes: int) -> wiring.Signature:
    """`written` has a response for each burst of `writes`, which says whether it failed.

    `is_active` keeps fetch off the bus, also between the bursts of a transfer.
    """
    return wiring.Signature(
        {
            "reads": Out(stream.Signature(BURST)),
            "read_beats": In(stream.Signature(read_beat(data_bytes))),
            "writes": Out(stream.Signature(BURST)),
            "write_beats": Out(stream.Signature(write_beat(data_bytes))),
            "written": In(stream.Signature(1, always_ready=True)),
            "is_active": Out(1),
        }
    )


class Manager(Unit):
    """No output of the port depends on one of its inputs within a cycle. Fetch uses the gaps in data.

    While `stopped`, it starts no burst and brings those that it has started to an end: it drops what is read,
    and sends the missing beats of a write with no strobes. Then it is `idle`.
    """

    def __init__(self, sizes: BusSizes) -> None:
        self._sizes = sizes
        width = sizes.data_bytes
        super().__init__(
            {
                "axi": Out(axi4(width)),
                "fetch": In(fetch_port(width)),
                "data": In(data_port(width)),
                "stopped": In(1),
                "idle": Out(1),
            }
        )

    def elaborate(self, platform: None) -> Module:
        m, axi = Module(), self.axi
        m.d.comb += [
            axi.arburst.eq(INCREMENTING),
            axi.awburst.eq(INCREMENTING),
            axi.arcache.eq(_NORMAL_UNCACHED),
            axi.awcache.eq(_NORMAL_UNCACHED),
        ]
        reads, writes = self._read(m), self._write(m)
        m.d.comb += self.idle.eq((reads == 0) & (writes == 0))
        return m

    def _read(self, m: Module) -> Signal:
        """Gives the number of bursts under way."""
        axi, fetch, dma, width = self.axi, self.fetch, self.data, self._sizes.data_bytes
        has_room = (~axi.arvalid | axi.arready) & ~self.stopped
        is_gap = ~dma.is_active & ~axi.awvalid
        starts = has_room & Mux(is_gap, fetch.reads.valid, dma.reads.valid)
        burst = BURST(Mux(is_gap, fetch.reads.payload, dma.reads.payload))
        with m.If(starts):
            m.d.sync += [
                axi.arid.eq(Mux(is_gap, FETCH_ID, DATA_ID)),
                axi.araddr.eq(burst.address),
                axi.arlen.eq(burst.more_beats),
            ]
        m.d.sync += axi.arvalid.eq(starts | (axi.arvalid & ~axi.arready))
        m.d.comb += [
            fetch.reads.ready.eq(has_room & is_gap),
            dma.reads.ready.eq(has_room),
            axi.arsize.eq(Mux(axi.arid == FETCH_ID, exact_log2(WORD_BYTES), exact_log2(width))),
            axi.arprot.eq(Mux(axi.arid == FETCH_ID, _INSTRUCTION, _DATA)),
        ]

        layout = read_beat(width)
        m.submodules.arrived = arrived = SyncFIFO(width=layout.size + 1, depth=2)
        beat, is_fetched = layout(arrived.r_data[:-1]), arrived.r_data[-1] == FETCH_ID
        m.d.comb += [
            arrived.w_data.eq(Cat(axi.rdata, axi.rlast, axi.rresp[1], axi.rid)),
            arrived.w_en.eq(axi.rvalid),
            axi.rready.eq(arrived.w_rdy),
            arrived.r_en.eq(self.stopped | is_fetched | dma.read_beats.ready),
            fetch.read_beats.payload.eq(beat),
            fetch.read_beats.valid.eq(arrived.r_rdy & is_fetched & ~self.stopped),
            dma.read_beats.payload.eq(beat),
            dma.read_beats.valid.eq(arrived.r_rdy & ~is_fetched & ~self.stopped),
        ]
        reads = Signal(range(self._sizes.data_bursts + self._sizes.fetch_bursts + 1))
        m.d.sync += reads.eq(reads + starts - (arrived.r_rdy & arrived.r_en & beat.last))
        return reads

    def _write(self, m: Module) -> Signal:
        """Gives the number of bursts under way."""
        axi, dma = self.axi, self.data
        m.submodules.lengths = lengths = SyncFIFO(width=8, depth=_BURSTS_AWAITING_DATA)
        starts = dma.writes.valid & dma.writes.ready
        with m.If(starts):
            m.d.sync += [
                axi.awaddr.eq(dma.writes.payload.address),
                axi.awlen.eq(dma.writes.payload.more_beats),
            ]
        m.d.sync += axi.awvalid.eq(starts | (axi.awvalid & ~axi.awready))
        m.d.comb += [
            dma.writes.ready.eq((~axi.awvalid | axi.awready) & lengths.w_rdy & ~self.stopped),
            lengths.w_data.eq(dma.writes.payload.more_beats),
            lengths.w_en.eq(starts),
            axi.awid.eq(DATA_ID),
            axi.awsize.eq(exact_log2(self._sizes.data_bytes)),
            axi.awprot.eq(_DATA),
        ]

        sent = Signal(8)
        has_room = (~axi.wvalid | axi.wready) & lengths.r_rdy
        sends, is_last = has_room & (dma.write_beats.valid | self.stopped), sent == lengths.r_data
        with m.If(sends):
            beat = dma.write_beats.payload
            strobes = Mux(self.stopped, 0, beat.strobes)
            # The other bytes of the beat are whatever lay nearby on chip, and stay off the bus.
            kept = Cat(strobes[lane].replicate(8) for lane in range(len(axi.wstrb)))
            m.d.sync += [
                axi.wdata.eq(beat.data & kept),
                axi.wstrb.eq(strobes),
                axi.wlast.eq(is_last),
                sent.eq(Mux(is_last, 0, sent + 1)),
            ]
        m.d.sync += axi.wvalid.eq(sends | (axi.wvalid & ~axi.wready))
        m.d.comb += [
            dma.write_beats.ready.eq(has_room),
            lengths.r_en.eq(sends & is_last),
            axi.bready.eq(1),
            dma.written.valid.eq(axi.bvalid & ~self.stopped),
            dma.written.payload.eq(axi.bresp[1]),
        ]
        writes = Signal(range(self._sizes.data_bursts + 1))
        m.d.sync += writes.eq(writes + starts - axi.bvalid)
        return writes
