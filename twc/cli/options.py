"""What the flags that the commands share mean: a target, shapes, a program."""

import re
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import twc
from twc.dialects.core.elements import Array
from twc.dialects.core.errors import Error
from twc.dialects.target.description import Target, parse_settings, parse_value
from twc.runtime.execution import Runtime
from twc.runtime.program import Program
from twc.sizing.choice.machines import named_targets
from twc.support.model_kinds import kind_of

_NUMBERS = re.compile(r"\d+(?:\s*\.\.\s*\d+)?", re.ASCII)
_CROSSED = re.compile(rf"{_NUMBERS.pattern}(?:\s*x\s*{_NUMBERS.pattern})+", re.ASCII)
_FORMULA = re.compile(r"(?:[\d(][\d\s()]*[-+*/%][\s(]*|\()*[A-Za-z_][\w\s()+*/%-]*", re.ASCII)


def _parse_size(text: str) -> int | range | str | None:
    if not _NUMBERS.fullmatch(text):
        return text if _FORMULA.fullmatch(text) else None
    first, dots, last = text.partition("..")
    return (range(int(first), int(last) + 1) or None) if dots else int(first)


def parse_shape(text: str) -> tuple[str, Any]:
    """`batch=1`, `batch=1..8`, `total=past+new`, or `pixels=1..8,3,224,224`, with brackets or x for commas."""
    name, _, value = (part.strip() for part in text.rpartition("="))
    is_bracketed = value[:1] + value[-1:] in ("()", "[]")
    inside = value[1:-1].strip() if is_bracketed else value
    if name and value and len(value) <= 1000:
        parts = inside.split("x") if _CROSSED.fullmatch(inside) else inside.removesuffix(",").split(",")
        sizes = [_parse_size(part.strip()) for part in parts if inside]
        if None not in sizes:
            return name, tuple(sizes) if is_bracketed or len(sizes) > 1 or "," in value else sizes[0]
    raise Error(
        f"--shape {text}: write a size, as in batch=1, a range, as in batch=1..8, "
        "or a shape, as in pixels=1,3,224,224"
    )


def parse_shapes(texts: Sequence[str]) -> dict[str, Any]:
    shapes: dict[str, Any] = {}
    for name, value in map(parse_shape, texts):
        if shapes.setdefault(name, value) != value:
            raise Error(f"--shape gives two values for {name}")
    return shapes


def parse_state(texts: Sequence[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        name, _, output = (part.strip() for part in text.partition("="))
        if not (name and output):
            raise Error(f"--state {text}: write an input and an output, as in past.0.key=present.0.key")
        if pairs.setdefault(name, output) != output:
            raise Error(f"--state gives two outputs for {name}")
    return pairs


def load_plugins(args: Namespace) -> None:
    for path in args.load:
        twc.load_plugin(path)


def parse_variation(text: str) -> tuple[str, list[Any]]:
    keys, _, listed = (part.strip() for part in text.partition("="))
    values: list[str] = []
    for part in listed.split(","):
        is_in_table = values and values[-1].count("{") > values[-1].count("}")
        values.append(f"{values.pop()},{part}" if is_in_table else part)
    if not keys or not all(value.strip() for value in values):
        raise Error(f"--vary {text}: write a key and its values, as in matrix.rows=8,16,32")
    return keys, [parse_value(value.strip()) for value in values]


def chosen_target(args: Namespace) -> Target | None:
    """None leaves the choice to the model."""
    if args.target is None and not args.set:
        return None
    is_carried = args.target is None and "model" in args and kind_of(args.model) == "ir"
    base = twc.ir(args.model).target if is_carried else Target.load(args.target or "host")
    return base.replace(parse_settings(args.set))


def chosen_targets(args: Namespace) -> dict[str, Any]:
    """For a command that takes several: each under a name of its own. If the choice is the model's, it has none."""
    if not args.targets:
        return {"": chosen_target(Namespace(**vars(args), target=None))}
    settings, named = parse_settings(args.set), named_targets(list(dict.fromkeys(args.targets)))
    return {name: target.replace(settings) for name, target in named.items()}


def chosen_runtime(args: Namespace) -> Runtime:
    return Runtime(args.engine or "native", args.threads, args.max_steps, waves=args.waves)


def compile_options(args: Namespace, inputs: Mapping[str, Array] | None = None) -> dict[str, Any]:
    """Loads the plug-ins, and gives the keywords for `twc.lower` or `twc.ir`."""
    load_plugins(args)
    shapes = parse_shapes(args.shape)
    if kind_of(args.model) in ("onnx", "tflite"):  # an input's file says its shape
        shapes = {name: array.shape for name, array in (inputs or {}).items()} | shapes
    state = parse_state(args.state)
    return {
        "target": chosen_target(args),
        "shapes": shapes or None,
        "state": state,
        "precision": args.precision,
        "passes": args.passes,
    }


def program_of(args: Namespace, inputs: Mapping[str, Array] | None = None) -> Program:
    if kind_of(args.model) != "program":
        return twc.lower(args.model, **compile_options(args, inputs), cache=not args.no_cache)
    load_plugins(args)
    program = twc.load(args.model)
    if (
        args.shape
        or args.state
        or args.precision
        or args.passes
        or (args.set and not args.target)
        or chosen_target(args) not in (None, program.target)
    ):
        raise Error(
            f"{args.model} is compiled already, for {program.target.name}: "
            "to change its target, shapes, state or precision, start again from its model"
        )
    return program
