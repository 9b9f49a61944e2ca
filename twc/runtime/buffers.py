"""Where the buffers of a run were, from what the compiler noted on each kernel call."""

from collections.abc import Sequence

from twc.dialects.core.interface import KernelInfo
from twc.runtime.tables import Record


def memories_of(info: KernelInfo) -> Record:
    """The fields of a kernel's record. Several memories are joined by +, and a kernel may have none."""
    found: dict[str, set[str]] = {"reads_from": set(), "constants_in": set(), "writes_to": set()}
    for name, memory, _, is_written in info.buffers:
        if not name.startswith("constant"):
            found["writes_to" if is_written else "reads_from"].add(memory)
        elif not is_written:  # or else it loads it for a later kernel
            found["constants_in"].add(memory)
    return {field: "+".join(sorted(memories)) or None for field, memories in found.items()}


def buffer_records(kernels: Sequence[KernelInfo]) -> list[Record]:
    """In the order of their first use. `first_kernel` and `last_kernel` are indices into `kernels`."""
    records: dict[str, Record] = {}
    for number, info in enumerate(kernels):
        for name, memory, size, _ in info.buffers:
            new = {"name": name, "memory": memory, "bytes": size, "first_kernel": number}
            records.setdefault(name, new)["last_kernel"] = number
    return list(records.values())
