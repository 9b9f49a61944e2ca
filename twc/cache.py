"""The cache of compiled programs: a .twx file for each key, and all that a key covers."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import twc
from twc.cache_folder import cache_folder, digest_of, recall, remember, size_limit, store, touch
from twc.dialects.errors import Error
from twc.dialects.target import Target
from twc.model_kinds import is_path, kind_of
from twc.onnx.external import external_file
from twc.plugins import plugin_files
from twc.program import Program
from twc.twx import load

_REMEMBERED_FROM_BYTES = 1 << 20
# A file this fresh could change again within the resolution of its timestamps.
_SETTLED_NANOSECONDS = 2_000_000_000
_LIBRARIES = ("xdsl", "llvmlite", "onnx", "numpy", "torch")


def key_of(model: Any, target: Target | None, shapes: Mapping[str, Any] | None) -> str | None:
    """A digest of all that the compiled program depends on, or None if that cannot be known."""
    kind, plugins = kind_of(model), plugin_files()
    if plugins is None or not size_limit() or not (is_path(model) or kind == "onnx"):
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
        return digest_of(json.dumps(facts, sort_keys=True).encode())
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
        touch(path)
        return program
    program = compile_model()
    # If the model or twc's source changed meanwhile, the key does not describe this program.
    if _stamp(model) == stamp and _is_source_unchanged() and program.constants.nbytes < size_limit():
        store(path, program.save)
    return program


def _stamp(model: Any) -> tuple[int, ...] | None:
    """Changes whenever a file does."""
    if not (is_path(model) and os.path.exists(model)):
        return None
    stat = os.stat(model)
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _model_digests(model: Any, kind: str) -> list[str]:
    if not is_path(model):
        if external_files(model):
            raise Error("a ModelProto's external data may be anywhere")
        return [digest_of(model.SerializeToString())]
    path = Path(model)
    if not path.is_file():
        raise Error("a pipe can be read only once")
    digest = _file_digest(path)
    if kind == "ir":  # its path ends up in the program's locations
        constants = Path(f"{path}.safetensors")
        return [kind, digest, os.fspath(model), _file_digest(constants) if constants.is_file() else ""]
    names = _remembered(f"data files of {digest}", lambda: external_files(path)) if kind == "onnx" else []
    return [kind, digest, *(_file_digest(external_file(name, path)) for name in names)]


def external_files(model: Any) -> list[str]:
    """The names of the files that hold an ONNX model's external data."""
    from twc.onnx.loading import external_locations, load_model

    return external_locations(load_model(model) if isinstance(model, Path) else model)


def _file_digest(path: Path) -> str:
    """A digest of the contents. That of a large file is remembered for as long as the file is not touched."""

    def read() -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    stat = path.stat()
    if stat.st_size < _REMEMBERED_FROM_BYTES or time.time_ns() - stat.st_ctime_ns < _SETTLED_NANOSECONDS:
        return read()
    return _remembered(f"digest of {path.resolve()} {_stamp(path)}", read)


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
