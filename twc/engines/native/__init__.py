"""The native engine: a Program's opcodes, translated to this CPU's machine code through LLVM."""
