"""Scalar Lang: a lazy graph of values and memories, and its translation into the scalar dialect."""
