"""Buffer descriptors that are honest about their memory, which lies between unreadable pages, and odd in all else."""

import ctypes
import os

import numpy as np

from forgeline.lang.buffer.descriptor import Descriptor
from tests.differential.buffers import GuardedArray

ROUNDS = int(os.environ.get("FL_FUZZ_ROUNDS", 200))
LARGEST = 2**31 - 1
LAYOUTS = ("dense", "dense", "leading", "padded", "flipped", "transposed", "spaced")
_WRONG_FIELDS = [
    ("type_code", 77),
    ("type_bits", 0),
    ("type_lanes", 4),
    ("dimensions", -1),
    ("dimensions", 3),
    ("dim", None),
]


class Hostile:
    """Passed by its descriptor as it stands. Its elements are small whole numbers, so that sums of them are exact."""

    def __init__(self, rng, mins, extents, dtype=np.int32, layouts=LAYOUTS):
        self.memory = GuardedArray(dtype, [max(extent, 1) for extent in extents], rng.choice(layouts))
        self.array, self.mins, self.extents = self.memory.array, mins, extents
        self.array[...] = np.random.default_rng(rng.randrange(99)).integers(-99, 99, self.array.shape)
        strides = [stride // self.array.itemsize for stride in self.array.strides[::-1]]
        strides = [
            s if e > 1 else rng.choice([s, 0, LARGEST, -LARGEST - 1]) for s, e in zip(strides, extents, strict=True)
        ]
        dims = [number for dim in zip(mins, extents, strides, strict=True) for number in (*dim, 0)]
        self._dims = (ctypes.c_int32 * len(dims))(*dims)
        self._descriptor = Descriptor(
            host=self.array.ctypes.data,
            type_code="iuf".index(self.array.dtype.kind),
            type_bits=8 * self.array.itemsize,
            type_lanes=1,
            dimensions=len(extents),
            dim=ctypes.addressof(self._dims),
        )
        if rng.random() < 0.05:
            setattr(self._descriptor, *rng.choice(_WRONG_FIELDS))

    def _get_raw_halide_buffer_t(self):
        return ctypes.addressof(self._descriptor)

    @property
    def elements(self):
        """Those that the descriptor claims, with NumPy's order of axes."""
        return self.array[tuple(slice(max(extent, 0)) for extent in reversed(self.extents))]

    def coordinates(self, dimension):
        return self.mins[dimension] + np.arange(max(self.extents[dimension], 0), dtype=np.int64)

    def at(self, xs, ys, *, clamped):
        spots = [given - start for given, start in zip((xs, ys), self.mins, strict=True)]
        if clamped:
            spots = [np.clip(each, 0, extent - 1) for each, extent in zip(spots, self.extents, strict=True)]
        assert all(((each >= 0) & (each < extent)).all() for each, extent in zip(spots, self.extents, strict=True))
        return self.array[np.ix_(spots[1], spots[0])]
