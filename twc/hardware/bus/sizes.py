"""The sizes of the bus side's bursts and buffers, which follow from the target's memory."""

from typing import NamedTuple

from twc.dialects.opcode.encoding import WORD_BYTES
from twc.dialects.opcode.timing import bus_bytes
from twc.dialects.target.description import Target

_DATA_BURST_BEATS, _FETCH_BURST_WORDS = 16, 8
_ROUND_TRIP = 8
"""More than the cycles that the machine itself adds to a memory's latency."""


class BusSizes(NamedTuple):
    data_bytes: int
    data_burst_bytes: int
    """A burst lies within one aligned block of this size, and so never crosses 4 KB."""
    data_bursts: int
    """How many may be under way in each direction: enough to start one in every cycle."""
    fetch_burst_bytes: int
    fetch_bursts: int

    @staticmethod
    def of(target: Target) -> "BusSizes":
        assert target.dma is not None
        width, memories = bus_bytes(target), list(filter(None, (target.dma, target.flash)))
        return BusSizes(
            width,
            max(_DATA_BURST_BEATS * width, *(memory.burst_bytes for memory in memories)),
            max(memory.latency for memory in memories) + _ROUND_TRIP,
            max(_FETCH_BURST_WORDS * WORD_BYTES, target.dma.burst_bytes),
            target.dma.latency // 4 + _ROUND_TRIP,
        )
