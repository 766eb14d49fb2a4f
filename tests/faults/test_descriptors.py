"""Compiled code on hostile buffer descriptors: it gives the right answer or an error code, and touches nothing else.

FL_FUZZ_ROUNDS=N tries more. The calls are made in a fork of a process that has already used the runtime.
"""

import ctypes
import random
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import pytest

import forgeline as fl
from forgeline import In, Out, Tensor
from forgeline.lang import element as el
from forgeline.lang import tile as tl
from tests.differential.isolation import isolated
from tests.faults.hostile import LARGEST, LAYOUTS, ROUNDS, Hostile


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


class Round:
    """Makes the arguments of one call. Now and then one is not the size that was asked for, or starts far from 0."""

    def __init__(self, rng):
        self.rng, self.made = rng, []

    def size(self):
        return self.rng.choice([0, 1, 1, 2, 3, 7, 8, 9, 17, 33, 64, 70])

    def rarely(self, usual, *others):
        return self.rng.choice(others) if self.rng.random() < 0.05 else usual

    def array(self, *shape, dtype=np.float32, layouts=LAYOUTS):
        extents = [self.rarely(size, size - 1, size + 1, -1, 0) for size in reversed(shape)]
        mins = [self.rarely(0, 5, -5, 2**30, LARGEST - 2**20 - 70, -LARGEST - 1, LARGEST) for _ in shape]
        self.made.append(Hostile(self.rng, mins, extents, dtype, layouts))
        return self.made[-1]

    def indices(self, count, limit, dtype, layouts=LAYOUTS):
        made = self.array(count, dtype=dtype, layouts=layouts)
        made.array[...] = [self.rng.randrange(max(limit, 1)) for _ in made.array]
        stray = np.int64(self.rng.choice([-1, limit, -limit - 1, LARGEST, -LARGEST - 1])).astype(dtype)
        made.array[self.rng.randrange(len(made.array))] = stray if self.rng.random() < 0.2 else 0
        return made


@tl.kernel
def product(
    a: Annotated[Tensor, In(float, "m k")],
    b: Annotated[Tensor, In(float, "k n")],
    out: Annotated[Tensor, Out(float, "m n")],
    sums: Annotated[Tensor, Out(float, "m")],
) -> None:
    for rows, columns in tl.tile(out.shape):
        total = tl.zeros([rows, columns], dtype=fl.Float(32))
        for depth in tl.tile(a.shape[1]):
            total = total + a[rows, depth] @ b[depth, columns]
        out[rows, columns] = total
    for rows in tl.tile(a.shape[0]):
        sums[rows] = a[rows, :].sum(-1)


def call_product(function, given):
    m, k, n = given.size(), given.size(), given.size()
    a, b, out, sums = given.array(m, k), given.array(k, n), given.array(m, n), given.array(m)
    function(a, b, out, sums)
    assert np.array_equal(out.elements, a.elements @ b.elements) and np.array_equal(sums.elements, a.elements.sum(-1))


@el.kernel(block_size=32)
def pick(
    listed: Annotated[el.Scalar, el.ReadIndexed], stepped: Annotated[el.Scalar, el.ReadStrided]
) -> tuple[Annotated[el.Scalar, el.WriteStrided], Annotated[el.Scalar, el.WriteSum]]:
    return listed + stepped, listed


def call_pick(function, given):
    count, packed = given.size(), [*["dense", "leading"] * 9, *LAYOUTS]
    listed, stepped, out = (given.array(1, size, layouts=packed) for size in (9, 3 * count + 1, 3 * count + 1))
    indices, total = given.indices(count, 9, np.uint32, packed), given.array(1)
    extremes = [-1, 0, 2**16, 2**30, LARGEST, -LARGEST - 1]
    n = given.rarely(count, count + 1, *extremes)
    ways = [given.rng.choice([(0, 1), (1, 3), (3 * count, -2)]) for _ in "ab"]
    reading, writing = ([given.rarely(number, *extremes) for number in way] for way in ways)
    expected = out.elements.flatten()
    function(listed, indices, stepped, *reading, out, *writing, total, n)
    read, written = (offset + stride * np.arange(n) for offset, stride in (reading, writing))
    assert n >= 0 and (read >= 0).all() and (written >= 0).all()
    values = listed.elements.ravel()[indices.elements[:n]]
    expected[written] = values + stepped.elements.ravel()[read]
    assert np.array_equal(out.elements.ravel(), expected) and total.elements[0] == values.sum()


@fl.function
def gather(
    table: Annotated[Tensor, In(int, "m n")],
    rows: Annotated[Tensor, In(int, "k")],
    out: Annotated[Tensor, Out(int, "k n")],
    shift: int,
) -> int:
    for i in range(rows.shape[0]):
        for j in range(table.shape[1]):
            out[i, j] = table[rows[i], j + shift]
    return sum(rows[shift:])


def call_gather(function, given):
    m, n, k = given.size(), given.size(), given.size()
    table, rows = given.array(m, n, dtype=np.int32), given.indices(k, m, np.int32)
    out, shift = given.array(k, n, dtype=np.int32), given.rng.choice([0, 0, 0, -1, -n, 1, LARGEST, -LARGEST - 1])
    result = function(table, rows, out, shift)
    columns = np.arange(table.elements.shape[1]) + shift
    assert not out.elements.size or np.array_equal(out.elements, table.elements[rows.elements][:, columns])
    assert result == rows.elements[shift:].sum(dtype=np.int32)


@fl.stream
def differences(table: Annotated[Tensor, In(int, "m n")], first: int, last: int) -> Iterator[int]:
    previous = np.zeros(table.shape[1], np.int32)
    for row in table[first:last]:
        yield sum(row) - sum(previous)
        previous[...] = row


def call_differences(function, given):
    table = given.array(given.size(), given.size(), dtype=np.int32)
    first, last = (given.rng.choice([usual, usual, 2, -2, LARGEST, -LARGEST - 1]) for usual in (0, 99))
    items = list(function(table, first, last))
    assert items == np.diff(table.elements[first:last].sum(-1), prepend=0).tolist()


def call_in_rounds(function, call):
    succeeded = 0
    for seed in range(ROUNDS):
        given = Round(random.Random(seed))
        try:
            call(function, given)
            succeeded += 1
        except fl.ForgelineError as error:
            assert error.code < 0
        except (AssertionError, IndexError, ValueError) as error:
            raise AssertionError(f"round {seed}: {[(each.mins, each.extents) for each in given.made]}") from error
        assert all(each.memory.take() is not None for each in given.made), seed
    return succeeded


@pytest.mark.parametrize(
    ("kernel", "call"),
    [(product, call_product), (pick, call_pick), (gather, call_gather), (differences, call_differences)],
    ids=["tile", "element", "function", "stream"],
)
def test_other_kinds_of_entry_point(kernel, call):
    succeeded = isolated(call_in_rounds, kernel.compile_to_callable(fl.Target("host")), call, cpu_seconds=ROUNDS)
    assert isinstance(succeeded, int) and ROUNDS // 20 < succeeded < ROUNDS, succeeded
