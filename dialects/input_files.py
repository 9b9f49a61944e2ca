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
    """As in "it is the model"."""
    may_be_saved_again: bool
    """A script may load IR or a program and save it to the same file. A command may not."""


_Inputs = dict[tuple[int, int], InputFile]
_of_process: _Inputs = {}
_of_command: ContextVar[_Inputs | None] = ContextVar("inputs", default=None)


@contextmanager
def as_one_command() -> Iterator[None]:
    """In the block, the inputs are the files that it reads."""
    token = _of_command.set({})
    try:
        yield
    finally:
        _of_command.reset(token)


def _inputs() -> _Inputs:
    return _of_process if (inputs := _of_command.get()) is None else inputs


def note_input(path: str | os.PathLike[str], role: str, *, may_be_saved_again: bool = False) -> None:
    with suppress(OSError, ValueError):  # reading it says what is wrong
        found = os.stat(path)
        if stat.S_ISREG(found.st_mode):
            may_be_saved_again &= _of_command.get() is None
            _inputs()[found.st_dev, found.st_ino] = InputFile(
                os.path.realpath(path), role, may_be_saved_again
            )


def input_at(path: str | os.PathLike[str]) -> InputFile | None:
    """The input that a path leads to, by whatever links."""
    with suppress(OSError):
        found = os.stat(path)
        known = _inputs().get((found.st_dev, found.st_ino))
        if known and os.path.samefile(path, known.path):  # a deleted file's number is given out again
            return known
    return None
