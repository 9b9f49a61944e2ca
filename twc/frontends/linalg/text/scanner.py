"""The words of MLIR's text, with errors that give the line."""

import re
from collections.abc import Callable
from typing import NoReturn, TypeVar

from twc.dialects.core.errors import Error

_T = TypeVar("_T")

_SPACE = re.compile(r"(?:\s+|//[^\n]*)*")
STRING = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"')
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_BRACKET = re.compile(rf"{STRING.pattern}|//[^\n]*|->|[<>]=|[\[\](){{}}<>]")
WORD = re.compile(r"[A-Za-z_][\w$.]*")


class Scanner:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self._counted, self._line = 0, 1
        self._advance(0)

    def _advance(self, position: int) -> None:
        space = _SPACE.match(self.text, position)
        self.position = space.end() if space else position

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def fail(self, expected: str) -> NoReturn:
        found = self.text[self.position : self.position + 30].partition("\n")[0]
        self.refuse(f"expected {expected}, not {repr(found) if found else 'the end of the text'}")

    def refuse(self, message: str) -> NoReturn:
        raise Error(f"{self.name}:{self.line}: {message}")

    def sees(self, text: str) -> bool:
        return self.text.startswith(text, self.position)

    def take(self, text: str) -> bool:
        """Punctuation, or a whole word."""
        word = WORD.match(self.text, self.position) if text[0].isalpha() else None
        if found := (word[0] == text if word else self.sees(text)):
            self._advance(self.position + len(text))
        return found

    def expect(self, text: str) -> None:
        if not self.take(text):
            self.fail(repr(text))

    def match(self, pattern: re.Pattern[str]) -> str | None:
        if (found := pattern.match(self.text, self.position)) is None:
            return None
        self._advance(found.end())
        return found[0]

    def need(self, pattern: re.Pattern[str], what: str) -> str:
        return self.match(pattern) or self.fail(what)

    def string(self) -> str:
        def unescaped(escape: re.Match[bytes]) -> bytes:
            code = escape[1]
            return (
                bytes.fromhex(code.decode()) if len(code) > 1 else {b"n": b"\n", b"t": b"\t"}.get(code, code)
            )

        text = self.need(STRING, "a string")[1:-1]
        return _ESCAPE.sub(unescaped, text.encode()).decode(errors="replace") if "\\" in text else text

    def word_or_string(self) -> str:
        return self.string() if self.sees('"') else self.need(WORD, "a name")

    def separated(self, item: Callable[[], _T]) -> list[_T]:
        items = [item()]
        while self.take(","):
            items.append(item())
        return items

    def listed(self, brackets: str, item: Callable[[], _T]) -> list[_T]:
        self.expect(brackets[0])
        items = [] if self.sees(brackets[1]) else self.separated(item)
        self.expect(brackets[1])
        return items

    def bracketed(self) -> str:
        """Passes from an opening bracket to its partner, and gives what is between them, without comments."""
        start, depth, pieces = self.position + 1, 0, list[str]()
        for bracket in _BRACKET.finditer(self.text, self.position):
            depth += (bracket[0] in ("(", "[", "{", "<")) - (bracket[0] in (")", "]", "}", ">"))
            if bracket[0].startswith("//"):
                pieces.append(self.text[start : bracket.start()])
                start = bracket.end()
            elif not depth:
                self._advance(bracket.end())
                return "".join([*pieces, self.text[start : bracket.start()]])
        self.refuse("a bracket is never closed")
