"""Tile kernels: `from forgeline.lang import tile as tl`."""
