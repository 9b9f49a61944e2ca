"""Whole tensors as values."""
