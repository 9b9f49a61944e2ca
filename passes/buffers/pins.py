"""Carries the tile sizes that users pinned on tensors over to the nests that compute them."""

from dataclasses import replace

from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.access import row_major
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.locations import located
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.core.sizes import is_static
from twc.dialects.core.types import shape_of
from twc.dialects.tensor.custom import PinOp
from twc.dialects.tensor.structured import FusedOp, GenericOp
from twc.passes.kernel.generics import unshaped
from twc.passes.kernel.splitting import refine_loops
from twc.passes.kernel.stages import Nest


class TakePin(RewritePattern):
    def __init__(self) -> None:
        self.pins: dict[SSAValue, PinOp] = {}

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: PinOp, rewriter: PatternRewriter) -> None:
        tensor, shape = unshaped(op.source), shape_of(op.source.type)
        if not is_static(shape):
            raise UnsupportedError(
                located(op.location, f"tiles can be pinned on a fixed shape, not on {shape}")
            )
        if 0 not in shape and not isinstance(tensor.owner, GenericOp | FusedOp):
            raise Error(
                located(op.location, "no single kernel computes this tensor, so it has no schedule to pin")
            )
        self.pins[tensor] = op
        rewriter.replace(op, [], [op.source])


def take_pins(root: Operation) -> dict[SSAValue, PinOp]:
    """Remove every `tensor.pin`, and return the one that each tensor had."""
    apply_patterns(root, [pattern := TakePin()], remove_dead=False, apply_recursively=False)
    return pattern.pins


def pinned(nest: Nest, tensor: SSAValue, pin: PinOp) -> Nest:
    """The nest with a loop for each axis of `tensor` that the pin cuts, in its order."""
    shape = shape_of(pin.result.type)
    strides = row_major(shape)
    nest = refine_loops(nest, tensor, strides)
    loops = list(zip(nest.writers[tensor].output.strides, nest.loops, strict=False))
    sizes: dict[int, int] = {}
    for axis in pin.order:
        if (digit := (strides[axis], shape[axis])) in loops:
            sizes[loops.index(digit)] = min(pin.tiles[axis], shape[axis])
        elif pin.tiles[axis] < shape[axis]:
            reason = f"axis {axis} cannot be cut into tiles, because the kernel needs all of it at once"
            raise Error(located(pin.location, reason))
    sizes |= {loop: extent for loop, extent in enumerate(nest.loops) if loop not in sizes}
    return replace(nest.led_by(list(sizes)), tiles=tuple(sizes.values()))
