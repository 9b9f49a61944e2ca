"""What a hardware test bench takes: test vectors and logs of opcodes."""
