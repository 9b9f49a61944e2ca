"""Decisions that rest on estimates, kept on record so that the driver can time other answers.

A pass calls `decide` with the option that it prefers. It gets that back, unless the driver is trying another.
"""

from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Option(NamedTuple):
    value: Any
    cycles: float = 0
    """The estimate for the part of the program that the decision is about."""
    fewest: float = 0
    """A time that it cannot beat."""
    kind: Hashable = None
    traits: tuple[float, ...] = ()
    """The estimates of options of one kind are wrong in the same way, the more so the closer these are."""


@dataclass
class Decision:
    preferred: Option
    rivals: Callable[[float], Sequence[Option]]
    """Finds the options with their estimates, the preferred one too. It may omit those above a limit."""
    calls: list[str] = field(default_factory=list)
    """For a schedule, its function's name once for each call. A decision without any changes what the kernels are."""


@dataclass
class Choices:
    """Those of one compilation, by a key that is equal in every compilation of the program."""

    answers: Mapping[Hashable, Option] = field(default_factory=dict)
    decisions: dict[Hashable, Decision] = field(default_factory=dict)

    @contextmanager
    def in_force(self) -> Generator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


_CURRENT = ContextVar[Choices | None]("choices", default=None)


def decide(
    key: Hashable, preferred: Option, rivals: Callable[[float], Sequence[Option]], calls: Sequence[str] = ()
) -> Any:
    """The value of the option to take. `calls` is as in `Decision`."""
    if (choices := _CURRENT.get()) is None:
        return preferred.value
    decision = choices.decisions.setdefault(key, Decision(preferred, rivals))
    decision.calls += calls
    return choices.answers.get(key, preferred).value
