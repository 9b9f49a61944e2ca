"""ONNX models: `importer` turns one into tensor IR, and `backend` is ONNX's standard interface to twc."""

from twc.onnx.registry import Float, Floats, Int, Ints, operator

__all__ = ["Float", "Floats", "Int", "Ints", "operator"]
