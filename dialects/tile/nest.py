"""A kernel as a scheduler gets it: a nest that is not tiled yet, and what its callers promise of its arguments."""

from xdsl.irdl import (
    irdl_op_definition,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import (
    NoTerminator,
    RecursiveMemoryEffect,
)

from twc.dialects.core.module import Annotation
from twc.dialects.core.op import Op, literal_def, require
from twc.dialects.core.types import INDEX
from twc.dialects.tile.buffer_type import is_buffer, layout_of
from twc.dialects.tile.ops import AllocOp, ComputeOp, ViewOp, lengths_of

CONSTANT_ARGUMENTS = Annotation[tuple[int, ...]]("tile.constants", tuple[int, ...], ())
"""On a kernel: the positions of the arguments for which every call passes a `tile.constant`."""

SHARED_ARGUMENTS = Annotation[tuple[int, ...]]("tile.shared", tuple[int, ...], ())
"""On a kernel: those of its constant arguments that other kernels read too, and that it should not lay out anew."""

SEVEN_BIT_ARGUMENTS = Annotation[tuple[int, ...]]("tile.seven_bits", tuple[int, ...], ())
"""On a kernel: those of its constant arguments that are always int8 from -64 to 64, or uint8 up to 128."""


@irdl_op_definition
class NestOp(Op):
    """A fused kernel that is not tiled yet: computes on whole views, which all start with the dimensions `loops`.

    They run in order. At a point of `loops` each needs only what the others wrote at that point, so a schedule
    may run them tile by tile and keep only a tile of each allocation in the block. `tiles` pins their
    sizes and the loops' order. Its operands are the `?` sizes of the views, each within its entry of `ranges`;
    `loops` has the bounds of those.
    """

    name = "tile.nest"
    traits = traits_def(NoTerminator(), RecursiveMemoryEffect())
    body = region_def("single_block")
    sizes = var_operand_def(INDEX)
    loops = literal_def(tuple[int, ...])
    ranges = literal_def(tuple[tuple[int, int], ...], ())
    tiles = literal_def(tuple[int, ...], ())

    def verify_(self) -> None:
        pairs = zip(self.tiles, self.loops, strict=False)
        fits = len(self.tiles) == len(self.loops) and all(0 < size <= extent for size, extent in pairs)
        require(fits or not self.tiles, "needs no tiles, or a size within each loop")
        require(not self.block.args, "its block takes no arguments")
        is_ranged = len(set(self.sizes)) == len(self.sizes) == len(self.ranges)
        require(is_ranged and all(0 <= a < b for a, b in self.ranges), "needs a range for each of its sizes")
        bounds = {size: max(most, 2) for size, (_, most) in zip(self.sizes, self.ranges, strict=True)}
        leading: set[tuple[object, ...]] = set()
        for op in self.block.ops:
            plain_view = isinstance(op, ViewOp) and not op.steps and not isinstance(op.source.owner, ViewOp)
            plain_view = plain_view and all(size in bounds for size in op.operands[1:])
            require(
                plain_view or isinstance(op, AllocOp | ComputeOp),
                "holds only allocs, static views and computes",
            )
            if isinstance(op, ComputeOp):
                require(all(map(is_buffer, op.inputs)), "its computes take only buffers")
                layout, count = layout_of(op.destination), len(self.loops)
                lengths = lengths_of(op.destination)[:count]
                leading.add(tuple(lengths))
                shares = tuple(x if isinstance(x, int) else bounds.get(x) for x in lengths) == self.loops
                shares = shares and len(leading) == 1 and all(layout.strides[:count])
                require(
                    shares and 0 not in layout.shape,
                    "each compute must start with the loops, and not reduce them",
                )
