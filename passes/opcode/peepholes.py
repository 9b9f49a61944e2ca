"""Patterns that remove the jumps, labels and moves that flat code can do without."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from twc.dialects.core.elements import is_float
from twc.dialects.core.rewriting import apply_patterns, ops_in
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.instruction_set import JumpCompare, JumpIf
from twc.dialects.opcode.lines import Line
from twc.dialects.opcode.ops import (
    HaltOp,
    InstructionOp,
    JumpCompareOp,
    JumpIfOp,
    JumpOp,
    LabelOp,
    MoveOp,
    ReturnOp,
    op_of,
)

_JUMPS = frozenset({JumpOp, JumpIfOp, JumpCompareOp})
_DEAD_ENDS = frozenset({JumpOp, HaltOp, ReturnOp})
# The comparison that holds of (rhs, lhs) exactly when this one fails of (lhs, rhs).
_OPPOSITES = {"equal": "not_equal", "not_equal": "equal", "less": "less_equal", "less_equal": "less"}


def _inverted(branch: Instruction, target: str) -> Instruction | None:
    """A jump that is taken when `branch` is not. NaN leaves an ordering of floats without one."""
    if branch.opcode is JumpIf:
        zero = branch.dtype.type(0).item()
        return JumpCompare("equal", branch.operands[0], zero, target, dtype=branch.dtype)
    comparison, lhs, rhs, _ = branch.operands
    if comparison in ("less", "less_equal"):
        if is_float(branch.dtype):
            return None
        lhs, rhs = rhs, lhs
    return JumpCompare(_OPPOSITES[comparison], lhs, rhs, target, dtype=branch.dtype)


def _label_of(op: Any) -> str:
    """The name that a label defines or a jump goes to."""
    return op.instruction.operands[-1]


def _labels_after(op: Operation) -> Iterator[Any]:
    while type(op := op.next_op) is LabelOp:  # pyright: ignore[reportAssignmentType]
        yield op


class _Jumps:
    """A function's labels, and the jumps to each that can ever run. The patterns keep it up to date."""

    def __init__(self, function: FuncOp) -> None:
        self.labels: dict[str, Operation] = {}
        self.backward: set[Operation] = set()
        for op in ops_in(function.body):
            if type(op) is LabelOp:
                self.labels[_label_of(op)] = op
            elif type(op) in _JUMPS and _label_of(op) in self.labels:
                self.backward.add(op)
        self.to: dict[str, set[Operation]] = defaultdict(set)
        pending, seen = [function.body.block.first_op], set[Operation]()
        while pending:
            op = pending.pop()
            while op is not None and op not in seen:
                seen.add(op)
                if type(op) in _JUMPS:
                    self.to[_label_of(op)].add(op)
                    pending.append(self.labels[_label_of(op)])
                op = None if type(op) in _DEAD_ENDS else op.next_op

    def erase(self, rewriter: PatternRewriter, op: Operation) -> None:
        if type(op) in _JUMPS:
            self.to[_label_of(op)].discard(op)
        rewriter.erase(op)

    def replace(self, rewriter: PatternRewriter, op: Operation, jump: Instruction) -> Operation:
        new = rewriter.insert(op_of(Line(jump)))
        if op in self.to[_label_of(op)]:
            self.to[_label_of(new)].add(new)
        self.erase(rewriter, op)
        return new


@dataclass
class _JumpPattern(RewritePattern):
    jumps: _Jumps


class RemoveUnusedLabel(_JumpPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: LabelOp, rewriter: PatternRewriter) -> None:
        if not self.jumps.to[_label_of(op)]:
            rewriter.erase(op)


class RemoveUnreachableCode(_JumpPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: JumpOp | HaltOp | ReturnOp, rewriter: PatternRewriter) -> None:
        while isinstance(following := op.next_op, InstructionOp):
            if type(following) is LabelOp and self.jumps.to[_label_of(following)]:
                return
            self.jumps.erase(rewriter, following)


class RemoveJumpToNext(_JumpPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: JumpOp | JumpIfOp | JumpCompareOp, rewriter: PatternRewriter) -> None:
        if _label_of(op) in map(_label_of, _labels_after(op)):
            self.jumps.erase(rewriter, op)


class InvertBranchOverJump(_JumpPattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: JumpIfOp | JumpCompareOp, rewriter: PatternRewriter) -> None:
        jump = op.next_op
        is_over_jump = type(jump) is JumpOp and _label_of(op) in map(_label_of, _labels_after(jump))
        if is_over_jump and (opposite := _inverted(op.instruction, _label_of(jump))):
            branch = self.jumps.replace(rewriter, op, opposite)
            if jump in self.jumps.backward:
                self.jumps.backward.add(branch)
            self.jumps.erase(rewriter, jump)


class ThreadJump(_JumpPattern):
    """Sends a forward jump to where it leads next. Back edges stay, so that loops keep their shape."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: JumpOp | JumpIfOp | JumpCompareOp, rewriter: PatternRewriter) -> None:
        if op in self.jumps.backward:
            return
        label = self.jumps.labels[_label_of(op)]
        onward = label.next_op
        if type(onward) is LabelOp or (type(onward) is JumpOp and onward not in self.jumps.backward):
            operands = (*op.instruction.operands[:-1], _label_of(onward))
            self.jumps.replace(rewriter, op, op.instruction._replace(operands=operands))


class RemoveMoveToItself(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: MoveOp, rewriter: PatternRewriter) -> None:
        dst, src = op.instruction.operands
        if dst == src:
            rewriter.erase(op)


def apply_peepholes(function: FuncOp) -> None:
    jumps = _Jumps(function)
    kinds = RemoveUnusedLabel, RemoveUnreachableCode, RemoveJumpToNext, InvertBranchOverJump, ThreadJump
    patterns = [*(kind(jumps) for kind in kinds), RemoveMoveToItself()]
    apply_patterns(function, patterns, remove_dead=False, walk_reverse=True)
