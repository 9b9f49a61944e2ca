"""The sim dialect."""

from xdsl.ir import Dialect

from twc.dialects.core.op import ops_defined_in
from twc.dialects.sim import ops

Sim = Dialect("sim", [*ops_defined_in(ops)], [ops.MachineType, ops.RunType])
