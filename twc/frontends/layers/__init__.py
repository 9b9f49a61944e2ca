"""Compositions of Tensor Lang that the importers share: plain functions from tensors to tensors."""
