"""A compiled program: encoded opcodes, constants, a signature and a target."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np

from twc.dialects.core.elements import SHORT_NAMES, Array
from twc.dialects.core.errors import Error, ExecutionError
from twc.dialects.core.interface import KernelInfo, TensorSpec
from twc.dialects.core.limits import check_memory, check_shape
from twc.dialects.core.memo import cached_property
from twc.dialects.opcode import instruction_set as isa
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.custom import CustomOpcode, custom_opcodes_in
from twc.dialects.opcode.encoding import BY_CODE, decode, encode
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.legality import check_assembly
from twc.dialects.opcode.listing import format_instruction, listing
from twc.dialects.target.description import Target
from twc.support.arguments import check_type
from twc.support.file_formats import Format
from twc.support.files import write_atomically

__all__ = ["Program"]


class EncodedInstructions(Sequence[Instruction]):
    """Decoded when first looked at, which a program with stored native code may never need."""

    def __init__(self, code: bytes, own_opcodes: Sequence[CustomOpcode] = ()) -> None:
        self.code, self.own_opcodes = code, tuple(own_opcodes)

    @cached_property
    def _decoded(self) -> list[Instruction]:
        return decode(self.code, {**BY_CODE, **{opcode.code: opcode for opcode in self.own_opcodes}})

    @overload
    def __getitem__(self, index: int) -> Instruction: ...
    @overload
    def __getitem__(self, index: slice) -> list[Instruction]: ...
    def __getitem__(self, index: int | slice) -> Instruction | list[Instruction]:
        return self._decoded[index]

    def __iter__(self) -> Iterator[Instruction]:
        return iter(self._decoded)

    def __len__(self) -> int:
        return len(self._decoded)


class Program:
    """What `twc.lower` and `twc.load` return, and a `Runtime` executes. It never changes."""

    def __init__(
        self, assembly: Assembly, target: Target, sections: Mapping[str, bytes] | None = None
    ) -> None:
        _check_sizes(assembly)
        instructions = assembly.instructions
        if not isinstance(instructions, EncodedInstructions):
            check_assembly(assembly, target)
            instructions = EncodedInstructions(encode(instructions), custom_opcodes_in(instructions))
        self.code = instructions.code
        self.own_opcodes = instructions.own_opcodes
        """The users' instructions that it uses, each with its definition."""
        # The engines see the instructions only as they come back from the encoding.
        self.assembly = replace(assembly, instructions=instructions)
        self.target = target
        self.sections: dict[str, bytes] = dict(sections or {})
        """Optional data that is saved with the program, such as the native engine's object code."""
        self.loaded: dict[Any, Any] = {}
        """What each kind of Runtime has made of the program, kept here so that it lives just as long."""

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return self.assembly.signature.inputs if self.assembly.signature else ()

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self.assembly.signature.outputs if self.assembly.signature else ()

    @property
    def workspace_bytes(self) -> int:
        """The main memory that it needs on one thread, beyond inputs, outputs and constants."""
        return self.assembly.memory.shared + self.assembly.memory.private

    @property
    def instructions(self) -> Sequence[Instruction]:
        return self.assembly.instructions

    @property
    def constants(self) -> Array:
        return self.assembly.constants

    @property
    def parallel(self) -> bool:
        """Whether it is meant for more than one core."""
        return any(each.opcode in (isa.CoreId, isa.Barrier) for each in self.instructions)

    def core_count(self, threads: int) -> int:
        if not self.parallel:
            return 1
        return self.target.cores if self.target.timed else threads

    def function_at(self, position: int) -> range:
        """The positions of the function that holds a position."""
        entries = self.assembly.functions
        start = max((entry for entry in entries if entry <= position), default=0)
        return range(
            start, min((entry for entry in entries if entry > position), default=len(self.instructions))
        )

    def kernel_function(self, position: int) -> str:
        """The name of the function that the Call at a position calls."""
        entry = self.instructions[position].get("target_program_counter")
        return self.assembly.functions.get(entry, f"kernel_{entry}")

    def calls_named(self, name: str) -> list[int]:
        """The positions of the kernel calls with this name, node, function or position in a profile."""
        kernels = sorted(self.assembly.kernels.items())
        for names_of in (
            lambda position, kernel: (kernel_name(kernel), str(position)),
            lambda position, kernel: (*kernel.nodes, self.kernel_function(position)),
        ):
            if calls := [position for position, kernel in kernels if str(name) in names_of(position, kernel)]:
                return calls
        raise Error(f"no kernel is named {name!r}; a profile lists their names, nodes and positions")

    def failure(self, position: int, message: str) -> ExecutionError:
        """The error for a fault of the opcode at a position."""
        place = f"{self.assembly.locations[position]}: " if position in self.assembly.locations else ""
        opcode = format_instruction(self.instructions[position])
        return ExecutionError(f"{place}{message}, at {position} {opcode}")

    def save(self, path: str | os.PathLike[str], *, native: bool | None = None) -> None:
        """Write a .twx file, which `twc.load` reads.

        With `native`, it also holds machine code for this CPU, so that it starts at once there. That is the
        default for targets without a scratchpad.
        """
        from twc.runtime.twx import write  # which imports this module

        native = not self.target.timed if native is None else native
        check_type("native", native, bool)
        with write_atomically(path, Format.PROGRAM) as file:
            write(self, file, native)

    def __reduce__(self) -> tuple[Any, ...]:
        from twc.runtime.twx import from_bytes, to_bytes

        return from_bytes, (to_bytes(self),)

    def __str__(self) -> str:
        return listing(self.assembly)

    def __repr__(self) -> str:
        facts = [f"{len(self.instructions)} opcodes"]
        if self.assembly.signature is not None:
            facts.insert(0, f"({_describe(self.inputs)}) -> ({_describe(self.outputs)})")
        return f"<Program for {self.target.name}: {', '.join(facts)}>"


def _check_sizes(assembly: Assembly) -> None:
    shared, private, *_ = assembly.memory
    for size in (shared, private, shared + private):
        check_memory("the workspace", size)
    for side, specs in zip(("input", "output"), assembly.signature or (), strict=False):
        for spec in specs:
            check_shape(spec.shape)
            check_memory(f"the {side} {spec.name!r}", spec.nbytes)


def kernel_name(kernel: KernelInfo, most: int = 3) -> str:
    more = len(kernel.nodes) - most
    return ", ".join(kernel.nodes[:most]) + (f" and {more} more" if more > 0 else "")


def _describe(specs: Sequence[TensorSpec], most: int = 4) -> str:
    parts = [f"{spec.name}: {SHORT_NAMES[np.dtype(spec.dtype)]}{list(spec.shape)}" for spec in specs[:most]]
    return ", ".join(parts + [f"{len(specs) - most} more"] * (len(specs) > most))
