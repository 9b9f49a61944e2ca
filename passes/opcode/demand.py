"""How much a function needs each temporary, at each position and in each loop."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, TypeAlias

from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.instruction_set import Address, Argument, CoreCount, CoreId, Iota, LoadImmediate
from twc.dialects.opcode.lines import Invoke, Temporary
from twc.dialects.target.description import Target
from twc.passes.opcode.flow import Flow, Loop

File: TypeAlias = Literal["r", "v"]

TRIPS = 8
"""A guess at how much more often a loop's body runs than the code around it."""

UNLIMITED = 1 << 30

_REPEATABLE = frozenset({LoadImmediate, Address, Argument, CoreId, CoreCount, Iota})


def _any_within(positions: list[int], first: int, last: int) -> bool:
    return bisect_left(positions, first) < bisect_right(positions, last)


class Demand:
    def __init__(self, flow: Flow, target: Target) -> None:
        self.flow = flow
        groups = flow.group_sizes(target)
        self.file: dict[Temporary, File] = {
            temporary: "v" if size else "r" for temporary, size in groups.items()
        }
        self.size = {temporary: size or 1 for temporary, size in groups.items()}
        self.reads: dict[Temporary, list[int]] = defaultdict(list)
        self.writes: dict[Temporary, list[int]] = defaultdict(list)
        for position, (dst, sources) in enumerate(zip(flow.writes, flow.reads, strict=True)):
            for source in sources:
                self.reads[source].append(position)
            if dst is not None:
                self.writes[dst].append(position)
        self.recipes: dict[Temporary, Instruction] = {
            temporary: flow.lines[first].instruction
            for temporary, (first, *others) in self.writes.items()
            if flow.lines[first][0].opcode in _REPEATABLE and not others and not flow.reads[first]
        }
        """The temporaries that one opcode without inputs computes. They are recomputed where needed, never spilled."""
        self.dying: list[list[Temporary]] = [[] for _ in flow.lines]
        """By position: what is read or written there and not needed after."""
        self.pressure: dict[File, list[int]] = {"r": [0] * len(flow.lines), "v": [0] * len(flow.lines)}
        """By position: how many registers would hold everything that is live."""
        self.span: dict[Temporary, tuple[int, int]] = {}
        """The first and last positions at which each temporary is live."""
        self._measure()

    def _measure(self) -> None:
        flow, file, size = self.flow, self.file, self.size
        first = {temporary: positions[0] for temporary, positions in self.writes.items()}
        last = {each: max(positions[-1:] + self.reads[each][-1:]) for each, positions in self.writes.items()}
        for block in flow.blocks:
            live, held = set(block.live_out), {"r": 0, "v": 0}
            for temporary in live:
                held[file[temporary]] += size[temporary]
                last[temporary] = max(last[temporary], block.end - 1)
            for position in reversed(range(block.start, block.end)):
                dst, dying = flow.writes[position], self.dying[position]
                if dst is not None and dst not in live:
                    dying.append(dst)
                    held[file[dst]] += size[dst]
                scalars, vectors = held.values()
                if dst is not None:
                    live.discard(dst)
                    held[file[dst]] -= size[dst]
                for source in flow.reads[position]:
                    if source not in live:
                        live.add(source)
                        held[file[source]] += size[source]
                        dying += [source] if source != dst else []
                if flow.lines[position][0].opcode is Invoke:
                    scalars = vectors = UNLIMITED
                self.pressure["r"][position] = max(scalars, held["r"])
                self.pressure["v"][position] = max(vectors, held["v"])
            for temporary in live:
                first[temporary] = min(first[temporary], block.start)
        self.span = {temporary: (first[temporary], last[temporary]) for temporary in first}

    def total_size(self, temporaries: Iterable[Temporary]) -> int:
        return sum(self.size[temporary] for temporary in temporaries)

    def peak(self, loop: Loop, file: File) -> int:
        return max(self.pressure[file][loop.start : loop.end + 1])

    def is_written_in(self, temporary: Temporary, loop: Loop) -> bool:
        return _any_within(self.writes[temporary], loop.start, loop.end)

    def is_written_before_end_of(self, temporary: Temporary, other: Temporary, position: int) -> bool:
        """Whether `temporary` is written again while `other`, which is written at `position`, lives."""
        return _any_within(self.writes[temporary], position + 1, self.span[other][1] - 1)

    def reads_in(self, temporary: Temporary, loop: Loop) -> int:
        """An estimate of how often the loop reads the temporary."""
        reads = self.reads[temporary]
        inside = reads[bisect_left(reads, loop.start) : bisect_right(reads, loop.end)]
        return sum(TRIPS ** (self.flow.depth_at(position) - loop.depth) for position in inside)

    def distance(self, temporary: Temporary, position: int) -> float:
        """An estimate of how many opcodes run from `position` until the temporary is read."""
        reads = self.reads[temporary]
        ahead = bisect_left(reads, position)
        following = reads[ahead] if ahead < len(reads) else UNLIMITED
        loop, waited = self.flow.loop_at[position], 0.0
        while loop is not None and following > loop.end:
            is_carried_round = self.span[temporary][0] <= loop.start
            if is_carried_round and (first := bisect_left(reads, loop.start)) < ahead:
                return waited + (loop.end - position) + (reads[first] - loop.start)
            waited += TRIPS * (loop.end - loop.start)
            loop = loop.parent
        return waited + following - position
