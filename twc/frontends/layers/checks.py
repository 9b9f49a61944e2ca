"""Checks at run time for importers, which wrap the import of a graph in `with_checks`."""

from twc.dialects.tensor.builder import Tensor
from twc.dialects.tensor.builder.checks import require, with_checks

__all__ = ["require", "require_in_range", "with_checks"]


def require_in_range(indices: Tensor, size: int, what: str, lowest: int = 0) -> None:
    """Stop the run unless `lowest <= indices < size`."""
    wide = indices.astype("int64")
    require((wide >= lowest) & (wide < size), f"{what} is out of range for a size of {size}")
