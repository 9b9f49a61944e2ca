"""The preprocessing and linear models of `ai.onnx.ml`, which scikit-learn's converter writes."""

import math
from collections.abc import Callable

from twc.dialects.core.elements import FLOAT32, INT64, is_float
from twc.dialects.core.errors import Error, UnsupportedError
from twc.dialects.tensor import builder as twct
from twc.dialects.tensor.builder import Tensor, require_in_range
from twc.frontends.onnx.conversion.registry import Floats, Ints, operator
from twc.frontends.onnx.operators.attributes import choose

ML = "ai.onnx.ml"

NORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "MAX": lambda x: x.max(-1, keepdims=True),
    "L1": lambda x: abs(x).sum(-1, keepdims=True),
    "L2": lambda x: twct.sqrt((x * x).sum(-1, keepdims=True)),
}

TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": twct.sigmoid,
    "SOFTMAX": twct.Softmax,
}


@operator("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Floats, scale: Floats) -> Tensor:
    x = x if is_float(x.dtype) else x.astype(FLOAT32)
    return ((x - twct.constant(offset)) * twct.constant(scale)).astype(FLOAT32)


@operator("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str) -> Tensor:
    x = x.astype(FLOAT32)
    divisor = choose("norm", norm, NORMS)(x)
    return twct.where(divisor == 0, x, x / divisor)


@operator("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float) -> Tensor:
    return (x > threshold).astype(x.dtype)


@operator("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Floats | None = None,
    imputed_value_int64s: Ints | None = None,
) -> Tensor:
    old, new = (
        (replaced_value_float, imputed_value_floats)
        if is_float(x.dtype)
        else (replaced_value_int64, imputed_value_int64s)
    )
    if not new:
        raise Error(f"has no imputed values for {x.dtype}")
    return twct.where(twct.isnan(x) if math.isnan(old) else x == old, twct.constant(new, x.dtype), x)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require_in_range(indices, x.shape[-1], "an index")
    return twct.take(x[None] if x.ndim == 1 else x, indices.flatten(), -1)


def _scores(x: Tensor, count: int, coefficients: Floats, intercepts: Floats | None) -> Tensor:
    rows = (x[None] if x.ndim == 1 else x).astype(FLOAT32)
    weights = twct.constant(coefficients).reshape(count, rows.shape[-1])
    return twct.linear(rows, weights, twct.constant(intercepts) if intercepts else None)


@operator("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor, *, coefficients: Floats, targets: int, post_transform: str, intercepts: Floats | None = None
) -> Tensor:
    if post_transform != "NONE":
        raise UnsupportedError(f"the post_transform {post_transform!r} is not supported")
    return _scores(x, targets, coefficients, intercepts)


@operator("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    multi_class: int,
    post_transform: str,
    intercepts: Floats | None = None,
    classlabels_ints: Ints | None = None,
    classlabels_strings: list[str] | None = None,
) -> tuple[Tensor, Tensor]:
    if not classlabels_ints:
        raise UnsupportedError("labels that are strings are not supported")
    count = len(classlabels_ints)
    if count < 2 or len(coefficients) != count * x.shape[-1]:
        raise UnsupportedError("is supported only with a row of coefficients for each of two or more labels")
    if post_transform not in TRANSFORMS:
        raise UnsupportedError(f"the post_transform {post_transform!r} is not supported")
    scores = _scores(x, count, coefficients, intercepts)
    return twct.constant(classlabels_ints, INT64)[scores.argmax(-1)], TRANSFORMS[post_transform](scores)
