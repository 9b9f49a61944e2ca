"""Users' own ops, and their own kernels for built-in ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from twc.dialects.core.callbacks import call_back
from twc.dialects.core.elements import as_dtype
from twc.dialects.target.description import Target
from twc.dialects.tensor.builder import Node, Tensor, as_tensor, refusal
from twc.dialects.tensor.custom import CustomOp
from twc.dialects.tensor.dialect import NAMED_OPS
from twc.dialects.tensor.ops import ConstantOp, Form
from twc.dialects.tile.lang.registry import KERNELS, UserKernel
from twc.support.plugins import define

Language = Literal["tile", "scalar"]
TargetChoice = str | Callable[[Target], bool] | None
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _literal(name: str, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_literal(name, item) for item in value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype | type):
        return as_dtype(value)
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise refusal(
        f"the option '{name}' is a {type(value).__name__}; options are numbers, text, types or lists"
    )


def _forms(name: str, answer: Any) -> tuple[Form, ...]:
    forms: list[Form] = []
    for entry in answer if isinstance(answer, list) else [answer]:
        try:
            shape, dtype = entry
            forms.append(Form(tuple(int(size) for size in shape), as_dtype(dtype)))
        except (TypeError, ValueError):
            raise refusal(f"the shape rule of '{name}' must give (shape, dtype) or a list of those") from None
    if not forms or any(size < 0 for form in forms for size in form.shape):
        raise refusal(f"the shape rule of '{name}' gives no result, or a negative size")
    return tuple(forms)


@dataclass(frozen=True, repr=False)
class CustomFunction:
    """Called with tensors and options by name, like any function of Tensor Lang."""

    name: str
    shape: Callable[..., Any]

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        tensors = tuple(map(as_tensor, inputs))
        options = {key: _literal(key, value) for key, value in options.items()}
        answer = call_back(
            f"the shape rule of '{self.name}'", self.shape, *(tensor.form for tensor in tensors), **options
        )
        node = Node(
            CustomOp, _forms(self.name, answer), tensors, {"op": self.name, "options": tuple(options.items())}
        )
        results = tuple(Tensor(node, index) for index in range(len(node.forms)))
        return results if isinstance(answer, list) else results[0]

    def __repr__(self) -> str:
        return f"<custom op {self.name}>"


def custom_op(
    name: str, *, shape: Callable[..., Any], language: Language = "tile", onnx_domain: str | None = None
) -> Callable[[Callable[..., Any]], CustomFunction]:
    """Define an op by its kernel, `kernel(*outputs, *inputs, **options)`. Defining it again replaces it.

    shape: takes each input's `.shape` and `.dtype` and the options; gives (shape, dtype) or a list of those.
    language: with "scalar", the kernel also takes the memory first, and gives the new memory.
    onnx_domain: the op then serves ONNX nodes of this domain and name, whose attributes are its options.
    """

    def register(kernel: Callable[..., Any]) -> CustomFunction:
        if not isinstance(name, str) or not name or name.startswith("tensor."):
            raise refusal(f"{name!r} cannot name a custom op; twc.kernel_for replaces a built-in op's kernel")
        if not callable(shape):
            raise refusal(f"the shape rule of '{name}' is a function, not {shape!r}")
        function = CustomFunction(name, shape)
        define(KERNELS, name, {})
        kernel_for(function, language=language)(kernel)
        if onnx_domain is not None:
            from twc.frontends.onnx.custom import operator

            operator(name, domain=onnx_domain)(lambda *inputs, **attributes: function(*inputs, **attributes))
        return function

    return register


def kernel_for(
    op: CustomFunction | str,
    *,
    target: TargetChoice = None,
    when: Callable[..., bool] | None = None,
    language: Language = "tile",
) -> Callable[[_Function], _Function]:
    """Add a kernel to a custom op, or replace that of a built-in op such as "tensor.softmax".

    target: the name of the target that it is for, or a test of the Target.
    when: takes what a shape rule does, and says whether the kernel applies.
    """
    name = op.name if isinstance(op, CustomFunction) else str(op)
    if name not in KERNELS and name not in (each.name for each in NAMED_OPS if each is not ConstantOp):
        raise refusal(f"there is no op '{name}'; a built-in op has its name in IR, such as 'tensor.softmax'")
    if not isinstance(language, str) or language not in get_args(Language):
        raise refusal(f'a kernel\'s language is "tile" or "scalar", not {language!r}')

    if not (target is None or isinstance(target, str) or callable(target)):
        raise refusal(f"a kernel's target is a target's name or a test of a Target, not {target!r}")

    def suits_target(machine: Target) -> bool:
        return target(machine) if callable(target) else target in (None, machine.name)

    def register(function: _Function) -> _Function:
        if not (hasattr(function, "__qualname__") and (when is None or callable(when))):
            raise refusal(f"a kernel and its `when` are functions, unlike {function!r} or {when!r}")
        if not callable(function):
            raise refusal(f"a kernel is a function, not {function!r}")
        key = function.__qualname__, None if callable(target) else target
        kernel = UserKernel(function, language, suits_target, when or (lambda *_, **__: True))
        define(KERNELS.setdefault(name, {}), key, kernel)
        return function

    return register
