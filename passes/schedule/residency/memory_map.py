"""Which bytes of one memory are taken during each call."""

from typing import NamedTuple

from twc.dialects.core.interface import ALIGNMENT, align


class _Block(NamedTuple):
    start: int
    end: int


class MemoryMap:
    """What lives across kernels fills the memory from the top, and a kernel's own tiles start at the bottom."""

    def __init__(self, capacity: int, calls: int) -> None:
        self.capacity = capacity
        self.room = [capacity] * calls
        """For each call, the bytes below the lowest block."""
        self._alive: list[list[_Block]] = [[] for _ in range(calls)]
        self._born: list[list[_Block]] = [[] for _ in range(calls)]

    def find(self, size: int, life: range) -> int:
        """The highest address that is free throughout, which is negative if there is none."""
        blocks = self._alive[life.start] + [block for time in life[1:] for block in self._born[time]]
        end, size = self.capacity // ALIGNMENT * ALIGNMENT, align(size)
        for block in sorted(blocks, key=lambda block: -block.end):
            if block.end <= end - size:
                break
            end = min(end, block.start)
        return end - size

    def take(self, address: int, size: int, life: range) -> None:
        block = _Block(address, address + align(size))
        self._born[life.start].append(block)
        for time in life:
            self._alive[time].append(block)
            self.room[time] = min(self.room[time], address)
