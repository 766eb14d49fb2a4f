"""Promises about memory layout, which a call checks and the compiler then relies on."""

import forgeline as fl


def require_dense(buffer: fl.OutputImageParam, *extents: int) -> None:
    """Fix the leading extents and their strides, which turns most addresses into constant offsets."""
    stride = 1
    for dimension, extent in enumerate(extents):
        buffer.dim(dimension).set_bounds(0, extent).set_stride(stride)
        stride *= extent
    if len(extents) < buffer.dimensions():
        buffer.dim(len(extents)).set_stride(stride)


def require_aligned_rows(buffer: fl.OutputImageParam, first_free_stride: int = 1) -> None:
    """Have every row of floats start on a 16-byte boundary, so that a GPU thread can load four at once."""
    buffer.set_host_alignment(16)
    for dimension in range(first_free_stride, buffer.dimensions()):
        buffer.dim(dimension).set_stride(buffer.dim(dimension).stride() // 4 * 4)
