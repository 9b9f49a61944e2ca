"""Writing files so that nobody ever sees half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from twc.dialects.errors import Error


def check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"a file is named by a path, not by a {type(path).__name__}")
    if "\0" in os.fsdecode(path):
        raise Error(f"the path {os.fspath(path)!r} has a null character")


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` once the block ends well, and otherwise vanishes."""
    check_path(path)
    temporary = None
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a pipe or device must not be replaced
            with open(path, "wb") as file:
                yield file
            return
        final = os.path.realpath(path)
        temporary = os.path.join(os.path.dirname(final), f".twc-{os.urandom(8).hex()}.tmp")
        with open(temporary, "xb") as file:
            with suppress(OSError):
                os.chmod(temporary, os.stat(final).st_mode)
            yield file
        os.replace(temporary, final)
    except OSError as error:
        raise Error(f"cannot write {os.fspath(path)}: {error.strerror or error}") from error
    finally:
        if temporary is not None:
            with suppress(OSError):
                os.unlink(temporary)
