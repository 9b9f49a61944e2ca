"""Needs structured tensor ops. Leaves fewer generics, with longer bodies.

A contraction keeps its plain body, so that it stays one; its producers can still join its loops later.
"""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from twc.dialects.core.body import Body, BodyBuilder
from twc.dialects.core.locations import fuse_locations
from twc.dialects.core.operations import OPERATIONS
from twc.dialects.tensor.ops import ReshapeOp
from twc.dialects.tensor.structured import GenericOp
from twc.passes.kernel.generics import erase_if_unused, generic_of, stage_of, unfused_blocks, users
from twc.passes.kernel.splitting import refine
from twc.passes.kernel.stages import Operand, Stage

# Past these, a body no longer fits the registers of a small machine.
_MOST_STEPS = 48
_MOST_INPUTS = 10


def _inlined(consumer: Stage, producer: Stage) -> Stage | None:
    """The consumer computing the producer's elements itself."""
    producer, tensor = producer.simplified(), producer.output.base
    consumer = refine(consumer, tensor, producer.output.strides)
    refs: dict[Operand, int] = {}

    def add_all(added: dict[int, Operand]) -> dict[int, int]:
        positions: dict[int, int] = {}
        for i, ref in sorted(added.items(), key=lambda item: bool(item[1].lookups)):
            lookups = tuple(lookup._replace(operand=positions[lookup.operand]) for lookup in ref.lookups)
            positions[i] = refs.setdefault(replace(ref, lookups=lookups), len(refs))
        return positions

    kept = add_all({i: ref for i, ref in enumerate(consumer.inputs) if ref.base is not tensor})
    substituted: dict[int, dict[int, int]] = {}
    for i, read in enumerate(consumer.inputs):
        if i in kept:
            continue
        composed: dict[int, Operand] = {}
        for j, ref in enumerate(producer.inputs):
            if (view := read.composed(producer.output, ref)) is None:
                return None
            composed[j] = view
        substituted[i] = add_all(composed)

    builder = BodyBuilder([ref.dtype for ref in refs])
    arguments = [
        kept[i]
        if i in kept
        else builder.inline(producer.body, [p for _, p in sorted(substituted[i].items())])
        for i in range(len(consumer.inputs))
    ]
    body = builder.finish(builder.inline(consumer.body, arguments))
    if len(body.steps) > _MOST_STEPS or len(refs) > _MOST_INPUTS:
        return None
    return replace(
        consumer,
        inputs=tuple(refs),
        body=body,
        location=fuse_locations([producer.location, consumer.location]),
    )


def _work(body: Body) -> int:
    return sum(8 if OPERATIONS[step.operation].slow else 1 for step in body.steps if step.operands)


def _takes_bodies(op: Operation) -> bool:
    return isinstance(op, GenericOp) and stage_of(op).contraction is None


def _worth_inlining(consumer_op: GenericOp, consumer: Stage, producer: Stage, repeating: bool) -> bool:
    tensor = producer.output.base
    reads = {ref for ref in consumer.inputs if ref.base is tensor}
    indices = (consumer.inputs[lookup.operand] for ref in consumer.inputs for lookup in ref.lookups)
    if producer.reduced or any(ref.lookups for ref in reads) or any(ref in reads for ref in indices):
        return False
    work = _work(producer.body) + 8 * any(ref.lookups for ref in producer.inputs)
    if len(reads) * consumer.points > producer.points and work > 0:
        return False
    others = [op for op in users(tensor) if op is not consumer_op]
    # Repeating one cheap step costs less than writing its result and reading that back.
    large_inputs = sum(ref.footprint() == producer.points for ref in producer.inputs)
    is_cheap = repeating and work <= 1 and large_inputs <= 1 and len(others) == 1
    return not others or (is_cheap and all(map(_takes_bodies, others)))


def _absorb_one(op: GenericOp, block: Block, repeating: bool) -> GenericOp | None:
    consumer = stage_of(op)
    if consumer.contraction is not None:
        return None
    for tensor in dict.fromkeys(ref.base for ref in consumer.inputs):
        if isinstance(source := tensor.owner, GenericOp) and source.parent is block:
            producer = stage_of(source)
            if _worth_inlining(op, consumer, producer, repeating) and (fused := _inlined(consumer, producer)):
                operands, new = tuple(op.operands), generic_of(fused)
                block.insert_op_before(new, op)
                op.result.replace_all_uses_with(new.result)
                block.erase_op(op)
                for operand in operands:
                    _erase_unused(operand)
                return new
    return None


def _erase_unused(tensor: SSAValue) -> None:
    """Erase at once what the consumer no longer needs, since the next decision counts users."""
    op = tensor.owner
    if isinstance(op, GenericOp | ReshapeOp) and op.parent is not None and tensor.first_use is None:
        operands = tuple(op.operands)
        erase_if_unused(op)
        for operand in operands:
            if isinstance(operand.owner, ReshapeOp) or isinstance(op, ReshapeOp):
                _erase_unused(operand)


@dataclass(frozen=True)
class FuseElementwise(ModulePass):
    """Inline elementwise producers into the bodies of the generics that read them."""

    name = "fuse-elementwise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for block in unfused_blocks(op):
            # Sole users go first, last to first, so that what may be repeated is judged with its whole body.
            for repeating in (False, True):
                for consumer in list(block.ops)[:: 1 if repeating else -1]:
                    while isinstance(consumer, GenericOp) and consumer.parent is block:
                        consumer = _absorb_one(consumer, block, repeating)
