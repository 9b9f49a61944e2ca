"""What an operator's function gets for an input."""

import numpy as np

from twc.dialects.core.elements import INT8, INT16, Array, is_integer
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.limits import MAX_RANK
from twc.dialects.tensor.builder import Tensor
from twc.frontends.layers.formulas import formulas_of
from twc.frontends.tflite.model.records import Declared, Scaled


class Operand(Tensor, Scaled):
    """A tensor with the name, scale and zero point that the model gives it."""

    def __init__(self, tensor: Tensor, declared: Scaled) -> None:
        super().__init__(tensor.node, tensor.index)
        self.name, self.quantization = declared.name, declared.quantization
        self.declared: Scaled = declared.declared if isinstance(declared, Operand) else declared

    @property
    def is_quantized(self) -> bool:
        """Whether arithmetic on it goes by its scale. Wider integers are plain numbers."""
        return self.dtype in (INT8, INT16)

    def known(self) -> Array:
        """The values of an input that decides a shape or an axis. Some may be sizes with a range."""
        if not is_integer(self.dtype) or self.size > 64 * MAX_RANK:
            raise Error(f"the input {self.label} should be a few integers, not {self.form}")
        if self.is_constant:
            return self.numpy()
        if (formulas := formulas_of(self)) is None:
            raise UnsupportedError(
                f"the input {self.label} decides a shape, so it must follow from constants"
            )
        return np.array(formulas, object).reshape(self.shape)

    @property
    def is_known(self) -> bool:
        return self.is_constant or formulas_of(self) is not None

    def ints(self) -> list[int]:
        return self.known().reshape(-1).tolist()

    def one_int(self) -> int:
        if self.size != 1:
            raise Error(f"the input {self.label} should be one integer, not {self.form}")
        return self.ints()[0]


def require_rank(x: Operand, *ranks: int) -> None:
    if x.ndim not in ranks:
        raise Error(
            f"the input {x.label} needs {' or '.join(map(str, ranks))} axes, not the shape {list(x.shape)}"
        )


def require_same_type(first: Operand, *others: Operand | Declared) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise UnsupportedError(f"{first.label} is {first.dtype} and {other.label} is {other.dtype}")
