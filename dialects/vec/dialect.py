"""The vec dialect, and what `canonicalize` does to its ops."""

from xdsl.ir import Dialect
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.rewriting import add_canonicalization_patterns
from twc.dialects.scalar.ops import ConstantOp, constant_of
from twc.dialects.vec.ops import AllocateOp, CopyOp, ModifyOp, ReadOp, VectorType, form_of


def _known_position(op: ReadOp | ModifyOp) -> int | None:
    index, length = constant_of(op.index), form_of(op.vector).length
    return int(index) % length if index is not None and -length <= index < length else None


class FoldRead(RewritePattern):
    """Takes an element at a known position from the op that put it there."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReadOp, rewriter: PatternRewriter) -> None:
        source, position = op.vector.owner, _known_position(op)
        written = _known_position(source) if isinstance(source, ModifyOp) else None
        if position is None:
            return
        if isinstance(source, AllocateOp) and source.elements:
            rewriter.replace(op, [], [source.elements[position]])
        elif isinstance(source, AllocateOp):
            zero = form_of(op.vector).dtype.type(0).item()
            rewriter.replace(op, ConstantOp.build((), op.result_types, value=zero, location=op.location))
        elif isinstance(source, ModifyOp) and written == position:
            rewriter.replace(op, [], [source.element])
        elif isinstance(source, CopyOp | ModifyOp) and (isinstance(source, CopyOp) or written is not None):
            op.operands[0] = source.vector
            rewriter.notify_op_modified(op)


Vec = Dialect("vec", [AllocateOp, CopyOp, ModifyOp, ReadOp], [VectorType])
add_canonicalization_patterns(Vec, [FoldRead()])
