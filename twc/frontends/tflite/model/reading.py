"""Reads a .tflite file. The schema's classes trust what they read, so every number is checked here."""

import math
import os
import re
import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers import flexbuffers
from flatbuffers.number_types import Int32Flags

from twc.dialects.core.elements import (
    BOOL,
    INT8,
    INT32,
    UINT8,
    Array,
    DType,
    as_dtype,
    is_integer,
    value_range,
)
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Quantization
from twc.dialects.core.limits import check_shape
from twc.frontends.tflite.model.records import Declared, Operator, Subgraph

_T = TypeVar("_T")

_SCHEMA_VERSION = 3
_TABLE_BYTES = 32
"""What reading one table counts for, against the file's size."""

# What the flatbuffers library raises when an offset leads nowhere.
_BAD_OFFSETS = (struct.error, AssertionError, LookupError, OverflowError, TypeError, ValueError)


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


_OPERATORS, _OPTIONS = _names(tflite.BuiltinOperator), _names(tflite.BuiltinOptions)
_TYPES = {number: name.lower() for number, name in _names(tflite.TensorType).items()}
_UNSUPPORTED_TYPES = ("string", "complex64", "complex128", "variant")
_MOST_CUSTOM_OPTION_BYTES = 1024


def read_model(path: str | os.PathLike[str]) -> list[Subgraph]:
    """The model's subgraphs, of which the first is the model itself."""
    try:
        with open(path, "rb") as file:
            start = file.read(8)
            if start[4:] != b"TFL3":
                raise Error(f"{os.fspath(path)} is {'not a TFLite model' if start else 'empty'}")
            data = start + file.read()
    except OSError as error:
        raise Error(f"cannot read {os.fspath(path)}: {error.strerror or error}") from None
    try:
        return _Reader(data).subgraphs()
    except Error as error:
        raise Error(f"{os.fspath(path)} is damaged: {error}") from None
    except _BAD_OFFSETS:
        raise Error(f"{os.fspath(path)} is damaged or truncated: it points outside itself") from None


def _entry(entries: Sequence[_T], index: int, what: str) -> _T:
    if not 0 <= index < len(entries):
        raise Error(f"it refers to {what} {index}, and has {len(entries)}")
    return entries[index]


