"""The back end of `torch.compile`. See docs/pytorch.md; `twc.frontends.torch` imports its graphs."""
