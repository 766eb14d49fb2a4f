"""Compiled code on hostile buffer descriptors: it gives the right answer or an error code, and touches nothing else.

Each descriptor is honest about its memory, which lies between unreadable pages; its numbers are as odd as can be.
"""

import ctypes
import os
import random

import numpy as np
import pytest

import forgeline as fl
from forgeline.lang.buffer.descriptor import Descriptor
from tests.differential.buffers import GuardedArray
from tests.differential.isolation import isolated

ROUNDS = int(os.environ.get("FL_FUZZ_ROUNDS", 200))
LARGEST = 2**31 - 1


class Hostile:
    """A two-dimensional int32 buffer, passed by its descriptor as it stands."""

    def __init__(self, rng, mins, extents):
        layout = rng.choice(["dense", "dense", "leading", "padded", "flipped", "transposed", "spaced"])
        self.memory = GuardedArray(np.int32, [max(extent, 1) for extent in extents], layout)
        self.array, self.mins, self.extents = self.memory.array, mins, extents
        self.array[...] = np.random.default_rng(rng.randrange(99)).integers(-99, 99, self.array.shape)
        strides = [stride // 4 for stride in self.array.strides[::-1]]
        strides = [
            s if e > 1 else rng.choice([s, 0, LARGEST, -LARGEST - 1]) for s, e in zip(strides, extents, strict=True)
        ]
        self._dims = (ctypes.c_int32 * 8)(mins[0], extents[0], strides[0], 0, mins[1], extents[1], strides[1], 0)
        self._descriptor = Descriptor(host=self.array.ctypes.data, type_bits=32, type_lanes=1, dimensions=2)
        self._descriptor.dim = ctypes.addressof(self._dims)
        if rng.random() < 0.05:
            field, value = rng.choice(
                [
                    ("type_code", 77),
                    ("type_bits", 0),
                    ("type_lanes", 4),
                    ("dimensions", -1),
                    ("dimensions", 3),
                    ("dim", None),
                ]
            )
            setattr(self._descriptor, field, value)

    def _get_raw_halide_buffer_t(self):
        return ctypes.addressof(self._descriptor)

    def coordinates(self, dimension):
        return self.mins[dimension] + np.arange(max(self.extents[dimension], 0), dtype=np.int64)

    def at(self, xs, ys, *, clamped):
        spots = [given - start for given, start in zip((xs, ys), self.mins, strict=True)]
        if clamped:
            spots = [np.clip(each, 0, extent - 1) for each, extent in zip(spots, self.extents, strict=True)]
        assert all(((each >= 0) & (each < extent)).all() for each, extent in zip(spots, self.extents, strict=True))
        return self.array[np.ix_(spots[1], spots[0])]


def stencil(clamped, scale):
    x, y, yi = fl.vars("x y yi")
    source, across, result = fl.ImageParam(fl.Int(32), 2, "source"), fl.Func("across"), fl.Func("result")
    read = fl.BoundaryConditions.repeat_edge(source) if clamped else source
    across[x, y] = read[scale * x - 1, y] + read[scale * x + 1, y]
    result[x, y] = across[x, y - 1] - across[x, y + 1]
    result.split(y, y, yi, 4, fl.TailStrategy.GuardWithIf).vectorize(x, 8, fl.TailStrategy.GuardWithIf)
    across.store_at(result, y).compute_at(result, yi).vectorize(x, 4, fl.TailStrategy.GuardWithIf)
    return result.compile_to_callable([source])


def call_many(function, clamped, scale):
    rng, succeeded = random.Random(scale), 0
    for _ in range(ROUNDS):
        extents = [rng.choice([-1, 0, 1, 1, 2, 3, 7, 8, 9, 17, 33]) for _ in "xy"]
        ends = [
            [0, 0, 0, -5, 2**30 - 9, 2**30, -(2**30), LARGEST - e - rng.randint(0, 9), rng.randint(0, 9) - 2**31]
            for e in extents
        ]
        mins = [min(rng.choice(each), LARGEST) for each in ends]
        wanted = [(scale * mins[0] - 1, scale * extents[0] + 2), (mins[1] - 1, extents[1] + 2)]
        odd = [0, 0, 0, 0, 0, 0, 1, -1, 2**31]
        given = [(ctypes.c_int32(low + rng.choice(odd)).value, size - rng.choice(odd[:-1])) for low, size in wanted]
        source, result = Hostile(rng, *zip(*given, strict=True)), Hostile(rng, mins, extents)
        try:
            function(source, result)
        except fl.ForgelineError as error:
            assert error.code < 0
        else:
            xs, ys = scale * result.coordinates(0), result.coordinates(1)
            if xs.size and ys.size and np.abs(xs).max() < LARGEST:  # Else the pipeline's own product overflows.
                corners = (source.at(xs + dx, ys + dy, clamped=clamped) * -dy for dx in (-1, 1) for dy in (-1, 1))
                assert np.array_equal(result.array, sum(corners)), (mins, extents, given)
                succeeded += 1
        assert result.memory.take() is not None and source.memory.take() is not None, (mins, extents, given)
    return succeeded


@pytest.mark.parametrize(("clamped", "scale"), [(False, 1), (False, 2), (True, 1), (True, 2)])
def test_a_pipeline_at_the_ends_of_the_coordinates(clamped, scale):
    succeeded = isolated(call_many, stencil(clamped, scale), clamped, scale)
    assert isinstance(succeeded, int) and succeeded > ROUNDS // 50, succeeded
