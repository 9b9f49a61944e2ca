"""Physical registers, jumps and one op per machine instruction."""
