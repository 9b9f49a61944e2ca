"""Ops that feed a function, run it and check its results."""
