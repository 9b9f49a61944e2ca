"""What the passes on flat code need to know of it: basic blocks, live temporaries and loops."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from twc.dialects.core.elements import DType
from twc.dialects.core.memo import cached_property
from twc.dialects.opcode.instruction import group_size
from twc.dialects.opcode.lines import DEAD_ENDS, JUMPS, Label, Line, Temporary, read, result_type, written
from twc.dialects.target.description import Target


@dataclass(eq=False)
class BasicBlock:
    """The lines from `start` up to `end`. Only the first can be a label, and only the last can jump."""

    start: int
    end: int
    successors: list["BasicBlock"] = field(default_factory=list)
    live_in: set[Temporary] = field(default_factory=set)
    live_out: set[Temporary] = field(default_factory=set)


@dataclass(eq=False)
class Loop:
    """The lines from a label to the last jump back to it, both included."""

    start: int
    end: int
    parent: "Loop | None" = None
    depth: int = 1
    is_innermost: bool = True


def label_positions(lines: Sequence[Line]) -> dict[str, int]:
    return {line[0].operands[0]: position for position, line in enumerate(lines) if line[0].opcode is Label}


def basic_blocks(lines: Sequence[Line]) -> list[BasicBlock]:
    labels = label_positions(lines)
    ends = (i + 1 for i, line in enumerate(lines) if line[0].opcode in JUMPS or line[0].opcode in DEAD_ENDS)
    bounds = sorted({0, len(lines), *labels.values(), *ends})
    blocks = {start: BasicBlock(start, end) for start, end in pairwise(bounds)}
    for block in blocks.values():
        last = lines[block.end - 1].instruction
        if last.opcode in JUMPS:
            block.successors.append(blocks[labels[last.operands[-1]]])
        if last.opcode not in DEAD_ENDS and block.end in blocks:
            block.successors.append(blocks[block.end])
    return list(blocks.values())


def find_loops(lines: Sequence[Line]) -> list[Loop]:
    """Outer loops come before those inside them."""
    labels = label_positions(lines)
    ends: dict[int, int] = {}
    for position, line in enumerate(lines):
        if line[0].opcode in JUMPS and (start := labels[line[0].operands[-1]]) < position:
            ends[start] = position
    loops = [Loop(start, ends[start]) for start in sorted(ends)]
    for previous, loop in pairwise(loops):
        parent = previous
        while parent is not None and parent.end < loop.end:
            parent = parent.parent
        if parent is not None:
            loop.parent, loop.depth, parent.is_innermost = parent, parent.depth + 1, False
    return loops


class Flow:
    """The analysis of one function whose values are in temporaries."""

    def __init__(self, lines: Sequence[Line]) -> None:
        self.lines = lines
        self.reads = [read(line[0]) for line in lines]
        self.writes = [written(line[0]) for line in lines]
        self.blocks = basic_blocks(lines)
        self._find_live_temporaries()

    def _find_live_temporaries(self) -> None:
        killed: dict[BasicBlock, set[Temporary | None]] = {}
        for block in self.blocks:
            killed[block] = set(self.writes[block.start : block.end])
            for position in reversed(range(block.start, block.end)):
                block.live_in.discard(self.writes[position])
                block.live_in.update(self.reads[position])
        changed = True
        while changed:
            changed = False
            for block in reversed(self.blocks):
                for successor in block.successors:
                    if new := successor.live_in - block.live_out:
                        block.live_out |= new
                        block.live_in |= new - killed[block]
                        changed = True

    @cached_property
    def types(self) -> dict[Temporary, tuple[DType, int]]:
        pairs = zip(self.writes, self.lines, strict=True)
        return {temporary: result_type(line[0]) for temporary, line in pairs if temporary is not None}

    def group_sizes(self, target: Target) -> dict[Temporary, int]:
        """How many vector registers each temporary covers: 0 for a scalar."""
        return {
            temporary: group_size(dtype, lanes, target.lanes) if lanes > 1 else 0
            for temporary, (dtype, lanes) in self.types.items()
        }

    @cached_property
    def loops(self) -> list[Loop]:
        return find_loops(self.lines)

    @cached_property
    def loop_at(self) -> list[Loop | None]:
        """The innermost loop around each position, and None for the one after the last line."""
        around: list[Loop | None] = [None] * (len(self.lines) + 1)
        for loop in self.loops:
            around[loop.start : loop.end + 1] = [loop] * (loop.end + 1 - loop.start)
        return around

    def depth_at(self, position: int) -> int:
        loop = self.loop_at[position]
        return loop.depth if loop else 0
