"""A .tflite file as plain records, and its tensors as operators see them."""
