"""Calls the functions that users give to the builders, such as the body of a loop."""

from collections.abc import Callable
from typing import Any

from twc.dialects.core.locations import refusal


def call_back(what: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """`function(*arguments, **options)`, refused if it cannot be called so. What it raises itself passes through."""
    try:
        return function(*arguments, **options)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        count = f"{len(arguments)} argument{'s' * (len(arguments) != 1)}"
        count += f" and {', '.join(options)}" if options else ""
        raise refusal(f"{what} must be a function of {count}: {error}") from None
