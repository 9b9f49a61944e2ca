"""Converts between `tile.nest` ops and the Nest values that schedulers work on."""

from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import CallOp, FuncOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.interface import KernelInfo, Signature
from twc.dialects.core.module import KERNEL_INFO, SIGNATURE, Annotation, calls, entry_function
from twc.dialects.core.sizes import Dim
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tile import lang as tl
from twc.dialects.tile.lang.emitter import inserting_before
from twc.dialects.tile.lang.operations import Input
from twc.dialects.tile.nest import CONSTANT_ARGUMENTS, SEVEN_BIT_ARGUMENTS, SHARED_ARGUMENTS, NestOp
from twc.dialects.tile.ops import AllocOp, ComputeOp, ViewOp, root_buffer, static_view
from twc.passes.kernel.stages import Nest, Operand, Stage

ALIASED_ARGUMENTS = Annotation[tuple[int, ...]]("twc.aliased_arguments", tuple[int, ...], ())
"""On a kernel that is tiled without its callers: the arguments that are not `unaliased` there."""


def _dims_of(op: NestOp) -> dict[SSAValue, Dim]:
    """A name for each of its operands, which is the same in every nest."""
    pairs = zip(op.sizes, op.ranges, strict=True)
    return {value: Dim(f"n{number}", most, least) for number, (value, (least, most)) in enumerate(pairs)}


@contextmanager
def replacing(op: NestOp, target: Target) -> Generator[None]:
    """Build in Tile Lang before a nest, with the sizes that `read_nest` gives."""
    with inserting_before(op, target, sizes := {}):
        for value, dim in _dims_of(op).items():  # the lowering can then see their ranges
            sizes[dim.name] = tl.minimum(tl.maximum(tl.Index.of(value), dim.least), dim.most)
        yield


def read_nest(op: NestOp, kernel: FuncOp) -> Nest:
    stages, dims = list[Stage](), _dims_of(op)

    def view_of(buffer: SSAValue) -> Operand:
        if isinstance(view := buffer.owner, ViewOp) and view.sizes:
            return view.applied_to(static_view(view.source), [dims[size] for size in view.sizes])
        return static_view(buffer)

    for compute in (x for x in op.block.ops if isinstance(x, ComputeOp)):
        operands = zip(compute.operands, compute.operand_lookups, strict=True)
        output, *inputs = (replace(view_of(x), lookups=lookups) for x, lookups in operands)
        ordered = compute.ordered or compute.accumulate
        stages.append(Stage(output, tuple(inputs), compute.body, compute.combiner, ordered, compute.location))
    temporaries = frozenset(alloc.result for alloc in op.block.ops if isinstance(alloc, AllocOp))
    constants, seven_bits, shared = (
        frozenset(x for x in kernel.args if x.index in annotation.get(kernel))
        for annotation in (CONSTANT_ARGUMENTS, SEVEN_BIT_ARGUMENTS, SHARED_ARGUMENTS)
    )
    return Nest(
        op.loops, tuple(stages), temporaries, constants, op.tiles, seven_bits=seven_bits, shared=shared
    )


def emit_stage(stage: Stage, output: tl.View, inputs: Sequence[Input], *, accumulate: bool = False) -> None:
    """Build what the stage does to these buffers."""
    if stage.ordered:
        tl.scatter(output, *inputs, function=stage.body, combiner=stage.combiner)
    elif stage.combiner:
        tl.reduce(stage.combiner, output, *inputs, function=stage.body, accumulate=accumulate)
    else:
        tl.map(stage.body, output, *inputs)


def unaliased(kernel: FuncOp, callers: Sequence[CallOp], entry: FuncOp) -> frozenset[SSAValue]:
    """The arguments for which every call passes memory that it passes for no other."""
    aliased = ALIASED_ARGUMENTS.get(kernel)
    arguments = {x for x in kernel.args if callers and x.index not in aliased}
    for call in callers:
        roots = [root_buffer(operand) for operand in call.operands]
        for argument, root in zip(kernel.args, roots, strict=True):
            is_known = isinstance(root.owner, AllocOp) or root.owner is entry.body.block
            if roots.count(root) > 1 or not is_known:
                arguments.discard(argument)
    return frozenset(arguments)


def _given_state(kernel: FuncOp, callers: Sequence[CallOp], entry: FuncOp) -> set[SSAValue]:
    """The arguments for which some call passes a state."""
    signature = SIGNATURE.get(entry) or Signature()
    state = entry.args[len(signature.inputs) + len(signature.outputs) :][: len(signature.state)]
    return {x for call in callers for x in kernel.args if state and call.operands[x.index] in state}


class ScheduleNest(RewritePattern):
    """Replaces a `tile.nest` by the loops that a subclass builds in Tile Lang."""

    def __init__(self, module: ModuleOp) -> None:
        self.target, self.entry = get_target(module), entry_function(module)
        self.callers = calls_by_callee(module)

    @abstractmethod
    def schedule(self, nest: Nest) -> KernelInfo:
        """Returns the `schedule` and `matrix_macs` that a profile will show."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: NestOp, rewriter: PatternRewriter) -> None:
        kernel = function_of(op)
        callers = self.callers.get(kernel.sym_name.data, ())
        self.state = _given_state(kernel, callers, self.entry)
        self.called = [kernel.sym_name.data] * len(callers)
        nest = replace(read_nest(op, kernel), unaliased=unaliased(kernel, callers, self.entry))
        with replacing(op, self.target):
            built = self.schedule(nest)
        rewriter.erase(op)
        describe_calls(callers, built)


def describe_calls(callers: Sequence[CallOp], built: KernelInfo) -> None:
    """Note the `schedule` and `matrix_macs` of their kernel. What a stripe computes again does not count."""
    for call in callers:
        info = KERNEL_INFO.get(call) or KernelInfo()
        most = dict(info.mac_types)
        macs = tuple((name, min(count, most.get(name, count))) for name, count in built.matrix_macs)
        KERNEL_INFO.set(call, info._replace(schedule=built.schedule, matrix_macs=macs))


def function_of(op: Operation) -> FuncOp:
    parent = op.parent_op()
    assert parent is not None
    return parent if isinstance(parent, FuncOp) else function_of(parent)


def calls_by_callee(module: ModuleOp) -> dict[str, list[CallOp]]:
    callers: dict[str, list[CallOp]] = {}
    for call in calls(module):
        callers.setdefault(call.callee.string_value(), []).append(call)
    return callers
