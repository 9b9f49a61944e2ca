"""Rewrites ops.md, the reference of ops and passes, from their definitions."""

from pathlib import Path

from xdsl.irdl import VariadicDef

from twc.dialects.core.literals import LiteralAttr
from twc.dialects.core.op import literal_defs
from twc.framework.context import DIALECTS, dialect
from twc.framework.pass_manager import available_passes, is_users, summary

PAGE = Path(__file__).with_name("ops.md")

INTRODUCTION = """\
# Ops and passes

`make docs` generates this page from the definitions. [ir.md](ir.md) gives the syntax. Operands are written
`%name`, or `%name...` for any number of them; a property without a default is required.
"""

NOTES = {
    "opcode": "Each opcode of the [instruction set](instruction-set.md) is an op, with the operands listed there.",
}


def literal(value):
    return str(LiteralAttr(value)).removeprefix("#twc.literal<").removesuffix(">")


def arguments(op):
    definitions = op.get_irdl_definition().operands
    operands = [f"%{name}{'...' * isinstance(each, VariadicDef)}" for name, each in definitions]
    properties = [
        name if each.required else f"{name} = {literal(each.default)}"
        for name, each in literal_defs(op).items()
    ]
    return ", ".join([*operands, *properties])


def row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def meaning(op):
    documented = next(cls for cls in op.__mro__ if cls.__doc__)
    return documented.__doc__ if documented is op else ""


def dialect_section(name):
    yield from (f"## {name}", "")
    ops = dialect(name).operations
    if name in NOTES:
        instructions = [op for op in ops if hasattr(op, "opcode")]
        yield from (NOTES[name], ", ".join(f"`{op.name}`" for op in instructions) + ".", "")
        ops = [op for op in ops if op not in instructions]
    yield from (row("Op", "Meaning"), "|---|---|")
    for op in ops:
        yield row(
            f"`{op.name}({arguments(op)}){' {...}' * len(op.get_irdl_definition().regions)}`", meaning(op)
        )
    yield ""


def page():
    lines = [INTRODUCTION]
    for name in DIALECTS:
        lines += dialect_section(name)
    lines += ["## Passes", "", row("Pass", "What it does"), "|---|---|"]
    lines += [row(f"`{name}`", summary(cls)) for name, cls in available_passes().items() if not is_users(cls)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
