"""The meaning of a scalar body on views, which `tensor.generic`, `tensor.overwrite` and `tile.compute` share."""

from collections.abc import Sequence

import numpy as np

from twc.dialects.core import operations
from twc.dialects.core.body import Body
from twc.dialects.core.elements import Array
from twc.dialects.core.operations import OPERATIONS, Combiner
from twc.dialects.core.view import View


def compute(
    output: View[Array, int],
    inputs: Sequence[View[Array, int]],
    body: Body,
    combiner: Combiner | None,
    *,
    accumulate: bool = False,
    ordered: bool = False,
) -> None:
    """Evaluate `body` at each point, and store the results in the flat array that is the output's base."""
    plain = [view.over(view.base) for view in inputs]
    elements = [
        np.asarray(view.base[view.positions(plain)]) if view.lookups else own
        for view, own in zip(inputs, plain, strict=True)
    ]
    values = np.broadcast_to(body.evaluate(elements), output.shape)
    if ordered:
        output.check(output.base.size)
        operations.scatter(output.base, output.positions(elements), values, combiner)
        return
    if combiner:
        axes = tuple(d for d, stride in enumerate(output.strides) if stride == 0)
        values = np.expand_dims(operations.reduce(combiner, values, axes), axes)
    written = output.window((), values.shape).over(output.base)
    written[...] = (
        OPERATIONS[combiner].evaluate([written, values], values.dtype) if combiner and accumulate else values
    )
