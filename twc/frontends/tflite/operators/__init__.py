"""TFLite's operators in Tensor Lang. Importing this package enters them in the table."""

from twc.frontends.tflite.operators import binary, normalization, pooling, products, shapes

__all__ = ["binary", "normalization", "pooling", "products", "shapes"]
