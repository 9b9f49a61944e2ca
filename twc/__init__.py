"""twc compiles tensor programs to the opcodes of a machine that a short file describes, and runs them."""

import importlib
import time
from typing import TYPE_CHECKING, Any

from twc.dialects.core.errors import Error, ExecutionError, TargetError, UnsupportedError, VerificationError

if TYPE_CHECKING:
    from twc.compiler import ir, lower, parse
    from twc.custom_ops import custom_op, kernel_for
    from twc.dialects.target.description import Target
    from twc.instructions import instruction
    from twc.ir_module import IR
    from twc.opcode_log import log_opcodes
    from twc.plugins import load_plugin
    from twc.profile import Profile
    from twc.program import Program
    from twc.reports.profile_page import write_report
    from twc.reports.trace import write_trace
    from twc.runtime import Runtime
    from twc.sweeps.sweep import sweep
    from twc.twx import load
    from twc.vectors import write_vectors

__version__ = "0.1.0"
_imported_at = time.time_ns()

__all__ = [
    "IR",
    "Error",
    "ExecutionError",
    "Profile",
    "Program",
    "Runtime",
    "Target",
    "TargetError",
    "UnsupportedError",
    "VerificationError",
    "custom_op",
    "instruction",
    "ir",
    "kernel_for",
    "load",
    "load_plugin",
    "log_opcodes",
    "lower",
    "parse",
    "sweep",
    "write_report",
    "write_trace",
    "write_vectors",
]

# Each is imported on first use, so that running a compiled program never loads the compiler.
_MODULE_OF = {
    "IR": "twc.ir_module",
    "Profile": "twc.profile",
    "Program": "twc.program",
    "Runtime": "twc.runtime",
    "Target": "twc.dialects.target.description",
    "custom_op": "twc.custom_ops",
    "instruction": "twc.instructions",
    "ir": "twc.compiler",
    "kernel_for": "twc.custom_ops",
    "load": "twc.twx",
    "load_plugin": "twc.plugins",
    "log_opcodes": "twc.opcode_log",
    "lower": "twc.compiler",
    "parse": "twc.compiler",
    "sweep": "twc.sweeps.sweep",
    "write_report": "twc.reports.profile_page",
    "write_trace": "twc.reports.trace",
    "write_vectors": "twc.vectors",
}
_SUBMODULES = ("onnx", "scalar", "tensor", "tile", "vector")


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"twc.{name}")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'twc' has no attribute '{name}'")
    globals()[name] = value = getattr(importlib.import_module(_MODULE_OF[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES, "__version__"]