@cache
def _fields(table: type) -> dict[str, str]:
    """The method that reads each field of a table of options, by the field's name in the schema."""
    return {
        re.sub(r"(?<=.)(?=[A-Z])", "_", name.removesuffix("AsNumpy")).lower(): name
        for name, method in vars(table).items()
        if hasattr(method, "__code__")
        and method.__code__.co_argcount == 1
        and not name.endswith(("Length", "IsNone"))
    }


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.model: Any = tflite.Model.GetRootAs(data)
        # Tables may share their parts, so a small file could otherwise describe an endless model.
        self.allowance = 8 * len(data) + 4096

    def subgraphs(self) -> list[Subgraph]:
        if self.model.Version() != _SCHEMA_VERSION:
            raise Error(f"its schema version is {self.model.Version()}, not {_SCHEMA_VERSION}")
        kinds = [self._kind(code) for code in self._tables(self.model, "OperatorCodes")]
        buffers = self._tables(self.model, "Buffers")
        graphs = [self._subgraph(graph, kinds, buffers) for graph in self._tables(self.model, "Subgraphs")]
        if not graphs:
            raise Error("it has no subgraph")
        return graphs

    def _spend(self, count: int) -> None:
        self.allowance -= count
        if self.allowance < 0:
            raise Error("it lists more than a file of its size can hold")

    def _tables(self, owner: Any, field: str) -> list[Any]:
        count = getattr(owner, f"{field}Length")()
        self._spend(count * _TABLE_BYTES)
        return [getattr(owner, field)(index) for index in range(count)]

    def _numbers(self, vector: Array | int) -> tuple[Any, ...]:
        """The schema's classes give 0 for a vector that is left out."""
        if isinstance(vector, int):
            return ()
        self._spend(len(vector))
        return tuple(vector.tolist())

    def _text(self, text: bytes | None) -> str:
        self._spend(len(text or b""))
        return (text or b"").decode(errors="replace")

    def _kind(self, code: Any) -> tuple[str, bool]:
        # Writers fill the old field of 8 bits, the new one of 32, or both. BuiltinCode() reads only one.
        number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(10, 0, Int32Flags))
        if number == tflite.BuiltinOperator.CUSTOM:
            return self._text(code.CustomCode()), True
        return _OPERATORS.get(number, f"operator {number}"), False

    def _subgraph(self, graph: Any, kinds: Sequence[tuple[str, bool]], buffers: Sequence[Any]) -> Subgraph:
        tensors = [self._tensor(*entry, buffers) for entry in enumerate(self._tables(graph, "Tensors"))]

        def listed(vector: Array | int) -> tuple[Declared, ...]:
            return tuple(_entry(tensors, index, "tensor") for index in self._numbers(vector))

        operators: list[Operator] = []
        for operator in self._tables(graph, "Operators"):
            kind, is_custom = _entry(kinds, operator.OpcodeIndex(), "operator code")
            indices = self._numbers(operator.InputsAsNumpy())
            inputs = tuple(None if index == -1 else _entry(tensors, index, "tensor") for index in indices)
            options = self._custom_options(operator) if is_custom else self._options(operator)
            operators.append(Operator(kind, is_custom, inputs, listed(operator.OutputsAsNumpy()), options))
        return Subgraph(listed(graph.InputsAsNumpy()), listed(graph.OutputsAsNumpy()), tuple(operators))

    def _options(self, operator: Any) -> dict[str, Any]:
        kind = getattr(tflite, _OPTIONS.get(operator.BuiltinOptionsType(), "NONE"), None)
        if kind is None or (place := operator.BuiltinOptions()) is None:
            return {}
        table = kind()
        table.Init(place.Bytes, place.Pos)
        options: dict[str, Any] = {}
        for name, method in _fields(kind).items():
            value = getattr(table, method)()
            if isinstance(value, np.ndarray | bytes):
                options[name] = self._text(value) if isinstance(value, bytes) else self._numbers(value)
            elif not method.endswith("AsNumpy"):
                options[name] = value
        return options

    def _custom_options(self, operator: Any) -> dict[str, Any]:
        """The numbers in a map. Any other bytes belong to an operator that twc does not have."""
        if not 0 < operator.CustomOptionsLength() <= _MOST_CUSTOM_OPTION_BYTES:
            return {}
        self._spend(operator.CustomOptionsLength())
        try:
            fields: Any = flexbuffers.GetRoot(operator.CustomOptionsAsNumpy().tobytes()).AsMap
            entries = ((fields.Keys[i].AsKey, fields.Values[i]) for i in range(min(len(fields), 64)))
            return {key: entry.Value for key, entry in entries if entry.IsNumeric or entry.IsBool}
        except _BAD_OFFSETS:
            return {}

    def _tensor(self, index: int, tensor: Any, buffers: Sequence[Any]) -> Declared:
        name = self._text(tensor.Name()) or f"tensor{index}"
        shape, signature = self._numbers(tensor.ShapeAsNumpy()), self._numbers(tensor.ShapeSignatureAsNumpy())
        open_axes = tuple(axis for axis, size in enumerate(signature[: len(shape)]) if size == -1)
        kind = _TYPES.get(tensor.Type())
        if unsupported := _lacked_for(tensor, kind):
            return Declared(name, shape, open_axes, UINT8, None, None, unsupported)
        if kind == "resource":
            return Declared(name, (), (), INT32, None, None, None, "handle")
        dtype = INT8 if kind == "int4" else as_dtype(kind)
        try:
            check_shape(shape)
            stored = self._bytes(_entry(buffers, tensor.Buffer(), "buffer")) if tensor.Buffer() else None
            values = None if stored is None else self._values(stored, shape, dtype, kind == "int4")
            quantization = self._quantization(tensor.Quantization(), shape, dtype)
        except Error as error:
            raise Error(f"tensor {name[:100]!r}: {error}") from None
        if values is None and kind == "int4":
            unsupported = "int4 tensors that are not constant"
        return Declared(
            name,
            shape,
            open_axes,
            dtype,
            quantization,
            values,
            unsupported,
            "variable" if tensor.IsVariable() else "value",
        )

    def _bytes(self, buffer: Any) -> Array | None:
        if buffer.Offset() > 1:  # a large model keeps its weights after its tables
            return np.frombuffer(self.data, UINT8, buffer.Size(), buffer.Offset())
        return buffer.DataAsNumpy() if buffer.DataLength() else None

    def _values(self, stored: Array, shape: tuple[int, ...], dtype: DType, in_halves: bool) -> Array:
        count = math.prod(shape)
        needed = -(-count // 2) if in_halves else count * dtype.itemsize
        if len(stored) < needed:
            raise Error(f"its shape {list(shape)} takes {needed:,} bytes, and it has {len(stored):,}")
        stored = stored[:needed]
        if in_halves or dtype == BOOL:
            self._spend(needed)
        if in_halves:
            pairs = stored.view(INT8)
            return np.stack([pairs << 4 >> 4, pairs >> 4], -1).reshape(-1)[:count].reshape(shape)
        return (stored != 0 if dtype == BOOL else stored.view(dtype)).reshape(shape)

    def _quantization(self, table: Any, shape: tuple[int, ...], dtype: DType) -> Quantization | None:
        if table is None or not is_integer(dtype):
            return None
        scales, zeros = self._numbers(table.ScaleAsNumpy()), self._numbers(table.ZeroPointAsNumpy())
        if not scales or scales == (0.0,):
            return None
        if not all(0 <= scale < math.inf for scale in scales):
            raise Error("a scale is negative or not finite")
        low, high = value_range(dtype)
        if not all(low <= zero <= high for zero in zeros):
            raise Error(f"a zero point is outside {dtype}")
        if len(scales) == 1:
            return Quantization(scales[0], zeros[0] if zeros else 0)
        # Old converters gave a bias the axis of its weights.
        axis = 0 if len(shape) == 1 else table.QuantizedDimension()
        if not 0 <= axis < len(shape) or len(scales) != shape[axis] or len(zeros) not in (0, 1, len(scales)):
            raise Error(
                f"{len(scales)} scales and {len(zeros)} zero points do not suit axis {axis} of {list(shape)}"
            )
        return Quantization(scales, zeros if len(zeros) > 1 else (zeros or (0,)) * len(scales), axis)


def _lacked_for(tensor: Any, kind: str | None) -> str | None:
    if kind is None or kind in _UNSUPPORTED_TYPES:
        return f"tensors of type {kind or tensor.Type()}"
    if tensor.Sparsity() is not None:
        return "sparse tensors"
    if (quantization := tensor.Quantization()) is not None and quantization.DetailsType():
        return "quantization in blocks or of a custom kind"
    return None
