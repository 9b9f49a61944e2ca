"""Needs structured tensor ops. Leaves fewer generics, with longer bodies.

A contraction keeps its plain body, so that it stays one; its producers can still join its loops later.
On a machine with a scratchpad it takes in what decodes its weights, which its scheduler does a tile at a time.
"""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.body import Body, BodyBuilder
from twc.dialects.core.locations import fuse_locations
from twc.dialects.core.memo import per_compilation
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.core.rewriting import apply_patterns
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.canonicalization import ReadThroughReshapes
from twc.dialects.tensor.ops import ConstantOp
from twc.dialects.tensor.structured import FusedOp, GenericOp
from twc.passes.kernel.decoding import decoding_of, factor_type_of
from twc.passes.kernel.generics import generic_on, numbered_stage, stage_of, unshaped, users
from twc.passes.kernel.splitting import refine
from twc.passes.kernel.stages import Operand, Stage

# Past these, a body no longer fits the registers of a small machine.
_MOST_STEPS = 48
_MOST_INPUTS = 10


@per_compilation
def _inlined(consumer: Stage, producer: Stage) -> Stage | None:
    """A consumer that computes the producer's elements itself, or None if there can be no such stage."""
    producer, tensor = producer.simplified(), producer.output.base
    consumer = refine(consumer, tensor, producer.output.strides)
    views: dict[Operand, int] = {}

    def add_all(added: dict[int, Operand]) -> dict[int, int]:
        positions: dict[int, int] = {}
        for i, view in sorted(added.items(), key=lambda item: bool(item[1].lookups)):
            lookups = tuple(lookup._replace(operand=positions[lookup.operand]) for lookup in view.lookups)
            positions[i] = views.setdefault(replace(view, lookups=lookups), len(views))
        return positions

    kept = add_all({i: view for i, view in enumerate(consumer.inputs) if view.base != tensor})
    substituted: dict[int, dict[int, int]] = {}
    for i, read in enumerate(consumer.inputs):
        if i in kept:
            continue
        composed: dict[int, Operand] = {}
        for j, view in enumerate(producer.inputs):
            if (moved := read.composed(producer.output, view)) is None:
                return None
            composed[j] = moved
        substituted[i] = add_all(composed)

    builder = BodyBuilder([view.dtype for view in views])
    arguments = [
        kept[i]
        if i in kept
        else builder.inline(producer.body, [p for _, p in sorted(substituted[i].items())])
        for i in range(len(consumer.inputs))
    ]
    body = builder.finish(builder.inline(consumer.body, arguments))
    if len(body.steps) > _MOST_STEPS or len(views) > _MOST_INPUTS:
        return None
    return replace(consumer, inputs=tuple(views), body=body)


def _fused_op(stage: Stage, numbers: dict[SSAValue, int], op: GenericOp, source: GenericOp) -> GenericOp:
    return generic_on(list(numbers), stage, fuse_locations([source.location, op.location]))


def _work(body: Body) -> int:
    return sum(8 if OPERATIONS[step.operation].slow else 1 for step in body.steps if step.operands)


def _takes_bodies(op: Operation) -> bool:
    return isinstance(op, GenericOp) and factor_type_of(numbered_stage(op, {})) is None


def _comes_from_sums(view: Operand, points: int, depth: int = _MOST_STEPS) -> bool:
    """Whether it holds a contraction's wide sums, or is computed from them element by element."""
    op = view.base.owner
    if not isinstance(op, GenericOp) or view.dtype.itemsize < 4 or view.footprint() != points or not depth:
        return False
    stage = stage_of(op)
    inputs = () if stage.reduced or len(users(op.result)) > 1 else {x.base: x for x in stage.inputs}.values()
    return bool(stage.contraction) or any(_comes_from_sums(x, points, depth - 1) for x in inputs)


