"""The op classes of twc's dialects, and the base for ops of your own. See docs/extending.md.

A class is named after its op: `tensor.layer_norm` is `twc.ops.tensor.LayerNormOp`.
"""

from typing import Any

from twc.dialects.core.errors import did_you_mean
from twc.dialects.core.op import Op, literal_def, require
from twc.framework.context import CompilerContext

__all__ = ["Op", "literal_def", "opcode", "require", "scalar", "sim", "tensor", "tile", "vec"]


class _OpClasses:
    def __init__(self, dialect: str) -> None:
        for op in CompilerContext().get_dialect(dialect).operations:
            setattr(self, "".join(map(str.capitalize, op.name.partition(".")[2].split("_"))) + "Op", op)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the dialect has no {name}{did_you_mean(name, vars(self))}")


tensor, tile, vec = _OpClasses("tensor"), _OpClasses("tile"), _OpClasses("vec")
scalar, opcode, sim = _OpClasses("scalar"), _OpClasses("opcode"), _OpClasses("sim")
