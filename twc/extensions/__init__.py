"""Users' own ops, kernels and instructions."""
