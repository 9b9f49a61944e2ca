"""Scalar Lang's numbers: scalars, SIMD values and the operations on them, folded as they are built."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, reduce
from typing import Any, NoReturn, TypeAlias, get_args

import numpy as np
from xdsl.ir import Attribute

from twc.dialects.core.elements import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    SHORT_NAMES,
    STORAGE_ONLY,
    DType,
    Number,
    as_dtype,
    is_float,
    is_integer,
    value_range,
)
from twc.dialects.core.errors import Error, ExecutionError
from twc.dialects.core.operations import OPERATIONS, Combiner, Operation
from twc.dialects.core.types import INDEX, dtype_of, value_type
from twc.dialects.scalar import ops
from twc.dialects.scalar.lang.bounds import LOWEST, UNBOUNDED, Bounds, bounds_of, widened_bounds, wrap
from twc.dialects.scalar.lang.folding import RULES
from twc.dialects.scalar.lang.graph import Kind, Node, Settings, interned, refuse

ValueLike: TypeAlias = "Value | Number | np.generic"
_NAMES: dict[Kind, str] = {cls: name for name, cls in ops.ELEMENTWISE.items()}


def _binary(name: str, reflected: bool = False) -> Callable[["Value", ValueLike], "Value"]:
    def method(self: "Value", other: ValueLike) -> "Value":
        return promoting(name, other, self) if reflected else promoting(name, self, other)

    return method


class Value(Node):
    """A scalar or SIMD value that is computed when the program runs, if the result needs it."""

    __slots__ = ("bounds", "constant", "dtype", "lanes", "operation")

    def __init__(
        self,
        kind: Kind,
        type: Attribute | None,
        operands: Sequence[Node] = (),
        settings: Settings = (),
        is_safe: bool = True,
    ) -> None:
        super().__init__(kind, type, operands, settings, is_safe)
        assert type is not None
        self.dtype: DType = INT64 if type is INDEX else dtype_of(type)
        self.lanes: int = 1 if type is INDEX else _lanes(type)
        self.constant: Number | None = None
        self.operation = _NAMES.get(kind)
        """Its name in OPERATIONS, if it is elementwise."""
        self.bounds: Bounds = UNBOUNDED
        """What is known of an int64's range."""

    def with_operands(self, operands: Sequence[Any]) -> Node:
        if self.operation is None:
            return super().with_operands(operands)
        return apply(self.operation, *operands, dtype=self.dtype)

    def placeholder(self) -> "Value":
        return Broadcast(Constant(0, self.dtype), self.lanes)

    def astype(self, dtype: Any) -> "Value":
        return apply("convert", self, dtype=as_dtype(dtype))

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __floordiv__, __rfloordiv__ = _binary("floor_divide"), _binary("floor_divide", True)
    __mod__, __rmod__ = _binary("modulo"), _binary("modulo", True)
    __and__, __rand__ = _binary("and"), _binary("and", True)
    __or__, __ror__ = _binary("or"), _binary("or", True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", True)
    __lshift__, __rlshift__ = _binary("shift_left"), _binary("shift_left", True)
    __rshift__, __rrshift__ = _binary("shift_right"), _binary("shift_right", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __rpow__ = _binary("power", True)
    __hash__ = Node.__hash__

    def __eq__(self, other: Any) -> "Value":  # pyright: ignore[reportIncompatibleMethodOverride]
        return promoting("equal", self, other)

    def __ne__(self, other: Any) -> "Value":  # pyright: ignore[reportIncompatibleMethodOverride]
        return promoting("not_equal", self, other)

    def __pow__(self, exponent: ValueLike) -> "Value":
        if type(exponent) is not int or exponent < 0 or (exponent > 4 and is_float(self.dtype)):
            return promoting("power", self, exponent)
        power = Broadcast(Constant(1, self.dtype), self.lanes)
        for bit in bin(exponent)[2:]:
            power = power * power * self if bit == "1" else power * power
        return power

    def __neg__(self) -> "Value":
        return promoting("negate", self)

    def __pos__(self) -> "Value":
        return self

    def __abs__(self) -> "Value":
        return promoting("abs", self)

    def __invert__(self) -> "Value":
        return apply("not", self)

    def __index__(self) -> NoReturn:
        refuse("a Scalar Lang value is not a Python number; loop over it with sl.For or sl.Range")

    def __repr__(self) -> str:
        lanes = f"x{self.lanes}" if self.lanes > 1 else ""
        known = "" if self.constant is None else f" = {self.constant}"
        return f"Value({SHORT_NAMES[self.dtype]}{lanes}{known})"


def _lanes(type: Any) -> int:
    return type.shape.data[0].data if hasattr(type, "shape") else 1


def _default_type(number: Any) -> DType:
    if isinstance(number, np.generic):
        return as_dtype(number.dtype)
    if not isinstance(number, int | float):
        refuse(f"expected a number or a Scalar Lang value, not {type(number).__name__}")
    return BOOL if isinstance(number, bool) else INT64 if isinstance(number, int) else FLOAT64


def _as_element(number: Any, dtype: DType) -> Number:
    number = number.item() if isinstance(number, np.generic) else number
    low, high = value_range(dtype)
    if is_float(dtype):
        with np.errstate(over="ignore"), suppress(OverflowError):
            return float(dtype.type(float(number)))
    elif low <= number <= high and number == int(number):
        return bool(number) if dtype == BOOL else int(number)
    refuse(f"{number} is not a value of type {dtype.name}")


def Constant(value: Any, dtype: Any = None) -> Value:
    """A number known now. By default an int is an int64 and a float a float64."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not (type(value) is int and (dtype is None or dtype is INT64) and LOWEST <= value < -LOWEST):
        default = _default_type(value)
        dtype = default if dtype is None else as_dtype(dtype)
        value = _as_element(value, dtype)
    else:
        dtype = INT64

    def create() -> Value:
        node = Value(ops.ConstantOp, value_type(dtype), (), (("value", value),))
        node.constant = value
        if dtype == INT64:
            node.bounds = (value, value)
        return node

    return interned((dtype, value.hex() if isinstance(value, float) else value), create)


def as_value(x: Any, dtype: DType | None = None) -> Value:
    """`x` if it is a value, else a constant of the type."""
    return x if isinstance(x, Value) else Constant(x, dtype)


def as_index(x: Any, what: str) -> Value:
    value = as_value(x)
    if value.lanes > 1 or not is_integer(value.dtype):
        refuse(f"{what} must be an integer scalar, not {value}")
    return value if value.dtype == INT64 else value.astype(INT64)


def common_type(operands: Sequence[Any]) -> DType:
    """The type in which values and numbers meet, by NumPy's rules: Python's numbers are weak."""
    strong = {x.dtype for x in operands if isinstance(x, Value | np.generic)}
    weak = [_default_type(x) for x in operands if not isinstance(x, Value | np.generic)]
    if len(strong) > 1:
        strong = {reduce(np.promote_types, [FLOAT32 if x in STORAGE_ONLY else x for x in strong])}
    dtype = as_dtype(strong.pop()) if strong else BOOL
    if FLOAT64 in weak and not is_float(dtype):
        return FLOAT64
    return INT64 if dtype == BOOL and INT64 in weak else dtype


def promoting(name: str, *operands: Any) -> Value:
    """Like `apply`, but first convert the operands to one type that the operation takes."""
    if name in _INTEGER_ARITHMETIC and all(
        type(x) is int or (type(x) is Value and x.type is INDEX) for x in operands
    ):
        # The compiler's own index arithmetic is most of all calls, and needs no checks.
        return _apply(
            OPERATIONS[name], [Constant(x, INT64) if type(x) is int else x for x in operands], INT64
        )
    is_int64 = all(type(x) is int or (type(x) is Value and x.dtype is INT64) for x in operands)
    dtype = INT64 if is_int64 else common_type(operands)
    kinds = OPERATIONS[name].kinds
    if (kinds == "f" or name == "divide") and not is_float(dtype):
        dtype = FLOAT64
    elif dtype == BOOL and "b" not in kinds:
        dtype = INT64
    return apply(name, *[converted(x, dtype) for x in operands])


def converted(x: Any, dtype: DType) -> Value:
    if not isinstance(x, Value):
        return Constant(x, dtype)
    return x if x.dtype == dtype else x.astype(dtype)


@cache
def _result_type(name: str, dtypes: tuple[DType, ...], given: DType | None) -> DType:
    return OPERATIONS[name].result_type(dtypes, given)


def apply(name: str, *operands: Any, dtype: Any = None) -> Value:
    """An elementwise operation on values of one type, which Python numbers take on.

    Scalars and SIMD values may be mixed. `dtype` is the result type of convert, saturate and bitcast.
    """
    if not isinstance(name, str) or (operation := OPERATIONS.get(name)) is None:
        refuse(f"there is no operation called {name!r}")
    values = list(operands)
    if not all(type(x) is Value for x in operands):
        first = name == "select"
        common = common_type(operands[first:])
        values = [as_value(x, BOOL if i < first else common) for i, x in enumerate(operands)]
    try:
        given = as_dtype(dtype) if operation.result == "given" and dtype is not None else None
        result = _result_type(name, tuple([x.dtype for x in values]), given)
    except Error as error:
        refuse(str(error))
    lanes = max([x.lanes for x in values])
    if lanes == 1:
        return _apply(operation, values, result)
    if any(x.lanes not in (1, lanes) for x in values):
        refuse(f"{name} cannot combine {' and '.join(map(repr, values))}")
    narrowed = [x.operands[0] if x.kind is ops.BroadcastOp else x for x in values]
    return Broadcast(_apply(operation, narrowed, result), lanes)


_INTEGER_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def _evaluate(operation: Operation, operands: list[Value], dtype: DType) -> Value | None:
    if dtype == INT64 and (arithmetic := _INTEGER_ARITHMETIC.get(operation.name)):
        return Constant(wrap(arithmetic(operands[0].constant, operands[1].constant)))
    try:
        result = operation.evaluate([np.asarray(x.constant, x.dtype) for x in operands], dtype)
    except ExecutionError:
        return None  # an error only if it is ever run
    loses_bits = operation.name == "bitcast" and result != result
    return None if loses_bits else Constant(result, dtype)


def _apply(operation: Operation, operands: list[Value], dtype: DType) -> Value:
    name = operation.name
    if operation.result == "given" and operands[0].dtype == dtype:
        return operands[0]
    if all(x.constant is not None for x in operands):
        if (known := _evaluate(operation, operands, dtype)) is not None:
            return known
    else:
        if operation.commutative and operands[0].constant is not None:
            operands.reverse()
        if (rule := RULES.get(name)) and (folded := rule(*operands)) is not None:
            simpler = as_value(folded, dtype)
            if loses_nothing(simpler, operands):
                return simpler
    traps = operation.traps_on_integers and is_integer(dtype) and not operands[1].constant
    type = value_type(dtype, max([x.lanes for x in operands]))
    node = Value.make(ops.ELEMENTWISE[name], type, operands, (), not traps)
    if dtype == INT64 and name == "convert":
        node.bounds = widened_bounds(operands[0].dtype)
    elif dtype == INT64:
        node.bounds = bounds_of(name, [x.bounds for x in operands])
    return node


def keeps_arguments(results: Sequence[Node], operands: Sequence[Node]) -> bool:
    """How many arguments a program takes must not depend on what folds."""
    dropped = frozenset[Node]().union(*(x.free for x in operands)).difference(*(x.free for x in results))
    return not any(node.kind is ops.ArgumentOp for node in dropped)


def loses_nothing(result: Value, operands: Sequence[Value]) -> bool:
    """Whether a fold leaves the program its arguments, and does not hide a bad index or a division by 0."""
    if result.is_safe and not all(x.is_safe for x in operands):
        return False
    return all(x.free <= result.free for x in operands) or keeps_arguments([result], operands)


def require_lanes(lanes: Any) -> None:
    if not isinstance(lanes, int) or lanes < 1:
        refuse(f"the number of lanes must be a positive int, not {lanes!r}")


def Broadcast(x: ValueLike, lanes: int) -> Value:
    """A scalar in every lane. A value that already has that many lanes stays as it is."""
    value = as_value(x)
    require_lanes(lanes)
    if value.lanes == lanes:
        return value
    if value.lanes > 1:
        refuse(f"cannot broadcast {value} to {lanes} lanes")
    return Value.make(ops.BroadcastOp, value_type(value.dtype, lanes), (value,))


def Iota(lanes: int, dtype: Any = INT64) -> Value:
    """The lane numbers 0, 1, 2, ..."""
    require_lanes(lanes)
    if (dtype := as_dtype(dtype)) == BOOL:
        refuse("lane numbers cannot be bool")
    return Constant(0, dtype) if lanes == 1 else Value.make(ops.IotaOp, value_type(dtype, lanes))


def Reduce(combiner: Combiner, x: ValueLike) -> Value:
    """All the lanes combined by "add", "multiply", "minimum" or "maximum", in any order."""
    value = as_value(x)
    if not isinstance(combiner, str) or combiner not in get_args(Combiner):
        refuse(f"lanes combine by {', '.join(get_args(Combiner))}, not by {combiner!r}")
    if value.dtype == BOOL and combiner in ("add", "multiply"):
        value = value.astype(INT64)
    if value.lanes == 1:
        return value
    if value.dtype in STORAGE_ONLY:
        return Reduce(combiner, value.astype(FLOAT32)).astype(value.dtype)
    return Value.make(ops.ReduceOp, value_type(value.dtype), (value,), (("combiner", combiner),))


def Slice(x: ValueLike, start: int, lanes: int = 1) -> Value:
    """Some neighbouring lanes of a SIMD value; one lane is a scalar."""
    value = as_value(x)
    require_lanes(lanes)
    if not isinstance(start, int) or not 0 <= start <= value.lanes - lanes:
        refuse(f"{value} does not have {lanes} lanes from lane {start!r} on")
    if lanes == value.lanes:
        return value
    if value.kind is ops.BroadcastOp:
        return Broadcast(value.operands[0], lanes)
    if value.kind is ops.SliceOp:
        return Slice(value.operands[0], value.setting("start") + start, lanes)
    return Value.make(ops.SliceOp, value_type(value.dtype, lanes), (value,), (("start", start),))


def CheckIndex(index: ValueLike, size: ValueLike) -> Value:
    """The index, plus `size` if it is negative. Outside [-size, size) the run stops with an error."""
    value, limit = as_value(index), as_index(size, "a size")
    if not is_integer(value.dtype):
        refuse(f"an index must be an integer, not {value}")
    if limit.bounds[1] > value_range(value.dtype)[1]:
        value = value.astype(INT64)
    if value.bounds[0] >= 0 and value.bounds[1] < limit.bounds[0]:
        return value
    if value.bounds[1] < 0 and -value.bounds[0] <= limit.bounds[0]:
        return value + limit
    return Value.make(ops.CheckIndexOp, value.type, (value, limit.astype(value.dtype)), (), False)


def Argument(index: int | None = None, dtype: Any = INT64) -> Value:
    """A number that each run is given. Without `index`, arguments count in the order they were made."""
    if index is not None and (type(index) is not int or index < 0):
        refuse(f"an argument's index must be an int from 0 on, not {index!r}")
    node = Value(ops.ArgumentOp, value_type(as_dtype(dtype)), (), (("index", index),))
    node.free = frozenset((node,))
    return node
