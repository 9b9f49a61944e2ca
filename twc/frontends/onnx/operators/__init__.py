"""ONNX's operators in Tensor Lang, a topic to a file. Importing this fills the table.

An operator that is in none of these, and that ONNX defines as a function, is expanded from its schema.
"""

from twc.frontends.onnx.operators import (  # noqa: F401
    classical,
    constants,
    control,
    elementwise,
    indexing,
    loop,
    normalization,
    products,
    quantization,
    recurrent,
    reductions,
    resampling,
    selection,
    sequences,
    shapes,
    signal,
    windows,
)
