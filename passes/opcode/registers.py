"""Which temporary is in which register at one point of the code."""

from collections.abc import Iterable, Iterator
from functools import cache

from twc.dialects.opcode.lines import Temporary
from twc.passes.opcode.demand import Demand, File


def mask(first: int, size: int) -> int:
    """A set of registers, with a bit for each."""
    return ((1 << size) - 1) << first


@cache
def _multiples(size: int, count: int) -> int:
    return sum(1 << first for first in range(0, count, size))


def find_room(free: int, size: int, *, from_top: bool = False) -> int | None:
    """The first of `size` adjacent free registers. A multiple of `size` keeps equal groups together."""
    starts = free
    for shift in range(1, size):
        starts &= free >> shift
    if not starts:
        return None
    starts = starts & _multiples(size, starts.bit_length()) or starts
    return (starts if from_top else starts & -starts).bit_length() - 1


def groups_that_fit(free: int, size: int) -> int:
    return f"{free:b}".count("1" * size)


class Registers:
    """A live temporary that is in no register is in its spill slot, or can be recomputed."""

    def __init__(self, demand: Demand, counts: dict[File, int]) -> None:
        self.demand, self.counts = demand, counts
        self.places: dict[Temporary, int] = {}
        self.unsaved: set[Temporary] = set()
        """Those in registers whose value is nowhere else."""
        self.free = {file: mask(0, count) for file, count in counts.items()}

    def mask_of(self, temporary: Temporary) -> int:
        return mask(self.places[temporary], self.demand.size[temporary])

    def put(self, temporary: Temporary, first: int) -> None:
        self.places[temporary] = first
        self.free[self.demand.file[temporary]] &= ~mask(first, self.demand.size[temporary])

    def drop(self, temporary: Temporary) -> None:
        if temporary in self.places:
            self.free[self.demand.file[temporary]] |= self.mask_of(temporary)
            del self.places[temporary]
            self.unsaved.discard(temporary)

    def held_in(self, file: File) -> Iterator[Temporary]:
        return (temporary for temporary in self.places if self.demand.file[temporary] == file)

    def only(self, kept: Iterable[Temporary]) -> "Registers":
        """A copy in which no other temporary has a register."""
        copy = Registers(self.demand, self.counts)
        for temporary in sorted(self.places.keys() & kept):
            copy.put(temporary, self.places[temporary])
        copy.unsaved = self.unsaved & copy.places.keys()
        return copy

    def pack(self, temporaries: Iterable[Temporary], file: File) -> None:
        """Give these the lowest registers of a file, without gaps, and leave the rest of it free."""
        size = self.demand.size
        ordered = sorted(temporaries, key=lambda each: (-size[each], self.places.get(each, 0)))
        unsaved = self.unsaved.intersection(ordered)
        for temporary in list(self.held_in(file)):
            self.drop(temporary)
        first = 0
        for temporary in ordered:
            self.put(temporary, first)
            first += size[temporary]
        self.unsaved |= unsaved
