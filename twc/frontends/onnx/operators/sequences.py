"""Sequences and optional values, whose lengths and presence are known when compiling."""

import itertools
from typing import Any

from twc.dialects.core.elements import FLOAT32, INT64
from twc.dialects.core.errors import Error
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, as_axis
from twc.frontends.onnx.conversion.graph import Subgraph
from twc.frontends.onnx.conversion.registry import Int, operator, operators
from twc.frontends.onnx.conversion.static import known_int, known_ints
from twc.frontends.onnx.conversion.values import EmptyOptional, TensorSequence, Value, as_tensors
from twc.frontends.onnx.model.loading import element_type

operators(
    {
        "OptionalHasElement": lambda x=None: twct.constant(not isinstance(x, EmptyOptional | None)),
        "SequenceEmpty": lambda *, dtype=0: TensorSequence(element_type(dtype) if dtype else FLOAT32),
        "SequenceLength": lambda sequence: twct.constant(sequence.length, INT64),
    }
)


@operator("Optional")
def optional(x: Value | None = None, **type: Any) -> Value:
    return EmptyOptional() if x is None else x


@operator("OptionalGetElement")
def optional_get_element(x: Value) -> Value:
    if isinstance(x, EmptyOptional):
        raise Error("its input is empty")
    return x


@operator("SequenceConstruct")
def sequence_construct(*tensors: Tensor) -> TensorSequence:
    return TensorSequence(tensors[0].dtype if tensors else FLOAT32).extended(*(x[None] for x in tensors))


def _from_start(sequence: TensorSequence, position: int, may_be_end: bool = False) -> int:
    if not -sequence.length <= position < sequence.length + may_be_end:
        raise Error(f"position {position} is outside a sequence of length {sequence.length}")
    return position + sequence.length if position < 0 else position


def _spliced(sequence: TensorSequence, start: int, stop: int, *stacks: Tensor) -> TensorSequence:
    return sequence.between(0, start).extended(*stacks, *sequence.between(stop, sequence.length).stacks)


@operator("SequenceAt")
def sequence_at(sequence: TensorSequence, position: Tensor) -> Tensor:
    if not position.is_constant and sequence.length and (stack := sequence.as_one_stack()) is not None:
        return stack[position.reshape(())]
    return sequence.at(_from_start(sequence, known_int(position, "position")))


@operator("SequenceInsert")
def sequence_insert(sequence: TensorSequence, x: Tensor, position: Int | None = None) -> TensorSequence:
    if position is None:
        return sequence.extended(x[None])
    place = _from_start(sequence, position, may_be_end=True)
    return _spliced(sequence, place, place, x[None])


@operator("SequenceErase")
def sequence_erase(sequence: TensorSequence, position: Int = -1) -> TensorSequence:
    place = _from_start(sequence, position)
    return _spliced(sequence, place, place + 1)


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> TensorSequence:
    axis = as_axis(x, axis)
    size, empty = x.shape[axis], TensorSequence(x.dtype)
    if split is not None and split.ndim:
        sizes = known_ints(split, "split")
        if sum(sizes) != size or min(sizes, default=0) < 0:
            raise Error(f"cannot split axis {axis} of {x.shape} into the sizes {sizes}")
        parts = twct.split(x, list(itertools.accumulate(sizes[:-1])), axis) if sizes else []
        return empty.extended(*(part[None] for part in parts))
    each = 1 if split is None else known_int(split, "split")
    if each < 1:
        raise Error(f"'split' must be positive, not {each}")
    # ONNX lets keepdims count only without a split, but PyTorch writes unbind with a split of 1.
    if each == 1 and not keepdims:
        return empty.extended(twct.moveaxis(x, axis, 0))
    whole, rest = twct.split(x, [size - size % each], axis)
    chunks = whole.reshape(*x.shape[:axis], size // each, min(each, size), *x.shape[axis + 1 :])
    return empty.extended(twct.moveaxis(chunks, axis, 0), *([rest[None]] if size % each else []))


@operator("ConcatFromSequence")
def concat_from_sequence(sequence: TensorSequence, *, axis: int, new_axis: int) -> Tensor:
    if not sequence.length:
        raise Error("cannot join an empty sequence")
    first = sequence.stacks[0]
    axis = as_axis(first if new_axis else first[0], axis)
    parts = [twct.moveaxis(stack, 0, axis) for stack in sequence.stacks]
    if not new_axis:
        parts = [
            x.reshape(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]) for x in parts
        ]
    return twct.concatenate(parts, axis)


@operator("SequenceMap")
def sequence_map(first: TensorSequence, *others: Value, body: Subgraph) -> list[TensorSequence]:
    columns = [x.tensors() if isinstance(x, TensorSequence) else [x] * first.length for x in (first, *others)]
    if len(lengths := set(map(len, columns))) > 1:
        raise Error(f"its sequences differ in length: {sorted(lengths)}")
    rows = [as_tensors(body(*row), "an output of its body") for row in zip(*columns, strict=True)]
    if not rows:
        return [TensorSequence(element_type(y.type.tensor_type.elem_type)) for y in body.graph.output]
    return [sequence_construct(*column) for column in zip(*rows, strict=True)]
