"""The primitive operations in LLVM, bit for bit as `twc.dialects.core.operations` defines them."""

import math
from collections.abc import Callable
from typing import TypeAlias

from twc.dialects.core.elements import FLOAT32, STORAGE_ONLY, DType
from twc.dialects.core.operations import OPERATIONS
from twc.engines.native import dots
from twc.engines.native.conversions import bitcast, convert, saturate
from twc.engines.native.ir import Function, Value

Rule: TypeAlias = Callable[..., Value]
"""Takes the function, whether integers are signed, and the operands."""

_CONVERSIONS = {"convert": convert, "saturate": saturate, "bitcast": bitcast}
_LIBRARY_NAMES = {"power": "pow", "remainder": "fmod"}


def apply(f: Function, name: str, operands: list[Value], dtype: DType, result: DType) -> Value:
    """One operation on values of `dtype`. The caller has made sure that no integer divisor is zero."""
    if name in _CONVERSIONS:
        return _CONVERSIONS[name](f, operands[0], dtype, result)
    if name == "select":
        return f.select(*operands)
    if dtype in STORAGE_ONLY:
        wide = apply(f, name, [convert(f, x, dtype, FLOAT32) for x in operands], FLOAT32, result)
        return convert(f, wide, FLOAT32, dtype) if wide.type.is_float else wide
    if name in _RULES:
        return _RULES[name](f, dtype.kind == "i", *operands)
    assert OPERATIONS[name].library
    return _library(f, name, *operands)


def _lane_by_lane(f: Function, scalar: Callable[..., Value], *operands: Value) -> Value:
    """A loop over the lanes, because LLVM would unroll an operation that the CPU's vectors lack."""
    type = operands[0].type
    if type.lanes == 1:
        return scalar(*operands)
    size, buffers = type.bits // 8, [f.allocate(f"[{type.lanes} x {type.element}]") for _ in operands]
    for operand, buffer in zip(operands, buffers, strict=True):
        f.store(operand, buffer)
    with f.range(0, type.lanes * size, size) as offset:
        places = [f.offset(buffer, offset) for buffer in buffers]
        f.store(scalar(*(f.load(type.with_lanes(1), place) for place in places)), places[0])
    return f.load(type, buffers[0])


def _library(f: Function, name: str, *operands: Value) -> Value:
    symbol = _LIBRARY_NAMES.get(name, name) + ("f" if operands[0].type.bits == 32 else "")
    return _lane_by_lane(f, lambda *lanes: f.call(symbol, lanes[0].type, *lanes), *operands)


def _integer_division(f: Function, signed: bool, a: Value, b: Value, instruction: str) -> Value:
    def divide(a: Value, b: Value) -> Value:
        if not signed or b.number not in (None, -1):
            return f.binary(("s" if signed else "u") + instruction, a, b)
        # The CPU traps on the lowest integer over -1, which should wrap.
        negates = b.equals(-1)
        result = f.binary("s" + instruction, a, f.select(negates, 1, b))
        return f.select(negates, a * -1, result) if instruction == "div" else result

    return divide(a, b) if b.number is not None else _lane_by_lane(f, divide, a, b)


def _divide(f: Function, signed: bool, a: Value, b: Value) -> Value:
    return f.binary("fdiv", a, b) if a.type.is_float else _integer_division(f, signed, a, b, "div")


def _remainder(f: Function, signed: bool, a: Value, b: Value) -> Value:
    return _library(f, "remainder", a, b) if a.type.is_float else _integer_division(f, signed, a, b, "rem")


def _extremum(name: str, beats: str) -> Rule:
    def rule(f: Function, signed: bool, a: Value, b: Value) -> Value:
        if a.type.bits == 1:  # unoptimized, LLVM aborts on an intrinsic that gives a mask of AVX-512
            return a & b if name == "min" else a | b
        if not a.type.is_float:
            return f.intrinsic(("s" if signed else "u") + name, a, b)
        # Each select of this shape is one x86 instruction, which passes on a NaN in its second operand.
        if a.number is not None and a.number != 0 and not math.isnan(a.number):
            return f.select(f.compare(beats, a, b), a, b)
        chosen = f.select(f.compare(beats, b, a), b, a)
        if b.number is not None and not math.isnan(b.number):
            return chosen
        return f.select(f.compare("uno", b, b), b, chosen)

    return rule


