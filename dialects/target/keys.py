"""How the tables of a target file map to dataclasses: declaring keys, reading them and writing them."""

import dataclasses
import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from twc.dialects.core.errors import TargetError

Table = dict[str, Any]
_T = TypeVar("_T")
_REQUIRED: Any = dataclasses.MISSING
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class UnknownKeyError(TargetError):
    """A key that is not there to set, unlike a value that makes a machine impossible."""


class WrongTypeError(TargetError):
    """A value that is not even of its key's type, such as "32K" for a number."""


class Key(NamedTuple):
    """What may stand under one key."""

    kind: type
    """int, float, bool, str, or the dataclass of a table."""
    meaning: str
    least: float = 0
    most: float = math.inf
    entries: tuple[str, ...] | None = None
    """Makes the value a table of `kind` under these names, or under any identifier if there are none."""

    @property
    def is_table(self) -> bool:
        return dataclasses.is_dataclass(self.kind)


def key(kind: type, meaning: str, least: float = 0, most: float = math.inf, default: Any = _REQUIRED) -> Any:
    return dataclasses.field(default=default, metadata={"key": Key(kind, meaning, least, most)})


def entries(
    kind: type, meaning: str, names: Iterable[str] = (), least: float = 0, most: float = math.inf
) -> Any:
    declared = Key(kind, meaning, least, most, tuple(names))
    return dataclasses.field(default_factory=dict, hash=False, metadata={"key": declared})


def keys_of(cls: type) -> dict[str, Key]:
    return {field.name: field.metadata["key"] for field in dataclasses.fields(cls)}


def read_table(cls: type[_T], table: Any, prefix: str = "", root: type | None = None) -> _T:
    """The dataclass that a table describes. `None` or `false` in the place of a table leaves it out."""
    keys, root = keys_of(cls), root or cls
    _check_names(table, keys, prefix, _all_keys(root))
    values = {
        name: _read_value(keys[name], value, prefix + name, root)
        for name, value in table.items()
        if not (value is None or (value is False and keys[name].is_table))
    }
    for field in dataclasses.fields(cls):  # pyright: ignore[reportArgumentType]
        if field.name not in values and field.default is field.default_factory is _REQUIRED:
            raise TargetError(f"{prefix}{field.name} is missing: add it ({keys[field.name].meaning})")
    return cls(**values)


@cache
def _all_keys(cls: type, prefix: str = "") -> dict[str, str]:
    """The last part of each key, by its full name."""
    found: dict[str, str] = {}
    for name, declared in keys_of(cls).items():
        found[prefix + name] = name
        if declared.is_table and declared.entries is None:
            found |= _all_keys(declared.kind, f"{prefix}{name}.")
    return found


def _check_names(table: Any, known: Collection[str], prefix: str, everywhere: Mapping[str, str]) -> None:
    """With no `known` names, any identifier will do. `everywhere` is `_all_keys` of the whole file."""
    if not isinstance(table, Mapping):
        name = prefix[:-1]
        raise WrongTypeError(f"{name} must be a table, not {show(table)}: write [{name}] and its keys")
    for name in table:
        if not known and not (isinstance(name, str) and _IDENTIFIER.fullmatch(name)):
            raise TargetError(f"{prefix}{name} is no valid name: use letters, digits and underscores")
        if known and name not in known:
            raise UnknownKeyError(
                f"unknown key {prefix}{name}: {_advice(str(name), known, prefix, everywhere)}"
            )


def _advice(name: str, known: Collection[str], prefix: str, everywhere: Mapping[str, str]) -> str:
    import difflib  # a valid file does without it

    if name in everywhere or name in ("base", "format"):
        return f"move {name} to the top, above the first [table]" if prefix else "only a file can set it"
    close = [full for full, last in everywhere.items() if last == name]
    close = close or [prefix + match for match in difflib.get_close_matches(name, known, n=1)]
    return f"did you mean {' or '.join(close)}?" if close else f"use one of {', '.join(known)}"


def _read_value(declared: Key, value: Any, path: str, root: type) -> Any:
    if declared.entries is not None:
        _check_names(value, declared.entries, f"{path}.", {})
        entry = declared._replace(entries=None)
        present = sorted(name for name in value if value[name] is not None and value[name] is not False)
        return {name: _read_value(entry, value[name], f"{path}.{name}", root) for name in present}
    if declared.is_table:
        return read_table(declared.kind, value, f"{path}.", root)
    if hasattr(value, "dtype") and getattr(value, "ndim", None) == 0:  # as from a NumPy range in a sweep
        value = value.item()
    if declared.kind in (bool, str):
        if isinstance(value, declared.kind):
            return value
        wanted = "true or false" if declared.kind is bool else "a string in quotes"
        is_of_type = False
    else:
        is_of_type = type(value) in (int, declared.kind)
        if is_of_type and declared.least <= value <= declared.most:
            return value
        number = "a whole number" if declared.kind is int else "a number"
        wanted = f"{number} from {declared.least} to {declared.most}"
    error = TargetError if is_of_type else WrongTypeError
    raise error(f"{path} must be {wanted}, not {show(value)} ({declared.meaning})")


def write_table(instance: Any) -> Table:
    """The inverse of `read_table`."""
    table: Table = {}
    for name, declared in keys_of(type(instance)).items():
        value = getattr(instance, name)
        write = write_table if declared.is_table else lambda plain: plain
        if declared.entries is not None and value:
            table[name] = {entry: write(item) for entry, item in value.items()}
        elif declared.entries is None and value is not None:
            table[name] = write(value)
    return table


def merge(cls: type, base: Table, changes: Mapping[str, Any]) -> Table:
    """`base` under `changes`. Tables merge key by key; any other value, an inline table too, is replaced."""
    keys, merged = keys_of(cls), dict(base)
    for name, value in changes.items():
        declared, old = keys.get(name), base.get(name)
        if not (declared and declared.is_table and isinstance(value, Mapping) and old):
            merged[name] = value
        elif declared.entries is None:
            merged[name] = merge(declared.kind, old, value)
        else:
            merged[name] = old | {
                entry: merge(declared.kind, old.get(entry, {}), item) if isinstance(item, Mapping) else item
                for entry, item in value.items()
            }
    return merged


def assign(table: Table, path: str, value: Any) -> None:
    """Set a key by its dotted name."""
    *parents, last = str(path).split(".")
    for parent in parents:
        inner = table.get(parent) or {}
        if not isinstance(inner, Mapping):
            raise UnknownKeyError(f"unknown key {path}: {parent} is not a table")
        table[parent] = table = dict(inner)
    table[last] = value


def flatten(table: Table, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under its dotted name."""
    for name, value in table.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def show(value: Any) -> str:
    """A value as TOML spells it."""
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{name} = {show(item)}" for name, item in value.items()) + " }"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)


def toml_lines(cls: type, table: Table, header: str = "") -> Iterator[str]:
    """The table as TOML, with each key's meaning in a comment."""
    keys = keys_of(cls)
    if header:
        yield f"\n[{header}]"
    for name in (name for name in table if not keys[name].is_table):
        yield f"{f'{name} = {show(table[name])}':<28} # {keys[name].meaning}"
    for name in (name for name in table if keys[name].is_table):
        if keys[name].entries is None:
            yield from toml_lines(keys[name].kind, table[name], name)
        else:
            for entry, inner in table[name].items():
                yield from toml_lines(keys[name].kind, inner, f"{name}.{entry}")
