"""Tile kernels on the CPU, beside PyTorch and NumPy."""
