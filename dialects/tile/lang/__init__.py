"""Tile Lang, the one builder of tile IR. Users' kernels and the compiler's schedulers are both written in it."""

# ruff: noqa: F403, F405
from twc.dialects.tile.lang.control import *
from twc.dialects.tile.lang.emitter import *
from twc.dialects.tile.lang.index import *
from twc.dialects.tile.lang.operations import *
from twc.dialects.tile.lang.scalar_code import *
from twc.dialects.tile.lang.schedules import *
from twc.dialects.tile.lang.views import *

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
