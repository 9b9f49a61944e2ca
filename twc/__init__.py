"""twc: a tensor compiler from PyTorch-like programs to the opcodes of a described machine."""
