"""Design sweeps: many machines for the same models."""
