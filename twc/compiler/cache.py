"""The cache of compiled programs and of their parts, and all that a key covers."""

import hashlib
import json
import marshal
import os
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Precision
from twc.dialects.core.shelf import Shelf
from twc.dialects.core.sizes import Size, to_json
from twc.dialects.target.description import Target
from twc.frontends.onnx.model.external import external_file
from twc.runtime import twx
from twc.runtime.program import Program
from twc.support import version
from twc.support.cache_folder import (
    cache_folder,
    digest_of,
    recall,
    recall_bytes,
    remember,
    remember_bytes,
    size_limit,
    store,
    touch,
)
from twc.support.model_kinds import constants_path, is_path, kind_of, note_constants
from twc.support.plugins import has_users_code
from twc.support.threads import Meanwhile, in_parts

_REMEMBERED_FROM_BYTES = 1 << 20
_CHUNK_BYTES = 1 << 18
_LONG_CHUNK_BYTES = 1 << 23
"""Beside a thread that runs Python, each call waits for the GIL, so there must be fewer."""
_SAMPLES = 64
_LIBRARIES = ("xdsl", "llvmlite", "onnx", "tflite", "numpy", "ml_dtypes", "torch", "gguf")
_SHELF_BYTES = 4 << 20
_SECONDS_WORTH_KEEPING = 0.05


class Fingerprint(NamedTuple):
    """Of a model as it is now. If two are equal, it has not changed in between."""

    digests: list[str]
    stamps: list[tuple[int, ...]]
    """These tell of a file that was changed and changed back."""


def is_in_use() -> bool:
    return bool(size_limit()) and not has_users_code()


def fingerprint(model: Any, if_new: Meanwhile = None) -> Fingerprint | None:
    """None where the cache is not in use, or the model's contents cannot be known.

    `if_new` runs while threads hash a large file that the cache has not seen under any name.
    """
    kind = kind_of(model)
    if not is_in_use():
        return None
    if not is_path(model):
        return _proto_fingerprint(model) if kind == "onnx" else None
    try:
        is_file = os.path.isfile(model)  # a pipe is read once
        return _file_fingerprint(Path(model), kind, if_new) if is_file else None
    except (Error, OSError):
        return None  # compiling says what is wrong


def files_fingerprint(paths: Sequence[Path]) -> Fingerprint | None:
    """As `fingerprint`, for a model that is all of these files."""
    with suppress(OSError):
        if is_in_use():
            stamps = list(map(_stamp, paths))
            return Fingerprint(list(map(_file_digest, paths)), stamps)
    return None


def is_unchanged(model: Any, before: Fingerprint) -> bool:
    """Whether what was read of a model's files since then is what the fingerprint describes."""
    return not is_path(model) or (os.path.exists(model) and fingerprint(model) == before)


def _plain(size: Any) -> Any:
    """An entry of `shapes` as JSON, in which a range differs from the shape that lists its numbers."""
    if isinstance(size, range | Size):
        return to_json(size) if isinstance(size, Size) else {"range": repr(size)}
    return list(map(_plain, size)) if isinstance(size, list | tuple) else np.asarray(size).tolist()


def key_of(
    digests: list[str],
    target: Target | None,
    shapes: Mapping[str, Any] | None,
    state: Mapping[str, str] | None = None,
    precision: Precision | None = None,
) -> str | None:
    """A digest of all that a compiled program depends on, or None if the shapes make no sense."""
    try:
        sizes = {name: _plain(value) for name, value in (shapes or {}).items()}
        facts = [
            digests,
            sizes,
            dict(state or {}),
            precision,
            target is None,
            (target or Target.load("host")).to_dict(),
            compiler_version(),
        ]
        return digest_of(json.dumps(facts, sort_keys=True).encode())
    except (TypeError, ValueError):
        return None


def cached(
    key: str | None, compile_model: Callable[[], Program], may_store: Callable[[], bool] = lambda: True
) -> Program:
    """The program from the cache, or else from `compile_model`. `may_store` is asked after that."""
    if key is None:
        return compile_model()
    path = cache_folder() / f"{key}.twx"
    with suppress(Error):
        program = twx.read(path, Program)
        touch(path)
        return program
    program = compile_model()
    if program.constant_bytes < size_limit() and is_compiler_unchanged() and may_store():
        store(path, lambda file: twx.write_entry(program, file))
    return program


# Parts of programs


def _entries(question: str) -> dict[bytes, bytes]:
    return marshal.loads(data) if (data := recall_bytes(question)) else {}


