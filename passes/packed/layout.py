"""Lays packed weights out anew, at the same size, so that strides reach every field.

A field is cut into planes whose widths are powers of two, and each plane is [runs, panels, units, lanes]. A panel
has a row of the matrix in each lane, and a unit holds the plane's bits of one or more entries of that row. A
position along a row is written in digits: each digit moves either among a plane's units or within one. On a CPU, a
plane is one run.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from twc.dialects.core.access import ceil_divide, row_major
from twc.dialects.core.elements import INT8, INT32, UINT16, Array, DType, is_float
from twc.dialects.core.pages import release_pages
from twc.dialects.core.values import blank, is_blank, passing
from twc.dialects.core.view import dot
from twc.dialects.target.description import Target
from twc.dialects.tensor.formats.declaration import STEP, Format
from twc.passes.packed.affine import affine_form

WORD_BITS = 32
STEP_DIGITS = STEP.bit_length() - 1
"""The last digits of a layout are binary, and count within a step."""
_FEWEST_LANES = 8
_RUN = 16
"""On an accelerator, so many neighbouring codes lie in neighbouring bytes if they can, and so decode together."""
_WEIGHTS_AT_ONCE = 1 << 20
"""Laying out about this many at a time keeps the intermediate arrays in the cache."""


class Plane(NamedTuple):
    field: int
    low: int
    """The first of the field's bits that it holds."""
    width: int
    dtype: DType
    """Of a unit."""
    is_plain: bool
    """A unit is one whole entry, in the field's own type. Otherwise entries count up from the field's lowest value."""
    units: int
    """In one row."""
    strides: tuple[int, ...]
    """For each digit, in units."""
    shifts: tuple[int, ...]
    """For each digit, in bits."""
    run: int
    """The units of a panel that lie together. If it has more, all panels take turns."""


