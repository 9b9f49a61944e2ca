"""The files that twc has read, so that it never writes an output over one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple


class InputFile(NamedTuple):
    path: str
    role: str
    """What errors call the file, such as "the model"."""
    saved_again_as: str | None
    """The suffix of the format in which a script may load it and save it again. A command may not."""


_Inputs = dict[tuple[int, int], InputFile]
_of_process: _Inputs = {}
_of_command: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def as_one_command() -> Iterator[None]:
    """Inside the block, only the files that the block itself reads count as inputs."""
    token = _of_command.set({})
    try:
        yield
    finally:
        _of_command.reset(token)


def _inputs() -> _Inputs:
    return _of_process if (inputs := _of_command.get()) is None else inputs


def note_input(path: str | os.PathLike[str], role: str, *, saved_again_as: str | None = None) -> None:
    with suppress(OSError, ValueError):  # reading it says what is wrong
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode):
            suffix = saved_again_as if _of_command.get() is None else None
            _inputs()[found.st_dev, found.st_ino] = InputFile(os.path.realpath(path), role, suffix)


def input_at(path: str | os.PathLike[str]) -> InputFile | None:
    """The input that a path leads to, by whatever links."""
    with suppress(OSError):
        found = os.stat(path)
        known = _inputs().get((found.st_dev, found.st_ino))
        if known and os.path.samefile(path, known.path):  # a deleted file's number is given out again
            return known
    return None
