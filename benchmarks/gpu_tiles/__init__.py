"""Tile kernels on a GPU, beside PyTorch and Triton."""
