"""Caches that neither grow in a long-lived process nor deadlock in a forked one."""

import functools
import gc
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar, cast, dataclass_transform

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

_clears: list[Callable[[], None]] = []
_is_compiling = ContextVar("is_compiling", default=False)
_is_sweeping = ContextVar("is_sweeping", default=False)


class cached_property(functools.cached_property[Result]):
    """Python 3.11's has a lock, which a fork could copy while another thread holds it. This one takes none."""

    if not TYPE_CHECKING:

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            instance.__dict__[self.attrname] = value = self.func(instance)
            return value


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(cls: type[Result]) -> type[Result]:
    """A dataclass that is frozen only to the type checker, and so takes a third of the time to make."""
    return dataclass(unsafe_hash=True)(cls)


def hashed_once(cls: type[Result]) -> type[Result]:
    """For a deep value that is often a key. Its hash stays out of pickles, as it differs between processes."""
    compute = cls.__hash__

    def hash_of(self: Any) -> int:
        if (known := self._hash) is None:
            known = self.__dict__["_hash"] = compute(self)
        return known

    def state_of(self: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_hash", "_digest")}

    for name, member in (("_hash", None), ("__hash__", hash_of), ("__getstate__", state_of)):
        setattr(cls, name, member)
    return cls


def per_compilation(function: Function) -> Function:
    """Remembers what a function of a program's shapes gave, until a `compilation` ends."""
    cached = functools.lru_cache(maxsize=1 << 14)(function)
    _clears.append(cached.cache_clear)
    return cast(Function, cached)


def per_sweep(function: Function) -> Function:
    """As `per_compilation`, for small results that a sweep's worker also keeps for the next machine."""
    cached = functools.lru_cache(maxsize=1 << 16)(function)
    _clears.append(lambda: None if _is_sweeping.get() else cached.cache_clear())
    return cast(Function, cached)


def start_sweeping() -> None:
    """For a process that ends with its sweep."""
    _is_sweeping.set(True)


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


def treat_all_as_old() -> None:
    """After imports, whose objects never die. Only a full collection then scans what is alive now."""
    if not gc.get_freeze_count():  # what the program has frozen stays so
        gc.freeze()
        gc.unfreeze()


def collect_if_due() -> None:
    """After a pause. Left to itself, the collector would scan what survives once for each generation."""
    first, second, _ = gc.get_threshold()
    if gc.get_count()[0] > first * second > 0:
        gc.collect(1)


@contextmanager
def collector_paused() -> Generator[None]:
    """IR is a great many small objects that stay alive, which the cyclic collector would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            collect_if_due()
            gc.enable()
