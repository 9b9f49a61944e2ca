"""Carries the tile sizes that users pinned on tensors over to the nests that compute them."""

from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.access import row_major
from twc.dialects.core.errors import Error
from twc.dialects.core.locations import located
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.core.types import shape_of
from twc.dialects.tensor.custom import PinOp
from twc.dialects.tensor.structured import FusedOp, GenericOp
from twc.passes.kernel.generics import unshaped
from twc.passes.kernel.splitting import refine_loops
from twc.passes.kernel.stages import Nest


class Pin(NamedTuple):
    shape: tuple[int, ...]
    tiles: tuple[int, ...]
    order: tuple[int, ...]
    location: LocationAttr


class TakePin(RewritePattern):
    def __init__(self) -> None:
        self.pins: dict[SSAValue, Pin] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: PinOp, rewriter: PatternRewriter) -> None:
        tensor, shape = unshaped(op.source), shape_of(op.source.type)
        if 0 not in shape and not isinstance(tensor.owner, GenericOp | FusedOp):
            raise Error(
                located(op.location, "no single kernel computes this tensor, so it has no schedule to pin")
            )
        self.pins[tensor] = Pin(shape, op.tiles, op.order, op.location)
        rewriter.replace(op, [], [op.source])


def take_pins(root: Operation) -> dict[SSAValue, Pin]:
    """Remove every `tensor.pin`, and return what they ask of each tensor."""
    apply_patterns(root, [pattern := TakePin()], remove_dead=False, apply_recursively=False)
    return pattern.pins


def pinned(nest: Nest, tensor: SSAValue, pin: Pin) -> Nest:
    """The nest with a loop for each axis of `tensor` that the pin cuts, in its order."""
    strides = row_major(pin.shape)
    nest = refine_loops(nest, tensor, strides)
    loops = list(zip(nest.writers[tensor].output.strides, nest.loops, strict=False))
    sizes: dict[int, int] = {}
    for axis in pin.order:
        if (digit := (strides[axis], pin.shape[axis])) in loops:
            sizes[loops.index(digit)] = min(pin.tiles[axis], pin.shape[axis])
        elif pin.tiles[axis] < pin.shape[axis]:
            reason = f"axis {axis} cannot be cut into tiles, because the kernel needs all of it at once"
            raise Error(located(pin.location, reason))
    sizes |= {loop: extent for loop, extent in enumerate(nest.loops) if loop not in sizes}
    return replace(nest.led_by(list(sizes)), tiles=tuple(sizes.values()))
