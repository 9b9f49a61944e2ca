"""The ONNX importer. `importer.py` is where it starts."""
