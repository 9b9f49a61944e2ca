"""Reading an ONNX model: its file, its stored tensors and its inputs."""
