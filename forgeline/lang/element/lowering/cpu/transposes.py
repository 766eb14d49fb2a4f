"""Between rows, which hold one element's chunk, and columns, which hold one scalar of each element of a vector.

    x0 y0 z0 w0 | x1 y1 z1 w1 | ...      <->      x0 x1 ... | y0 y1 ... | z0 z1 ... | w0 w1 ...

Even and odd lanes are separated once for each halving of the width. Where a shuffle across 16-byte groups costs more,
or the rows are scattered anyway, each group is transposed alone, and the loads and stores put it in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from forgeline.ir.expr import FALSE, Expr, cast, shuffle
from forgeline.ir.stmt import If
from forgeline.lang.element.lowering.code import Array, Code, joined, lanes_of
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
    vectors = [joined([run.load(length) for run, length in rows.runs(vector)]) for vector in range(rows.width)]
    return _unzipped(code, [code.let(vector) for vector in vectors], rows.group)


def store_columns(
    code: Code, rows: Rows, columns: Sequence[Expr], *, adds: bool = False, streams: Expr = FALSE
) -> None:
    """Rows that are added to may be the same row. While `streams` holds, they are dense and aligned to 16 bytes."""
    type_ = rows.of(0).type
    vectors = _zipped(code, [code.let(cast(type_, each)) for each in columns], rows.group)
    parts = [
        (run, lanes_of(vector, position * length, length))
        for number, vector in enumerate(vectors)
        for position, (run, length) in enumerate(rows.runs(number))
    ]
    stores = tuple(run.store(run.load(part.type.lanes) + part if adds else part) for run, part in parts)
    if streams is FALSE:
        code.add(*stores)
        return
    step = CHUNK_BYTES // type_.bytes
    pieces = [
        run.at(at).store(lanes_of(part, at, step)) for run, part in parts for at in range(0, part.type.lanes, step)
    ]
    code.add(If(streams, tuple(replace(store, is_streaming=True) for store in pieces), stores))
