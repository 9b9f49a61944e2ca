"""PyTorch's strides and mutable storages, in terms of immutable tensors."""
