"""A .tflite file as plain records."""
