"""Writing files so that nobody ever sees half of one, and nothing else is lost."""

import fcntl
import io
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import BinaryIO

from twc.dialects.core.errors import Error
from twc.dialects.core.input_files import input_at
from twc.support.file_formats import Format, check_suffix

FilePath = str | os.PathLike[str]

_TEMPORARY = re.compile(r"\.twc-[0-9a-f]+\.tmp")
_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(\d+)(?:/task/\d+)?)/fd/(\d{1,9})")
_MOST_LINKS = 40


@dataclass
class _Batch:
    cleanup: ExitStack
    finished: dict[str, str] = field(default_factory=dict)
    """Each whole temporary file, by the file that it is to replace."""
    folders: set[str] = field(default_factory=set)


_batch: ContextVar[_Batch | None] = ContextVar("batch", default=None)


class Stream(io.FileIO):
    """A pipe, a device or a file that is open already. What it holds may be others', so it cannot seek."""

    def seekable(self) -> bool:
        return False


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike) or not isinstance(text := os.fspath(path), str):
        raise Error(f"a file is named by a path, not by a {type(path).__name__}")
    if not text or "\0" in text:
        raise Error(f"the path {text!r} {'has a null character' if text else 'is empty'}")


def check_output(path: FilePath, written: Format | None = None) -> None:
    """Refuse a path that cannot be written, that is one of the inputs, or whose name would mislead."""
    check_path(path)
    read = input_at(path)
    if read and not (written and read.saved_again_as == written.suffixes[0]):
        raise Error(f"cannot write {os.fspath(path)}: it is {read.role}")
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
        reason = "it is a folder" if os.path.isdir(path) else "its folder does not exist"
        raise Error(f"cannot write {os.fspath(path)}: {reason}")
    if written:
        check_suffix(path, written)


def check_outputs(*outputs: tuple[FilePath | None, Format]) -> None:
    """To refuse before long work what writing would refuse after it."""
    taken = set[str]()
    for path, written in outputs:
        if path is not None:
            check_output(path, written)
            if os.path.realpath(path) in taken and not is_stream(path):
                raise Error(f"cannot write {os.fspath(path)}: it is named for two outputs")
            taken.add(os.path.realpath(path))


def _descriptor(path: FilePath) -> tuple[int, int] | None:
    """The process and the number of the open file that a path such as /dev/stdout stands for."""
    link = os.fspath(path)
    for _ in range(_MOST_LINKS):
        folder = os.path.realpath(os.path.dirname(link))
        if match := _DESCRIPTOR.fullmatch(os.path.join(folder, os.path.basename(link))):
            return int(match[1] or os.getpid()), int(match[2])
        if not os.path.islink(link):
            break
        link = os.path.join(folder, os.readlink(link))
    for number in (1, 2):  # as in --csv log.txt >> log.txt
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(number)):
                return os.getpid(), number
    return None


def is_stream(path: FilePath) -> bool:
    """Whether it is written to as it stands, and not replaced."""
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def _open_stream(path: FilePath) -> BinaryIO:
    process, number = _descriptor(path) or (None, 0)
    if process != os.getpid():
        return io.BufferedWriter(Stream(path, "a"))
    for printed in filter(None, (sys.stdout, sys.stderr)):
        printed.flush()
    return io.BufferedWriter(Stream(number, "w", closefd=False))  # opening it anew would lose its position


@contextmanager
def _writing(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def remove_abandoned(folder: FilePath) -> None:
    """Delete the temporary files of writers that were killed. One that is alive holds a lock on its own."""
    with suppress(OSError):
        for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
            with suppress(OSError), io.FileIO(path := os.path.join(folder, name), "r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)


def _new_temporary(batch: _Batch, folder: str, mode: int) -> str:
    if folder not in batch.folders:
        batch.folders.add(folder)
        remove_abandoned(folder)
    while True:
        path = os.path.join(folder, f".twc-{os.urandom(8).hex()}.tmp")
        batch.cleanup.callback(_remove, path)
        lock = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
        batch.cleanup.callback(os.close, lock)
        with suppress(OSError):  # where there are no locks, nobody can take it for abandoned either
            fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.exists(path):  # or else it was deleted just before it was locked
            return path


@contextmanager
def together() -> Iterator[_Batch]:
    """No file that `write_atomically` writes in the block replaces anything until the block has ended well."""
    if (batch := _batch.get()) is not None:
        yield batch
        return
    with ExitStack() as cleanup:
        cleanup.callback(_batch.reset, _batch.set(batch := _Batch(cleanup)))
        yield batch
        for final, temporary in batch.finished.items():
            with _writing(final):
                os.replace(temporary, final)


@contextmanager
def write_atomically(
    path: FilePath, written: Format | None = None, *, is_private: bool = False
) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block ends well, and otherwise vanishes.

    It gets the permissions of the file that it replaces, unless it is private to its owner.
    """
    check_output(path, written)
    with together() as batch, _writing(path):
        if is_stream(path):
            with _open_stream(path) as file:
                yield file
            return
        final = os.path.realpath(path)
        replaces = os.path.exists(final) and not is_private
        temporary = _new_temporary(batch, os.path.dirname(final), 0o600 if is_private or replaces else 0o666)
        with open(temporary, "wb") as file:
            yield file
        if replaces:
            with suppress(OSError):
                os.chmod(temporary, os.stat(final).st_mode)
        if batch.finished.setdefault(final, temporary) != temporary:
            raise Error(f"cannot write {os.fspath(path)}: it is named for two outputs")


def make_folder(path: FilePath) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {os.fspath(path)}: {error.strerror}") from None


def write_text(path: FilePath, text: str, written: Format | None = None) -> None:
    with write_atomically(path, written) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
