"""Loops and branches that are taken at run time, and the variables that they change.

A loop's body is read with the values from before it. If that changes some, it is read again with those carried, and
again until their types and shapes settle: `total = 0.0` may turn out to be a tile.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Expr, select
from forgeline.lang.tile import dtypes
from forgeline.lang.tile import program as p
from forgeline.lang.tile.elementwise import converted, lifted
from forgeline.lang.tile.errors import ShapeMismatch
from forgeline.lang.tile.loops import Tile, Tiling
from forgeline.lang.tile.tracing.axes import expr_of, shape_of
from forgeline.lang.tile.tracing.builder import Level
from forgeline.lang.tile.tracing.tracer import Tracer
from forgeline.lang.tile.tracing.variables import Path, Snapshot, Unusable, is_same
from forgeline.lang.tile.value import Dim, TileValue, plain_number

_MOST_READINGS = 8
Snap = Callable[[], Snapshot]


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, TileValue) or plain_number(leaf) is not None


def _what(path: Path) -> str:
    return "the result" if path[0] == "return" else f"'{path[0].partition('$')[0]}'"


def _is_visible(tracer: Tracer, value: TileValue) -> bool:
    return tracer.builder.depth_of([value.data, *(expr_of(dim.length) for dim in value.dims)]) is not None


def _joined(tracer: Tracer, a: TileValue, b: TileValue) -> TileValue:
    """The type and shape that can hold either."""
    rank = max(a.ndim, b.ndim)
    type_ = dtypes.promoted((each.type, 0 if each.is_weak else 1) for each in (a, b))
    dims = tracer.axes.common([a.with_rank(rank), b.with_rank(rank)])
    return TileValue(type_, tuple(dims), a.data, a.is_weak and b.is_weak)


def _conformed(tracer: Tracer, leaf: Any, like: TileValue, dims: Sequence[Dim] | None = None) -> Expr:
    data: Expr = tracer.axes.moved(converted(leaf, like.type).with_rank(like.ndim), dims or like.dims).data
    return data


def _is_alike(a: TileValue, b: TileValue) -> bool:
    return (a.type, a.is_weak, [dim.axis for dim in a.dims]) == (b.type, b.is_weak, [dim.axis for dim in b.dims])


class _Loop:
    def __init__(self, tracer: Tracer, tiling: Tiling, labels: Sequence[str], snap: Snap) -> None:
        self._tracer, self._builder, self._tiling, self._snap = tracer, tracer.builder, tiling, snap
        self._site = self._builder.site
        self._ranges, self._tiles = tracer.ranges(tiling, labels)
        self._before = snap()
        self._carried: dict[Path, TileValue] = {}
        self._lost: dict[Path, Unusable] = {}

    def read(self, body: Callable[[Any], None]) -> None:
        builder = self._builder
        host = builder.levels[builder.host_levels - 1].operations
        mark = len(host)
        for _ in range(_MOST_READINGS):
            self._before.restore()
            host[mark:] = [each for each in host[mark:] if not isinstance(each, p.Check)]
            with self._tracer.inside(self._tiling, self._ranges, self._tiles) as level:
                values = self._enter()
                body(self._tiling.item(self._tiles))
                builder.site = self._site
                after = self._snap().leaves
                if self._learn(level, after):
                    continue
                updates = {
                    path: builder.mapped(_conformed(self._tracer, after[path], like), values[path].shape)
                    for path, like in self._carried.items()
                }
            self._finish(level, values, updates, after)
            return
        raise ForgelineError("the types and shapes of what this loop carries never settle", self._site)

    def _enter(self) -> dict[Path, p.Value]:
        values = {}
        for path, like in self._carried.items():
            name = path[0].partition("$")[0] if path[0].isascii() else "carried"
            values[path] = self._builder.value(name, dtypes.working(like.type), shape_of(like.dims))
            self._carried[path] = replace(like, data=values[path].element)
            self._before.assign(path, self._carried[path])
        for path, why in self._lost.items():
            self._before.assign(path, why)
        return values

    def _learn(self, level: Level, after: dict[Path, Any]) -> bool:
        """Whether the body changes more than was thought."""
        has_learned = False
        for path, first in self._before.leaves.items():
            start = self._carried.get(path, first)
            if (path[0],) in self._lost or type(first) is Unusable or is_same(start, after.get(path)):
                continue
            found = self._carry(level, path, start, after.get(path))
            if isinstance(found, Unusable):
                self._lost[path[0],] = found
                self._carried = {each: like for each, like in self._carried.items() if each[0] != path[0]}
            elif path in self._carried and _is_alike(found, start):
                continue
            else:
                self._carried[path] = found
            has_learned = True
        return has_learned

    def _carry(self, level: Level, path: Path, start: Any, end: Any) -> TileValue | Unusable:
        changes = f"{_what(path)} is changed by the loop at line {self._site.line if self._site else '?'}"
        if level.kind == "parallel":
            return Unusable(
                f"{changes}, whose turns run in parallel, so it cannot be carried from one to the next or out. "
                "Use tl.atomic_add, store partial results in a scratch tensor, or nest the loop in tl.grid(1)"
            )
        if type(end) is Unusable:
            return end
        if not _is_numeric(start) or not _is_numeric(end):
            return Unusable(f"{changes}, which can carry only tiles and numbers, in containers that keep their length")
        start, end = lifted(start), lifted(end)
        if not _is_visible(self._tracer, start) or not _is_visible(self._tracer, end):
            return Unusable(f"{_what(path)} holds a value from a loop that has ended")
        try:
            like = _joined(self._tracer, start, end)
        except ShapeMismatch:
            return Unusable(f"{changes} from {start!r} to {end!r}, but what a loop carries must keep its shape")
        for dim in like.dims:
            is_own = any(dim is tile._dim for tile in self._tiles)
            if not is_own and not level.names.isdisjoint(expr_of(dim.length).free):
                return Unusable(f"{changes} to {end!r}, whose shape differs from turn to turn")
        return like

    def _outside(self, dims: Sequence[Dim], tiles: Sequence[Tile]) -> list[Dim]:
        """With a full axis in place of each of this loop's."""
        outer = list(dims)
        for place, dim in enumerate(dims):
            if any(dim.tile is tile for tile in tiles):
                outer[place] = self._tracer.axes.dim(expr_of(dim.size), expr_of(dim.size), outer)
        return outer

    def _finish(
        self, level: Level, values: dict[Path, p.Value], updates: dict[Path, p.Value], after: dict[Path, Any]
    ) -> None:
        builder, before, carries = self._builder, self._before, []
        before.restore()
        for path, like in self._carried.items():
            dims = self._outside(like.dims, self._tiles)
            initial = builder.mapped(_conformed(self._tracer, before.leaves[path], like, dims), shape_of(dims))
            result = builder.value(values[path].name.partition("$")[0], initial.type, initial.shape)
            carries.append(p.Carry(values[path], initial, updates[path], result))
            before.assign(path, replace(like, dims=tuple(dims), data=result.element))
        for path, why in self._lost.items():
            before.assign(path, why)
        for path, first in before.leaves.items():
            if type(first) is Unusable and after.get(path) is not first:
                remedy = "to use it here, give it a value before that loop"
                before.assign(path, Unusable(f"{_what(path)} is set only inside a loop that has ended; {remedy}"))
        operations = tuple(level.operations)
        builder.emit(p.Loop(self._ranges, operations, level.kind == "parallel", tuple(carries), site=self._site))


