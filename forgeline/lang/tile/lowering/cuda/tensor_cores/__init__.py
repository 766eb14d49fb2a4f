"""Products of 16-bit floats on tensor cores, and the pipelines through shared memory that feed them."""
