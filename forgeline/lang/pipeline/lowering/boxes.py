"""The part of a buffer that some code touches, and how such boxes combine."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from forgeline.arith.intervals import Bounds, Interval
from forgeline.ir.expr import TRUE, Expr, select


class Box(NamedTuple):
    dims: tuple[Interval, ...]
    used: Expr = TRUE  # Without this condition, nothing is touched.

    def map(self, change: Callable[[Expr], Expr]) -> Box:
        return Box(tuple(dim.map(change) for dim in self.dims), change(self.used))

    def mentions(self, name: str) -> bool:
        return name in self.used.free or any(end and name in end.free for dim in self.dims for end in dim)

    def widened(self, name: str, bounds: Bounds) -> Box:
        """The box for all values of a variable, which `bounds` has vary."""
        dims = (Interval(low and bounds.of(low).low, high and bounds.of(high).high) for low, high in self.dims)
        used = bounds.of(self.used) if name in self.used.free else Interval(self.used, self.used)
        return Box(tuple(dims), used.low if used.is_point and used.low else TRUE)

    def union(self, other: Box) -> Box:
        both = Box(tuple(a.union(b) for a, b in zip(self.dims, other.dims, strict=True)), self.used)
        if self.used is other.used:
            return both
        return Box(choice(self.used, choice(other.used, both, self), other).dims, self.used | other.used)


def choice(condition: Expr, then: Box, otherwise: Box) -> Box:
    def chosen(a: Expr | None, b: Expr | None) -> Expr | None:
        return a and b and (a if a is b or condition is TRUE else select(condition, a, b))

    dims = (Interval(*map(chosen, a, b)) for a, b in zip(then.dims, otherwise.dims, strict=True))
    return Box(tuple(dims), select(condition, then.used, otherwise.used))


Boxes = dict[str, Box]


def merge(into: Boxes, more: Boxes) -> None:
    for buffer, box in more.items():
        into[buffer] = into[buffer].union(box) if buffer in into else box


def branches(condition: Expr, then: Boxes, otherwise: Boxes) -> Boxes:
    result = {buffer: Box(box.dims, box.used & condition) for buffer, box in then.items()}
    for buffer, box in otherwise.items():
        result[buffer] = (
            choice(condition, then[buffer], box) if buffer in then else Box(box.dims, box.used & ~condition)
        )
    return result
