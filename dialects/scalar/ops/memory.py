"""Memory as a value, and the rule that lets one physical memory stand for all of its versions."""

from collections.abc import Iterable

from xdsl.ir import Block, Operation, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition

from twc.dialects.core.errors import VerificationError
from twc.dialects.core.locations import located


@irdl_attr_definition
class MemoryType(ParametrizedAttribute, TypeAttribute):
    """One version of all the machine's memories. It takes no register."""

    name = "scalar.memory"


MEMORY = MemoryType()


def is_memory(value: SSAValue) -> bool:
    return type(value.type) is MemoryType


def memory_among(values: Iterable[SSAValue]) -> SSAValue | None:
    return next((value for value in values if type(value.type) is MemoryType), None)


def check_versions(block: Block, current: SSAValue | None = None) -> SSAValue | None:
    """Check that every op of the block uses the newest version of memory, and return the last version."""
    current = _only_memory(block.parent_op(), block.args) or current
    for op in block.ops:
        used = _only_memory(op, op.operands)
        if used is not None and used is not current:
            raise _refusal(op, "uses a version of memory that an earlier op has superseded")
        result = _only_memory(op, op.results)
        for region in op.regions:
            carried = used is None or memory_among(region.block.args) is not None
            last = check_versions(region.block, current)
            if last is not current and not (carried and result is not None):
                raise _refusal(op, "changes memory, so it must yield the new version")
        current = result or current
    return current


def _only_memory(op: Operation | None, values: Iterable[SSAValue]) -> SSAValue | None:
    memories = [value for value in values if type(value.type) is MemoryType]
    if len(memories) > 1 and op is not None:
        raise _refusal(op, "holds two versions of memory at once")
    return memories[0] if memories else None


def _refusal(op: Operation, reason: str) -> VerificationError:
    return VerificationError(located(op.location, f"{op.name} {reason}"))
