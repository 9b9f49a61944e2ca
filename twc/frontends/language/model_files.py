"""What the readers of GGUF files and of checkpoints both give, and how they open a file."""

import mmap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer

from twc.dialects.core.elements import UINT8, Array
from twc.dialects.core.errors import Error
from twc.dialects.core.input_files import note_input
from twc.frontends.language.architecture import Architecture
from twc.frontends.language.weights import Weight


class Vocabulary(NamedTuple):
    tokenizer: Tokenizer
    """It adds the tokens that a text starts with."""
    stop_tokens: frozenset[int]
    chat_template: str | None
    special: Mapping[str, str]
    """What a template knows as `bos_token` and the like."""


class StoredModel(NamedTuple):
    architecture: Architecture
    read_weights: Callable[[], dict[str, Weight]] | None
    """None for a configuration alone. A head's queries and keys come with the halves of each pair apart."""
    types: Mapping[str, str]
    """In which each tensor is stored, or would be."""
    read_vocabulary: Callable[[], Vocabulary]


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Errors inside the block name the file."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except Error as error:
        raise type(error)(f"{path}: {error}") from None


def mapped(path: Path) -> Array:
    """Pages that are never looked at take no memory."""
    note_input(path, "the model")
    with path.open("rb") as file:
        if not (start := file.read(32)):
            raise Error("the file is empty")
        if start.startswith(b"version https://git-lfs"):
            raise Error("it is only a pointer of Git LFS: run 'git lfs pull'")
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), UINT8)
