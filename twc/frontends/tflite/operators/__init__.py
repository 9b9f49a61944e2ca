"""TFLite's operators in Tensor Lang. Importing this package enters them in the table."""

from twc.frontends.tflite.operators import (  # noqa: F401
    binary,
    control,
    detection,
    indexing,
    normalization,
    pooling,
    products,
    recurrent,
    reductions,
    resampling,
    shapes,
    unary,
    variables,
)
