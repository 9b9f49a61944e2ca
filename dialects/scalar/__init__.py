"""SSA on scalars and SIMD values, with memory as a value."""
