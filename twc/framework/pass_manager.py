"""Finds passes by name, the user's own among them, and applies them one at a time."""

import dataclasses
import difflib
import gc
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, TypeAlias

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.transforms.canonicalize import CanonicalizePass
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
from xdsl.transforms.dead_code_elimination import DeadCodeElimination
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException

from twc.dialects.core.entry import signature_of
from twc.dialects.core.errors import Error, VerificationError
from twc.dialects.core.memo import compilation
from twc.dialects.core.module import SIGNATURE, TRUSTED, entry_function, functions
from twc.dialects.verifier import verify_module
from twc.framework.context import CompilerContext
from twc.passes.pipeline import ALL_PASSES, passes_to
from twc.passes.set_target import SetTarget
from twc.passes.sim.simulate import Simulate
from twc.support.plugins import describe_failure
from twc.support.progress import Progress, progress_bar

PassLike: TypeAlias = str | ModulePass | type[ModulePass]

_XDSL_PASSES: dict[type[ModulePass], str] = {
    CanonicalizePass: "Apply the canonicalization patterns of each op.",
    CommonSubexpressionElimination: "Merge equal ops that have no effects.",
    DeadCodeElimination: "Delete ops that have no effects and whose results are not used.",
}


@dataclasses.dataclass(frozen=True)
class LowerTo(ModulePass):
    """Stands for the passes of the pipeline, from the module's level down to another."""

    level: ClassVar[str]

    def steps(self, module: ModuleOp) -> Sequence[ModulePass]:
        main = entry_function(module)
        SIGNATURE.set(main, signature_of(main))
        return passes_to(module, self.level)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for step in self.steps(op):
            step.apply(ctx, op)


class LowerToTile(LowerTo):
    """Run the pipeline down to buffers and loops over tiles."""

    name, level = "lower-to-tile", "tile"


class LowerToScalar(LowerTo):
    """Run the pipeline down to scalars, SIMD values and memory."""

    name, level = "lower-to-scalar", "scalar"


class LowerToOpcodes(LowerTo):
    """Run the whole pipeline, down to opcodes on physical registers."""

    name, level = "lower-to-opcodes", "opcode"


LOWER_TO = {cls.level: cls for cls in (LowerToTile, LowerToScalar, LowerToOpcodes)}


def is_users(cls: type) -> bool:
    return cls.__module__.partition(".")[0] not in ("twc", "xdsl")


def _users_passes(base: type[ModulePass] = ModulePass) -> Iterator[type[ModulePass]]:
    """In the order of their definition, so a pass that is defined again replaces the old one."""
    for cls in base.__subclasses__():
        if is_users(cls) and "name" in vars(cls):
            yield cls
        yield from _users_passes(cls)


def available_passes() -> dict[str, type[ModulePass]]:
    own = (SetTarget, *LOWER_TO.values(), Simulate, *ALL_PASSES)
    return {cls.name: cls for cls in (*own, *_XDSL_PASSES, *_users_passes())}


def summary(cls: type[ModulePass]) -> str:
    return _XDSL_PASSES.get(cls) or (cls.__doc__ or "").strip().partition("\n")[0]


def resolve(passes: PassLike | Iterable[PassLike]) -> list[ModulePass]:
    """The passes that a pipeline's text, a pass, its class or a list of those stand for."""
    if isinstance(passes, str):
        return _parse(passes)
    if isinstance(passes, ModulePass):
        return [passes]
    if isinstance(passes, type) and issubclass(passes, ModulePass):
        return [passes()]
    if isinstance(passes, Iterable):
        return [step for item in passes for step in resolve(item)]
    raise Error(f"expected a pipeline's text or xDSL ModulePasses, not a {type(passes).__name__}")


def _parse(pipeline: str) -> list[ModulePass]:
    available, passes = available_passes(), []
    try:
        for spec in parse_pipeline(pipeline):
            if spec.name not in available:
                close = difflib.get_close_matches(spec.name, available, n=1)
                fix = f"did you mean {close[0]}?" if close else "twc-opt --list-passes lists them"
                raise Error(f"there is no pass '{spec.name}': {fix}")
            passes.append(available[spec.name].from_spec(spec))
    except ArgSpecParseError as error:
        detail = "\n".join(str(error).splitlines()[2:])
        raise Error(
            f'cannot read the pipeline (a path needs quotes, as in target="my.toml"):\n{detail}'
        ) from None
    except (ValueError, TypeError) as error:
        raise Error(f"wrong options in the pipeline: {error}") from None
    return passes


def apply_passes(
    passes: Iterable[ModulePass],
    module: ModuleOp,
    *,
    verify: bool = False,
    check: bool = False,
    after_each: Callable[[ModulePass, float], None] | None = None,
) -> None:
    """With `check`, run the program after each pass. `after_each` is told a pass and its seconds."""
    context, checker = CompilerContext(), None
    if check:
        from twc.passes.sim.check_passes import PassChecker  # loads every level's interpreter

        checker = PassChecker(context, module)
    with progress_bar() as progress, compilation():
        for step in _expand(passes, module, progress):
            start = time.perf_counter()
            _apply_pass(step, context, module)
            if after_each:
                after_each(step, time.perf_counter() - start)
            if verify:
                _verify_after(step, module)
            if checker:
                checker.check(step.name, module)


def _expand(passes: Iterable[ModulePass], module: ModuleOp, progress: Progress) -> Iterator[ModulePass]:
    """Single passes, to be applied as they come: what `lower-to-` means depends on the module by then."""
    for named in passes:
        steps = named.steps(module) if isinstance(named, LowerTo) else [named]
        for done, step in enumerate(steps):
            progress.update(step.name, done, len(steps))
            yield step


def _verify_after(step: ModulePass, module: ModuleOp) -> None:
    try:
        verify_module(module)
    except Error as error:
        raise VerificationError(f"after the pass {step.name}: {error}") from None


def _apply_pass(step: ModulePass, context: Context, module: ModuleOp) -> None:
    try:
        step.apply(context, module)
    except Exception as error:
        vars(error).pop("__notes__", None)  # where xDSL puts a print of the whole module
        if is_users(type(step)):
            failure = describe_failure(error, type(step).apply.__code__.co_filename)
            raise Error(f"the pass {step.name} failed: {failure}") from error
        if isinstance(error, DiagnosticException):
            raise Error(f"the pass {step.name} failed: {describe_failure(error, None)}") from error
        raise
    if is_users(type(step)):
        for function in functions(module):
            TRUSTED.set(function, False)


@contextmanager
def collector_paused() -> Iterator[None]:
    """IR is a great many small objects that stay alive, which the cyclic collector would scan in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
