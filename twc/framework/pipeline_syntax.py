"""Reads a pipeline's text: xDSL's `pass{option=value},pass`, nested as in `builtin.module(func.func(pass))`."""

import re
from collections.abc import Iterator

from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from twc.dialects.core.errors import Error, did_you_mean

_ANCHORS = ("builtin.module", "func.func", "any")
_OPTIONS = r'\{ (?: "(?:\\.|[^"\\])*" | [^}] )*+ \}?'
_TOKEN = re.compile(rf"(?P<anchor>[\w.-]+) \s* \( | (?P<spec>[^\s,(){{]+ (?:{_OPTIONS})?) | \S", re.VERBOSE)


def read_pipeline(text: str) -> Iterator[tuple[ArgSpec, bool]]:
    """Each pass with its options, and whether it is nested so as to run on each function."""
    anchors: list[str] = []
    needs_comma = False
    for token in _TOKEN.finditer(text):
        if token[0] == ")" and anchors:
            anchors.pop()
        elif token[0] == "," and needs_comma:
            pass
        elif needs_comma or token.lastgroup is None:
            raise Error(
                f"cannot read the pipeline: '{token[0]}' is unexpected\n{text}\n{' ' * token.start()}^"
            )
        elif anchor := token["anchor"]:
            _check_nesting(anchor, anchors)
            anchors.append(anchor)
        else:
            yield _read_spec(token["spec"]), len(anchors) > 1 or "func.func" in anchors
        needs_comma = token[0] == ")" or token.lastgroup == "spec"
    if anchors:
        raise Error(f"cannot read the pipeline: {anchors[-1]}( lacks its ')'")


def _check_nesting(anchor: str, around: list[str]) -> None:
    if anchor not in _ANCHORS:
        hint = did_you_mean(anchor, _ANCHORS)
        raise Error(f"passes run on builtin.module or func.func, not on '{anchor}'{hint}")
    if around and (anchor == "builtin.module" or len(around) > 1 or "func.func" in around):
        raise Error(f"there is no {anchor} inside {around[-1]}: nest as in builtin.module(func.func(cse))")


def _read_spec(text: str) -> ArgSpec:
    try:
        (spec,) = parse_pipeline(text)
    except ArgSpecParseError as error:
        detail = "\n".join(str(error).splitlines()[2:])
        hint = 'a path needs quotes, as in target="my.toml"'
        raise Error(f"cannot read the pipeline ({hint}):\n{detail}") from None
    return spec.normalize_parameter_names()
