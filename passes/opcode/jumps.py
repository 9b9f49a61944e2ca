"""Removing the jumps and labels that flat code can do without."""

from collections.abc import Sequence

from twc.dialects.core.elements import is_float
from twc.dialects.opcode.instruction import Instruction
from twc.dialects.opcode.instruction_set import Jump, JumpCompare, JumpIf
from twc.dialects.opcode.lines import JUMPS, Label, Line, retargeted
from twc.passes.opcode.flow import basic_blocks

# The comparison that holds of (rhs, lhs) exactly when this one fails of (lhs, rhs).
_OPPOSITES = {"equal": "not_equal", "not_equal": "equal", "less": "less_equal", "less_equal": "less"}


def inverted(branch: Instruction, target: str) -> Instruction | None:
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


def _reachable(lines: Sequence[Line]) -> list[Line]:
    blocks = basic_blocks(lines)
    pending = blocks[:1]
    reached = set(pending)
    while pending:
        new = [successor for successor in pending.pop().successors if successor not in reached]
        reached.update(new)
        pending += new
    return [line for block in blocks if block in reached for line in lines[block.start : block.end]]


def _drop_unused_labels(lines: Sequence[Line]) -> list[Line]:
    used = {line[0].operands[-1] for line in lines if line[0].opcode in JUMPS}
    return [line for line in lines if line[0].opcode is not Label or line[0].operands[0] in used]


def _shorten(lines: Sequence[Line]) -> list[Line]:
    """Drop each jump to the next opcode, and turn a branch over a jump into the opposite branch."""
    kept: list[Line] = []
    labels_ahead: set[str] = set()
    for line in reversed(lines):
        opcode, operands = line[0][:2]
        if opcode is Label:
            labels_ahead.add(operands[0])
            kept.append(line)
            continue
        if opcode in JUMPS and operands[-1] in labels_ahead:
            continue
        if opcode in JUMPS and opcode is not Jump and len(kept) > 1 and kept[-1][0].opcode is Jump:
            skips_jump = kept[-2][0].opcode is Label and kept[-2][0].operands[0] == operands[-1]
            if skips_jump and (opposite := inverted(line[0], kept[-1][0].operands[0])):
                kept.pop()
                line = line._replace(instruction=opposite)
        labels_ahead.clear()
        kept.append(line)
    return kept[::-1]


def _skip_forward_jumps(lines: Sequence[Line]) -> list[Line]:
    """Send a forward jump to where it leads in the end. Back edges stay, so that loops keep their shape."""
    onward: dict[str, str] = {}
    following: str | None = None
    result: list[Line] = []
    for line in reversed(lines):
        opcode, operands = line[0][:2]
        if opcode is Label:
            following = onward[operands[0]] = following or operands[0]
        else:
            target = onward.get(operands[-1]) if opcode in JUMPS else None
            line = retargeted(line, target) if target else line
            following = target if opcode is Jump else None
        result.append(line)
    return result[::-1]


def tidy_jumps(lines: Sequence[Line]) -> list[Line]:
    """The same code without unreachable lines, needless jumps and unused labels."""
    lines = _shorten(_drop_unused_labels(_reachable(lines)))
    return _drop_unused_labels(_shorten(_drop_unused_labels(_reachable(_skip_forward_jumps(lines)))))
