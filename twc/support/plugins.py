"""Users' Python files, loaded for the ops, instructions and passes that they define."""

import importlib
import os
import runpy
import sys
import traceback
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from twc.dialects.core.errors import Error
from twc.dialects.core.input_files import note_input
from twc.support.files import check_path

_RUN_NAME = "twc_plugin"


class _Definition(NamedTuple):
    module: str
    """Whose running made it."""
    table: dict[Any, Any]
    key: Any
    value: Any
    before: Any


@dataclass
class _Plugin:
    namespace: dict[str, Any] = field(default_factory=dict)
    """xDSL knows a pass's class only as long as something holds it."""
    neighbours: dict[str, ModuleType] = field(default_factory=dict)
    """The modules that it imported from its own folder."""
    definitions: list[_Definition] = field(default_factory=list)

    def forget_neighbours(self) -> None:
        for name, module in self.neighbours.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]

    def forget_definitions(self) -> None:
        """Those of the modules that loading it again will run again."""
        for module, table, key, value, before in reversed(self.definitions):
            if module in (_RUN_NAME, *self.neighbours) and table.get(key) is value:
                del table[key]
                table.update({} if before is None else {key: before})


_plugins: dict[Path, _Plugin] = {}
_loading: ContextVar[_Plugin | None] = ContextVar("loading", default=None)
_has_definitions = False


def load_plugin(path: str | os.PathLike[str]) -> None:
    """Run a Python file, not as `__main__`. Loading it again replaces what it defined."""
    check_path(path)
    if not os.path.isfile(path):
        raise Error(f"cannot load {os.fspath(path)}: there is no such file")
    file = Path(path).resolve()
    note_input(file, "a plug-in")
    for other, earlier in _plugins.items():
        if other == file or other.parent != file.parent:  # its own neighbours may have the same names
            earlier.forget_neighbours()
    _plugins.pop(file, _Plugin()).forget_definitions()
    _plugins[file] = plugin = _Plugin()
    imported, token = set(sys.modules), _loading.set(plugin)
    # Python would take a neighbour's bytecode for current after an edit within the same second.
    writes_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    sys.path.insert(0, str(file.parent))  # as for a script, so that it can import its neighbours
    importlib.invalidate_caches()
    try:
        plugin.namespace = runpy.run_path(os.fspath(path), run_name=_RUN_NAME)
    except (Exception, SystemExit) as error:
        raise Error(f"cannot load {os.fspath(path)}: {describe_failure(error, os.fspath(path))}") from error
    finally:
        sys.path.remove(str(file.parent))
        sys.dont_write_bytecode = writes_no_bytecode
        _loading.reset(token)
        plugin.neighbours = _modules_in(file.parent, set(sys.modules) - imported)


def _modules_in(folder: Path, names: set[str]) -> dict[str, ModuleType]:
    found: dict[str, ModuleType] = {}
    for name in names:
        module, package = sys.modules[name], name.partition(".")[0]
        source = getattr(module, "__dict__", {}).get("__file__") or ""
        if package != "twc" and source.startswith((f"{folder / package}.py", f"{folder / package}{os.sep}")):
            note_input(source, "a module of a plug-in")
            found[name] = module
    return found


def define(table: dict[Any, Any], key: Any, value: Any) -> None:
    """Enter a user's op, kernel or instruction, as the last in its table."""
    global _has_definitions
    _has_definitions = True
    before = table.pop(key, None)
    table[key] = value
    if plugin := _loading.get():
        frames = (
            frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code.co_name == "<module>"
        )
        module = next(frames).f_globals.get("__name__", _RUN_NAME)
        plugin.definitions.append(_Definition(module, table, key, value, before))


def has_users_code() -> bool:
    """Whether compiling may run code of the user's, of which nobody can know all that it depends on."""
    return _has_definitions or bool(_plugins)


def describe_failure(error: BaseException, path: str | None) -> str:
    """One line on an exception in the user's file `path`, with the last line of it that ran."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
    return (f"{path}:{lines[-1]}: " if lines else "") + kind + str(error).partition("\n")[0]
