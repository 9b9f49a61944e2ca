"""The reference engine: runs each opcode's meaning in Python and checks everything."""
