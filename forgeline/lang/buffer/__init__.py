"""`Buffer`: an array with mins, dirty flags and a device side, which shares its memory with NumPy."""

from forgeline.lang.buffer.buffer import Buffer
from forgeline.lang.buffer.shape import BufferDimension

__all__ = ["Buffer", "BufferDimension"]
