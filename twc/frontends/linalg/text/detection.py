"""Finds the ops of a text without parsing it, which could not get past an op of unknown syntax."""

import re
from collections.abc import Container, Iterator

from twc.frontends.linalg.text.scanner import STRING

_OP = re.compile(
    r'\n[ \t]*(?:%[^=\n"]{1,2000}=[ \t]*)?"?([A-Za-z_]\w*\.[\w.]+)(?![\w.]|"?[ \t]*[=:,}]|"[^(])"?'
    r'|[{:][ \t]*%[^=\n"]{1,200}=[ \t]*"?([A-Za-z_]\w*\.[\w.]+)"?'
    rf"|//[^\n]*|{STRING.pattern}"  # these are matched only to be passed over
)
_UPSTREAM_DIALECTS = re.findall(
    r"\w+",
    "affine arith bufferization cf complex linalg math memref ml_program scf stablehlo tm_tensor torch tosa",
)
_UPSTREAM_TENSOR_OPS = re.findall(
    r"\w+",
    "cast collapse_shape dim empty expand_shape extract_slice from_elements generate insert insert_slice splat",
)
_IN_BOTH = ("bitcast", "concat", "extract", "pad", "reshape", "yield")
_SPELLED_AS_UPSTREAM = re.compile(
    r'tensor\.(?:concat dim|(?:bitcast|extract|pad|reshape) %|concat".*<\{dim\b)'
)


def op_names(text: str) -> Iterator[tuple[str, int]]:
    """With the line of each. The resources at the end hold none."""
    text, line, counted = "\n" + text[: text.find("{-#") % (len(text) + 1)], 0, 0
    for match in _OP.finditer(text):
        if name := match[1] or match[2]:
            line += text.count("\n", counted, counted := match.end())
            yield name, line


def is_upstream(text: str, users_dialects: Container[str]) -> bool:
    """The first op that only one of the two has decides whether this is upstream MLIR or twc's own IR."""
    for name, _ in op_names(text):
        dialect, _, op = name.partition(".")
        if dialect in _UPSTREAM_DIALECTS and dialect not in users_dialects:
            return True
        if dialect not in ("builtin", "func") and not (dialect == "tensor" and op in _IN_BOTH):
            return dialect == "tensor" and op in _UPSTREAM_TENSOR_OPS
    return _SPELLED_AS_UPSTREAM.search(text) is not None
