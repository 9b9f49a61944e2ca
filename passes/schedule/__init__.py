"""Chooses each kernel's tiles, loop order and pipelining."""
