"""Scalar Lang, as the compiler itself uses it. `twc.scalar` is the public part."""

# ruff: noqa: F401
from twc.dialects.scalar.lang.accesses import (
    Address,
    Call,
    Check,
    ConstantAddress,
    Dma,
    DmaFill,
    Gather,
    Halt,
    InitialMemory,
    Load,
    LoadWeights,
    MatrixMultiply,
    Memory,
    ParallelRange,
    Prefetch,
    Read,
    Store,
    Write,
)
from twc.dialects.scalar.lang.control import For, If, LoopVariables, Range, While
from twc.dialects.scalar.lang.graph import Node, at
from twc.dialects.scalar.lang.instructions import Lookup
from twc.dialects.scalar.lang.programs import build_function, build_module
from twc.dialects.scalar.lang.tracing import trace
from twc.dialects.scalar.lang.values import (
    Argument,
    Broadcast,
    CheckIndex,
    Constant,
    Iota,
    Reduce,
    Slice,
    Value,
    ValueLike,
    apply,
    as_value,
)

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
