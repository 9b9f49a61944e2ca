"""The cache's folder, TWC_CACHE_DIR: programs, simulators and small remembered answers, up to a size.

Files appear whole or not at all and are named after what they hold, so writers need no lock. The cache
only saves time: what cannot be read or written is passed over.
"""

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from twc.dialects.core.errors import Error
from twc.support.files import write_atomically

DEFAULT_BYTES = 4 << 30

_CACHE_FILE = re.compile(r"[0-9a-f]{64}\.(twx|json|bin)")
_BLOCK_BYTES = 4096


def cache_folder() -> Path:
    if chosen := os.environ.get("TWC_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    if sys.platform == "darwin":
        return Path(os.path.expanduser("~/Library/Caches/twc"))
    shared = os.environ.get("XDG_CACHE_HOME", "")  # whose specification says to ignore a relative path
    return Path(shared if os.path.isabs(shared) else os.path.expanduser("~/.cache")) / "twc"


def size_limit() -> int:
    text = os.environ.get("TWC_CACHE_BYTES") or str(DEFAULT_BYTES)
    if not text.isdecimal() or len(text) > 30:
        raise Error(f"TWC_CACHE_BYTES must be a whole number of bytes, not '{text}'")
    return int(text)


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _answer_path(question: str) -> Path:
    return cache_folder() / f"{digest_of(os.fsencode(question))}.json"


def recall(question: str) -> Any:
    """What `remember` kept, or None."""
    path = _answer_path(question)
    with suppress(OSError, ValueError, TypeError):
        text, checksum = json.loads(path.read_bytes())
        if checksum == digest_of(os.fsencode(text)):
            touch(path)
            return json.loads(text)
    return None


def remember(question: str, answer: Any) -> None:
    text = json.dumps(answer)
    entry = json.dumps([text, digest_of(text.encode())]).encode()
    store(_answer_path(question), lambda file: file.write(entry))


def _bytes_path(question: str) -> Path:
    return _answer_path(question).with_suffix(".bin")


def recall_bytes(question: str) -> bytes | None:
    """What `remember_bytes` kept."""
    with suppress(OSError):
        checksum, _, data = _bytes_path(question).read_bytes().partition(b"\n")
        if checksum == digest_of(data).encode():
            touch(_bytes_path(question))
            return data
    return None


def remember_bytes(question: str, data: bytes) -> None:
    store(_bytes_path(question), lambda file: file.write(digest_of(data).encode() + b"\n" + data))


def touch(path: Path) -> None:
    now = time.time_ns()  # the file system's own clock moves only every few milliseconds
    with suppress(OSError):
        os.utime(path, ns=(now, now))


def store(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Only its owner may read an entry, since it holds weights that others may not be allowed to see."""
    with suppress(Error, OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with write_atomically(path, is_private=True) as file:
            write(file)
        touch(path)
        _evict(path.parent)


def _evict(folder: Path) -> None:
    """Delete the files that were used longest ago, until the rest fit. Others' files are left alone."""
    files: list[tuple[int, int, str]] = []
    for entry in os.scandir(folder):
        if _CACHE_FILE.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, max(entry.stat().st_size, _BLOCK_BYTES), entry.path))
    room = size_limit()
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)
