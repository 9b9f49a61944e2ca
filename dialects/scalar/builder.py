"""Scalar Lang, as the compiler itself uses it. `twc.scalar` is the public part."""

# ruff: noqa: F403, F405
from twc.dialects.scalar.lang.accesses import *
from twc.dialects.scalar.lang.control import *
from twc.dialects.scalar.lang.graph import *
from twc.dialects.scalar.lang.instructions import *
from twc.dialects.scalar.lang.programs import *
from twc.dialects.scalar.lang.tracing import *
from twc.dialects.scalar.lang.values import *

# What `twc.scalar` offers.
__all__ = [
    "Address",
    "Argument",
    "Broadcast",
    "CheckIndex",
    "Constant",
    "Dma",
    "DmaFill",
    "For",
    "Gather",
    "Halt",
    "If",
    "InitialMemory",
    "Iota",
    "Load",
    "LoadWeights",
    "Lookup",
    "LoopVariables",
    "MatrixMultiply",
    "Memory",
    "ParallelRange",
    "Prefetch",
    "Range",
    "Read",
    "Reduce",
    "Slice",
    "Store",
    "Value",
    "While",
    "Write",
    "apply",
]
