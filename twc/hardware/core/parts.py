"""Small pieces of logic that every unit uses."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring

Bits: TypeAlias = Any
"""An Amaranth value, or a view of one."""

ELEMENT = data.StructLayout({"size": 2, "is_signed": 1, "is_bool": 1})
"""An element type. `size` is the logarithm of its bytes."""

SIZES = range(4)


class Unit(wiring.Component):
    """A component whose ports depend on the target, so that a type checker cannot know them."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def wire(m: Module, value: Bits, shape: Any = None) -> Bits:
    """Name a value. Amaranth would otherwise build its logic again for each use."""
    signal: Bits = Signal(value.shape() if shape is None else shape, src_loc_at=1)
    m.d.comb += Value.cast(signal).eq(value)
    return signal


def delayed(m: Module, value: Bits, *, reset: bool = False) -> Bits:
    """The value of the cycle before. Only control needs a reset."""
    signal: Bits = Signal(value.shape(), reset_less=not reset, src_loc_at=1)
    m.d.sync += signal.eq(value)
    return signal


def choose(m: Module, selector: Bits, values: Iterable[Bits], shape: Any) -> Bits:
    """The value at a position. The last one also stands for all later positions."""
    signal: Bits = Signal(shape, src_loc_at=1)
    *earlier, last = values
    with m.Switch(selector):
        for position, value in enumerate(earlier):
            with m.Case(position):
                m.d.comb += signal.eq(value)
        with m.Default():
            m.d.comb += signal.eq(last)
    return signal


def element(m: Module, vector: Bits, index: int, type: Bits, width: int) -> Bits:
    """One element of a packed vector, extended to `width` bits. It must fit in them."""
    pieces = [vector.word_select(index, 8 << size) for size in SIZES if 8 << size <= width]
    narrow = [Cat(piece, piece[-1] & type.is_signed).as_signed() for piece in pieces[:-1]]
    return choose(m, type.size, [*narrow, pieces[-1]], width)


def repeated(m: Module, value: Bits, size: Bits) -> Bits:
    """As many copies of an element as fill 64 bits."""
    return choose(m, size, [value[: 8 << each].replicate(8 >> each) for each in SIZES], 64)


def saturated(value: Bits) -> Bits:
    """The nearest signed 32-bit number to a signed 64-bit one."""
    top = value[31:]
    return Mux(top.all() | ~top.any(), value[:32], Mux(value[-1], 1 << 31, (1 << 31) - 1)).as_signed()


def low_ones(count: Bits, width: int) -> Bits:
    """A mask of the lowest `count` bits, where the count is at most the width."""
    return (~(Const(-1, signed(width + 1)) << count[: width.bit_length()]))[:width]


def low_bytes(count: Bits, width: int) -> Bits:
    """A mask of the bits of the lowest `count` bytes, where the count is at most the width."""
    return (Const((1 << 8 * width) - 1) >> in_bits((width - count)[: width.bit_length()]))[: 8 * width]


def in_bits(count: Bits) -> Bits:
    return Cat(Const(0, 3), count)


def any_of(values: Sequence[Bits]) -> Bits:
    """The bitwise or."""
    half = len(values) // 2
    return any_of(values[:half]) | any_of(values[half:]) if half else values[0]


def one_bit(is_set: Bits, place: Bits) -> Bits:
    """Unlike a shift, this is 0 in a simulator with undefined bits when only the place is undefined."""
    return Mux(is_set, 1 << place, 0)
