"""The allocator of Vector Lang, written in Scalar Lang. Each core has a heap in its private segment.

The heap starts with the address of its untouched part and a list of free blocks for each size. Sizes are
known at compile time, so allocating and freeing are a few loads and stores, and nothing fragments.
"""

from collections.abc import Iterable

import twc.dialects.scalar.builder as sl
from twc.dialects.core.elements import INT64
from twc.dialects.core.interface import align
from twc.dialects.vec.ops import Form

_WORD = INT64.itemsize
_END_OF_LIST = 1
"""No block starts at an odd address."""
_MOST_WORDS_UNROLLED = 4


def block_size(form: Form) -> int:
    """A free block holds the address of the next, so it is at least a word."""
    return align(max(form.length * form.dtype.itemsize, 1), _WORD)


class Heap:
    def __init__(self, start: int, sizes: Iterable[int]) -> None:
        """`start` is an offset into the private segment, and `sizes` has an entry for each block."""
        blocks = list(sizes)
        self._start = start
        self._lists = {size: _WORD * number for number, size in enumerate(sorted(set(blocks)), 1)}
        self._header = _WORD * (1 + len(self._lists))
        self.end = start + self._header + sum(blocks) if blocks else start

    def _field(self, offset: int) -> sl.Value:
        return sl.Address("private") + (self._start + offset)

    def initialize(self, memory: sl.Memory) -> sl.Memory:
        for offset in self._lists.values():
            memory = sl.Write(memory, self._field(offset), _END_OF_LIST)
        return sl.Write(memory, self._field(0), self._field(self._header))

    def allocate(self, memory: sl.Memory, size: int) -> tuple[sl.Value, sl.Memory]:
        first_free, untouched = self._field(self._lists[size]), self._field(0)
        recycled, fresh = sl.Read(memory, first_free, INT64), sl.Read(memory, untouched, INT64)
        return sl.If(
            recycled != _END_OF_LIST,
            (recycled, sl.Write(memory, first_free, sl.Read(memory, recycled, INT64))),
            (fresh, sl.Write(memory, untouched, fresh + size)),
        )

    def free(self, memory: sl.Memory, block: sl.Value, size: int) -> sl.Memory:
        first_free = self._field(self._lists[size])
        return sl.Write(sl.Write(memory, block, sl.Read(memory, first_free, INT64)), first_free, block)


def fill(memory: sl.Memory, block: sl.Value, size: int, source: sl.Value | None) -> sl.Memory:
    """Copy another block into this one, or else zeros."""

    def move(offset: sl.ValueLike, memory: sl.Memory) -> sl.Memory:
        return sl.Write(
            memory, block + offset, 0 if source is None else sl.Read(memory, source + offset, INT64)
        )

    if size > _MOST_WORDS_UNROLLED * _WORD:
        return sl.Range(0, size, _WORD, (memory,), move)[0]
    for offset in range(0, size, _WORD):
        memory = move(offset, memory)
    return memory
