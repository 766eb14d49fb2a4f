"""Funcs that are defined everywhere, from one that may only be read inside a box.

Each takes an ImageParam or a Buffer, or anything that can be indexed together with a list of (min, extent) pairs.
A pair of undefined Exprs, or a short list, leaves a dimension alone. The value inside the box is marked `likely`, so
that loops get a middle part without the checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from forgeline.ir import expr as ir
from forgeline.lang.expr import to_index, wrap
from forgeline.lang.functions.choice import choose
from forgeline.lang.pipeline.calls import loads, own_point
from forgeline.lang.pipeline.defining import define
from forgeline.lang.pipeline.func import Func, source_of
from forgeline.lang.pipeline.state import FuncState
from forgeline.lang.pipeline.variables import as_ranges, buffer_ranges
from forgeline.lang.sites import fail, wrong_type
from forgeline.lang.tuples import members

__all__ = ["constant_exterior", "mirror_image", "mirror_interior", "repeat_edge", "repeat_image"]

Bounds = Sequence[object] | None


class _Side(NamedTuple):
    """One bounded dimension."""

    var: ir.Expr
    min: ir.Expr
    extent: ir.Expr

    def clamped(self, value: ir.Expr) -> ir.Expr:
        return ir.clamp(value, self.min, self.min + self.extent - 1)

    def is_outside(self) -> ir.Expr:
        return ir.lt(self.var, self.min) | ir.le(self.min + self.extent, self.var)

    def inside_or(self, offset: ir.Expr) -> ir.Expr:
        """The coordinate itself where it is in range, and elsewhere this distance from the min."""
        return ir.select(
            self.is_outside(), self.clamped(offset + self.min), ir.likely(self.clamped(ir.likely(self.var)))
        )


class _Box:
    def __init__(self, name: str, given: object, bounds: Bounds) -> None:
        source = source_of(given)
        if source is None or (bounds is None and isinstance(source, FuncState)):
            wrong_type(f"the source of {name}", "an ImageParam, a Buffer, or a Func with a list of bounds", given)
        if not source.buffers:
            fail(f'Can\'t apply {name} to Func "{source.label}" because it has not yet been defined.')
        self.name, self.source = name, source
        self.vars = own_point(source)
        ranges = as_ranges(buffer_ranges(given) if bounds is None else bounds, f"the bounds of {name}")
        if len(ranges) > len(self.vars):
            fail(
                f"{name} called with more bounds ({len(ranges)}) than dimensions ({len(self.vars)}) {source.label} has."
            )
        self.sides = []
        for var, (low, extent) in zip(self.vars, ranges, strict=False):
            if (low is None) != (extent is None):
                fail(f"Partially undefined bounds for a dimension of {source.label}: give both a min and an extent.")
            if low is not None:
                self.sides.append(_Side(var, to_index(wrap(low), "A min"), to_index(wrap(extent), "An extent")))

    def read(self, coordinate: Callable[[_Side], ir.Expr]) -> tuple[ir.Expr, ...]:
        moved = {side.var: coordinate(side) for side in self.sides}
        return loads(self.source, [moved.get(var, var) for var in self.vars])

    def func(self, values: Sequence[ir.Expr]) -> Func:
        func = FuncState(self.name)
        define(func, self.vars, values)
        return Func._of(func)


def _nearest(side: _Side) -> ir.Expr:
    return side.clamped(ir.likely(side.var))


def repeat_edge(f: object, bounds: Bounds = None) -> Func:
    """a a | a b c | c c"""
    box = _Box("repeat_edge", f, bounds)
    return box.func(box.read(_nearest))


def constant_exterior(f: object, exterior: object, bounds: Bounds = None) -> Func:
    """k k | a b c | k k"""
    box = _Box("constant_exterior", f, bounds)
    inside, outside = box.read(_nearest), members(exterior)
    if len(inside) != len(outside):
        fail(f"constant_exterior was given {len(outside)} values, but {box.source.label} has {len(inside)}.")
    for side in box.sides:  # A select for each, so that each loop can be partitioned on its own.
        inside = tuple(choose(side.is_outside(), k, ir.likely(value)) for k, value in zip(outside, inside, strict=True))
    return box.func(inside)


def repeat_image(f: object, bounds: Bounds = None) -> Func:
    """b c | a b c | a b"""
    box = _Box("repeat_image", f, bounds)
    return box.func(box.read(lambda side: side.inside_or((side.var - side.min) % side.extent)))


def _reflected(side: _Side, period: ir.Expr, last: ir.Expr) -> ir.Expr:
    offset = (side.var - side.min) % period
    return side.inside_or(ir.minimum(offset, last - offset))


def mirror_image(f: object, bounds: Bounds = None) -> Func:
    """b a | a b c | c b"""
    box = _Box("mirror_image", f, bounds)
    return box.func(box.read(lambda side: _reflected(side, side.extent * 2, side.extent * 2 - 1)))


def mirror_interior(f: object, bounds: Bounds = None) -> Func:
    """c b | a b c | b a"""
    box = _Box("mirror_interior", f, bounds)
    return box.func(box.read(lambda side: _reflected(side, side.extent * 2 - 2, side.extent * 2 - 2)))
