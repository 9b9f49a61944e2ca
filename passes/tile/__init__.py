"""From structured tensor ops to tiled kernels on buffers, and from those to Scalar Lang."""
