"""Users' kernels by the name of their op, and how one becomes functions of tile IR."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block

from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import at
from twc.dialects.core.module import make_function
from twc.dialects.core.op import verify
from twc.dialects.core.types import dtype_of, shape_of
from twc.dialects.target.attribute import set_target
from twc.dialects.target.description import Target
from twc.dialects.tile.buffer_type import buffer_type
from twc.dialects.tile.lang.emitter import Kernel, building, inserting_before
from twc.dialects.tile.lang.legality import check_kernel
from twc.dialects.tile.lang.operations import fill
from twc.dialects.tile.lang.scalar_code import scalar
from twc.dialects.tile.lang.views import View
from twc.dialects.tile.ops import AllocOp


@dataclass(frozen=True)
class UserKernel:
    function: Callable[..., Any]
    language: str
    suits_target: Callable[[Target], bool]
    suits_op: Callable[..., bool]
    """Takes the types of the inputs, and the op's options."""


KERNELS: dict[str, dict[object, UserKernel]] = {}
"""By op name, then by a key that a redefinition repeats. The latest that suits is used."""


def find_kernel(
    name: str, inputs: Sequence[Any], options: Mapping[str, Any], target: Target
) -> UserKernel | None:
    kernels = reversed(KERNELS.get(name, {}).values())
    return next(
        (k for k in kernels if k.suits_target(target) and call_back("when=", k.suits_op, *inputs, **options)),
        None,
    )


class BuiltKernel(NamedTuple):
    module: ModuleOp
    """Its last function takes the outputs and then the inputs, and calls the others."""
    macs: Counter[tuple[DType, bool]]


def build_kernel(
    kernel: UserKernel,
    symbol: str,
    outputs: Sequence[Attribute],
    inputs: Sequence[Attribute],
    options: Mapping[str, Any],
    target: Target,
) -> BuiltKernel:
    """Trace and check a user's kernel, for outputs and inputs of these tensor types."""
    block = Block(arg_types=[buffer_type(shape_of(type), dtype_of(type)) for type in (*outputs, *inputs)])
    views, state = [View.of(argument) for argument in block.args], Kernel(target, symbol)
    with building(block, state), at(None):
        if kernel.language == "scalar":
            scalar(partial(kernel.function, **options), views[: len(outputs)], *views[len(outputs) :])
        elif call_back("a kernel", kernel.function, *views, **options) is not None:
            raise Error("a Tile Lang kernel writes its outputs and returns nothing")
    block.add_op(ReturnOp())
    module = ModuleOp([*state.scalar_functions, make_function(symbol, block, private=True)])
    set_target(module, target)
    verify(module)
    macs, partly_written = check_kernel(block, len(outputs), state.fused_parts)
    # Without zeros, such a buffer would hold the bytes of an earlier buffer or of an earlier run.
    for buffer in partly_written:
        first = buffer.owner.next_op if isinstance(buffer.owner, AllocOp) else block.first_op
        assert first is not None
        with inserting_before(first, target):
            fill(View.of(buffer), 0)
    return BuiltKernel(module, macs)
