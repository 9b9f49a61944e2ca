"""Running a graph on fake tensors, which builds Tensor Lang for each operator that PyTorch dispatches."""
