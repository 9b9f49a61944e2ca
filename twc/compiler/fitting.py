"""What to do when a machine turns out too small: leave more room for spills, or find a size that does.

A pass can only estimate. It stops at the first kernel that does not fit, and tiles grow with the scratchpad.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from twc.dialects.core.errors import SpillError, TargetError, TooSmallError
from twc.dialects.target.description import Target
from twc.dialects.target.keys import flatten

_Result = TypeVar("_Result")
Attempt = Callable[[Target, int], _Result]
"""Compiles for a target, with that many more bytes of its scratchpad kept free of tiles."""

_MOST_RETILINGS = 4
_MOST_SIZES = 16


def _value(target: Target, key: str) -> Any:
    return dict(flatten(target.to_dict()))[key]


def _with_room_for_spills(attempt: Attempt[_Result], target: Target, error: TooSmallError) -> _Result:
    kept_free = 0
    for _ in range(_MOST_RETILINGS):
        if not isinstance(error, SpillError):
            break
        kept_free = max(2 * kept_free, error.spilled_bytes)
        try:
            return attempt(target, kept_free)
        except SpillError as again:
            error = again
        except TargetError:  # too little is left for the tiles
            break
    raise error


def _sizes_that_do(attempt: Attempt[Any], target: Target, error: TooSmallError) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tried in range(_MOST_SIZES):
        old = _value(target, error.key)
        sizes[error.key] = max(error.least, old + old * tried // 8)
        try:
            target = target.replace(sizes)
            try:
                attempt(target, 0)
            except TooSmallError as first:
                _with_room_for_spills(attempt, target, first)
            return sizes
        except TooSmallError as again:
            error = again
        except TargetError:
            break
    return {}


def fit(attempt: Attempt[_Result], target: Target, error: TooSmallError) -> _Result:
    """Go on after `attempt(target, 0)` has failed. Any size that the refusal advises has been tried."""
    try:
        return _with_room_for_spills(attempt, target, error)
    except TooSmallError:
        sizes = _sizes_that_do(attempt, target, error)
    advice = ", and ".join(
        f"{'it' if key == error.key else key} at least {size}" for key, size in sizes.items()
    )
    raise TargetError(f"{error.problem}: make {advice}" if sizes else error.problem) from None
