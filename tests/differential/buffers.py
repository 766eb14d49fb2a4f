"""Arrays that lie against unreadable pages, in several layouts, with contents that depend only on position."""

import ctypes
import mmap
import zlib

import numpy as np

# Each touches a guard page with its last byte, but for "leading", which does with its first.
LAYOUTS = ("dense", "dense", "dense", "leading", "padded", "flipped", "spaced", "transposed")
_FILLER = 0x5A
_NO_ACCESS = 0


class GuardedArray:
    """`array` has NumPy's order of axes, the reverse of `extents`."""

    def __init__(self, dtype, extents, layout):
        dtype = np.dtype(dtype)
        strides, span = [0] * len(extents), 2 if layout == "spaced" else 1
        for dimension in sorted(range(len(extents)), reverse=layout == "transposed"):
            strides[dimension] = span
            span = span * extents[dimension] + (3 if layout == "padded" else 0)
        size = dtype.itemsize * (
            1 + sum((extent - 1) * stride for extent, stride in zip(extents, strides, strict=True))
        )
        self._bytes = _between_guards(size)
        start = 0 if layout == "leading" else len(self._bytes) - size
        byte_strides = [stride * dtype.itemsize for stride in reversed(strides)]
        self.array = np.ndarray(extents[::-1], dtype, self._bytes, start, byte_strides)
        if layout == "flipped" and len(extents) > 1:
            self.array = self.array[..., ::-1, :]

    def take(self):
        """The contents, or None if any byte outside them was written."""
        contents = self.array.copy()
        self.array.view(f"u{self.array.itemsize}")[...] = int.from_bytes([_FILLER] * self.array.itemsize)
        return contents if (self._bytes == _FILLER).all() else None


def _between_guards(size):
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    memory[:] = _FILLER
    for offset in (0, mmap.PAGESIZE + inner):
        page = ctypes.c_void_p(memory.ctypes.data + offset)
        if ctypes.CDLL(None).mprotect(page, ctypes.c_size_t(mmap.PAGESIZE), _NO_ACCESS):
            raise OSError("cannot protect a guard page")
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def contents(name, dtype, mins, extents):
    """Pseudo-random values, so that compilers which ask for different regions of an input still see the same one."""
    state = np.full(extents[::-1], zlib.crc32(name.encode()), np.uint64)
    for position, start in zip(np.indices(extents[::-1]), mins[::-1], strict=True):
        state = (state ^ (position + start).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return state % 2 == 1
    if dtype.kind == "f":
        return (state.astype(np.int8) / 4).astype(dtype)
    if dtype.kind == "i" and dtype.itemsize >= 4:
        return state.astype(np.int16).astype(dtype)
    limits = np.iinfo(dtype)
    extremes = np.array([limits.min, limits.max, 0, 1], dtype)
    return np.where(state >> 60 < 2, extremes[(state >> 56) % 4], state.astype(dtype))
