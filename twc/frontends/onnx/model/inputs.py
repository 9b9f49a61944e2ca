"""A model's inputs, with the shapes that it leaves open filled in by the user."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from onnx import GraphProto, ValueInfoProto

from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.interface import TensorSpec
from twc.dialects.core.sizes import Size, parse_size
from twc.frontends.onnx.model.loading import element_type
from twc.support.arguments import Shapes, UnknownShapeError, as_sizes

Dimension: TypeAlias = int | str | None
"""A size, a symbolic name, or nothing."""


def run_time_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Old models list their weights among the inputs. Those are constants."""
    stored = {tensor.name for tensor in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in stored]


def declared_type(value: ValueInfoProto) -> DType:
    kind = value.type.WhichOneof("value")
    try:
        if kind not in ("tensor_type", None):
            raise UnsupportedError(f"{kind.removesuffix('_type').replace('_', ' ')}s are not supported")
        return element_type(value.type.tensor_type.elem_type)
    except Error as error:
        raise type(error)(f"input {value.name!r}: {error}") from None


def declared_shape(value: ValueInfoProto) -> list[Dimension] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else _symbol(dim.dim_param)
        for dim in value.type.tensor_type.shape.dim
    ]


def _symbol(name: str) -> str | None:
    return None if name in ("", "?") else str(name)


def _named_sizes(shapes: Shapes, symbols: Sequence[str], inputs: Collection[str]) -> dict[str, int]:
    """The sizes that are given by a dimension's name. Formulas come last, since they use the others."""
    sizes: dict[str, int] = {}
    for name, given in sorted(shapes.items(), key=lambda entry: isinstance(entry[1], str)):
        if name in symbols and len(shape := as_sizes(name, given, [name], sizes)) == 1:
            sizes[name] = shape[0]
        elif name in symbols and name not in inputs:
            raise Error(f"the dimension {name!r} takes one size, not {given!r}")
        elif name not in inputs:
            raise UnknownShapeError(name, [*symbols, *inputs])
    return sizes


def _given_shape(
    name: str, given: Any, dims: list[Dimension] | None, named: Mapping[str, int], sizes: Mapping[str, int]
) -> tuple[int, ...]:
    """The shape that is given for an input. `sizes` also has those that other inputs' shapes have set."""
    own = [d if isinstance(d, str) else None for d in dims or ()]
    shape = as_sizes(name, given, own, sizes)
    if dims is None:
        return shape
    fixed = [named.get(d) if isinstance(d, str) else d for d in dims]
    if len(dims) != len(shape) or not all(
        f is None or _suits(s, f) for f, s in zip(fixed, shape, strict=True)
    ):
        shown = ", ".join(f"{d}={named[str(d)]}" if d in named else str(d).replace("None", "?") for d in dims)
        raise Error(f"input {name!r} has the shape [{shown}], which {list(shape)} does not fit")
    # Exporters reuse a name for sizes that differ, so only a size given by that name binds every input.
    seen = dict(sizes)
    own = [d if d and seen.setdefault(d, size) == size else None for d, size in zip(own, shape, strict=False)]
    pairs = zip(fixed, as_sizes(name, given, own, sizes), strict=True)
    return tuple(size if f is None else f for f, size in pairs)


def _suits(size: int, fixed: int) -> bool:
    """An input's file has one size, which leaves the range that is given for that dimension in place."""
    return size == fixed or (
        isinstance(fixed, Size) and type(size) is int and fixed.least <= size <= fixed.most
    )


def input_specs(graph: GraphProto, shapes: Shapes) -> list[TensorSpec]:
    """`shapes` gives sizes to symbolic dimensions and shapes to inputs. A shape sets its symbols too."""
    values = run_time_inputs(graph)
    dtypes = [declared_type(value) for value in values]
    declared = {value.name: declared_shape(value) for value in values}
    if len(declared) != len(values):
        raise Error("two of the model's inputs have the same name")
    symbols = list(dict.fromkeys(d for dims in declared.values() for d in dims or () if isinstance(d, str)))
    named = _named_sizes(shapes, symbols, declared)
    sizes, whole = dict(named), dict[str, tuple[int, ...]]()
    for name in (name for name in shapes if name not in named):
        whole[name] = _given_shape(name, shapes[name], declared[name], named, sizes)
        pairs = zip(declared[name] or (), whole[name], strict=False)
        sizes = {d: size for d, size in reversed(list(pairs)) if isinstance(d, str)} | sizes
    for symbol in (symbol for symbol in symbols if symbol not in sizes and not symbol.isdecimal()):
        with suppress(Error):  # exporters write names such as "past_sequence_length + 1"
            sizes[symbol] = parse_size(symbol, sizes)

    missing: dict[str, list[str]] = {}
    for name, dims in declared.items():
        if name in whole:
            continue
        if dims is None or None in dims:
            missing[name] = (
                ["N", "..."] if dims is None else [str(d) if type(d) is int else "N" for d in dims]
            )
        elif unknown := [d for d in dims if isinstance(d, str) and d not in sizes]:
            missing |= {symbol: ["N"] for symbol in unknown}
        else:
            whole[name] = tuple(sizes[d] if isinstance(d, str) else d or 0 for d in dims)
    if missing:
        raise Error(_ask_for(missing))
    return [TensorSpec(name, whole[name], dtype) for name, dtype in zip(declared, dtypes, strict=True)]


def _ask_for(missing: dict[str, list[str]]) -> str:
    flags = " ".join("--shape " + shlex.quote(f"{name}={','.join(sizes)}") for name, sizes in missing.items())
    entries = ", ".join(
        f"{name!r}: {sizes[0] if len(sizes) == 1 else '(' + ', '.join(sizes) + ')'}"
        for name, sizes in missing.items()
    )
    return f"the model leaves sizes open: pass {flags} (in Python, shapes={{{entries}}})"
