"""Keeps a caller's floating-point mode, such as flushing subnormals to zero, out of what NumPy computes."""

import ctypes
import sys
from collections.abc import Generator
from contextlib import contextmanager

_libc = ctypes.CDLL(None)
_FE_DFL_ENV = _libc["_FE_DFL_ENV"] if sys.platform == "darwin" else ctypes.c_void_p(-1)


@contextmanager
def standard_floats() -> Generator[None]:
    """This thread rounds to nearest and keeps subnormals meanwhile."""
    saved = (ctypes.c_int64 * 16)()
    _libc.fegetenv(saved)
    _libc.fesetenv(_FE_DFL_ENV)
    try:
        yield
    finally:
        _libc.fesetenv(saved)
