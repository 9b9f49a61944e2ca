"""Schedules for machines with a scratchpad: tiles staged by DMA, and products on the matrix unit."""
