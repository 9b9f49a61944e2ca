"""The walk over a graph's nodes, and what the operators need from it."""
