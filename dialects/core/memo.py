"""Caches that neither grow in a long-lived process nor deadlock in a forked one."""

import functools
import gc
from collections.abc import Callable, Generator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_clears: list[Callable[[], None]] = []
_is_compiling = ContextVar("is_compiling", default=False)


class cached_property(functools.cached_property[Result]):
    """Python 3.11's has a lock, which a fork could copy while another thread holds it. This one has none."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


def per_compilation(function: Function) -> Function:
    """Remembers what a function of a program's shapes gave, until a `compilation` ends."""
    cached = functools.lru_cache(maxsize=1 << 14)(function)
    _clears.append(cached.cache_clear)
    return cast(Function, cached)


@contextmanager
def compilation() -> Generator[None]:
    """One inside another is part of that."""
    token = _is_compiling.set(True)
    try:
        yield
    finally:
        _is_compiling.reset(token)
        for clear in () if _is_compiling.get() else _clears:
            clear()


@contextmanager
def collector_paused() -> Generator[None]:
    """IR is a great many small objects that stay alive, which the cyclic collector would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
