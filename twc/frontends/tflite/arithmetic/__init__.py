"""The integer arithmetic that TensorFlow Lite Micro defines, in Tensor Lang."""
