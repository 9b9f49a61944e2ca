"""Tile Lang, the one builder of tile IR. Users' kernels and the compiler's schedulers are both written in it."""

# ruff: noqa: F401
# pyright: reportUnusedImport=false

from twc.dialects.tile.lang.control import branch, loop, points, tiles, when
from twc.dialects.tile.lang.emitter import at, target
from twc.dialects.tile.lang.index import Condition, Index, Int, equal, evaluated, maximum, minimum, select
from twc.dialects.tile.lang.operations import (
    accumulator,
    alloc,
    constant,
    copy,
    fill,
    load,
    map,
    matmul,
    pack,
    reduce,
    scatter,
    stage,
)
from twc.dialects.tile.lang.scalar_code import Elements, scalar
from twc.dialects.tile.lang.schedules import Schedule, schedule
from twc.dialects.tile.lang.views import Span, View

# What `twc.tile` offers.
__all__ = [
    "Elements",
    "Index",
    "Schedule",
    "Span",
    "View",
    "accumulator",
    "alloc",
    "branch",
    "constant",
    "copy",
    "equal",
    "evaluated",
    "fill",
    "load",
    "loop",
    "map",
    "matmul",
    "maximum",
    "minimum",
    "pack",
    "points",
    "reduce",
    "scalar",
    "scatter",
    "schedule",
    "select",
    "stage",
    "target",
    "tiles",
    "when",
]
