"""What a Runtime asks of an engine, and what an engine counts for a profile.

An engine is a module with `load(program, threads, max_steps) -> Executable`. `max_steps`, unless None, is how
many opcodes one core may run; an engine may notice a little late. Timed targets have `target.cores` cores
and the others `threads`, but a program that is not `parallel` always has one. An untimed program that shares
out its work by CoreCount may `run` on fewer.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, get_args

import numpy as np

from twc.dialects.core.elements import INT64, Array, DType, Number
from twc.dialects.core.interface import Segment, Space
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.instruction import UNITS, Opcode
from twc.dialects.target.tables import MAC_TYPES

BELOW_SPILLS = "the scratchpad below the spilled registers"
"""What an error calls the part that checked accesses reach, where the memory plan reserves the rest."""

SPACES: tuple[Space, ...] = get_args(Space)
MEMORIES = (*SPACES, "flash")
"""Where bytes are. A flash holds the constants, which keep their addresses in the space "main"."""
MAIN, SCRATCHPAD, ACCUMULATOR, SHARED_MEMORY, FLASH = range(len(MEMORIES))

ON_CHIP_NAMES = {
    "scratchpad": "the scratchpad",
    "accumulator": "the accumulators",
    "shared_memory": "the shared memory",
}

# What a unit does with a cycle: it waits for one of the first five, or works. The first four are the UNITS.
SCALAR, VECTOR, MATRIX, DMA, BARRIER, WORKING = range(6)
STATES = (*UNITS, "barrier", "busy")

# The columns of a row of counters. Those from CYCLES to EXECUTED stay 0 on a target that is not timed.
CALLS = 0
NANOSECONDS = 1  # wall time
CYCLES = 2
BUSY = 3  # + unit
SPENT = BUSY + len(UNITS)  # + unit * len(STATES) + state; each unit's states add up to CYCLES
BYTES_READ = SPENT + len(UNITS) * len(STATES)  # + memory
BYTES_WRITTEN = BYTES_READ + len(MEMORIES)  # + memory
MATRIX_MACS = BYTES_WRITTEN + len(MEMORIES)  # + type
EXECUTED = MATRIX_MACS + len(MAC_TYPES)  # + form

# A timeline has a track for each unit, then one for the kernels. An event has these four columns.
KERNEL_TRACK = len(UNITS)
EVENT_START, EVENT_END, EVENT_BUSY, EVENT_ROW = range(4)

Form = tuple[Opcode, DType, int]
"""An opcode with its element type and lanes."""


SegmentKey = tuple[Segment, int]
"""A segment, with the number of its input, output or (for "private") core."""


def segment_name(segment: Segment, index: int) -> str:
    if segment in ("input", "output"):
        return f"{segment} {index}"
    return {"shared": "memory", "constants": "the constants", "private": f"core {index}'s memory"}[segment]


class CounterLayout(NamedTuple):
    rows: dict[int, int]
    """Each kernel's row, by the position of its Call. One more row is current until a kernel is called."""
    columns: dict[Form, int]
    """The column that counts the executions of each form."""

    @staticmethod
    def of(assembly: Assembly) -> "CounterLayout":
        forms = dict.fromkeys((each.opcode, each.dtype, each.lanes) for each in assembly.instructions)
        return CounterLayout(
            {position: row for row, position in enumerate(sorted(assembly.kernels))},
            {form: column for column, form in enumerate(forms, EXECUTED)},
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows) + 1, EXECUTED + len(self.columns)

    def zeros(self, cores: int) -> Array:
        """The counters that `Executable.measure` fills."""
        return np.zeros((cores, *self.shape), INT64)


def total_cycles(counters: Array) -> int:
    """Those of the core that ended last."""
    return int(counters[:, :, CYCLES].sum(axis=1).max())


class Timeline(NamedTuple):
    resolution: int
    """An event starts at least this many cycles after the one before it on its track; at least 1."""
    events: Array
    """int64 zeros, [cores, tracks, capacity, 4], for the engine to fill. The capacity always suffices."""


class Executable(Protocol):
    """A loaded program. Calls may overlap, and then share no workspace.

    Arrays are C-contiguous and match the signature; inputs may be read-only, and outputs start undefined.
    The state follows them in `outputs`, and is changed in place. `memory`, zeroed uint8, is a Scalar Lang
    program's shared segment. The result is core 0's status. A fault stops every core and raises
    `program.failure(position, message)`. So does a core that halts while others wait at a Barrier.
    Where the signature has ranges, `arguments` has the inputs' dimensions, and the arrays have those sizes.
    """

    cores: int

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        arguments: Sequence[int] = (),
        memory: Array | None = None,
    ) -> Number: ...

    def measure(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        arguments: Sequence[int],
        memory: Array | None,
        counters: Array,
        timeline: Timeline | None,
    ) -> Number:
        """Run, and fill `counters`: int64 zeros, [cores, *CounterLayout.shape].

        A kernel's Call makes its row current and adds 1 to its CALLS. Its Return, and Halt, charge to the
        current row all that the core has counted since the last charge, themselves included.
        """
        ...
