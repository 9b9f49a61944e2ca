"""Checks the errors that a text of IR gives against its `// expected-error {{...}}` comments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from twc.dialects.core.errors import Error

EXPECTATION = re.compile(r"//.*?\bexpected-(?P<kind>error|warning|note|remark)\b(?P<rest>.*)")
_DETAILS = re.compile(
    r"(?P<regex>-re)? \s* (?:@(?P<place>[+-]\d+|below|above|unknown))? \s* \{\{(?P<text>.*)\}\} \s*",
    re.VERBOSE,
)


class Expectation(NamedTuple):
    kind: str
    text: str
    pattern: re.Pattern[str]
    own_line: int
    line: int | None
    """Where the error is expected; None for anywhere."""


def mismatches(source: str, name: str, error: Error | None) -> Iterator[str]:
    """What differs between the comments in the file `name` and the error, if any, that it gave."""
    missing = list(_expectations(source, name))
    if error is not None:
        place = re.search(rf"{re.escape(name)}:(\d+):(\d+:)? ", message := str(error))
        if place:  # a syntax error has a column, and goes on to quote the line
            message = message[: place.start()] + message[place.end() :]
            message = message.partition("\n")[0] if place[2] else message
        for expected in missing:
            is_there = place is None or expected.line in (None, int(place[1]))
            if expected.kind == "error" and is_there and expected.pattern.search(message):
                missing.remove(expected)
                break
        else:
            yield f"{place[0] if place else f'{name}: '}unexpected error: {message}"
    for expected in missing:
        yield f'{name}:{expected.own_line}: expected {expected.kind} "{expected.text}" was not produced'


def _expectations(source: str, name: str) -> Iterator[Expectation]:
    lines = list(enumerate(source.split("\n"), 1))
    code = [number for number, line in lines if line.partition("//")[0].strip()]
    for number, line in lines:
        if (comment := EXPECTATION.search(line)) is None:
            continue
        if (details := _DETAILS.fullmatch(comment["rest"])) is None:
            raise Error(f"{name}:{number}: write this comment as in // expected-error @+1 {{{{message}}}}")
        try:
            pattern = _pattern(details["text"], bool(details["regex"]))
        except re.error as error:
            raise Error(f"{name}:{number}: not a regular expression: {error}") from None
        target = _line_at(details["place"] or "+0", number, code)
        yield Expectation(comment["kind"], details["text"], pattern, number, target)


def _pattern(text: str, has_regexes: bool) -> re.Pattern[str]:
    """In `expected-error-re`, what stands in further double braces is a regular expression."""
    parts = re.split(r"\{\{(.*?)\}\}(?!\})", text) if has_regexes else [text]
    return re.compile("".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts)))


def _line_at(place: str, comment_line: int, code_lines: list[int]) -> int | None:
    match place:
        case "unknown":
            return None
        case "below":
            return min((line for line in code_lines if line > comment_line), default=0)
        case "above":
            return max((line for line in code_lines if line < comment_line), default=0)
    return comment_line + int(place)
