"""The command lines, `twc` and `twc-opt`."""
