"""From anything that twc compiles to a module. Each front end is imported only when it is needed."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from twc.compiler.growing_state import give_state_room
from twc.compiler.pairing import pair_state
from twc.dialects.core.errors import Error
from twc.dialects.core.interface import Precision
from twc.dialects.core.module import PRECISION, entry_function
from twc.dialects.verifier import verify_module
from twc.passes.pipeline import level_of
from twc.passes.user_dialects import USER_DIALECTS
from twc.support.arguments import FixedShapesError, check_type
from twc.support.extras import require_extra
from twc.support.model_kinds import is_path, kind_of


def read_module(text: str, path: str | None = None, shapes: Mapping[str, Any] | None = None) -> ModuleOp:
    """The text is twc's own IR, or upstream MLIR."""
    from twc.framework.ir_text import parse_module
    from twc.frontends.linalg.text.detection import is_upstream

    if is_upstream(text, USER_DIALECTS):
        from twc.frontends.linalg.importer import import_text

        return import_text(text.removeprefix("\ufeff"), path or "<text>", shapes)
    if shapes:
        raise FixedShapesError
    module = parse_module(text, path)
    verify_module(module)
    return module


def build_module(
    model: Any,
    inputs: Sequence[Any] | None,
    shapes: Mapping[str, Any] | None,
    borrow: bool = False,
    updates: Mapping[Any, Any] | None = None,
    state: Mapping[str, str] | None = None,
    precision: Precision | None = None,
) -> ModuleOp:
    """A new module, which the caller may change. With `borrow`, it may share a PyTorch model's weights."""
    module = _imported(model, inputs, shapes, borrow, updates)
    if state:
        pair_state(module, state)
    if state or kind_of(model) == "tensor":
        give_state_room(module)
    if precision:
        if (level := level_of(module)) != "tensor":
            raise Error(f"a precision applies to programs of tensors; this one starts at the {level} level")
        PRECISION.set(entry_function(module), precision)
    return module


def _imported(
    model: Any,
    inputs: Sequence[Any] | None,
    shapes: Mapping[str, Any] | None,
    borrow: bool,
    updates: Mapping[Any, Any] | None,
) -> ModuleOp:
    kind = kind_of(model)
    if updates is not None and kind != "tensor":
        raise Error("updates= is for a Tensor Lang program; pair this model's inputs and outputs with state=")
    if inputs is not None and kind not in ("tensor", "scalar"):
        raise Error("inputs= orders the placeholders of a Tensor Lang program, which this is not")
    if shapes is not None:
        check_type("shapes", shapes, Mapping)
    if shapes and kind not in ("onnx", "tflite", "torch") and not (kind == "ir" and is_path(model)):
        raise FixedShapesError
    match kind:
        case "onnx":
            from twc.frontends.onnx.importer import import_model

            return import_model(model, shapes)
        case "tflite":
            from twc.frontends.tflite.importer import import_model as import_tflite

            return import_tflite(model, shapes)
        case "torch":
            require_extra("torch", "a PyTorch model")
            from twc.frontends.torch.importer import import_program

            return import_program(model, shapes, copy=not borrow)
        case "scalar":
            from twc.dialects.scalar.builder import build_module as build_scalars

            return build_scalars(model, inputs)
        case "tensor":
            from twc.dialects.tensor.builder import build_module as build_tensors

            return build_tensors(model, inputs, updates=updates)
        case "ir" if not is_path(model):
            return (model if isinstance(model, ModuleOp) else model.module).clone()
        case "ir":
            from twc.framework.ir_text import read_text

            return read_module(read_text(model), os.fspath(model), shapes)
    raise Error("this program is compiled already: load it with twc.load, or start again from its model")
