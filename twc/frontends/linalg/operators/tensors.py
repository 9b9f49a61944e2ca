"""The ops of upstream's tensor dialect, and those of linalg that only rearrange tiles."""

import math
from collections.abc import Iterable, Iterator

from twc.dialects.core.errors import Error
from twc.dialects.core.sizes import least_of, most_of
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Positions, Tensor
from twc.dialects.tensor.ops import ConcatOp
from twc.frontends.linalg.conversion.body import Body
from twc.frontends.linalg.conversion.broadcasts import collapsed, compact, expanded, reshaped
from twc.frontends.linalg.conversion.registry import Call, as_size, converts, from_size, known_size
from twc.frontends.linalg.text.records import DYNAMIC


def _mixed(entries: Iterable[int | None], operands: Iterator[Tensor]) -> list[int]:
    """The next of the operands stands in for each entry that is not fixed."""
    return [as_size(next(operands)) if entry is None or entry == DYNAMIC else entry for entry in entries]


def _coordinates(shape: list[int], axis: int) -> Tensor:
    return twct.arange(shape[axis], dtype="int64").reshape(twct.along(axis, len(shape), shape[axis]))


def _generated(call: Call, shape: list[int]) -> Tensor:
    body = Body(block := call.op.blocks[0], call.walk)
    (values,) = body.evaluate(block.yielded, lambda name: _coordinates(shape, block.names.index(name)), True)
    return values


@converts("tensor.empty")
def empty(call: Call, *sizes: Tensor) -> Tensor:
    """Its values are undefined, so zeros will do."""
    return twct.zeros(_mixed(call.op.types[0].shape, iter(sizes)), dtype=call.dtype)


@converts("tensor.splat")
def splat(call: Call, x: Tensor, *sizes: Tensor) -> Tensor:
    return twct.broadcast_to(x, _mixed(call.op.types[0].shape, iter(sizes)))


@converts("tensor.generate")
def generate(call: Call, *sizes: Tensor) -> Tensor:
    shape = _mixed(call.op.types[0].shape, iter(sizes))
    return twct.broadcast_to(_generated(call, shape), shape)


@converts("tensor.from_elements")
def from_elements(call: Call, *elements: Tensor) -> Tensor:
    shape = _mixed(call.op.types[0].shape, iter(()))
    return twct.stack(elements).reshape(shape) if elements else twct.zeros(shape, dtype=call.dtype)


@converts("tensor.cast")
def cast(_: Call, x: Tensor) -> Tensor:
    return x


@converts("tensor.dim")
def dim(_: Call, x: Tensor, axis: Tensor) -> Tensor:
    return from_size(x.shape[as_size(axis)])


@converts("tensor.extract")
def extract(_: Call, x: Tensor, *indices: Tensor) -> Tensor:
    if len(indices) != x.ndim:
        raise Error(f"{len(indices)} indices do not suit the shape {x.shape}")
    return twct.gather(x, list(indices)) if indices else x


@converts("tensor.insert")
def insert(_: Call, value: Tensor, x: Tensor, *indices: Tensor) -> Tensor:
    return twct.scatter(x, list(indices), value) if indices else value


@converts("tensor.collapse_shape")
def collapse_shape(call: Call, x: Tensor) -> Tensor:
    return collapsed(x, call["reassociation"])


@converts("tensor.expand_shape")
def expand_shape(call: Call, x: Tensor, *sizes: Tensor) -> Tensor:
    entries = list(call.op.attributes.get("static_output_shape", call.op.types[0].shape))
    for whole, group in zip(x.shape, call["reassociation"], strict=True):
        unknown = [axis for axis in group if entries[axis] is None]  # only without an output_shape
        if len(unknown) == 1:
            entries[unknown[0]] = whole // math.prod(entries[axis] for axis in group if axis not in unknown)
    shape = _mixed(entries, iter(sizes))
    return expanded(x, call["reassociation"], shape)


@converts("tensor.reshape")
def reshape(call: Call, x: Tensor, shape: Tensor) -> Tensor:
    if None not in (declared := call.op.types[0].shape):
        return reshaped(x, _mixed(declared, iter(())))
    if shape.node.op is not ConcatOp:
        return reshaped(x, [as_size(size) for size in shape])
    pieces = (Tensor(piece.node, piece.index) for piece in shape.node.operands)
    return reshaped(x, [as_size(reshaped(piece, ())) for piece in pieces])


@converts("tensor.concat")
def concat(call: Call, *pieces: Tensor) -> Tensor:
    return twct.concatenate(pieces, int(call["dim"]))


@converts("tensor.pad")
def pad(call: Call, x: Tensor, *sizes: Tensor) -> Tensor:
    given = iter(sizes)
    widths = list(zip(_mixed(call["static_low"], given), _mixed(call["static_high"], given), strict=True))
    shape = [size + sum(pair) for size, pair in zip(x.shape, widths, strict=True)]
    fill = _generated(call, shape)
    if fill.size == 1:
        return twct.pad(x, widths, constant_values=fill.reshape(())) if widths else x
    return twct.where(twct.pad(twct.ones(x.shape, dtype="bool"), widths), twct.pad(x, widths), fill)


