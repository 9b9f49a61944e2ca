"""What whole models are compared with, and how closely."""

import numpy as np
import onnxruntime


def onnx_runtime_session(model, optimize=True):
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", "1")  # else 8-bit products may saturate
    return onnxruntime.InferenceSession(model, options)


def assert_close(result, expected, share=1e-4):
    """Within this share of the range of the expected values."""
    assert result.shape == expected.shape
    assert np.abs(result - expected).max() <= share * np.ptp(expected)
