"""Element kernels beside numba on CPUs, and beside Caspar on a GPU."""
