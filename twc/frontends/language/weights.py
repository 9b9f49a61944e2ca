"""A model's tensors as they are stored, and which type each gets under `weights=`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import gguf
import numpy as np

from twc.dialects.core.elements import BFLOAT16, FLOAT16, FLOAT32, UINT8, Array
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.core.pages import release_pages
from twc.frontends.language import k_quants
from twc.frontends.language.architecture import EMBEDDINGS, OUTPUT, Architecture

FLOATS = {"F32": FLOAT32, "F16": FLOAT16, "BF16": BFLOAT16}
TYPES = (*FLOATS, "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0", "Q6_K", "Q5_K", "Q4_K")
MIXES = (*TYPES[:-2], "Q5_K_M", "Q5_K_S", "Q4_K_M", "Q4_K_S")
"""What `weights=` takes. Each gives the tensors the types that llama.cpp's quantizer gives them."""

_OTHER_SPELLINGS = {
    "FLOAT32": "F32",
    "FLOAT16": "F16",
    "BFLOAT16": "BF16",
    "Q4_K": "Q4_K_M",
    "Q5_K": "Q5_K_M",
}
_FOR_SHORT_ROWS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
_ELEMENTS_AT_ONCE = 1 << 17


def block_of(type: str) -> tuple[int, int]:
    """The elements and the bytes of one block."""
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[type]]


class Weight(NamedTuple):
    type: str
    rows: Array
    """The bytes of each row, along the last axis."""

    @staticmethod
    def stored_shape(type: str, shape: Sequence[int]) -> tuple[int, ...]:
        elements, size = block_of(type)
        return (*shape[:-1], shape[-1] // elements * size)

    @staticmethod
    def at(file: Array, start: int, name: str, type: str, shape: Sequence[int]) -> "Weight":
        """A tensor in the bytes of a file."""
        if type not in TYPES:
            raise UnsupportedError(f"the tensor {name!r} has the type {type}; twc reads {', '.join(TYPES)}")
        if not shape or min(shape) < 1 or shape[-1] % block_of(type)[0]:
            raise Error(f"the tensor {name!r} of type {type} cannot have the shape {list(shape)}")
        stored = Weight.stored_shape(type, shape)
        if (end := start + math.prod(stored)) > len(file):
            raise Error(f"the file is truncated: it has {len(file):,} bytes, and {name!r} ends at {end:,}")
        return Weight(type, file[start:end].reshape(stored))

    @property
    def shape(self) -> tuple[int, ...]:
        elements, size = block_of(self.type)
        return (*self.rows.shape[:-1], self.rows.shape[-1] // size * elements)

    def floats(self) -> Array:
        if self.type in FLOATS:
            return self.rows.view(FLOATS[self.type]).astype(FLOAT32)
        return gguf.dequantize(self.rows, gguf.GGMLQuantizationType[self.type])

    def equals(self, other: "Weight") -> bool:
        """A few rows at a time, as `converted`."""
        step = max(_ELEMENTS_AT_ONCE // self.shape[-1], 1)
        parts = (slice(start, start + step) for start in range(0, len(self.rows), step))
        is_alike = (self.type, self.shape) == (other.type, other.shape)
        is_equal = is_alike and all(np.array_equal(self.rows[part], other.rows[part]) for part in parts)
        release_pages(self.rows)
        release_pages(other.rows)
        return is_equal

    def converted(self, type: str) -> "Weight":
        """A few rows at a time, so that no tensor is ever whole in float32."""
        if type == self.type:
            return self
        source = self.rows.reshape(-1, self.rows.shape[-1])
        rows = np.empty(Weight.stored_shape(type, (len(source), self.shape[-1])), UINT8)
        step = max(_ELEMENTS_AT_ONCE // self.shape[-1], 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            rows[part] = _encoded(Weight(self.type, source[part]).floats(), type)
        release_pages(self.rows)
        return Weight(type, rows.reshape(*self.shape[:-1], -1))


def _encoded(values: Array, type: str) -> Array:
    try:
        with np.errstate(over="raise", invalid="ignore", under="ignore"):
            if type in FLOATS:
                return values.astype(FLOATS[type]).view(UINT8)
            if not np.isfinite(values).all():
                raise Error(f"{type} cannot hold its infinities or NaNs")
            if type in k_quants.QUANTIZERS:
                return k_quants.QUANTIZERS[type](values.reshape(-1, k_quants.BLOCK)).reshape(len(values), -1)
            # The reciprocal of a tinier scale would overflow, and float16 rounds that scale to 0 anyway.
            return gguf.quantize(np.where(abs(values) < 1e-30, 0, values), gguf.GGMLQuantizationType[type])
    except FloatingPointError:
        raise Error(f"{type} cannot hold values as large as {abs(values).max():g}") from None


def mix_named(weights: object) -> str | None:
    name = _OTHER_SPELLINGS.get(str(weights).upper(), str(weights).upper())
    if weights is not None and (name not in MIXES or not isinstance(weights, str)):
        raise UnsupportedError(f"weights must be one of {', '.join(MIXES)}, not {weights!r}")
    return None if weights is None else name


def _wanted_type(mix: str, name: str, architecture: Architecture) -> str:
    base, layers = mix.removesuffix("_M").removesuffix("_S"), architecture.layers
    if mix in (*FLOATS, "Q8_0"):
        return mix
    if name in (EMBEDDINGS, OUTPUT):
        return "Q6_K" if name == OUTPUT or architecture.is_tied else base
    _, number, part, _ = name.split(".")
    layer, eighth = int(number), layers // 8
    # These two lose most by rounding: in the first and last layers, and in every third between.
    is_delicate = not eighth <= layer < 7 * layers // 8 or (layer - eighth) % 3 == 2
    if mix.endswith("_M") and part in ("attn_v", "ffn_down") and is_delicate:
        return "Q6_K"
    if mix == "Q4_K_S" and layer < {"attn_v": 4, "ffn_down": eighth}.get(part, 0):
        return "Q5_K"
    return base


def type_in_mix(mix: str, name: str, shape: Sequence[int], architecture: Architecture) -> str:
    """Rows that are not whole blocks of the wanted type get one with shorter blocks, or float16."""
    if len(shape) == 1:
        return "F32"
    wanted = _wanted_type(mix, name, architecture)
    choices = wanted, _FOR_SHORT_ROWS.get(wanted, "F16"), "F16"
    return next(type for type in choices if shape[-1] % block_of(type)[0] == 0)
