"""Where the large constants of IR text are kept. A constant's key is a digest of its bytes."""

import base64
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.elements import BFLOAT16, UINT8, UINT16, Array
from twc.dialects.core.errors import Error
from twc.dialects.core.literals import LiteralAttr
from twc.dialects.core.memo import cached_property
from twc.dialects.core.values import Values
from twc.support.file_formats import Format
from twc.support.files import write_atomically
from twc.support.model_kinds import constants_path, note_constants

_INLINE = re.compile(r"^// constant ([0-9a-f]+) ([A-Za-z0-9+/=]+)$", re.MULTILINE)

_MOST_KEPT_BYTES = 16 << 20
_recently_printed: dict[str, Values] = {}


def stored_constants(module: ModuleOp) -> dict[str, Values]:
    """The constants that the module's text only names, by key."""
    attributes = (a for op in module.walk() for a in (*op.properties.values(), *op.attributes.values()))
    literals = tuple(attribute.data for attribute in attributes if isinstance(attribute, LiteralAttr))
    return {values.key: values for values in _values_in(literals) if values.is_stored}


def keep_printed(module: ModuleOp) -> None:
    """Hold on to the constants printed last, so that their text parses even after the module is gone."""
    kept, room = {}, _MOST_KEPT_BYTES
    for key, values in [*stored_constants(module).items(), *_recently_printed.items()]:
        if key not in kept and values.array.nbytes <= room:
            kept[key] = values
            room -= values.array.nbytes
    _recently_printed.clear()
    _recently_printed.update(kept)


def _values_in(literals: tuple[Any, ...]) -> Iterator[Values]:
    for literal in literals:
        if isinstance(literal, Values):
            yield literal
        elif isinstance(literal, tuple):
            yield from _values_in(literal)


def write_constants(path: str | os.PathLike[str], constants: Mapping[str, Values]) -> None:
    arrays = {key: np.ascontiguousarray(values.array) for key, values in constants.items()}
    arrays = {key: array.view(UINT16) if array.dtype == BFLOAT16 else array for key, array in arrays.items()}
    with write_atomically(constants_path(path), Format.CONSTANTS) as file:
        file.write(safetensors.numpy.save(arrays))


def constants_for_stdout(module: ModuleOp) -> str:
    """Comments that carry the constants, since text that goes down a pipe has no file beside it."""
    return "" if sys.stdout.isatty() else as_comments(stored_constants(module))


def as_comments(constants: Mapping[str, Values]) -> str:
    return "".join(
        f"// constant {key} {base64.b64encode(v.bytes.data).decode()}\n" for key, v in constants.items()
    )


class ConstantFiles:
    """Finds a constant in the text's comments, in the file beside it, or in another in its folder."""

    def __init__(self, text: str, path: str | None) -> None:
        self._text, self._path = text, path
        self._found: dict[str, Array | None] = {}

    def find(self, key: str) -> Array | None:
        if key not in self._found:
            self._found[key] = self._read(key)
        return self._found[key]

    def _read(self, key: str) -> Array | None:
        if key in self._inline:
            return np.frombuffer(base64.b64decode(self._inline[key]), UINT8)
        for path, file, keys in self._files:
            if key in keys:
                array = file.get_tensor(key)
                # The cache's key covers only the IR's own file, so any other must hold just what the key says.
                if path == constants_path(self._path or "") or Values(array).key == key:
                    note_constants(path)
                    return array
        return _recently_printed[key].array if key in _recently_printed else None

    @cached_property
    def _inline(self) -> dict[str, str]:
        return dict(_INLINE.findall(self._text))

    @cached_property
    def _files(self) -> list[tuple[Path, Any, set[str]]]:
        """The others serve IR that was copied or renamed for editing."""
        if self._path is None:
            return []
        own, files = constants_path(self._path), []
        for path in sorted(own.parent.glob("*.safetensors"), key=lambda path: path != own):
            try:
                file = safetensors.safe_open(path, "numpy")
                files.append((path, file, set(file.keys())))
            except (safetensors.SafetensorError, OSError) as error:
                if path == own:
                    raise Error(f"cannot read the constants in {path}: {error}") from None
        return files
