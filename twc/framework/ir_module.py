"""IR at any level, for Python to print, transform and save."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from twc.dialects.core.elements import Array
from twc.dialects.core.memo import collector_paused
from twc.dialects.core.module import functions
from twc.dialects.target.attribute import get_target
from twc.dialects.target.description import Target
from twc.framework.ir_constants import keep_printed, stored_constants
from twc.framework.ir_text import parse_module, print_module, save_text
from twc.framework.pass_manager import PassLike, apply_passes, resolve
from twc.passes.pipeline import level_of
from twc.support.arguments import check_type

__all__ = ["IR"]


class IR:
    """What `twc.ir` and `twc.parse` return, and `twc.lower` takes. `module` is the xDSL module."""

    def __init__(self, module: ModuleOp) -> None:
        check_type("module", module, ModuleOp)
        self.module = module

    @property
    def level(self) -> str:
        return level_of(self.module)

    @property
    def target(self) -> Target:
        return get_target(self.module)

    def apply(self, passes: PassLike | Iterable[PassLike], *, check: bool = False) -> "IR":
        """New IR, after a pipeline such as "cse,lower-to-tile", a ModulePass or a list of either.

        With `check` the program is run after each pass, and the first that changes its result is named.
        """
        check_type("check", check, bool)
        steps = resolve(passes)
        with collector_paused():
            module = self.module.clone()
            apply_passes(steps, module, verify=True, check=check)
        return IR(module)

    def text(self, *, locations: bool = False) -> str:
        check_type("locations", locations, bool)
        keep_printed(self.module)
        return print_module(self.module, locations=locations)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the text with its locations, and any large constants to `path` + ".safetensors"."""
        save_text(path, print_module(self.module, locations=True), [self.module])

    def __reduce__(self) -> tuple[Any, ...]:
        constants = {key: values.bytes for key, values in stored_constants(self.module).items()}
        return _restored, (print_module(self.module, locations=True), constants)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        count, ops = len(functions(self.module)), sum(1 for _ in self.module.walk()) - 1
        return f"<{self.level} IR for {self.target.name}: {count} function{'s' * (count != 1)}, {ops} ops>"


def _restored(text: str, constants: Mapping[str, Array]) -> IR:
    with collector_paused():
        return IR(parse_module(text, constants=constants))