class Layout(NamedTuple):
    format: Format
    rows: int
    depth: int
    lanes: int
    parts: int
    """One shift and mask of a word gives this many codes, which lie equally far apart in their group."""
    digits: tuple[int, ...]
    """Their sizes, outermost first. They cover the depth, filled up to whole steps."""
    planes: tuple[Plane, ...]

    @property
    def panels(self) -> int:
        return ceil_divide(self.rows, self.lanes)

    def place(self, plane: Plane, position: int) -> tuple[int, int]:
        """The unit and the bit at which a plane has the entry for a position along a row."""
        digits = [int(digit) for digit in np.unravel_index(position, self.digits)]
        return dot(digits, plane.strides), dot(digits, plane.shifts)

    def arrays(self, data: Array) -> list[Array]:
        """The planes, from the format's own uint8 [rows, bytes]."""
        make = blank if is_blank(data) else passing
        arrays = [make((x.units // x.run, self.panels, x.run, self.lanes), x.dtype) for x in self.planes]
        count = max(_WEIGHTS_AT_ONCE // (self.depth * self.lanes), 1)
        for first in range(0, 0 if is_blank(data) else self.panels, count):
            entries = self.format.entries(self._filled(data[first * self.lanes :][: count * self.lanes]))
            for plane, array in zip(self.planes, arrays, strict=True):
                units = self._units(plane, entries[plane.field])
                runs = units.reshape(-1, self.lanes, len(array), plane.run)
                array[:, first : first + count] = runs.transpose(2, 0, 3, 1)
        release_pages(data)
        return arrays

    def _filled(self, data: Array) -> Array:
        """With whole panels and steps. Repeated blocks are finite where the row is, so zeros cancel them."""
        missing = (math.prod(self.digits) - self.depth) // self.format.size * self.format.nbytes
        widths = (0, -len(data) % self.lanes), (0, missing)
        return np.pad(data, widths, "wrap") if any(after for _, after in widths) else data

    def _units(self, plane: Plane, entries: Array) -> Array:
        if plane.is_plain:
            return entries
        field, unsigned = self.format.fields[plane.field], np.dtype(f"u{plane.dtype.itemsize}")
        entries = entries.view(f"u{entries.itemsize}")
        if field.dtype.kind == "i":
            entries = entries ^ (1 << field.width - 1)
        entries = (entries >> plane.low) & ((1 << plane.width) - 1)
        moving = [d for d, pair in enumerate(zip(plane.strides, plane.shifts, strict=True)) if any(pair)]
        entries = entries.reshape(len(entries), *(self.digits[d] for d in moving))
        for axis, d in reversed(list(enumerate(moving, 1))):
            if shift := plane.shifts[d]:
                low, high = np.moveaxis(entries, axis, 0)
                entries = low | high.astype(unsigned if 2 * shift > 8 else high.dtype, copy=False) << shift
        return entries.astype(unsigned, copy=False).view(plane.dtype)


def codes_per_lane(width: int, target: Target) -> int:
    """How many codes of this width one multiply-add of the target takes in each 32-bit lane."""
    has_sums_of_four = target.has_opcode("dot_mixed_bytes") or target.has_opcode("dot_bytes")
    return 4 if has_sums_of_four or (width < 7 and target.has_opcode("dot_byte_pairs")) else 2


def _digits(format: Format, depth: int) -> tuple[int, ...]:
    """Binary ones as far as they cut a block's entries, then the rest of a block, then the blocks."""
    spans = [format.span(field) for field in format.fields if field.count > 1]
    binary = max([STEP, *(min(span * WORD_BITS, format.size & -format.size) for span in spans), *spans])
    cuts = sorted({binary, max(format.size, STEP), ceil_divide(depth, STEP) * STEP}, reverse=True)
    return (*(outer // inner for outer, inner in itertools.pairwise(cuts)), *[2] * (binary.bit_length() - 1))


def _plane(format: Format, number: int, bits: range, digits: tuple[int, ...], within: Sequence[int]) -> Plane:
    """The digits `within` tell a unit's entries apart, from its lowest bits on."""
    field, places = format.fields[number], row_major(digits)
    among = [d for d, place in enumerate(places) if place >= format.span(field) and d not in within]
    strides = dict(zip(among, row_major([digits[d] for d in among]), strict=True))
    shifts = {d: len(bits) << i for i, d in enumerate(within)}
    is_plain = len(bits) == 8 * field.dtype.itemsize and not within
    size = max((len(bits) << len(within)) // 8, 1)
    return Plane(
        number,
        bits.start,
        len(bits),
        field.dtype if is_plain else {1: INT8, 2: UINT16, 4: INT32}[size],
        is_plain,
        math.prod(digits[d] for d in among),
        tuple(strides.get(d, 0) for d in range(len(digits))),
        tuple(shifts.get(d, 0) for d in range(len(digits))),
        math.prod(digits[d] for d in among),
    )


def _plane_bits(width: int) -> list[range]:
    """The widest first, as 6 bits are 4 and 2."""
    widths = [1 << bit for bit in reversed(range(width.bit_length())) if width >> bit & 1]
    return [range(end - own, end) for own, end in zip(widths, itertools.accumulate(widths), strict=True)]


def _in_runs(planes: Sequence[Plane], format: Format, digits: tuple[int, ...], rows: int) -> Iterator[Plane]:
    """With the rows taking turns, so that one vector opcode decodes or scales for many of them as they lie."""
    places = row_major(digits)
    codes = [plane for plane in planes if format.span(format.fields[plane.field]) == 1]
    has_runs = not any(shift and places[d] < _RUN for plane in codes for d, shift in enumerate(plane.shifts))
    for plane in planes:
        run = 1 if plane not in codes or not has_runs else plane.units if plane.is_plain else _RUN
        yield plane._replace(strides=tuple(x if x < run else x * rows for x in plane.strides), run=run)


def layout_for(format: Format, rows: int, depth: int, target: Target) -> Layout:
    """A CPU gets a row in each lane and 32-bit units. An accelerator gets single rows, and bytes."""
    lanes, unit_bits = (1, 8) if target.timed else (max(target.lanes, _FEWEST_LANES), WORD_BITS)
    affine = None if target.timed else affine_form(format)
    parts = codes_per_lane(format.fields[affine.code].width, target) if affine else 1
    digits = _digits(format, depth)
    places, planes = row_major(digits), list[Plane]()
    for number, field in enumerate(format.fields):
        span = format.span(field)
        reach = max(format.size & -format.size, STEP)
        binary = [d for d, place in enumerate(places) if span <= place < reach and digits[d] == 2][::-1]
        across: list[int] = []
        is_code = affine is not None and number == affine.code
        if affine and is_code:
            across = [d for d in binary if affine.group // parts <= places[d] < affine.group]
        along = [d for d in binary if d not in across]
        if target.timed and span == 1:
            along.sort(key=lambda d: (places[d] < _RUN, abs(places[d] - _RUN)))
        for bits in _plane_bits(field.width):
            is_alone = is_float(field.dtype) or (len(bits) >= 8 and not is_code)
            count = 0 if is_alone else (unit_bits // len(bits)).bit_length() - 1
            planes.append(_plane(format, number, bits, digits, along[: count - len(across)] + across))
    laid_out = _in_runs(planes, format, digits, rows) if target.timed else planes
    return Layout(format, rows, depth, lanes, parts, digits, tuple(laid_out))
