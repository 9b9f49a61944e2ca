"""The transformations, a folder per level; `pipeline` chains them."""
