"""Converts between structured tensor ops and Stages. A stage names tensors as they were before any reshape."""

from collections import Counter
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import LocationAttr, ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue

from twc.dialects.core.access import Access
from twc.dialects.core.body import Body
from twc.dialects.core.memo import per_compilation
from twc.dialects.core.operations import Combiner
from twc.dialects.core.types import dtype_of
from twc.dialects.core.values import Values
from twc.dialects.core.view import View
from twc.dialects.target.attribute import get_target
from twc.dialects.tensor.ops import ConstantOp, ReshapeOp
from twc.dialects.tensor.structured import GenericOp, IterationOp, OverwriteOp
from twc.passes.kernel.decoding import decoding_of
from twc.passes.kernel.stages import Stage


def unshaped(tensor: SSAValue) -> SSAValue:
    while type(owner := tensor.owner) is ReshapeOp:
        tensor = owner.source
    return tensor


def users(tensor: SSAValue) -> list[Operation]:
    """The ops that use a tensor or a reshape of it, once per use."""
    found: list[Operation] = []
    pending = [tensor]
    while pending:
        for use in pending.pop().uses:
            if isinstance(use.operation, ReshapeOp):
                pending.append(use.operation.result)
            else:
                found.append(use.operation)
    return found


def stage_of(op: IterationOp) -> Stage:
    extents, reads = op.extents, zip(op.inputs, op.reads, strict=True)
    inputs = tuple(View(unshaped(x), dtype_of(x.type), extents, *read) for x, read in reads)
    output = View(op.result, op.body.dtype, extents, *op.write)
    return Stage(output, inputs, op.body, op.combiner, isinstance(op, OverwriteOp), op.location)


def shared_constants(module: ModuleOp) -> set[Values]:
    """The weights that a generic looks up in or decodes, and another reads too, as in a tied embedding.

    A layout for each reader would be a copy for each. DMA can do without one, so this is only for timed targets.
    """
    readers, compact = Counter[Values](), set[Values]()
    for op in module.walk() if get_target(module).timed else ():
        if isinstance(op, GenericOp):
            stage = stage_of(op)
            views = {x.base.owner.values: x for x in stage.inputs if isinstance(x.base.owner, ConstantOp)}
            readers.update(views.keys())
            compact.update(values for values, x in views.items() if x.lookups or decoding_of(stage))
    return {values for values in compact if readers[values] > 1 and values.is_stored}


def numbered_stage(op: GenericOp, numbers: dict[SSAValue, int]) -> Stage:
    """Its stage with numbers for tensors, to which it adds any new ones, and without its location.

    A model's layers repeat. In this form they are equal, so what is worked out for one serves all.
    """
    bases = tuple([numbers.setdefault(unshaped(x), len(numbers)) for x in (*op.operands, op.result)])
    return _numbered_stage(bases, op.extents, op.reads, op.write, op.body, op.combiner)


@per_compilation
def _numbered_stage(
    bases: tuple[int, ...],
    extents: tuple[int, ...],
    reads: tuple[Access, ...],
    write: Access,
    body: Body,
    combiner: Combiner | None,
) -> Stage:
    described = zip(bases, (*body.inputs, body.dtype), (*reads, write), strict=True)
    *inputs, output = (View(base, dtype, extents, *access) for base, dtype, access in described)
    return Stage(output, tuple(inputs), body, combiner)


@per_compilation
def _properties(stage: Stage) -> Mapping[str, Attribute]:
    reads = tuple(view.access for view in stage.inputs)
    return GenericOp.properties_of(
        extents=stage.lengths,
        reads=reads,
        write=stage.output.access,
        combiner=stage.combiner,
        body=stage.body,
    )


def generic_on(tensors: Sequence[SSAValue], stage: Stage, location: LocationAttr) -> GenericOp:
    """A new op for a stage whose views are of these tensors, by number."""
    return GenericOp.create(
        operands=[tensors[view.base] for view in stage.inputs],
        result_types=[tensors[stage.output.base].type],
        properties=_properties(stage),
        location=location,
    )


def generic_of(stage: Stage) -> GenericOp:
    """A new op that gives what the stage's output tensor holds."""
    numbered = stage.on(view.on(number) for number, view in enumerate(stage.views))
    return generic_on([view.base for view in stage.views], numbered, stage.location)
