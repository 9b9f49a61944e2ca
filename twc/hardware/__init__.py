"""Generates the hardware of a target, in Amaranth."""
