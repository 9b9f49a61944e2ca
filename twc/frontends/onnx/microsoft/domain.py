"""What the operators of com.microsoft share. No schemas check their nodes, since onnx ships none."""

from twc.dialects.core.errors import UnsupportedError
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.formulas import require_shape

DOMAIN = "com.microsoft"


def refuse_if_given(**options: Tensor | int | None) -> None:
    """For the inputs and attributes that are supported only when they are left out, or 0."""
    for name, option in options.items():
        if isinstance(option, Tensor) or option:
            raise UnsupportedError(f"{name!r} is not supported")


def check_shape(name: str, x: Tensor | None, *shapes: tuple[int, ...]) -> None:
    """Keeps a tensor of another shape from being broadcast."""
    if x is not None and x.shape not in shapes:
        allowed = " or ".join(map(str, shapes))
        require_shape(x.shape, shapes, f"{name!r} must have the shape {allowed}, not {x.shape}")


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    check_shape("bias", bias, x.shape[-1:])
    return x if bias is None else x + bias
