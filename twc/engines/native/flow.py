"""The control flow of encoded code: its functions, their blocks, and where a long run looks up."""

import graphlib
from collections.abc import Sequence
from typing import NamedTuple

from twc.dialects.errors import UnsupportedError
from twc.dialects.opcode.instruction import Instruction, Register
from twc.dialects.opcode.instruction_set import Barrier, Call, Halt, Jump, JumpCompare, JumpIf, Return

_JUMPS = (Jump, JumpIf, JumpCompare)
_DEAD_ENDS = (Jump, Return, Halt)


def target_of(instruction: Instruction) -> int:
    return instruction.get("target_program_counter")


class Routine(NamedTuple):
    """The code that runs from one entry until it returns."""

    entry: int
    arguments: int

    @property
    def symbol(self) -> str:
        return f"twc_routine_{self.entry}_{self.arguments}"


MAIN = Routine(0, 0)


def blocks_of(code: Sequence[Instruction], entry: int) -> list[range]:
    """The straight runs of positions that `entry` can reach without following a Call, in order."""
    starts, reached, pending = {entry}, set[int](), [entry]
    while pending:
        position = pending.pop()
        while position not in reached:
            reached.add(position)
            opcode = code[position].opcode
            if opcode in _JUMPS:
                starts.add(target_of(code[position]))
                pending.append(target_of(code[position]))
            if opcode in _DEAD_ENDS:
                break
            position += 1
            if opcode in _JUMPS or opcode in (Call, Barrier):
                starts.add(position)
    blocks: list[range] = []
    for start in sorted(starts):
        stop = start + 1
        while stop in reached and stop not in starts:
            stop += 1
        blocks.append(range(start, stop))
    return blocks


def routines_of(code: Sequence[Instruction]) -> dict[Routine, list[range]]:
    """The blocks of the code at position 0 and of all that it calls."""
    found: dict[Routine, list[range]] = {}
    callees: dict[Routine, list[Routine]] = {}
    pending = [MAIN]
    while pending:
        routine = pending.pop()
        if routine not in found:
            found[routine] = blocks = blocks_of(code, routine.entry)
            last = (code[block[-1]] for block in blocks)
            callees[routine] = [Routine(*call.operands) for call in last if call.opcode is Call]
            pending += callees[routine]
    try:
        graphlib.TopologicalSorter(callees).prepare()
    except graphlib.CycleError as cycle:
        raise UnsupportedError(f"the function at opcode {cycle.args[1][0].entry} is recursive") from None
    return found


def polling_jumps(code: Sequence[Instruction], blocks: Sequence[range]) -> dict[int, bool]:
    """The backward jumps that look for Ctrl-C and other cores' errors, and whether each has loops inside.

    A loop of unchecked accesses came from static shapes, so it ends. It polls only if it is far enough out
    that polling costs nothing, and never where the call would push running sums out of their registers.
    """
    ends = (block[-1] for block in blocks if code[block[-1]].opcode in _JUMPS)
    loops = [range(target_of(code[end]), end + 1) for end in ends if target_of(code[end]) <= end]
    polling: dict[int, bool] = {}
    outermost: list[tuple[range, int]] = []
    for loop in loops:
        height = 0
        while outermost and outermost[-1][0].start >= loop.start:
            height = max(height, outermost.pop()[1] + 1)
        outermost.append((loop, height))
        body = code[loop.start : loop.stop]
        is_trusted = {each.checked for each in body if each.opcode.accesses_memory} == {False}
        if (
            not is_trusted
            or any(each.opcode is Call for each in body)
            or (height > 1 and not _carries_vectors(body))
        ):
            polling[loop[-1]] = height > 0
    return polling


def _carries_vectors(body: Sequence[Instruction]) -> bool:
    read_first, written = set[Register](), set[Register]()
    for instruction in body:
        if instruction.lanes > 1:
            has_destination = instruction.opcode.has_destination
            sources = instruction.operands[has_destination:]
            read_first.update(x for x in sources if type(x) is Register and x not in written)
            if has_destination and instruction.operands[0].file == "v":
                written.add(instruction.operands[0])
    return not read_first.isdisjoint(written)
