"""Parsing a model's file without its weights, which protobuf would copy twice before NumPy saw them.

Each large initializer is left where it lies, and described as external data in the model's own file.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto

from twc.frontends.onnx.model.size import check_node_count

SMALLEST_LEFT_OUT = 1 << 16
OWN_FILE = "."
"""The location of data that is in the model's own file."""

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class ByteRange(NamedTuple):
    start: int
    end: int


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    if len(data := file.read(end - start)) < end - start:  # the file has shrunk
        raise DecodeError
    return data


def _varint(file: BinaryIO, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    file.seek(position)
    number = 0
    for count, byte in enumerate(file.read(10)):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, position + count + 1
    raise DecodeError


def _large_fields(message: Message, file: BinaryIO, span: ByteRange, number: int) -> Iterator[ByteRange]:
    """Yield the contents of each large field of this number, and merge all else into the message, in order."""
    merged, position, nodes = span.start, span.start, 0
    node_field = GraphProto.NODE_FIELD_NUMBER if isinstance(message, GraphProto) else None
    while position < span.end:
        start = position
        key, position = _varint(file, position)
        if (kind := key & 7) in _FIXED_SIZES:
            position += _FIXED_SIZES[kind]
            continue
        size, position = _varint(file, position)
        if kind == _VARINT:
            continue
        if kind != _DELIMITED or position + size > span.end:
            raise DecodeError
        position += size
        if key >> 3 == node_field:
            check_node_count(nodes := nodes + 1)
        elif key >> 3 == number and size >= SMALLEST_LEFT_OUT:
            message.MergeFromString(_read(file, merged, start))
            merged = position
            yield ByteRange(position - size, position)
    message.MergeFromString(_read(file, merged, span.end))


def parse_without_weights(file: BinaryIO) -> ModelProto:
    model = ModelProto()
    for graph in _large_fields(
        model, file, ByteRange(0, file.seek(0, os.SEEK_END)), ModelProto.GRAPH_FIELD_NUMBER
    ):
        for stored in _large_fields(model.graph, file, graph, GraphProto.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            for start, end in list(_large_fields(tensor, file, stored, TensorProto.RAW_DATA_FIELD_NUMBER)):
                tensor.data_location = TensorProto.EXTERNAL
                for key, value in {"location": OWN_FILE, "offset": start, "length": end - start}.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model
