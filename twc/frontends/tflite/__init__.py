"""The TFLite importer: `model` reads a file, `conversion` walks it, `operators` and `arithmetic` compute."""
