"""Needs structured tensor ops. Leaves generics that are worth running tile by tile together in `tensor.fused`.

Each generic in turn tries to join the group of one of its producers. The group keeps those of its loops along
which the newcomer reads only what was written at the same point, and the target's cost model has the last word.
"""

import math
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.locations import fuse_locations
from twc.dialects.core.memo import per_compilation
from twc.dialects.core.rewriting import apply_patterns, ops_in
from twc.dialects.core.types import dtype_of
from twc.dialects.core.values import Values
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.dialects.tensor.canonicalization import ReadThroughReshapes
from twc.dialects.tensor.custom import PinOp
from twc.dialects.tensor.ops import ConstantOp, DefineDimOp, RequireOp, YieldOp
from twc.dialects.tensor.structured import FusedOp, GenericOp, size_of
from twc.passes.kernel.generics import generic_on, numbered_stage, shared_constants, users
from twc.passes.kernel.splitting import refine, refine_loops
from twc.passes.kernel.stages import Nest, Stage, lone_nest
from twc.passes.schedule.cpu import cache_model

_MOST_STAGES = 16


def _aligned(nest: Nest, stage: Stage) -> tuple[Nest, Stage]:
    """The nest and the stage, with dimensions split until they cut the tensors between them at the same positions."""
    for tensor in dict.fromkeys(view.base for view in stage.inputs if view.base in nest.writers):
        cuts = [
            cut
            for view in stage.inputs
            if view.base == tensor
            for stride, extent in zip(view.strides, stage.extents, strict=True)
            for cut in (stride, stride * extent)
        ]
        nest = refine_loops(nest, tensor, cuts)
        written = zip(nest.writers[tensor].output.strides, nest.loops, strict=False)
        stage = refine(
            stage, tensor, [cut for stride, extent in written for cut in (stride, stride * extent)]
        )
    return nest, stage


@per_compilation
def _joined(nest: Nest, stage: Stage) -> Nest:
    nest, stage = _aligned(nest, stage)
    links = [(view, nest.writers[view.base].output) for view in stage.inputs if view.base in nest.writers]
    shared: dict[int, int] = {}
    for loop, extent in enumerate(nest.lengths):
        for d in range(len(stage.extents)):
            is_free = stage.lengths[d] == extent and d not in stage.reduced and d not in shared.values()
            if is_free and all(view.follows(write.strides[loop], d) for view, write in links):
                shared[loop] = d
                break

    kept = nest.led_by(list(shared))
    return Nest(kept.loops, (*kept.stages, stage.led_by(list(shared.values()))))


_lone_nest = per_compilation(lone_nest)
_simplified = per_compilation(Nest.simplified)
_worth_fusing_on_cpu = per_compilation(cache_model.worth_fusing)


def _worth_fusing(group: Nest, stage: Nest, fused: Nest, target: Target) -> bool:
    if target.timed:  # a CPU's compile does without the accelerator's cost model
        from twc.passes.schedule.accelerator.fusion import worth_fusing as ask
    else:
        ask = _worth_fusing_on_cpu
    return ask(_simplified(group), _simplified(stage), _simplified(fused), target)


def _read_by(nest: Nest) -> set[int]:
    return {view.base for stage in nest.stages for view in stage.inputs}


@dataclass(eq=False)
class _Group:
    """Ops that run as one. Groups run in the order of their `position`."""

    ops: list[Operation]
    position: int
    nest: Nest | None = None
    numbers: dict[SSAValue, int] = field(default_factory=dict)
    """What the nest has in the place of each tensor."""
    is_read_by_others: bool = False
    """Another group reads it, so it cannot move later."""


