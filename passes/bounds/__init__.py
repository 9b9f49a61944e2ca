"""Range analysis on tile IR, and the run-time checks for the accesses that it cannot prove."""
