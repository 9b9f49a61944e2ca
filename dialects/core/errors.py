"""The errors that users can cause. Anything else that escapes twc is a bug in twc."""

from collections.abc import Iterable

MISFITS = (ArithmeticError, LookupError, MemoryError, TypeError, ValueError)
"""What Python raises when an importer's converter meets lists of the wrong length, zero divisors and the like."""


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about a misspelled word, which names the closest choice if any is close."""
    import difflib  # `import twc` loads this file, and should take no time

    close = difflib.get_close_matches(word, list(choices), n=1)
    return f": did you mean '{close[0]}'?" if close else otherwise


class Error(Exception):
    """Something that the user can put right; the message names the cause and the place."""


class UnsupportedError(Error):
    """Valid input that twc cannot compile."""


class NeedsFloatsError(UnsupportedError):
    """A model that only a target with floats can run."""


class VerificationError(Error):
    """IR that breaks a rule of its dialect."""


class TargetError(Error):
    """An invalid target description, or a machine too small for the program."""


class TooSmallError(TargetError):
    """The target's `key` is too small for the program, and will be so below about `least`."""

    def __init__(self, problem: str, key: str, least: int) -> None:
        super().__init__(problem, key, least)
        self.problem, self.key, self.least = problem, key, least

    def __str__(self) -> str:
        return f"{self.problem}: make it at least {self.least}"


class SpillError(TooSmallError):
    """The tiles leave no room in the scratchpad for spilled registers."""

    spilled_bytes = 0


class ExecutionError(Error):
    """A running program made a bad access, divided by zero or was stopped."""
