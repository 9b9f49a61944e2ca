"""ONNX models: `operator` defines an operator of your own, and `backend` is ONNX's standard interface."""

import importlib
from typing import Any

from twc.frontends.onnx.conversion.registry import Float, Floats, Int, Ints
from twc.frontends.onnx.custom import operator

__all__ = ["Float", "Floats", "Int", "Ints", "operator"]


def __getattr__(name: str) -> Any:
    if name != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("twc.onnx.backend")
