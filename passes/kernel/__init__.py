"""The kernel form: an iteration space, views of its operands and a scalar body."""
