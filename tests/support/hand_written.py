"""Programs from hand-written opcodes, for the tests of the machine."""

from types import SimpleNamespace

import numpy as np

from twc import Program, Target
from twc.dialects.core.interface import MemoryPlan, Signature, TensorSpec
from twc.dialects.opcode.assembly import Assembly, aligned_bytes
from twc.dialects.opcode.instruction import Register
from twc.dialects.opcode.instruction_set import OPCODES

ENGINES = ("reference", "native")

op = SimpleNamespace(**OPCODES)
r0, r1, r2, r3 = (Register("r", number) for number in range(4))
v0, v1, v4, v8 = (Register("v", number) for number in (0, 1, 4, 8))


def spec(name, shape, dtype):
    return TensorSpec(name, shape, np.dtype(dtype))


def build(*instructions, target="npu16", changes=None, shared=4096, constants=b"", **facts):
    pool = aligned_bytes(len(constants))
    pool[:] = np.frombuffer(constants, np.uint8)
    assembly = Assembly(instructions, pool, MemoryPlan(shared=shared), **facts)
    return Program(assembly, Target.load(target).replace(changes or {}))


def copying(*specs):
    """A program whose outputs are copies of its inputs."""
    code = []
    for index, each in enumerate(specs):
        top = len(code) + 4
        code += [
            op.Address(r0, "input", index),
            op.Address(r1, "output", index),
            op.Add(r2, r0, each.nbytes),
            op.JumpCompare("equal", r0, r2, top + 5),
            op.Load(r3, r0, dtype="uint8"),
            op.Store(r1, r3, dtype="uint8"),
            op.Add(r0, r0, 1),
            op.Add(r1, r1, 1),
            op.JumpCompare("less", r0, r2, top),
        ]
    outputs = tuple(each._replace(name=f"{each.name}_out") for each in specs)
    return build(*code, op.Halt(), target="simd8", signature=Signature(specs, outputs))
