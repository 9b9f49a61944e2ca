"""The base of the named ops. Each has one shape rule and one meaning in NumPy.

The builder and the verifier share the rule; the interpreter and constant folding share the meaning.
"""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, result_def, traits_def
from xdsl.traits import ConstantLike, Pure

from twc.dialects.core.elements import FLOAT32, INT32, INT64, STORAGE_ONLY, Array, DType, is_float
from twc.dialects.core.errors import Error
from twc.dialects.core.limits import check_shape
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.sizes import Size, greatest, least, may_equal
from twc.dialects.core.types import dtype_of, shape_of, tensor_type
from twc.dialects.core.values import Values

Shape: TypeAlias = tuple[int, ...]
Sizes: TypeAlias = tuple[int | Size, ...]
Pads: TypeAlias = tuple[tuple[int | Size, int | Size], ...]
"""How many elements go before and after each axis."""


class Form(NamedTuple):
    """A tensor's shape and element type."""

    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def type(self) -> Attribute:
        return tensor_type(self.shape, self.dtype)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


def form_of(value: SSAValue) -> Form:
    return Form(shape_of(value.type), dtype_of(value.type))


def broadcast_shapes(*shapes: Shape) -> Shape:
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    common = [_common_size(sizes) if len(sizes) > 1 else max(sizes, default=1) for sizes in reversed(axes)]
    if None in common:
        raise Error(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return tuple(size or 0 for size in common)


def _common_size(sizes: set[int]) -> int | None:
    """Where sizes differ, the run checks that each is 1 or this."""
    certain = sorted((x for x in sizes if not may_equal(x, 1)), key=lambda x: (isinstance(x, Size), str(x)))
    if certain:
        return certain[0] if all(_may_stretch(size, certain[0]) for size in sizes) else None
    ordered = sorted(sizes, key=str)
    return greatest(*ordered) * least(1, *ordered)


def _may_stretch(size: int, wanted: int) -> bool:
    return size in (1, wanted) or may_equal(size, 1) or may_equal(size, wanted)


def may_match(a: Shape, b: Shape) -> bool:
    """Whether they are equal, or may be when the program runs, which then checks it."""
    return a == b or (len(a) == len(b) and all(map(may_equal, a, b)))


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    sizes = zip(with_rank(shape, len(target)), target, strict=False)
    return len(shape) <= len(target) and all(_may_stretch(*pair) for pair in sizes)


def check_broadcasts_to(shape: Shape, target: Shape) -> None:
    if not broadcasts_to(shape, target):
        raise Error(f"shape {shape} does not broadcast to {target}")


def check_axes(axes: Sequence[int], shape: Shape) -> None:
    if len(set(axes)) != len(axes) or not all(0 <= axis < len(shape) for axis in axes):
        raise Error(f"{list(axes)} are not distinct axes of the shape {shape}")


def check_same_dtype(*forms: Form) -> DType:
    if any(form.dtype != forms[0].dtype for form in forms):
        raise Error(f"needs one element type, not {' and '.join(form.dtype.name for form in forms)}")
    return forms[0].dtype


def sum_type(dtype: DType) -> DType:
    """The type of sums and products of many elements: int32 for narrower integers."""
    return INT32 if dtype.itemsize < 4 and not is_float(dtype) else dtype


def working_type(dtype: DType) -> DType:
    """The type in which arithmetic on `dtype` is done."""
    return FLOAT32 if dtype in STORAGE_ONLY else dtype


def normalize_axes(op: Op, *names: str) -> None:
    """Count the negative axes in these properties from the front, so that no pass meets one.

    A value that is no axis of the first operand stays, for the verifier to report.
    """
    for name in names:
        if name in op.properties and op.operands and isinstance(source := op.operands[0].type, TensorType):
            given, rank = getattr(op.properties[name], "data", None), source.get_num_dims()
            axes: Any = given if type(given) is tuple else (given,)
            if all(type(axis) is int and -rank <= axis < rank for axis in axes) and min(axes, default=0) < 0:
                setattr(op, name, tuple(axis % rank for axis in axes) if axes is given else axes[0] % rank)


class NamedOp(Op):
    """Subclasses define two static methods, which take the op's properties by keyword.

    `rule(given, *operands)` gives the result's Form from those of the operands, or raises an Error. Where
    they do not determine it, as in a reshape or a conversion, it draws on the Form `given`.
    `meaning(result, *arrays)` computes the result.
    """

    traits = traits_def(Pure())
    result = result_def(TensorType)

    if TYPE_CHECKING:
        rule: ClassVar[Callable[..., Form]]
        meaning: ClassVar[Callable[..., Any]]

    def __post_init__(self) -> None:
        normalize_axes(self, "axis", "axes", "permutation")

    @classmethod
    def infer(cls, given: Form | None, operands: Sequence[Form], properties: dict[str, Any]) -> Form:
        result = cls.rule(given, *operands, **properties)
        check_shape(result.shape)
        return result

    @classmethod
    def compute(cls, result: Form, arrays: Sequence[Array], properties: dict[str, Any]) -> Array:
        """The result, which may be a view of an operand."""
        if not result.size:
            return np.empty(*result)
        with np.errstate(all="ignore"):
            return np.asarray(cls.meaning(result, *arrays, **properties)).astype(result.dtype, copy=False)

    def verify_(self) -> None:
        given = form_of(self.result)
        inferred = self.infer(given, [form_of(operand) for operand in self.operands], self.literals)
        require(inferred == given, f"gives {inferred}, not {given}")

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        return self.compute(form_of(self.result), inputs, self.literals)


@irdl_op_definition
class ConstantOp(NamedOp):
    """A tensor that is known at compile time."""

    name = "tensor.constant"
    traits = traits_def(Pure(), ConstantLike())
    values = literal_def(Values)

    @staticmethod
    def rule(given: Form, *, values: Values) -> Form:
        return Form(values.array.shape, values.array.dtype)

    @staticmethod
    def meaning(result: Form, *, values: Values) -> Array:
        return values.array


@irdl_op_definition
class SizeOp(NamedOp):
    """A size that is known at run time, as an int64 without axes."""

    name = "tensor.size"
    size = literal_def[int](int | Size)

    @staticmethod
    def rule(given: Form, *, size: int) -> Form:
        return Form((), INT64)

    @staticmethod
    def meaning(result: Form, *, size: int) -> Array:
        return np.array(size)


def constant_of(value: SSAValue) -> Array | None:
    return value.owner.values.array if isinstance(value.owner, ConstantOp) else None
