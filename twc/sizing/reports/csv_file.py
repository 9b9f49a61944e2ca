"""Flat records as CSV."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from typing import Any

from twc.dialects.target.keys import show
from twc.support.file_formats import Format
from twc.support.files import write_text


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless a quote comes first."""
    if isinstance(value, Mapping):  # a table of a target, which a sweep varied
        return show(value)
    is_risky = isinstance(value, str) and (
        value.lstrip().startswith(("=", "+", "-", "@")) or value[:1] in ("\t", "\r")
    )
    return f"'{value}" if is_risky else value


def write_csv(path: str | os.PathLike[str], records: Sequence[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    fields = list(dict.fromkeys(field for record in records for field in record))
    rows = [fields, *([record.get(field) for field in fields] for record in records)]
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    write_text(path, text.getvalue(), Format.CSV)