@contextmanager
def kept_shelf(name: str) -> Generator[Shelf | None]:
    """None where the cache is not in use. Of its entries, those that were used longest ago go first.

    They are many and small, so they share one file. Two writers at once may lose some of each other's.
    """
    if not is_in_use():
        yield None
        return
    question, start = f"{name} by {compiler_version()}", time.perf_counter()
    # Parts by the twc on disk may not suit the older one that this process has loaded.
    yield (shelf := Shelf(old if (old := _entries(question)) and is_compiler_unchanged() else None))
    if not (shelf.has_news and time.perf_counter() - start >= _SECONDS_WORTH_KEEPING):
        return
    entries, room = shelf.used, _SHELF_BYTES - sum(map(len, shelf.used.values()))
    for key, value in _entries(question).items():
        if key not in entries and (room := room - len(key) - len(value)) >= 0:
            entries[key] = value
    if is_compiler_unchanged() and len(data := marshal.dumps(entries)) < size_limit():
        remember_bytes(question, data)


# Models


def _proto_fingerprint(model: Any) -> Fingerprint | None:
    from google.protobuf.message import EncodeError

    from twc.frontends.onnx.model.loading import external_locations

    with suppress(EncodeError, ValueError):  # beyond 2 GB
        if not external_locations(model):  # which may be anywhere
            return Fingerprint([digest_of(model.SerializeToString())], [])
    return None


def _file_fingerprint(path: Path, kind: str, if_new: Meanwhile) -> Fingerprint:
    stamp, digest = _stamp(path), _file_digest(path, if_new)
    facts, others = [kind, digest], list[Path]()
    if kind == "ir":
        facts.append(os.fspath(path))  # it ends up in the program's locations
        others += filter(Path.is_file, [constants_path(path)])
        note_constants(constants_path(path))
    elif kind == "onnx":
        question = f"data files of {digest} {compiler_version()}"
        if (names := recall(question)) is None:
            from twc.frontends.onnx.model.loading import external_locations, load_model

            names = external_locations(load_model(path))
            if _stamp(path) == stamp:
                remember(question, names)
        others += (external_file(name, path) for name in names)
    stamps = [stamp, *map(_stamp, others)]
    return Fingerprint([*facts, *(_file_digest(other, if_new) for other in others)], stamps)


def _stamp(path: Path) -> tuple[int, ...]:
    stat = path.stat()
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _digests(
    path: Path, size: int, *kinds: Callable[[], Any], meanwhile: Meanwhile = None
) -> list[list[str]]:
    """For each part of a file, its digest by each kind of hash. Threads share the parts."""

    def of_part(start: int, end: int) -> list[str]:
        hashes = [kind() for kind in kinds]
        room = np.empty(_LONG_CHUNK_BYTES if meanwhile else _CHUNK_BYTES, np.uint8).data
        with path.open("rb", buffering=0) as file:
            while start < end and (count := os.preadv(file.fileno(), [room[: end - start]], start)):
                start += count
                for each in hashes:
                    each.update(room[:count])
        return [each.hexdigest() for each in hashes]

    return in_parts(of_part, size, meanwhile)


def _looks_new(path: Path, size: int) -> bool:
    """Whether no earlier file had its size and some of its bytes. No result depends on the answer."""
    with path.open("rb", buffering=0) as file:
        samples = [os.pread(file.fileno(), 64, size * number // _SAMPLES) for number in range(_SAMPLES)]
    if is_new := not recall(question := f"a file of {size} bytes with {digest_of(b''.join(samples))}"):
        remember(question, True)
    return is_new


def _file_digest(path: Path, if_new: Meanwhile = None) -> str:
    """By SHA-256. The contents are read every time, since a write through a map leaves no timestamp.

    XXH3 is many times as fast, but can be forged, so it only tells that a large file is as it was before.
    """
    if (size := path.stat().st_size) < _REMEMBERED_FROM_BYTES:
        return digest_of(path.read_bytes())
    question = f"digests of the parts of {path.resolve()} {_stamp(path)}"
    known = recall(question)
    if known is None or [part[:1] for part in known] != _digests(path, size, xxh3_128):
        meanwhile = if_new if _looks_new(path, size) else None
        remember(question, known := _digests(path, size, xxh3_128, hashlib.sha256, meanwhile=meanwhile))
    return digest_of(" ".join(secure for _, secure in known).encode())


# The compiler


@cache
def _sources() -> list[str]:
    sources: list[str] = []
    for folder, inner, names in os.walk(Path(__file__).parents[1], followlinks=True):
        inner[:] = (name for name in inner if name != "__pycache__")
        sources += (os.path.join(folder, name) for name in names if name.endswith((".py", ".toml")))
    return sorted(sources)


@cache
def source_digest() -> str:
    """Of twc's own source, so that a checkout never gets stale code."""
    digest = xxh3_128()
    for source in _sources():
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.hexdigest()


@cache
def compiler_version() -> str:
    """Covers twc's source and the libraries' installations."""
    origins = [spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    return digest_of(os.fsencode(f"{source_digest()} {[(x, os.stat(x).st_mtime_ns) for x in origins]}"))


def is_compiler_unchanged() -> bool:
    """Whether `compiler_version` describes the code that this process runs."""
    with suppress(OSError):
        return not has_users_code() and all(os.stat(x).st_mtime_ns < version.IMPORTED_AT for x in _sources())
    return False
