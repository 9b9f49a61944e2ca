"""The units that run opcodes, and the on-chip memories."""
