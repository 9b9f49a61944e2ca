"""The opcodes that move temporaries between registers, and to and from their slots."""

from collections.abc import Sequence, Set

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr

from twc.dialects.opcode.instruction import Register
from twc.dialects.opcode.instruction_set import Move
from twc.dialects.opcode.lines import Line, Temporary
from twc.passes.opcode.demand import Demand
from twc.passes.opcode.frames import Frame, SpillArea
from twc.passes.opcode.registers import Registers, mask


class Transfers:
    def __init__(self, demand: Demand, area: SpillArea, frame: Frame) -> None:
        self.demand, self.area, self.frame = demand, area, frame
        self.types = demand.flow.types
        self.slots: dict[Temporary, int] = {}
        self.location: LocationAttr = UNKNOWN_LOC

    def register(self, temporary: Temporary, first: int) -> Register:
        return Register(self.demand.file[temporary], first)

    def _slot(self, temporary: Temporary) -> int:
        if temporary not in self.slots:
            size = self.area.slot_bytes(*self.types[temporary])
            self.slots[temporary] = self.frame.new_slot(size, *self.demand.span[temporary])
        return self.slots[temporary]

    def save(self, temporary: Temporary, first: int) -> Line:
        store = self.area.store(
            self.register(temporary, first), self._slot(temporary), *self.types[temporary]
        )
        return Line(store, self.location, spill=True)

    def restore(self, temporary: Temporary, first: int) -> Line:
        dst = self.register(temporary, first)
        if recipe := self.demand.recipes.get(temporary):
            return Line(recipe._replace(operands=(dst, *recipe.operands[1:])), self.location)
        load = self.area.load(dst, self._slot(temporary), *self.types[temporary])
        return Line(load, self.location, spill=True)

    def move(self, temporary: Temporary, old: int, new: int) -> Line:
        dtype, lanes = self.types[temporary]
        move = Move(self.register(temporary, new), self.register(temporary, old), dtype=dtype, lanes=lanes)
        return Line(move, self.location)

    def fill(self, before: Registers, wanted: Sequence[tuple[Temporary, int]]) -> list[Line]:
        """Bring each temporary to the register beside it, as if all at once. Other registers may be lost."""
        places, file, size = before.places, self.demand.file, self.demand.size
        moves = [(each, new) for each, new in wanted if places.get(each, new) != new]
        restores = [(each, new) for each, new in wanted if each not in places]
        lines: list[Line] = []

        def is_clear(move: tuple[Temporary, int]) -> bool:
            overwritten = mask(move[1], size[move[0]])
            others = (other[0] for other in moves if other is not move and file[other[0]] == file[move[0]])
            return not any(overwritten & before.mask_of(other) for other in others)

        while moves:
            if (move := next(filter(is_clear, moves), None)) is not None:
                lines.append(self.move(move[0], places[move[0]], move[1]))
            else:  # They wait for each other, so one goes round by its slot.
                move = min(moves, key=lambda each: each[0] in before.unsaved)
                lines += [self.save(move[0], places[move[0]])] if move[0] in before.unsaved else []
                restores.append(move)
            moves.remove(move)
        return lines + [self.restore(*each) for each in restores]

    def between(self, before: Registers, after: Registers, live: Set[Temporary]) -> list[Line]:
        """The saves, moves and restores that turn the arrangement `before` into `after`."""
        saves = [
            self.save(each, before.places[each]) for each in sorted((before.unsaved & live) - after.unsaved)
        ]
        return saves + self.fill(before, list(after.places.items()))
