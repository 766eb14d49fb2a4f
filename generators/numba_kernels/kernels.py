"""Ordinary numba-cuda kernels. Nothing here knows that they are compiled ahead of time."""

import math
from typing import Any

from numba import cuda, float32, uint32

BINS = 256
TILE = 32


@cuda.jit
def saxpy(a: float, x: Any, y: Any) -> None:
    """y += a * x, with one thread for each element."""
    i = cuda.grid(1)
    if i < x.size:
        y[i] += a * x[i]


@cuda.jit
def histogram(pixels: Any, counts: Any) -> None:
    """Add the number of pixels of each value to 256 counts, with any grid."""
    local = cuda.shared.array(BINS, uint32)
    for value in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        local[value] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), pixels.size, cuda.gridsize(1)):
        cuda.atomic.add(local, pixels[i], 1)
    cuda.syncthreads()
    for value in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        cuda.atomic.add(counts, value, local[value])


@cuda.jit(device=True)
def softplus(value: float) -> float:
    return max(value, float32(0)) + math.log1p(math.exp(-abs(value)))


@cuda.jit
def softplus_transposed(source: Any, result: Any) -> None:
    """result = softplus(source).T, with a block of 32 × 8 threads for each tile of 32 × 32."""
    tile = cuda.shared.array((TILE, 33), float32)  # The spare column spreads a column over all banks.
    left, top, x = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE, cuda.threadIdx.x
    for y in range(cuda.threadIdx.y, TILE, cuda.blockDim.y):
        if top + y < source.shape[0] and left + x < source.shape[1]:
            tile[y, x] = softplus(source[top + y, left + x])
    cuda.syncthreads()
    for y in range(cuda.threadIdx.y, TILE, cuda.blockDim.y):
        if left + y < result.shape[0] and top + x < result.shape[1]:
            result[left + y, top + x] = tile[x, y]
