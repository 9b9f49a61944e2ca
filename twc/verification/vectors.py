"""Test vectors: what a hardware test bench needs to run a program and check what it leaves in memory."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from twc.dialects.core.binding import shape_at
from twc.dialects.core.elements import SHORT_NAMES, UINT8, Array
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Segment
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.assembly import aligned_bytes
from twc.dialects.opcode.encoding import WORD_BYTES
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.manual import encoding_table
from twc.engines.flat_memory import FlatMemory
from twc.engines.protocol import CounterLayout, total_cycles
from twc.runtime.buffers import buffer_records
from twc.runtime.call import Call
from twc.runtime.execution import Runtime
from twc.runtime.program import Program
from twc.runtime.session import Session
from twc.support.files import check_path, make_folder, together, write_atomically, write_text

FORMAT = 1

_HEX_CHUNK_BYTES = 1 << 20


def write_vectors(
    program: Program | Session,
    folder: str | os.PathLike[str],
    *inputs: Any,
    kernel: str | None = None,
    engine: str = "native",
    max_steps: int | None = None,
) -> dict[str, Any]:
    """Write the vectors of a run on `inputs`, or of one kernel call in it. Returns what map.json holds.

    Given a session, the run starts from a copy of its state.
    """
    check_path(folder)
    runtime = Runtime(engine, threads=1, max_steps=max_steps)
    if isinstance(program, Session):
        program, call = program.program, program.next_call(inputs)
    else:
        call = Call.prepare(program, inputs)
    memory = aligned_bytes(program.assembly.memory.shared) if call.memory is None else call.memory
    call = call._replace(memory=memory)
    for output in call.outputs[: len(program.outputs)]:
        output.fill(0)
    position = None if kernel is None else _only_call(program, kernel)
    if position is not None:
        first, last = _joined_on_chip(program, position)
        runtime.executable(_patched(program, {first: isa.Halt()})).run(*call)
        program = _only_kernels(program, first, last)

    executable = runtime.executable(program)
    flat = FlatMemory(program, call.inputs, call.outputs, memory, executable.cores)
    initial = flat.image()
    counters = CounterLayout.of(program.assembly).zeros(executable.cores)
    status = executable.measure(*call, counters, None)

    description = {
        "format": FORMAT,
        "target": program.target.to_dict(),
        "kernel": position,
        "cores": executable.cores,
        "opcode_words": len(program.code) // WORD_BYTES,
        "memory_words": flat.size // WORD_BYTES,
        "arguments": list(call.arguments),
        "status": status,
        "cycles": total_cycles(counters) if program.target.timed else None,
        **({"sizes": sizes} if (sizes := call.finished(program)[1]) else {}),
        **_map(program, flat, sizes),
    }
    images = {"opcodes": np.frombuffer(program.code, UINT8), "initial": initial}
    with together():
        _write_files(Path(folder), program, description, images | {"expected": flat.image()})
    return description


# One kernel alone


def _only_call(program: Program, kernel: str) -> int:
    first, *others = calls = program.calls_named(kernel)
    if others:
        raise Error(f"{kernel!r} names the calls at {', '.join(map(str, calls))}: give one of these numbers")
    before = program.instructions[: _joined_on_chip(program, first)[1]]
    if any(each.opcode in (isa.Jump, isa.JumpIf, isa.JumpCompare) for each in before):
        raise Error(f"the kernel {kernel!r} is in or after a loop or branch, so it cannot be run alone")
    return first


def _joined_on_chip(program: Program, position: int) -> tuple[int, int]:
    """The first and last of the calls that pass results to each other on chip, where no bench can reach them."""
    positions = sorted(program.assembly.kernels)
    groups: list[tuple[int, int]] = []
    for buffer in buffer_records([program.assembly.kernels[each] for each in positions]):
        if buffer["memory"] not in ("main", "flash"):
            first, last = positions[buffer["first_kernel"]], positions[buffer["last_kernel"]]
            if groups and first <= groups[-1][1]:
                first, end = groups.pop()
                last = max(last, end)
            groups.append((first, last))
    return next((group for group in groups if group[0] <= position <= group[1]), (position, position))


def _only_kernels(program: Program, first: int, last: int) -> Program:
    """Skips the calls before `first` and halts after `last`. Positions stay as they are in the listing."""
    skips = {call: isa.Jump(call + 1) for call in program.assembly.kernels if call < first}
    return _patched(program, {**skips, last + 1: isa.Halt()})


def _patched(program: Program, changes: Mapping[int, Instruction]) -> Program:
    instructions = [changes.get(position, each) for position, each in enumerate(program.instructions)]
    kernels = {
        position: info for position, info in program.assembly.kernels.items() if position not in changes
    }
    return Program(replace(program.assembly, instructions=instructions, kernels=kernels), program.target)


# Files


def _map(program: Program, flat: FlatMemory, sizes: Mapping[str, int]) -> dict[str, Any]:
    sides: list[tuple[Segment, Any, Any]] = [
        ("input", program.inputs, program.input_quantization),
        ("output", program.outputs, program.output_quantization),
    ]
    tensors = {
        f"{side}s": [
            {
                "name": name,
                "shape": list(shape_at(shape, sizes)),
                "type": SHORT_NAMES[dtype],
                **flat.place(side, index),
            }
            | ({"quantization": meaning._asdict()} if (meaning := quantization[index]) else {})
            for index, (name, shape, dtype) in enumerate(specs)
        ]
        for side, specs, quantization in sides
    }
    state = [
        {"name": name, "shape": list(shape), "type": SHORT_NAMES[dtype], **flat.place("output", index)}
        for index, (name, shape, dtype) in enumerate(program.stored_state, len(program.outputs))
    ]
    return {**tensors, "state": state, "segments": flat.listing()}


def _write_files(
    folder: Path, program: Program, description: dict[str, Any], images: dict[str, Array]
) -> None:
    make_folder(folder)
    for name, image in images.items():
        with write_atomically(folder / f"{name}.bin") as file:
            file.write(image.data)
        with write_atomically(folder / f"{name}.hex") as file:
            for start in range(0, len(image), _HEX_CHUNK_BYTES):
                words = image[start : start + _HEX_CHUNK_BYTES].view("<u8").astype(">u8")
                file.write(words.tobytes().hex("\n", WORD_BYTES).encode() + b"\n")
    opcodes = dict.fromkeys([*isa.OPCODES.values(), *(each.opcode for each in program.instructions)])
    texts = {
        "opcodes.txt": str(program),
        "encodings.json": json.dumps(encoding_table(opcodes), indent=2),
        "map.json": json.dumps(description, indent=2),
    }
    for name, text in texts.items():
        write_text(folder / name, f"{text}\n")
