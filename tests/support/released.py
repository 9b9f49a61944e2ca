"""What a release promises: its public surface, and the models that its fixtures hold."""

import argparse
import dataclasses
import importlib
import inspect

import numpy as np

import twc
from twc.cli.main import build_parser
from twc.cli.opt import Opt
from twc.dialects.opcode.instruction_set import OPCODES
from twc.dialects.target.keys import _all_keys
from twc.framework.context import CompilerContext
from twc.framework.pass_manager import available_passes, is_users

MODULES = ("twc", "twc.tensor", "twc.tile", "twc.scalar", "twc.vector", "twc.onnx", "twc.ops", "twc.rewrite")
DIALECTS = ("tensor", "tile", "vec", "scalar", "opcode", "sim")
PRIVATE = ("form", "index", "node")
METHODS = {
    "IR": ("apply", "save", "text"),
    "Program": ("save",),
    "Runtime": ("__init__", "execute", "profile"),
    "Target": ("load", "replace", "to_toml"),
}

# The weights are too many to be written out in IR, so they go in a safetensors file.
INPUT = (np.arange(6 * 20).reshape(6, 20) * 37 % 251 - 125).astype(np.int8)
WEIGHTS = (np.arange(20 * 18).reshape(20, 18) * 53 % 241 - 120).astype(np.int8)

# Of the decoder, which appends rows of TABLE to its state. Each block of Q8_0 is a scale and 32 bytes.
TABLE = np.resize(WEIGHTS, (40, 32))
PACKED_TABLE = np.hstack([np.full((40, 1), 0.5, np.float16).view(np.uint8), TABLE.view(np.uint8)])


def expected_scores(ids):
    return TABLE[ids].sum(0) @ TABLE.T.astype(float) / 4


def expected_output():
    """Softmax(LayerNorm(INPUT @ WEIGHTS))"""
    product = INPUT.astype(float) @ WEIGHTS
    powers = np.exp((product - product.mean(1, keepdims=True)) / product.std(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def python_surface():
    functions = {
        f"{cls}.{name}": getattr(getattr(twc, cls), name) for cls in METHODS for name in METHODS[cls]
    }
    functions["Placeholder.__init__"] = twc.tensor.Placeholder.__init__
    for module in map(importlib.import_module, MODULES):
        yield f"names {module.__name__}", sorted(module.__all__)
        functions |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    yield "names Tensor", [name for name in dir(twc.tensor.Tensor) if name[0] != "_" and name not in PRIVATE]
    for name, function in functions.items():
        if inspect.isfunction(function) or inspect.ismethod(function):
            yield f"parameters {name}", list(inspect.signature(function).parameters)


def command_surface():
    opt = argparse.ArgumentParser(conflict_handler="resolve")
    Opt([]).register_all_arguments(opt)
    parsers = {"twc-opt": opt, "twc": build_parser()}
    parsers |= {f"twc {name}": parser for name, parser in parsers["twc"]._actions[-1].choices.items()}
    for name, parser in parsers.items():
        yield f"flags {name}", [flag for action in parser._actions for flag in action.option_strings]


def ir_surface():
    for name, cls in available_passes().items():
        if not is_users(cls):
            yield f"pass {name}", [field.name for field in dataclasses.fields(cls)]
    context = CompilerContext()
    for name in DIALECTS:
        yield f"ops {name}", sorted(op.name.partition(".")[2] for op in context.get_dialect(name).operations)
    yield "opcodes", [f"{name}={opcode.code}" for name, opcode in OPCODES.items()]
    yield "target keys", list(_all_keys(twc.Target))


def surface():
    """Words by heading. A later release may add words, and parameters only at the end."""
    return dict((*python_surface(), *command_surface(), *ir_surface()))
