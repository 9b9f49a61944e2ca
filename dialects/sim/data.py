"""Making inputs up, and saying how two results differ."""

import numpy as np

from twc.dialects.core.elements import FLOAT64, Array, DType, is_float, is_integer, value_range


def may_be_index(dtype: DType) -> bool:
    return is_integer(dtype) and dtype.itemsize > 1


def random_array(shape: tuple[int, ...], dtype: DType, seed: int | tuple[int, ...]) -> Array:
    generator = np.random.default_rng(seed)
    if is_float(dtype):
        return np.asarray(generator.standard_normal(shape, np.float32)).astype(dtype)
    low, high = (0, 1) if may_be_index(dtype) else value_range(dtype)
    return np.asarray(generator.integers(int(low), int(high), shape, endpoint=True)).astype(dtype)


def difference(actual: Array, expected: Array, tolerance: float) -> str | None:
    """Where the arrays differ, if they do. Floats may be off by `tolerance` of the largest expected one."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"is {actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if is_float(expected.dtype):
        wide = expected.astype(FLOAT64)
        scale = np.abs(wide[np.isfinite(wide)]).max(initial=0)
        wrong = ~np.isclose(actual.astype(FLOAT64), wide, rtol=0, atol=tolerance * scale, equal_nan=True)
    else:
        wrong = actual != expected
    if not wrong.any():
        return None
    first = tuple(int(index) for index in np.argwhere(wrong)[0])
    count = f"{np.count_nonzero(wrong)} of {wrong.size} elements differ"
    return f"has {actual[first]!s} at {list(first)}, not {expected[first]!s} ({count})"
