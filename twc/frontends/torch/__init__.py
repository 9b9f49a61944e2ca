"""The PyTorch importer. `importer.py` takes an exported program, and `twc.torch` brings the graphs of Dynamo."""
