"""The scalar dialect: SSA on scalars and SIMD values, with memory as a value and structured control flow.

Block order is execution order. Exactly one version of memory is current at any point, so a back end can
ignore values of type `!scalar.memory`. Addresses, offsets, strides and sizes are in bytes.

A load names the version of memory that it reads, so it has no effect of its own, and `cse` may merge it. An op
whose result is unused may be removed even if it could trap, as in Scalar Lang, where it would not run.
"""

# ruff: noqa: F403, F405
from typing import Any

from twc.dialects.scalar.ops.accesses import *
from twc.dialects.scalar.ops.control import *
from twc.dialects.scalar.ops.instruction import *
from twc.dialects.scalar.ops.memory import *
from twc.dialects.scalar.ops.values import *

# The elementwise ops by the names of their classes: `AddOp`, `ShiftLeftOp` and so on.
globals().update({kind.__name__: kind for kind in ELEMENTWISE.values()})


def __getattr__(name: str) -> Any:
    """Tells type checkers that the module has names that they cannot see."""
    raise AttributeError(f"the scalar dialect has no {name}")