@dataclass
class _Grouper:
    target: Target
    shared_values: Collection[Values]
    groups: dict[Operation, _Group] = field(default_factory=dict)
    answers: dict[Hashable, bool] = field(default_factory=dict)
    barrier: int = 0
    """The position of the last op that defines or checks a size. No later op may run before it."""

    def add(self, op: Operation, position: int) -> None:
        owners = (x.owner for inner in (op.walk() if op.regions else [op]) for x in inner.operands)
        sources = list(
            dict.fromkeys(self.groups[o] for o in owners if isinstance(o, Operation) and o in self.groups)
        )
        group = self._join(op, sources, position) if isinstance(op, GenericOp) else _Group([op], position)
        self.groups[op] = group
        if isinstance(op, DefineDimOp | RequireOp):
            self.barrier = position
        for source in sources:
            source.is_read_by_others |= source is not group

    def _join(self, op: GenericOp, sources: list[_Group], position: int) -> _Group:
        latest = max([self.barrier, *(source.position for source in sources)])

        def passed(group: _Group) -> tuple[int, int]:
            sizes = (size_of(x) * dtype_of(x.type).itemsize for x in op.inputs if x.owner in group.ops)
            return max(sizes), group.position

        candidates = [
            group
            for group in sources
            if group.nest
            and len(group.ops) < _MOST_STAGES
            and not (group.is_read_by_others and group.position < latest)
        ]
        for group in sorted(candidates, key=passed, reverse=True) if len(candidates) > 1 else candidates:
            assert group.nest is not None
            alone = _lone_nest(numbered_stage(op, numbers := dict(group.numbers)))
            fused = _joined(group.nest, alone.stages[0])
            loses_loops = math.prod(fused.loops) < math.prod(alone.loops)
            if loses_loops and op.reduced and any(isinstance(user, PinOp) for user in users(op.result)):
                continue
            if self._is_worth_it(group, alone, fused, numbers):
                group.ops.append(op)
                group.nest, group.numbers = fused, numbers
                if not group.is_read_by_others:
                    group.position = position
                return group
        return _Group([op], position, _lone_nest(numbered_stage(op, numbers := {})), numbers)

    def _is_worth_it(self, group: _Group, alone: Nest, fused: Nest, numbers: dict[SSAValue, int]) -> bool:
        """Users that are still to come are expected to join."""

        def may_join(user: Operation) -> bool:
            return user in group.ops or (isinstance(user, GenericOp) and user not in self.groups)

        def for_cost_model(nest: Nest) -> Nest:
            own = temporaries.intersection(nest.writers, _read_by(nest))
            return Nest(nest.loops, nest.stages, own, constants, shared=shared).anonymous()

        assert group.nest is not None
        read, results = _read_by(fused), (op.results[0] for op in group.ops)
        temporaries = frozenset(
            n for x in results if (n := numbers[x]) in read and all(map(may_join, users(x)))
        )
        values = {n: x.owner.values for x, n in numbers.items() if isinstance(x.owner, ConstantOp)}
        constants = frozenset(values)
        shared = frozenset(x for x in values if self.shared_values and values[x] in self.shared_values)
        if (key := (group.nest, alone, temporaries, constants, shared)) not in self.answers:
            before, added, after = map(for_cost_model, (group.nest, alone, fused))
            self.answers[key] = _worth_fusing(before, added, after, self.target)
        return self.answers[key]


def _choose_groups(block: Block, target: Target, shared_values: Collection[Values]) -> list[_Group]:
    """The groups to fuse. It reorders the block so that each group's ops follow one another."""
    grouper = _Grouper(target, shared_values)
    for position, op in enumerate(block.ops):
        grouper.add(op, position)
    groups = sorted(set(grouper.groups.values()), key=lambda group: group.position)
    block.add_ops([block.detach_op(op) for group in groups for op in group.ops])
    return [group for group in groups if len(group.ops) > 1]


@dataclass
class FuseGroup(RewritePattern):
    """Needs a walk from last to first, because a group's nest names the unfused results of earlier groups."""

    by_last_op: dict[Operation, _Group]

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: GenericOp, rewriter: PatternRewriter) -> None:
        if not (group := self.by_last_op.get(op)) or not (nest := group.nest):
            return
        block, inner, tensors = Block(), dict[SSAValue, SSAValue](), list(group.numbers)
        for member, stage in zip(group.ops, nest.stages, strict=True):
            block.add_op(generic := generic_on(tensors, stage, member.location))
            generic.attributes.update(member.attributes)
            inner[member.results[0]] = tensors[stage.output.base] = generic.result
        escaping = [x for x in inner if any(use.operation not in group.ops for use in x.uses)]
        location, types = fuse_locations(x.location for x in group.ops), [x.type for x in escaping]
        block.add_op(YieldOp.build([inner[x] for x in escaping], location=location))
        fused = rewriter.insert(
            FusedOp.build((), types, blocks=[block], location=location, loops=nest.lengths)
        )
        for old, new in zip(escaping, fused.results, strict=True):
            rewriter.replace_all_uses_with(old, new)
        for member in reversed(group.ops):
            rewriter.erase(member)


class FuseLoops(ModulePass):
    """Group producers, epilogues and row reductions that can share their outer loops."""

    name = "fuse-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, [ReadThroughReshapes()], apply_recursively=False, walk_reverse=True)
        holders = [each for each in ops_in(op.body) if each.regions and not isinstance(each, FusedOp)]
        blocks = [block for each in holders for region in each.regions for block in region.blocks]
        target, shared_values = get_target(op), shared_constants(op)
        groups = {
            group.ops[-1]: group for block in blocks for group in _choose_groups(block, target, shared_values)
        }
        apply_patterns(op, [FuseGroup(groups)], apply_recursively=False, walk_reverse=True)
