"""Register allocation for one function, in a single walk from top to bottom.

The walk knows which temporary is in which register. When it needs room, it pushes out what is read last. Each
label fixes an arrangement of the registers, and every jump to it gets the code that brings that about.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from twc.dialects.core.elements import INT64
from twc.dialects.core.errors import TooSmallError
from twc.dialects.core.locations import located
from twc.dialects.opcode.instruction import Register
from twc.dialects.opcode.instruction_set import Call, Jump, LoadImmediate, Move
from twc.dialects.opcode.lines import (
    DEAD_ENDS,
    JUMPS,
    Invoke,
    Label,
    Line,
    Parameter,
    Temporary,
    jump,
    label,
    retargeted,
    with_operands,
)
from twc.passes.opcode.demand import Demand, File
from twc.passes.opcode.flow import BasicBlock, Loop
from twc.passes.opcode.frames import Frame, SpillArea
from twc.passes.opcode.loop_entry import registers_for_loop
from twc.passes.opcode.registers import Registers, find_room, mask
from twc.passes.opcode.transfers import Transfers

_KEYS: dict[File, str] = {"r": "scalar.registers", "v": "vector.registers"}


@dataclass
class _Edge:
    """A jump, or the fall into a label, with the moves that arrange the registers as its target expects."""

    jump: Line | None
    registers: Registers
    code: list[Line] = field(default_factory=list)


class Allocator:
    def __init__(
        self,
        demand: Demand,
        area: SpillArea,
        frame: Frame,
        callees: Mapping[str, Frame],
        counts: dict[File, int],
    ) -> None:
        self.demand, self.flow, self.callees = demand, demand.flow, callees
        self.area, self.frame = area, frame
        self.transfers = Transfers(demand, area, frame)
        self.registers = Registers(demand, counts)
        self.largest_group = max(demand.size.values(), default=1)
        self.output: list[Line | _Edge] = []
        self.position = 0
        self.waiting: dict[BasicBlock, list[_Edge]] = defaultdict(list)
        """The forward edges to each block that the walk has yet to reach."""
        self.loop_tops: dict[int, Registers] = {}
        self.carried_places: dict[Loop, dict[Temporary, int]] = {}
        """Where the top of each loop expects the temporaries that the loop writes."""
        self.last_places: dict[Temporary, int] = {}

    def run(self) -> list[Line]:
        loops = {loop.start: loop for loop in self.flow.loops}
        for block in self.flow.blocks:
            self._enter(block, loops.get(block.start))
            for self.position in range(block.start, block.end):
                line = self.flow.lines[self.position]
                self.transfers.location = line.location
                opcode = line[0].opcode
                if opcode is Invoke:
                    self._call(line)
                elif opcode is Parameter:
                    self._parameter(line[0].operands[0])
                elif opcode in JUMPS:
                    self._jump(line, block.successors[0])
                elif opcode is Label:
                    self.output.append(line)
                elif self.flow.writes[self.position] not in self.demand.recipes:
                    self._instruction(line)
            if block.successors and self.flow.lines[block.end - 1][0].opcode not in DEAD_ENDS:
                self._leave(None, block.successors[-1])
        return self._flattened()

    # Control flow

    def _leave(self, line: Line | None, successor: BasicBlock) -> None:
        edge = _Edge(line, self.registers.only(successor.live_in))
        self.output.append(edge)
        if successor.start > self.position:
            self.waiting[successor].append(edge)
        else:
            edge.code = self.transfers.between(
                edge.registers, self.loop_tops[successor.start], successor.live_in
            )

    def _enter(self, block: BasicBlock, loop: Loop | None) -> None:
        edges = self.waiting.pop(block, [])
        # The last edge is the one that falls in, if any does, and so the one out of a loop.
        latest = edges[-1].registers if edges else self.registers.only(())
        common = set(latest.places).intersection(*(edge.registers.places for edge in edges))
        self.registers = latest.only(common)
        self.registers.unsaved.update(*(edge.registers.unsaved & common for edge in edges))
        if loop is not None:
            top = self.loop_tops[loop.start] = registers_for_loop(self.registers, loop, block.live_in)
            self.registers = top.only(block.live_in)
            self.carried_places[loop] = {
                each: at for each, at in top.places.items() if self.demand.is_written_in(each, loop)
            }
        for edge in edges:
            edge.code = self.transfers.between(edge.registers, self.registers, block.live_in)

    def _jump(self, line: Line, successor: BasicBlock) -> None:
        places = self._load_sources(self.flow.reads[self.position])
        self._leave(with_operands(line, (places.get(x, x) for x in line[0].operands)), successor)

    def _flattened(self) -> list[Line]:
        """The final lines. A conditional jump that needs moves goes to a new label, where they are made."""
        taken = {line[0].operands[0] for line in self.flow.lines if line[0].opcode is Label}
        numbers = (
            n for n in range(len(self.output) + len(taken)) if taken.isdisjoint((f"edge{n}", f"past{n}"))
        )
        lines: list[Line] = []
        for item in self.output:
            if isinstance(item, Line):
                lines.append(item)
            elif item.jump is None:
                lines += item.code
            elif item.jump[0].opcode is Jump or not item.code:
                lines += [*item.code, item.jump]
            else:
                number, location = next(numbers), item.jump.location
                edge, past = f"edge{number}", f"past{number}"
                lines += [retargeted(item.jump, edge), jump(past, location), label(edge), *item.code]
                lines += [jump(item.jump[0].operands[-1], location), label(past)]
        return lines

    # Calls

    def _parameter(self, temporary: Temporary) -> None:
        in_registers = self.area.argument_registers
        self.registers.drop(temporary)
        if self.position >= in_registers:
            self.transfers.slots[temporary] = self.frame.argument_slot(self.position - in_registers)
        elif temporary not in self.demand.dying[self.position]:
            self.registers.put(temporary, self.position)
            self.registers.unsaved.add(temporary)

    def _call(self, line: Line) -> None:
        callee, *arguments = line[0].operands
        in_registers = arguments[: self.area.argument_registers]
        dying = self.demand.dying[self.position]
        for index, argument in enumerate(arguments[len(in_registers) :]):
            source = self._load_sources([argument])[argument] if type(argument) is Temporary else argument
            store = self.area.store(source, self.callees[callee].argument_slot(index), INT64, 1)
            self.output.append(Line(store, line.location, spill=True))
            if argument in dying and arguments.count(argument) == 1:
                self.registers.drop(argument)
        for temporary in sorted(self.registers.unsaved.difference(dying)):
            self._save(temporary)
        wanted = [(each, index) for index, each in enumerate(in_registers) if type(each) is Temporary]
        self.output += self.transfers.fill(self.registers, wanted)
        for index, argument in enumerate(in_registers):
            if type(argument) is not Temporary:
                self.output.append(Line(LoadImmediate(Register("r", index), argument), line.location))
        self.output.append(with_operands(line, (callee, len(in_registers)), Call))
        self.registers = self.registers.only(())

    # One opcode

    def _instruction(self, line: Line) -> None:
        registers, dst = self.registers, self.flow.writes[self.position]
        dying = self.demand.dying[self.position]
        places = self._load_sources(self.flow.reads[self.position])
        operands = [places.get(x, x) if type(x) is Temporary else x for x in line[0].operands]
        for temporary in dying:
            registers.drop(temporary)
        if dst is not None:
            registers.drop(dst)
            first = self._room_for_result(dst, places)
            operands[0] = Register(self.demand.file[dst], first)
            if dst not in dying:
                registers.put(dst, first)
                registers.unsaved.add(dst)
                self.last_places[dst] = first
        if line[0].opcode is not Move or operands[0] != operands[1]:
            self.output.append(with_operands(line, operands))

    def _load_sources(self, sources: Sequence[Temporary]) -> dict[Temporary, Register]:
        registers, file, size = self.registers, self.demand.file, self.demand.size
        for source in sorted(sources, key=size.__getitem__, reverse=True):
            if source in registers.places:
                continue
            same_file = [each for each in dict.fromkeys(sources) if file[each] == file[source]]
            self._require_registers(file[source], self.demand.total_size(same_file))
            pinned = sum(registers.mask_of(each) for each in same_file if each in registers.places)
            first = self._free_room(source, ())
            if first is None and (first := self._make_room(source, pinned, pinned)) is None:
                self._gather(same_file, file[source])
            else:
                self.output.append(self.transfers.restore(source, first))
                registers.put(source, first)
        return {source: Register(file[source], registers.places[source]) for source in sources}

    def _require_registers(self, file: File, needed: int) -> None:
        if (short := needed - self.registers.counts[file]) > 0:
            line, target = self.flow.lines[self.position], self.area.target
            has = target.vector.registers if file == "v" and target.vector else target.scalar.registers
            message = f"{_KEYS[file]} = {has} is too small for the operands of {line[0].mnemonic}"
            raise TooSmallError(located(line.location, message), _KEYS[file], has + short)

    def _gather(self, sources: Sequence[Temporary], file: File) -> None:
        """The last resort, for sources that fit only side by side."""
        before = self.registers.only(self.registers.places)
        self.registers.pack(sources, file)
        self.output += self.transfers.between(before, self.registers, before.places.keys())

    def _room_for_result(self, dst: Temporary, sources: Mapping[Temporary, Register]) -> int:
        file, size = self.demand.file[dst], self.demand.size
        neighbours = {each: register.number for each, register in sources.items() if register.file == file}
        first = self._free_room(dst, (first for each, first in neighbours.items() if size[each] == size[dst]))
        if first is None:
            self._require_registers(file, size[dst])
            first = self._make_room(
                dst, 0, sum(mask(first, size[each]) for each, first in neighbours.items())
            )
        assert first is not None
        return first

    def _free_room(self, temporary: Temporary, reusable: Iterable[int]) -> int | None:
        """Free registers for it: where it is expected later, else where an operand dies, else anywhere."""
        file, size = self.demand.file[temporary], self.demand.size[temporary]
        free = self.registers.free[file]
        expected, vacant, reserved = self.last_places.get(temporary), 0, 0
        if (loop := self.flow.loop_at[self.position]) is not None:
            carried_places = self.carried_places[loop]
            expected = self.loop_tops[loop.start].places.get(temporary, expected)
            for other in carried_places.keys() - self.registers.places.keys() - {temporary}:
                if self.demand.file[other] == file:
                    place = mask(carried_places[other], self.demand.size[other])
                    vacant |= place
                    if self.demand.is_written_before_end_of(other, temporary, self.position):
                        reserved |= place
        if expected is not None and mask(expected, size) & ~free == 0:
            return expected
        # A step on the way to a carried value's next state stays in that value's registers.
        for first in sorted(reusable, key=lambda first: not vacant >> first & 1):
            if mask(first, size) & (~free | reserved) == 0:
                return first
        # Small groups keep to the top, so that they do not split the room for large ones.
        from_top = file == "v" and size < self.largest_group
        first = find_room(free & ~reserved, size, from_top=from_top)
        return find_room(free, size, from_top=from_top) if first is None else first

    def _make_room(self, temporary: Temporary, pinned: int, being_read: int) -> int | None:
        """Empty the cheapest registers outside `pinned`. What was there is saved, or moves to free registers
        outside `being_read`."""
        registers, demand = self.registers, self.demand
        file, size = demand.file[temporary], demand.size[temporary]
        held = {each: registers.mask_of(each) for each in registers.held_in(file)}
        costs = {each: self._cost_of_losing(each) for each in held}
        owners = {
            first: each for each in held for first in range(registers.places[each], held[each].bit_length())
        }

        def victims(first: int) -> set[Temporary]:
            return {owners[number] for number in range(first, first + size) if number in owners}

        starts = [
            first for first in range(registers.counts[file] - size + 1) if not mask(first, size) & pinned
        ]
        if not starts:
            return None
        first = min(starts, key=lambda first: (sum(costs[each] for each in victims(first)), first % size))
        for victim in sorted(victims(first), key=costs.__getitem__, reverse=True):
            old, was_unsaved = registers.places[victim], victim in registers.unsaved
            elsewhere = (registers.free[file] | held[victim]) & ~(mask(first, size) | being_read)
            new = None if victim in demand.recipes else find_room(elsewhere, demand.size[victim])
            if new is None and was_unsaved:
                self._save(victim)
            registers.drop(victim)
            if new is not None:
                self.output.append(self.transfers.move(victim, old, new))
                registers.put(victim, new)
                registers.unsaved.update([victim] if was_unsaved else [])
        return first

    def _cost_of_losing(self, temporary: Temporary) -> float:
        opcodes = 0.5 if temporary in self.demand.recipes else 2 if temporary in self.registers.unsaved else 1
        return (
            opcodes * self.demand.size[temporary] / (1 + self.demand.distance(temporary, self.position + 1))
        )

    def _save(self, temporary: Temporary) -> None:
        self.output.append(self.transfers.save(temporary, self.registers.places[temporary]))
        self.registers.unsaved.discard(temporary)
