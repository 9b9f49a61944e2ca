"""Tile Lang: what users write kernels in. It adds checks and edge handling to the compiler's own builder."""
