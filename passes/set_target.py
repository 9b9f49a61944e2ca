"""Needs a module at any level. Leaves it with the target that later passes compile for."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from twc.dialects.target.attribute import set_target
from twc.dialects.target.description import Target, parse_settings


@dataclass(frozen=True)
class SetTarget(ModulePass):
    """Choose the machine to compile for, by name or file, and change any of its keys.

    set-target{target=npu16 set="matrix.rows=32","cores=2"}
    """

    name = "set-target"

    target: str = "host"
    set: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        set_target(op, Target.load(self.target).replace(parse_settings(self.set)))