def _abs(f: Function, signed: bool, a: Value) -> Value:
    if a.type.is_float:
        return f.intrinsic("fabs", a)
    return f.max(a, a * -1) if signed else a


def _shift(f: Function, instruction: str, a: Value, count: Value) -> Value:
    if count.number is not None and 0 <= count.number < a.type.bits:
        return f.binary(instruction, a, count)
    if instruction == "ashr":
        return a >> f.intrinsic("umin", count, a.type.bits - 1)
    return f.select(f.compare("ult", count, a.type.bits), f.binary(instruction, a, count), 0)


def _wide_product(f: Function, a: Value, b: Value) -> Value:
    return f.cast("sext", a, "i64") * f.cast("sext", b, "i64")


def _unwrapped(f: Function, x: Value) -> Value:
    """Of all rescaled products, only the one that should saturate gives the lowest integer."""
    return f.select(x.equals(-(2**31)), 2**31 - 1, x)


def _rescale(f: Function, _: bool, a: Value, b: Value, c: Value) -> Value:
    # Only the low 32 bits of the quotient are kept, so a bias makes the product positive: x86 before AVX-512
    # has no arithmetic shift of 64-bit lanes.
    count, one = f.cast("zext", c & 31, "i64") + 31, f.constant(a.type.with_element("i64"), 1)
    bias = one << 63
    product = _wide_product(f, a, b) + bias
    is_odd = f.binary("lshr", product, count) & 1
    rounded = f.binary("lshr", product + is_odd + ((one << count - 1) - 1), count)
    return _unwrapped(f, f.cast("trunc", rounded - f.binary("lshr", bias, count), "i32"))


def _rescale_twice(f: Function, _: bool, a: Value, b: Value, c: Value) -> Value:
    high = _unwrapped(f, f.cast("trunc", f.binary("lshr", _wide_product(f, a, b) + 2**30, 31), "i32"))
    count, sign = c & 31, high >> 31
    half = f.binary("lshr", f.constant(a.type, 1) << count, 1)
    return (f.binary("lshr", (high ^ sign) - sign + half, count) ^ sign) - sign


def _order(predicate: str) -> Rule:
    return lambda f, signed, a, b: f.compare(
        ("o" if a.type.is_float else "s" if signed else "u") + predicate, a, b
    )


def _intrinsic(name: str) -> Rule:
    return lambda f, _, a: f.intrinsic(name, a)


_RULES: dict[str, Rule] = {
    "add": lambda f, _, a, b: a + b,
    "subtract": lambda f, _, a, b: a - b,
    "multiply": lambda f, _, a, b: a * b,
    "fma": lambda f, _, a, b, c: f.intrinsic("fma", a, b, c) if a.type.is_float else a * b + c,
    **dots.RULES,
    "rescale": _rescale,
    "rescale_twice": _rescale_twice,
    "divide": _divide,
    "remainder": _remainder,
    "negate": lambda f, _, a: f.emit(a.type, f"fneg {a}") if a.type.is_float else f.constant(a.type, 0) - a,
    "abs": _abs,
    "minimum": _extremum("min", "olt"),
    "maximum": _extremum("max", "ogt"),
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round": _intrinsic("rint"),
    "trunc": _intrinsic("trunc"),
    "and": lambda f, _, a, b: a & b,
    "or": lambda f, _, a, b: a | b,
    "xor": lambda f, _, a, b: a ^ b,
    "not": lambda f, _, a: ~a,
    "shift_left": lambda f, _, a, b: _shift(f, "shl", a, b),
    "shift_right": lambda f, signed, a, b: _shift(f, "ashr" if signed else "lshr", a, b),
    "equal": lambda f, _, a, b: a.equals(b),
    "not_equal": lambda f, _, a, b: a.differs(b),
    "less": _order("lt"),
    "less_equal": _order("le"),
}
