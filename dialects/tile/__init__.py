"""Buffers, loops over tiles, copies between memories and tile-sized compute."""
