"""The CUDA back end of tile kernels."""
