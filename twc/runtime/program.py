"""A compiled program, as its users see it."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twc.dialects.core.binding import Binder
from twc.dialects.core.elements import SHORT_NAMES
from twc.dialects.core.errors import Error
from twc.dialects.core.input_files import note_input
from twc.dialects.core.interface import KernelInfo, TensorSpec
from twc.dialects.core.memo import cached_property
from twc.dialects.core.sizes import Dim, dims_in
from twc.dialects.opcode.assembly import Assembly
from twc.dialects.opcode.listing import listing
from twc.dialects.target.description import Target
from twc.engines.image import Image
from twc.runtime import twx
from twc.support.arguments import check_type
from twc.support.file_formats import Format
from twc.support.files import check_path, write_atomically


class Program(Image):
    """What `twc.lower` and `twc.load` return, and a `Runtime` executes. It never changes."""

    def __init__(
        self, assembly: Assembly, target: Target, sections: Mapping[str, bytes] | None = None
    ) -> None:
        super().__init__(assembly, target, sections)
        self.loaded: dict[Any, Any] = {}
        """What each kind of Runtime has made of the program, kept here so that it lives just as long."""

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """The dimensions of its inputs and state that have a range."""
        return tuple(dims_in((self.inputs, self.state)))

    @cached_property
    def has_ranges(self) -> bool:
        return bool(dims_in(self.assembly.signature))

    @cached_property
    def binder(self) -> Binder:
        return Binder(self.inputs, self.assembly.signature.kept_dims if self.assembly.signature else ())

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

    def save(self, path: str | os.PathLike[str], *, native: bool | None = None) -> None:
        """Write a .twx file, which `twc.load` reads.

        With `native`, it also holds machine code for this CPU, so that it starts at once there. That is the
        default for targets without a scratchpad.
        """
        native = not self.target.timed if native is None else native
        check_type("native", native, bool)
        with write_atomically(path, Format.PROGRAM) as file:
            twx.write(self, file, native)

    def __reduce__(self) -> tuple[Any, ...]:
        return twx.from_bytes, (twx.to_bytes(self), Program)

    def __str__(self) -> str:
        return listing(self.assembly)

    def __repr__(self) -> str:
        facts = [f"{len(self.instructions)} opcodes"]
        if self.assembly.signature is not None:
            facts.insert(0, f"({_describe(self.inputs)}) -> ({_describe(self.outputs)})")
        if self.state:
            facts.insert(1, f"state ({_describe(self.state)})")
        return f"<Program for {self.target.name}: {', '.join(facts)}>"


def load(path: str | os.PathLike[str]) -> Program:
    """Read a program that `Program.save` wrote. Like any executable, it must come from someone you trust."""
    check_path(path)
    note_input(path, "the model", saved_again_as=".twx")
    return twx.read(path, Program)


def kernel_name(kernel: KernelInfo, most: int = 3) -> str:
    more = len(kernel.nodes) - most
    return ", ".join(kernel.nodes[:most]) + (f" and {more} more" if more > 0 else "")


def _describe(specs: Sequence[TensorSpec], most: int = 4) -> str:
    parts = [f"{spec.name}: {SHORT_NAMES[np.dtype(spec.dtype)]}{list(spec.shape)}" for spec in specs[:most]]
    return ", ".join(parts + [f"{len(specs) - most} more"] * (len(specs) > most))
