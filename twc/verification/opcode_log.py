"""A JSON line for each opcode that a run executes. It always comes from the reference engine."""

import json
import os
from typing import Any

import numpy as np

from twc.dialects.core.elements import SHORT_NAMES
from twc.dialects.opcode.listing import format_instruction
from twc.engines.protocol import CounterLayout
from twc.engines.reference.engine import ReferenceExecutable
from twc.engines.reference.meter import Executed
from twc.engines.reference.timing import Access
from twc.runtime.call import Call
from twc.runtime.execution import Runtime
from twc.runtime.program import Program
from twc.support.file_formats import Format
from twc.support.files import write_atomically


def log_opcodes(
    program: Program,
    path: str | os.PathLike[str],
    *inputs: Any,
    kernel: str | None = None,
    max_steps: int | None = None,
) -> Any:
    """Run as `Runtime.execute` does, and log every opcode, or only those of the calls that `kernel` names."""
    call = Call.prepare(program, inputs)
    wanted = None if kernel is None else program.calls_named(kernel)
    executable = Runtime("reference", 1, max_steps).executable(program)
    assert isinstance(executable, ReferenceExecutable)
    counters = CounterLayout.of(program.assembly).zeros(executable.cores)
    with write_atomically(path, Format.JSON_LINES) as file:

        def log(executed: Executed) -> None:
            if wanted is None or executed.kernel in wanted:
                file.write(json.dumps(_entry(executed)).encode() + b"\n")

        return call.result(program, executable.measure(*call, counters, None, log))


def _entry(executed: Executed) -> dict[str, Any]:
    instruction, span = executed.instruction, executed.span
    wrote = [
        _written_memory(executed, access) for access in executed.accesses if access.is_write and access.run
    ]
    if executed.result is not None:
        value = np.asarray(executed.result)
        register = {"register": str(instruction.operands[0]), "type": SHORT_NAMES[value.dtype]}
        wrote.append({**register, "bytes": value.tobytes().hex()})
    return {
        "core": executed.core.number,
        "position": executed.position,
        "kernel": executed.kernel,
        "opcode": instruction.opcode.name,
        "text": format_instruction(instruction),
        "start": span.start if span else None,
        "end": span.done if span else None,
        "wrote": wrote,
    }


def _written_memory(executed: Executed, access: Access) -> dict[str, Any]:
    """Main memory is given by segment and offset, because the segments' addresses are the engine's choice."""
    starts: list[int] = access.starts.tolist()
    region = executed.core.region_at(access.space, starts[0] if starts else 0)
    offsets = [start - region.base for start in starts]
    place: dict[str, Any] = {"space": access.space}
    if region.segment:
        place["segment"], place["index"] = region.segment
    runs = [region.data[offset : offset + access.run].tobytes().hex() for offset in offsets]
    return {**place, "offsets": offsets, "bytes": runs}
