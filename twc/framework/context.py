"""The xDSL context of twc: its dialects, and what the lower folders need from this one."""

import importlib
from collections.abc import Callable, Sequence

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.func import Func
from xdsl.ir import Dialect

from twc.dialects.core.elements import Array
from twc.dialects.core.interpreter import MachineSettings, Outcome
from twc.dialects.core.module import Twc
from twc.dialects.target.attribute import TargetAttr
from twc.passes.user_dialects import DIALECTS, USER_DIALECTS


def dialect(name: str) -> Dialect:
    return getattr(importlib.import_module(f"twc.dialects.{name}.dialect"), name.title())


class CompilerContext(Context):
    """Is the parser's `ConstantStore` and the simulator's `Machine`."""

    def __init__(self, constants: Callable[[str], Array | None] = lambda key: None) -> None:
        super().__init__()
        self.stored_constant = constants
        for loaded in (Builtin, Func, Twc):
            self.load_dialect(loaded)
        self.load_attr_or_type(TargetAttr)
        for name in DIALECTS:
            self.register_dialect(name, lambda name=name: dialect(name))
        for name, registered in USER_DIALECTS.items():
            self.register_dialect(name, lambda registered=registered: registered.dialect)

    def run_opcodes(self, module: ModuleOp, machine: MachineSettings, inputs: Sequence[Array]) -> Outcome:
        from twc.framework.simulator import run_opcodes  # which needs the passes, and they a context

        return run_opcodes(self, module, machine, inputs)
