"""Users' kernels by the name of their op, and how one becomes functions of tile IR."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Attribute, Block, SSAValue

from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import DType
from twc.dialects.core.errors import Error
from twc.dialects.core.module import make_function
from twc.dialects.core.op import verify
from twc.dialects.core.types import dtype_of, shape_of
from twc.dialects.target.attribute import set_target
from twc.dialects.target.description import Target
from twc.dialects.tile.buffer_type import buffer_type
from twc.dialects.tile.builder import Buffer, building, fill
from twc.dialects.tile.lang.kernel import Kernel, entered
from twc.dialects.tile.lang.legality import check_kernel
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
    """For outputs and inputs of these tensor types."""
    block = Block(arg_types=[buffer_type(shape_of(type), dtype_of(type)) for type in (*outputs, *inputs)])
    views, numbers = [View.of(Buffer.of(argument)) for argument in block.args], itertools.count()
    state = Kernel(target, lambda: f"{symbol}_scalar{next(numbers)}")
    with entered(state), building(block):
        if kernel.language == "scalar":
            scalar(partial(kernel.function, **options), views[: len(outputs)], *views[len(outputs) :])
        elif call_back("a kernel", kernel.function, *views, **options) is not None:
            raise Error("a Tile Lang kernel writes its outputs and returns nothing")
    block.add_op(ReturnOp())
    module = ModuleOp([*state.scalar_functions, make_function(symbol, block, private=True)])
    set_target(module, target)
    verify(module)
    macs, partly_written = check_kernel(block, len(outputs), state.fused_parts)
    for buffer in partly_written:
        _start_with_zeros(buffer, block)
    return BuiltKernel(module, macs)


def _start_with_zeros(buffer: SSAValue, kernel: Block) -> None:
    """Its bytes would otherwise be those of an earlier buffer, or of an earlier run."""
    owner, filling = buffer.owner, Block()
    first = owner.next_op if isinstance(owner, AllocOp) else kernel.first_op
    assert first is not None and first.parent is not None
    with building(filling, first.location):
        fill(Buffer.of(buffer), 0)
    first.parent.insert_ops_before([filling.detach_op(op) for op in list(filling.ops)], first)