def loop(tracer: Tracer, tiling: Tiling, labels: Sequence[str], snap: Snap, body: Callable[[Any], None]) -> None:
    _Loop(tracer, tiling, labels, snap).read(body)


def branch(tracer: Tracer, condition: Expr, snap: Snap, arms: Sequence[Callable[[], object]]) -> None:
    builder, site, before = tracer.builder, tracer.builder.site, snap()
    builder.visible_depth([condition])
    levels, ends = [Level("branch"), Level("branch")], []
    for level, arm, holds in zip(levels, arms, (True, False), strict=True):
        before.restore()
        with builder.inside(level):
            builder.assume(condition, holds)
            arm()
        ends.append(snap())
    builder.site = site
    where = f"the branches at line {site.line if site else '?'}"
    merged: dict[Path, Any] = {}
    merges = []
    for path in ends[0].leaves | ends[1].leaves:
        pair = [end.leaves.get(path) for end in ends]
        if is_same(*pair) or any(path[:n] in merged for n in range(1, len(path))):
            continue
        if any(type(leaf) is Unusable for leaf in pair):
            merged[path] = Unusable(f"{_what(path)} may be unset here; give it a value in both of {where}")
        elif not all(map(_is_numeric, pair)):
            merged[path] = Unusable(
                f"{where} leave {_what(path)} as different things, and only tiles and numbers can be"
            )
        else:
            merged[path], merge = _merge(tracer, condition, levels, pair, f"{where} leave {_what(path)}")
            merges += merge
    for path, leaf in merged.items():
        before.assign(path, leaf)
    then, otherwise = (tuple(level.operations) for level in levels)
    builder.emit(p.If(condition, then, otherwise, tuple(merges), site))


def _merge(
    tracer: Tracer, condition: Expr, levels: Sequence[Level], pair: Sequence[Any], leave: str
) -> tuple[Any, list[p.Merge]]:
    builder, (a, b) = tracer.builder, map(lifted, pair)
    try:
        with builder.inside(Level("branch", names=levels[0].names | levels[1].names)) as both:
            if not _is_visible(tracer, a) or not _is_visible(tracer, b):
                return Unusable(f"{leave} with a value from a loop that has ended"), []
            like = _joined(tracer, a, b)
        if both.operations or builder.depth_of(expr_of(dim.length) for dim in like.dims) is None:
            raise ShapeMismatch(leave)
    except ShapeMismatch:
        return Unusable(f"{leave} as {a!r} and as {b!r}, but both must give it one shape"), []
    if not like.dims and _is_visible(tracer, a) and _is_visible(tracer, b):
        return replace(like, data=select(condition, *(_conformed(tracer, leaf, like) for leaf in pair))), []
    shape, sides = shape_of(like.dims), []
    for level, leaf in zip(levels, pair, strict=True):
        with builder.inside(level):
            sides.append(builder.mapped(_conformed(tracer, leaf, like), shape))
    result = builder.value("merged", sides[0].type, shape)
    return replace(like, data=result.element), [p.Merge(result, *sides)]