def _strands_sums(op: GenericOp, source: GenericOp) -> bool:
    """Whether the producer narrows sums which, without it, would pass through memory at their full width.

    That is so if the consumer reduces, or will join the loops of another contraction.
    """
    if source.body.dtype.itemsize > 1:
        return False
    consumer, producer = stage_of(op), stage_of(source)
    is_taken = consumer.reduced or any(_comes_from_sums(x, consumer.points) for x in consumer.inputs)
    return bool(is_taken) and any(_comes_from_sums(x, producer.points) for x in producer.inputs)


@per_compilation
def _worth_inlining(consumer: Stage, producer: Stage, is_repeated: bool) -> bool:
    tensor = producer.output.base
    reads = {view for view in consumer.inputs if view.base == tensor}
    indices = (consumer.inputs[lookup.operand] for view in consumer.inputs for lookup in view.lookups)
    if any(view.lookups for view in reads) or any(view in reads for view in indices):
        return False
    work = _work(producer.body) + 8 * any(view.lookups for view in producer.inputs)
    if len(reads) * consumer.points > producer.points and work > 0:
        return False
    # Repeating one cheap step costs less than writing its result and reading that back.
    large_inputs = sum(view.footprint() == producer.points for view in producer.inputs)
    is_cheap = work <= 1 and large_inputs <= 1
    return is_cheap or not is_repeated


@dataclass
class InlineProducers(RewritePattern):
    repeating: bool
    """Also inline a cheap producer that another generic reads too."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: GenericOp, rewriter: PatternRewriter) -> None:
        while found := self._inline_one(op):
            source, fused = found
            rewriter.replace(op, fused)
            if source.result.first_use is None:  # at once, since the next decision counts users
                rewriter.erase(source)
            op = fused

    def _inline_one(self, op: GenericOp) -> tuple[GenericOp, GenericOp] | None:
        """The first producer that is worth inlining, and the op with it inlined."""
        for source in dict.fromkeys(tensor.owner for tensor in op.operands):
            if not isinstance(source, GenericOp) or source.parent is not op.parent or source.reduced:
                continue
            others = [user for user in users(source.result) if user is not op]
            if len(others) > (1 if self.repeating else 0) or isinstance(op.parent_op(), FusedOp):
                continue
            if factor_type_of(consumer := numbered_stage(op, numbers := {})):
                return None
            producer = numbered_stage(source, numbers)
            if not _worth_inlining(consumer, producer, bool(others)) or _strands_sums(op, source):
                continue
            if all(map(_takes_bodies, others)) and (fused := _inlined(consumer, producer)):
                return source, _fused_op(fused, numbers, op, source)
        return None


class InlineDecoding(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: GenericOp, rewriter: PatternRewriter) -> None:
        if isinstance(op.parent_op(), FusedOp) or not numbered_stage(op, {}).contraction:
            return
        for source in (tensor.owner for tensor in op.operands):
            if isinstance(source, GenericOp) and not source.reduced:
                consumer, producer = numbered_stage(op, numbers := {}), numbered_stage(source, numbers)
                is_weights = all(isinstance(unshaped(x).owner, ConstantOp) for x in source.operands)
                if is_weights and (fused := _inlined(consumer, producer)) and decoding_of(fused):
                    rewriter.replace(op, _fused_op(fused, numbers, op, source))
                    return


class FuseElementwise(ModulePass):
    """Inline elementwise producers into the bodies of the generics that read them."""

    name = "fuse-elementwise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, [ReadThroughReshapes()], apply_recursively=False, walk_reverse=True)
        # Sole users go first, last to first, so that what may be repeated is judged with its whole body.
        apply_patterns(op, [InlineProducers(repeating=False)], apply_recursively=False, walk_reverse=True)
        apply_patterns(op, [InlineProducers(repeating=True)], apply_recursively=False)
        if get_target(op).timed:
            apply_patterns(op, [InlineDecoding()], apply_recursively=False, walk_reverse=True)
