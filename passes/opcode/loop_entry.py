"""Deciding what is in registers at the top of a loop, so that spills happen before it rather than in it."""

from collections.abc import Set

from twc.dialects.opcode.lines import Temporary
from twc.passes.opcode.demand import Demand, File
from twc.passes.opcode.flow import Loop
from twc.passes.opcode.registers import Registers, find_room, groups_that_fit


def registers_for_loop(before: Registers, loop: Loop, live: Set[Temporary]) -> Registers:
    demand = before.demand
    carried = {temporary for temporary in live if demand.is_written_in(temporary, loop)}
    reads = {temporary: demand.reads_in(temporary, loop) for temporary in live}

    def worth(temporary: Temporary) -> tuple[float, ...]:
        is_cheap = temporary in demand.recipes
        soon = -demand.distance(temporary, loop.start)
        return reads[temporary] / (1 + is_cheap), not is_cheap, soon, temporary.number

    ranked = sorted(
        (each for each in live if reads[each] or each in before.places or each in carried), key=worth
    )
    after = before.only(live)
    for file, count in before.counts.items():
        changing = [each for each in reversed(ranked) if demand.file[each] == file and each in carried]
        steady = [each for each in reversed(ranked) if demand.file[each] == file and each not in carried]
        unchanged = demand.total_size(each for each in live - carried if demand.file[each] == file)
        own_peak = demand.peak(loop, file) - unchanged
        room = count - own_peak
        needed = [each for each in steady if reads[each]]
        if demand.total_size(needed) > room:
            # Some are loaded each trip. That takes a register, and may push out any of the others.
            room -= max((demand.size[each] for each in needed), default=0)
            after.unsaved.difference_update(steady)
        if own_peak > count:
            changing = [each for each in changing if each in before.places]
        kept = changing + _as_many_as_fit(demand, steady, room)
        _arrange(after, kept, file, loop, own_peak - demand.total_size(changing))
    after.unsaved |= carried & after.places.keys() - demand.recipes.keys()
    return after


def _as_many_as_fit(demand: Demand, temporaries: list[Temporary], room: int) -> list[Temporary]:
    chosen: list[Temporary] = []
    for temporary in temporaries:
        if demand.size[temporary] <= room:
            chosen.append(temporary)
            room -= demand.size[temporary]
    return chosen


def _arrange(registers: Registers, kept: list[Temporary], file: File, loop: Loop, scratch: int) -> None:
    """Hold just `kept`, and close the gaps between groups if the loop's own `scratch` registers need that."""
    demand = registers.demand
    for temporary in set(registers.held_in(file)).difference(kept):
        registers.drop(temporary)
    for temporary in sorted(kept, key=demand.size.__getitem__, reverse=True):
        if temporary not in registers.places:
            if (first := find_room(registers.free[file], demand.size[temporary])) is None:
                registers.pack(kept, file)
                return
            registers.put(temporary, first)
    if file == "v" and kept:
        written = demand.flow.writes[loop.start : loop.end + 1]
        largest = max((demand.size[each] for each in written if each is not None), default=1)
        free = registers.free[file]
        if groups_that_fit(free, largest) < min(-(-scratch // largest), free.bit_count() // largest):
            registers.pack(kept, file)
