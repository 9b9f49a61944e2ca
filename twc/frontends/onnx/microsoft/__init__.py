"""The operators of the domain com.microsoft that ONNX Runtime's optimizers and quantizers write."""

from twc.frontends.onnx.microsoft import attention, fused, normalization, quantized, weights  # noqa: F401
