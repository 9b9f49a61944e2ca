"""Users' Python files, loaded for the ops, instructions and passes that they define."""

import os
import runpy
import traceback
from typing import Any

from twc.dialects.errors import Error

# xDSL knows a pass class only as long as something holds it.
_namespaces: dict[str, dict[str, Any]] = {}


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python file, not as `__main__`. Loading it again replaces what it defined."""
    path = os.fspath(path)
    if not os.path.isfile(path):
        raise Error(f"cannot load {path}: there is no such file")
    try:
        _namespaces[os.path.realpath(path)] = runpy.run_path(path, run_name="twc_plugin")
    except Exception as error:
        raise Error(f"cannot load {path}: {describe_failure(error, path)}") from error


def describe_failure(error: Exception, path: str | None) -> str:
    """One line on an exception in the user's file `path`, with the last line of it that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return (f"{path}:{lines[-1]}: " if lines else "") + kind + str(error).partition("\n")[0]
