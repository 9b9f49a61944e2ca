"""The cache of compiled programs: a .twx file for each key, under TWC_CACHE_DIR.

Files appear whole or not at all and are named after what they hold, so writers need no lock. The cache
only saves time: where it cannot be read or written, the model is compiled.
"""

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import twc
from twc.dialects.errors import Error
from twc.dialects.target import Target
from twc.files import write_atomically
from twc.model_kinds import is_path, kind_of
from twc.plugins import plugin_files
from twc.program import Program
from twc.twx import load

DEFAULT_BYTES = 4 << 30

_CACHE_FILE = re.compile(r"[0-9a-f]{64}\.(twx|json)|\.twc-[0-9a-f]+\.tmp")
_BLOCK_BYTES = 4096
_REMEMBERED_FROM_BYTES = 1 << 20
# A file this fresh could change again within the resolution of its timestamps.
_SETTLED_NANOSECONDS = 2_000_000_000
_LIBRARIES = ("xdsl", "llvmlite", "onnx", "numpy", "torch")


def cache_folder() -> Path:
    if chosen := os.environ.get("TWC_CACHE_DIR"):
        return Path(chosen)
    if sys.platform == "darwin":
        return Path(os.path.expanduser("~/Library/Caches/twc"))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "twc"


def _limit() -> int:
    text = os.environ.get("TWC_CACHE_BYTES") or str(DEFAULT_BYTES)
    if not text.isdecimal():
        raise Error(f"TWC_CACHE_BYTES must be a whole number of bytes, not '{text}'")
    return int(text)


def key_of(model: Any, target: Target | None, shapes: Mapping[str, Any] | None) -> str | None:
    """A digest of all that the compiled program depends on, or None if that cannot be known."""
    kind, plugins = kind_of(model), plugin_files()
    if plugins is None or not _limit() or not (is_path(model) or kind == "onnx"):
        return None
    try:
        sizes = {name: np.asarray(value).tolist() for name, value in dict(shapes or {}).items()}
        facts = [
            _model_digests(model, kind),
            sizes,
            target is None,
            (target or Target.load("host")).to_dict(),
            [_file_digest(path) for path in plugins],
            _compiler_version(),
        ]
        return _digest(json.dumps(facts, sort_keys=True).encode())
    except (Error, OSError, TypeError, ValueError):
        return None  # compiling says what is wrong


def cached(
    model: Any, target: Target | None, shapes: Mapping[str, Any] | None, compile_model: Callable[[], Program]
) -> Program:
    """The program from the cache, or else from `compile_model`."""
    stamp = _stamp(model)
    if (key := key_of(model, target, shapes)) is None:
        return compile_model()
    path = cache_folder() / f"{key}.twx"
    with suppress(Error):
        program = load(path)
        _touch(path)
        return program
    program = compile_model()
    # If the model or twc's source changed meanwhile, the key does not describe this program.
    if _stamp(model) == stamp and _is_source_unchanged() and program.constants.nbytes < _limit():
        _store(path, program.save)
    return program


def _stamp(model: Any) -> tuple[int, ...] | None:
    """Changes whenever a file does."""
    if not (is_path(model) and os.path.exists(model)):
        return None
    stat = os.stat(model)
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _model_digests(model: Any, kind: str) -> list[str]:
    if not is_path(model):
        if external_files(model):
            raise Error("a ModelProto's external data may be anywhere")
        return [_digest(model.SerializeToString())]
    path = Path(model)
    if not path.is_file():
        raise Error("a pipe can be read only once")
    digest = _file_digest(path)
    if kind == "ir":  # its path ends up in the program's locations
        constants = Path(f"{path}.safetensors")
        return [kind, digest, os.fspath(model), _file_digest(constants) if constants.is_file() else ""]
    names = _remembered(f"external data of {digest}", lambda: external_files(path)) if kind == "onnx" else []
    return [kind, digest, *(_file_digest(_inside(path.parent, name)) for name in names)]


def _inside(folder: Path, name: str) -> Path:
    if os.path.isabs(name) or ".." in Path(name).parts or not (folder / name).is_file():
        raise Error("not a file in the model's folder")
    return folder / name


def external_files(model: Any) -> list[str]:
    """The names of the files that hold an ONNX model's external data."""
    from onnx.external_data_helper import _get_all_tensors

    from twc.onnx.loading import load_model
    from twc.onnx.wire import OWN_FILE

    tensors = _get_all_tensors(load_model(model) if isinstance(model, Path) else model)
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"} - {OWN_FILE})


def _file_digest(path: Path) -> str:
    """A digest of the contents. That of a large file is remembered for as long as the file is not touched."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    stat = path.stat()
    if stat.st_size < _REMEMBERED_FROM_BYTES or time.time_ns() - stat.st_ctime_ns < _SETTLED_NANOSECONDS:
        return read()
    return _remembered(f"digest of {path.resolve()} {_stamp(path)}", read)


def _answer_path(question: str) -> Path:
    return cache_folder() / f"{_digest(os.fsencode(question))}.json"


def recall(question: str) -> Any:
    """What `remember` kept, or None."""
    path = _answer_path(question)
    with suppress(OSError, ValueError, TypeError):
        text, checksum = json.loads(path.read_bytes())
        if checksum == _digest(os.fsencode(text)):
            _touch(path)
            return json.loads(text)
    return None


def remember(question: str, answer: Any) -> None:
    def write(path: Path) -> None:
        with write_atomically(path) as file:
            file.write(json.dumps([text, _digest(text.encode())]).encode())

    text = json.dumps(answer)
    _store(_answer_path(question), write)


def _remembered(question: str, find_out: Callable[[], Any]) -> Any:
    if (answer := recall(question)) is None:
        remember(question, answer := find_out())
    return answer


@cache
def _sources() -> list[str]:
    sources: list[str] = []
    for folder, inner, names in os.walk(os.path.dirname(twc.__file__), followlinks=True):
        inner[:] = (name for name in inner if name != "__pycache__")
        sources += (os.path.join(folder, name) for name in names if name.endswith(".py"))
    return sorted(sources)


@cache
def _compiler_version() -> str:
    """Covers twc's own source, so a checkout never gets stale code, and the libraries' installations."""
    digest = hashlib.sha256()
    for source in _sources():
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read())
    for spec in map(find_spec, _LIBRARIES):
        if spec is not None and spec.origin is not None:
            digest.update(os.fsencode(f"{spec.origin} {os.stat(spec.origin).st_mtime_ns}"))
    return digest.hexdigest()


def _is_source_unchanged() -> bool:
    return all(os.path.exists(path) and os.stat(path).st_mtime_ns < twc._imported_at for path in _sources())


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _store(path: Path, write: Callable[[Path], None]) -> None:
    with suppress(Error, OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write(path)
        _evict(path.parent)


def _evict(folder: Path) -> None:
    """Delete the files that were used longest ago, until the rest fit. Others' files are left alone."""
    files: list[tuple[int, int, str]] = []
    for entry in os.scandir(folder):
        if _CACHE_FILE.fullmatch(entry.name):
            with suppress(FileNotFoundError):
                files.append((entry.stat().st_mtime_ns, max(entry.stat().st_size, _BLOCK_BYTES), entry.path))
    room = _limit()
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            Path(path).unlink(missing_ok=True)