def _tiling(call: Call, packed: Tensor) -> tuple[list[int], list[int]]:
    """The packed axes in the order that puts each tile after its count, and the shape that they merge into."""
    tiled = call["inner_dims_pos"]
    rank = packed.ndim - len(tiled)
    outer = call.op.attributes.get("outer_dims_perm") or range(rank)
    groups = [[outer.index(d), *([rank + tiled.index(d)] if d in tiled else [])] for d in range(rank)]
    order = [axis for group in groups for axis in group]
    return order, [math.prod(packed.shape[axis] for axis in group) for group in groups]


@converts("linalg.pack")
def pack(call: Call, x: Tensor, packed: Tensor, *others: Tensor) -> Tensor:
    order, whole = _tiling(call, packed)
    has_fill = len(others) > call["static_inner_tiles"].count(DYNAMIC)
    widths = [(0, padded - size) for padded, size in zip(whole, x.shape, strict=True)]
    if any(most_of(after) < 0 for _, after in widths):
        raise Error(f"the shape {x.shape} does not fit in {packed.shape}")
    x = twct.pad(x, widths, constant_values=others[0] if has_fill else 0)
    x = reshaped(x, [packed.shape[axis] for axis in order])
    return twct.transpose(x, [order.index(axis) for axis in range(x.ndim)])


@converts("linalg.unpack")
def unpack(call: Call, packed: Tensor, output: Tensor, *_: Tensor) -> Tensor:
    order, whole = _tiling(call, packed)
    if any(most_of(padded - size) < 0 for padded, size in zip(whole, output.shape, strict=True)):
        raise Error(f"the shape {packed.shape} does not fill {output.shape}")
    x = reshaped(twct.transpose(packed, order), whole)
    return twct.select_ranges(x, {axis: Positions(0, size) for axis, size in enumerate(output.shape)})


def _slice(call: Call, x: Tensor, operands: tuple[Tensor, ...]) -> list[Positions | Tensor]:
    """The positions along each axis, as a tensor where the offset depends on data."""
    given = iter(operands)
    offsets = [next(given) if each == DYNAMIC else from_size(each) for each in call["static_offsets"]]
    sizes, steps = _mixed(call["static_sizes"], given), _mixed(call["static_strides"], given)
    found: list[Positions | Tensor] = []
    for axis, (whole, offset, size, step) in enumerate(zip(x.shape, offsets, sizes, steps, strict=True)):
        if (start := known_size(offset)) is None:
            found.append(offset + _coordinates(sizes, axis) * step)
            continue
        ends = start, start + (size - 1) * step
        if size != 0 and any(most_of(end) < 0 or least_of(end - whole) >= 0 for end in ends):
            raise Error(f"the slice reaches outside the shape {x.shape}")
        found.append(Positions(start, size, step))
    return found


def _as_indices(positions: list[Positions | Tensor]) -> list[Tensor]:
    shape = [x.length if isinstance(x, Positions) else x.shape[axis] for axis, x in enumerate(positions)]
    return [
        x.start + _coordinates(shape, axis) * x.step if isinstance(x, Positions) else x
        for axis, x in enumerate(positions)
    ]


def _plain(positions: list[Positions | Tensor]) -> list[Positions] | None:
    found = [each for each in positions if isinstance(each, Positions)]
    return found if len(found) == len(positions) else None


@converts("tensor.extract_slice")
def extract_slice(call: Call, x: Tensor, *operands: Tensor) -> Tensor:
    positions = _slice(call, x, operands)
    plain = _plain(positions)
    y = (
        twct.gather(x, _as_indices(positions))
        if plain is None
        else twct.select_ranges(x, dict(enumerate(plain)))
    )
    declared, shape = call.op.types[0].shape, list[int]()
    spare = y.ndim - len(declared)  # the result may leave out axes whose size is written as 1
    for size, written in zip(y.shape, call["static_sizes"], strict=True):
        if spare and written == 1 and declared[len(shape) : len(shape) + 1] != (1,):
            spare -= 1
        else:
            shape.append(size)
    return reshaped(y, shape)


@converts("tensor.insert_slice")
def insert_slice(call: Call, piece: Tensor, x: Tensor, *operands: Tensor) -> Tensor:
    positions = _slice(call, x, operands)
    indices, plain = _as_indices(positions), _plain(positions)
    piece = reshaped(piece, twct.common_shape(*indices))
    if plain is None or compact(x).size != 1 or any(each.step < 1 for each in plain) or not piece.size:
        return twct.scatter(x, indices, piece)
    fill = compact(x).reshape(())
    for axis, (_, size, step) in enumerate(plain):
        if step > 1:  # a pad can be fused, unlike a scatter
            spaced = twct.pad(
                twct.expand_dims(piece, axis + 1), {axis + 1: (0, step - 1)}, constant_values=fill
            )
            piece = spaced.reshape(twct.replaced(piece.shape, axis, size * step))
    widths = [
        (p.start, whole - p.start - size) for p, whole, size in zip(plain, x.shape, piece.shape, strict=True)
    ]
    return twct.pad(piece, widths, constant_values=fill) if widths else piece
