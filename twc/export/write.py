"""The way in: compile a model if need be, and write the files for a C program."""

import os
from pathlib import Path
from typing import Any

from twc.compiler.api import lower
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Signature
from twc.dialects.target.description import Target, TargetLike
from twc.export.c_text import from_template, prefix
from twc.export.cpus import NamedCpu, named_cpu
from twc.export.entry_points import WorkspaceLayout
from twc.export.firmware import firmware_files
from twc.export.header import header, shared_types
from twc.export.object_file import object_file
from twc.runtime.program import Program
from twc.support.arguments import check_type
from twc.support.files import check_path, make_folder, together, write_atomically
from twc.support.model_kinds import is_path, kind_of

_MARK = b"/* Written by twc export."
_SOURCES = ("model.h", "model.c", "example.c", "twc_driver.h", "twc_driver.c")


def write_c(
    model: Any,
    folder: str | os.PathLike[str],
    target: "TargetLike | None" = None,
    *,
    cpu: str | None = None,
    name: str = "model",
    **options: Any,
) -> list[Path]:
    """Write a model for a C program, and return the files' paths.

    model: a Program, or whatever `lower` takes, with its `target` and `options`.
    cpu: such as "x86-64-v3" or "aarch64+dotprod"; by default, this one. A timed target takes none.
    name: what the names in C start with.
    """
    check_type("name", name, str)
    check_type("cpu", "" if cpu is None else cpu, str)
    chosen = None if cpu is None else named_cpu(cpu)
    _check_folder(folder)
    files = _files(_compiled(model, target, chosen, options), prefix(name), chosen)
    make_folder(folder)
    with together():
        for file, contents in files.items():
            with write_atomically(Path(folder, file)) as output:
                output.write(contents.encode() if isinstance(contents, str) else contents)
    return [Path(folder, file) for file in files]


def _compiled(
    model: Any, target: "TargetLike | None", cpu: NamedCpu | None, options: dict[str, Any]
) -> Program:
    if is_path(model) and kind_of(model) == "program":
        model, target, options = lower(model, target, **options), None, {}
    if isinstance(model, Program):
        if target is not None or options:
            raise Error("a Program is compiled already, so it takes only cpu and name")
        target = model.target
    if cpu and (target := cpu.target if target is None else Target.load(target)).timed:
        raise Error(f"the target {target.name!r} is an accelerator, so its export is for no particular CPU")
    return model if isinstance(model, Program) else lower(model, target, **options)


def _check_folder(folder: str | os.PathLike[str]) -> None:
    check_path(folder)
    for name in _SOURCES:
        if os.path.isfile(path := Path(folder, name)):
            with open(path, "rb") as file:
                if file.read(len(_MARK)) != _MARK:
                    raise Error(f"cannot export to {os.fspath(folder)}: twc did not write its {name}")


def _files(program: Program, name: str, cpu: NamedCpu | None) -> dict[str, str | bytearray]:
    signature: Signature | None = program.assembly.signature
    if signature is None:
        raise Error("a Scalar Lang program has no tensors to take and give, so it cannot be exported")
    if program.has_ranges and not program.assembly.is_trusted:
        raise Error(
            "a program with ranges is exported only if twc has proved that it stays within their real sizes, "
            "which it cannot for edited IR or kernels of your own"
        )
    example = from_template("example.c", name, on_accelerator=int(program.target.timed))
    if program.target.timed:
        return {**firmware_files(program, signature, name), "example.c": example}
    cpu, layout = cpu or named_cpu("native"), WorkspaceLayout(program, signature)
    functions = from_template("cpu.h", name, fixed=layout.fixed_bytes, each=layout.thread_bytes)
    return {
        "model.h": header(signature, name, cpu.name, shared_types(), functions),
        "model.o": object_file(program, signature, name, cpu),
        "example.c": example,
    }
