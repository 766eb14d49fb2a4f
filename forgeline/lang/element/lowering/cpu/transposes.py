"""Between rows, which hold one element's chunk, and columns, which hold one scalar of each element of a vector.

    x0 y0 z0 w0 | x1 y1 z1 w1 | ...      <->      x0 x1 ... | y0 y1 ... | z0 z1 ... | w0 w1 ...

Even and odd lanes are separated once for each halving of the width. Where a shuffle across 16-byte groups costs more,
or the rows are scattered anyway, each group is transposed alone, and the loads and stores put it in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from forgeline.ir.expr import Expr, cast, concat, shuffle
from forgeline.ir.stmt import Block
from forgeline.lang.element.lowering.code import Array, Code, lanes_of
from forgeline.lang.element.model import CHUNK_BYTES

_AVX_BYTES = 32


class Rows(NamedTuple):
    """`of(lane)` is where that lane's row starts. If `is_dense`, each follows the last."""

    of: Callable[[int], Array]
    lanes: int
    width: int
    is_dense: bool = False

    @property
    def group(self) -> int:
        """How many lanes are transposed together."""
        size = self.of(0).type.bytes
        is_whole = self.is_dense and (self.width == 1 or self.lanes * size != _AVX_BYTES)
        return self.lanes if is_whole else min(self.lanes, CHUNK_BYTES // size)

    def runs(self, vector: int) -> list[tuple[Array, int]]:
        """The stretches of memory, and their lengths, that make up one of the `width` untransposed vectors."""
        group = self.group
        length = group if self.is_dense else min(group, self.width)
        firsts = [(start * self.width + vector * group) for start in range(0, self.lanes, group)]
        scalars = [first + step for first in firsts for step in range(0, group, length)]
        return [(self.of(scalar // self.width).at(scalar % self.width), length) for scalar in scalars]


def _picked(a: Expr, b: Expr, group: int, pick: Callable[[list[int]], list[int]]) -> Expr:
    """`pick` chooses among the lanes of one group of `a` followed by the same group of `b`."""
    lanes = a.type.lanes
    groups = [[side + start + at for side in (0, lanes) for at in range(group)] for start in range(0, lanes, group)]
    picks = [lane for both in groups for lane in pick(both)]
    return (a, b)[picks[0]] if lanes == 1 else shuffle([a, b], picks)


def _unzipped(code: Code, vectors: Sequence[Expr], group: int) -> list[Expr]:
    if len(vectors) == 1:
        return list(vectors)
    pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
    evens = [code.let(_picked(a, b, group, lambda both: both[0::2])) for a, b in pairs]
    odds = [code.let(_picked(a, b, group, lambda both: both[1::2])) for a, b in pairs]
    return [
        each for pair in zip(_unzipped(code, evens, group), _unzipped(code, odds, group), strict=True) for each in pair
    ]


def _zipped(code: Code, columns: Sequence[Expr], group: int) -> list[Expr]:
    if len(columns) == 1:
        return list(columns)

    def woven(both: list[int]) -> list[int]:
        return [lane for pair in zip(both[:group], both[group:], strict=True) for lane in pair]

    pairs = zip(_zipped(code, columns[0::2], group), _zipped(code, columns[1::2], group), strict=True)
    halves = (lambda both: woven(both)[:group], lambda both: woven(both)[group:])
    return [code.let(_picked(a, b, group, half)) for a, b in pairs for half in halves]


def load_columns(code: Code, rows: Rows) -> list[Expr]:
    vectors = [concat([run.load(length) for run, length in rows.runs(vector)]) for vector in range(rows.width)]
    return _unzipped(code, [code.let(vector) for vector in vectors], rows.group)


def zipped(code: Code, rows: Rows, columns: Sequence[Expr]) -> list[Expr]:
    """The untransposed vectors, in the type that memory has."""
    return _zipped(code, [code.let(cast(rows.of(0).type, each)) for each in columns], rows.group)


def _parts(rows: Rows, vectors: Sequence[Expr], most_lanes: int) -> Iterator[tuple[Array, Expr]]:
    for number, vector in enumerate(vectors):
        for position, (run, length) in enumerate(rows.runs(number)):
            for at in range(0, length, most_lanes):
                yield run.at(at), lanes_of(vector, position * length + at, min(length, most_lanes))


def stores(rows: Rows, vectors: Sequence[Expr], *, adds: bool = False) -> Block:
    """Rows that are added to may be the same row."""
    parts = _parts(rows, vectors, rows.lanes)
    return tuple(run.store(run.load(part.type.lanes) + part if adds else part) for run, part in parts)


def streaming_stores(rows: Rows, vectors: Sequence[Expr]) -> Block:
    """For dense rows that are aligned to 16 bytes."""
    parts = _parts(rows, vectors, CHUNK_BYTES // rows.of(0).type.bytes)
    return tuple(replace(run.store(part), is_streaming=True) for run, part in parts)
