"""PyTorch models, through `torch.export` or `torch.compile`. See docs/pytorch.md."""
