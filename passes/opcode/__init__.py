"""From the scalar dialect to opcodes on physical registers."""
