"""Gives tensors buffers, and buffers their addresses."""
