"""Writing files so that nobody ever sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import BinaryIO

from twc.dialects.errors import Error

# Inside `together`: each temporary file, and once it is whole, the file that it is to replace.
_pending: ContextVar[dict[str, str | None] | None] = ContextVar("pending", default=None)


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"a file is named by a path, not by a {type(path).__name__}")
    if "\0" in os.fsdecode(path):
        raise Error(f"the path {os.fspath(path)!r} has a null character")


@contextmanager
def _writing(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error


@contextmanager
def together() -> Iterator[dict[str, str | None]]:
    """No file that `write_atomically` writes in the block replaces anything until the block has ended well."""
    if (pending := _pending.get()) is not None:
        yield pending
        return
    token = _pending.set(pending := {})
    try:
        yield pending
        for temporary, final in pending.items():
            if final is not None:
                with _writing(final):
                    os.replace(temporary, final)
    finally:
        _pending.reset(token)
        for temporary in pending:
            with suppress(OSError):
                os.unlink(temporary)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block ends well, and otherwise vanishes."""
    check_path(path)
    with together() as pending, _writing(path):
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device must not be replaced
            with open(path, "wb") as file:
                yield file
            return
        final = os.path.realpath(path)
        temporary = os.path.join(os.path.dirname(final), f".twc-{os.urandom(8).hex()}.tmp")
        pending[temporary] = None
        with open(temporary, "xb") as file:
            with suppress(OSError):
                os.chmod(temporary, os.stat(final).st_mode)
            yield file
        pending[temporary] = final


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode("utf-8", "backslashreplace"))
