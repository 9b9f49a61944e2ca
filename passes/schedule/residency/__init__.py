"""Plans across kernels: what stays on chip between them, what loads ahead, and what runs in stripes."""
