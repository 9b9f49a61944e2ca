"""Spelling things in C, so that whatever a user has named a model or a tensor stays a name."""

import re
from collections.abc import Iterable
from pathlib import Path
from string import Template
from typing import Any

from twc.export.statuses import Status

_TEMPLATES = Path(__file__).with_name("templates")


def identifier(text: str) -> str:
    """Letters, digits and single underscores. A letter beyond ASCII becomes its code point."""
    spelled = "".join(each if each.isascii() else f"u{ord(each):04x}" for each in text)
    return re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")


def prefix(name: str) -> str:
    """Every symbol has something after it, so a keyword will do. The driver's own start with twc."""
    spelled = identifier(name)
    is_free = spelled[:1].isalpha() and spelled.lower().partition("_")[0] != "twc"
    return spelled if is_free else f"model_{spelled}".rstrip("_")


def distinct_macros(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for index, name in enumerate(names):
        macro = identifier(name).upper() or str(index)
        while macro in found:
            macro += f"_{index}"
        found[macro] = None
    return list(found)


def string(text: str) -> str:
    """In UTF-8. A question mark is escaped because it could start a trigraph."""
    data = text.encode("utf-8", "backslashreplace")
    escaped = re.sub(rb'[^ -~]|["\\?*]', lambda match: b"\\%03o" % match[0][0], data)
    return f'"{escaped.decode()}"'


def braced(items: Iterable[object]) -> str:
    """C has no empty array."""
    return f"{{{', '.join(map(str, items)) or 0}}}"


def from_template(file: str, name: str, **values: object) -> str:
    template = Template((_TEMPLATES / file).read_text(encoding="utf-8"))
    return template.substitute(values, model=name, MODEL=name.upper())


class Statements:
    """The `Language` of sizes in C."""

    def __init__(self) -> None:
        self._lines: list[str] = []

    def __str__(self) -> str:
        return "".join(f"    {line}\n" for line in self._lines)

    def apply(self, operator: str, a: Any, b: Any) -> str:
        function = {"//": "twc_floor_divide", "min": "twc_least", "max": "twc_greatest"}.get(operator)
        return f"{function}({a}, {b})" if function else f"({a} {operator} {b})"

    def load(self, array: str, index: int) -> str:
        return f"{array}[{index}]"

    def store(self, array: str, index: int, value: Any) -> None:
        self._lines.append(f"{array}[{index}] = {value};")

    def fail_if(self, condition: Any, status: Status) -> None:
        self._lines.append(f"if {condition} return TWC_{status.name};")
