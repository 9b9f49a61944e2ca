"""twc beside its peers. `python -m benchmarks [SECTION...] [--only NAME...]` prints the tables."""
