"""The tensor ops through which users take over: a kernel of their own, or the tiling of a built-in one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.irdl import irdl_op_definition, operand_def, result_def, traits_def, var_operand_def, var_result_def
from xdsl.traits import Pure

from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.interpreter import Interpreter
from twc.dialects.core.module import functions
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.sizes import is_static
from twc.dialects.core.types import shape_of
from twc.dialects.target.description import Target
from twc.dialects.tensor.ops import form_of
from twc.dialects.tensor.ops.named import normalize_axes
from twc.dialects.tile.interpreter import TileFunctions
from twc.dialects.tile.lang.registry import BuiltKernel, build_kernel, find_kernel


@irdl_op_definition
class CustomOp(Op):
    """Computed by the kernel that a user registered under the name `op`, which gets `options` by name."""

    name = "tensor.custom"
    traits = traits_def(Pure())
    inputs = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    op = literal_def(str)
    options = literal_def[tuple[tuple[str, Any], ...]](tuple[tuple[str, object], ...], ())

    def verify_(self) -> None:
        require(self.results, "gives at least one tensor")
        for value in (*self.operands, *self.results):
            require(is_static(form_of(value).shape), f"a custom op takes fixed shapes, not {form_of(value)}")

    def kernel(self, symbol: str, target: Target) -> BuiltKernel:
        options = dict(self.options)
        if (kernel := find_kernel(self.op, [form_of(x) for x in self.inputs], options, target)) is None:
            raise UnsupportedError(
                f"no kernel of '{self.op}' suits {target.name}; define one, or pass --load FILE.py"
            )
        try:
            return build_kernel(kernel, symbol, self.result_types, self.operand_types, options, target)
        except Error as error:
            raise type(error)(f"in the kernel of '{self.op}': {error}") from error

    def evaluate_all(self, inputs: Sequence[Array], target: Target) -> tuple[Array, ...]:
        module = self.kernel("kernel", target).module
        outputs = tuple(np.zeros(*form_of(result)) for result in self.results)
        buffers = (*outputs, *(np.array(array, order="C") for array in inputs))
        Interpreter(module, TileFunctions()).call(functions(module)[-1], buffers)
        return outputs


@irdl_op_definition
class PinOp(Op):
    """Gives its operand, whose kernel must then run in `tiles`, with the axes of `order` outermost first."""

    name = "tensor.pin"
    traits = traits_def(Pure())
    source = operand_def(TensorType)
    result = result_def(TensorType)
    tiles = literal_def(tuple[int, ...])
    order = literal_def(tuple[int, ...])

    def __post_init__(self) -> None:
        normalize_axes(self, "order")

    def verify_(self) -> None:
        rank = len(shape_of(self.source.type))
        require(self.result.type == self.source.type, "gives its operand's type")
        require(
            len(self.tiles) == rank and min(self.tiles, default=1) > 0,
            "needs a positive tile size for each axis",
        )
        require(sorted(self.order) == list(range(rank)), "its order must name each axis once")
