"""Users' Python files, loaded for the ops, instructions and passes that they define."""

import os
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any

from twc.dialects.errors import Error
from twc.files import check_path

__all__ = ["load_plugin"]

# xDSL knows a pass's class only as long as something holds it.
_namespaces: dict[Path, dict[str, Any]] = {}
# The files behind what is loaded, and when each was last changed as it was read.
_sources: dict[Path, int] = {}
_loading = 0
_has_unseen_source = False


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python file, not as `__main__`. Loading it again replaces what it defined."""
    global _loading
    check_path(path)
    if not os.path.isfile(path):
        raise Error(f"cannot load {os.fspath(path)}: there is no such file")
    file, imported = Path(path).resolve(), set(sys.modules)
    _sources[file] = file.stat().st_mtime_ns
    _loading += 1
    sys.path.insert(0, str(file.parent))  # as for a script, so that it can import its neighbours
    try:
        _namespaces[file] = runpy.run_path(os.fspath(path), run_name="twc_plugin")
    except Exception as error:
        raise Error(f"cannot load {os.fspath(path)}: {describe_failure(error, os.fspath(path))}") from error
    finally:
        sys.path.remove(str(file.parent))
        _loading -= 1
    for name in sorted(set(sys.modules) - imported):
        source = vars(sys.modules[name]).get("__file__")
        is_library = not source or source.startswith((sys.prefix + os.sep, sys.base_prefix + os.sep))
        if source and not is_library and name.partition(".")[0] != "twc" and os.path.isfile(source):
            _sources[Path(source)] = os.stat(source).st_mtime_ns


def note_definition() -> None:
    """To be called when a user defines anything that changes how models compile: an op, a kernel.

    Outside a plug-in's file, the cache could not tell when the definition changes, so it is no longer used.
    """
    global _has_unseen_source
    _has_unseen_source = _has_unseen_source or not _loading


def plugin_files() -> list[Path] | None:
    """The files that hold all of the user's definitions as they are in force, or None if no files do."""
    unchanged = all(path.exists() and path.stat().st_mtime_ns == time for path, time in _sources.items())
    return list(_sources) if unchanged and not _has_unseen_source else None


def loaded_plugins() -> tuple[list[Path], list[Path]]:
    """The files that were loaded, and those with all that they imported."""
    return [path for path in _namespaces if path.exists()], [path for path in _sources if path.exists()]


def describe_failure(error: Exception, path: str | None) -> str:
    """One line on an exception in the user's file `path`, with the last line of it that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return (f"{path}:{lines[-1]}: " if lines else "") + kind + str(error).partition("\n")[0]
