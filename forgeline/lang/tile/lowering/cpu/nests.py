"""One loop nest for several sinks of the same shape.

for row in 0..rows:
    whole = n // 32 if the strides are 1 else 0
    for i in 0..whole:                     32 lanes, which are four registers; dense, and without masks
    for i in 0..the rest:                  8 lanes, masked, and of any strides
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from forgeline.ir.expr import FALSE, ONE, ZERO, Expr, all_of, const, constant_of, eq, lt, ramp, select, var
from forgeline.ir.stmt import Block, For, Let, Stmt
from forgeline.ir.types import FLOAT32
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Elements, Lanes, Sources, Tiles
from forgeline.lang.tile.lowering.cpu.fusion import cost
from forgeline.lang.tile.lowering.cpu.sinks import Sink, Write
from forgeline.lang.tile.lowering.cpu.streaming import is_streamed, unaligned_count
from forgeline.lang.tile.lowering.grid import steps

_COSTS_THAT_HALVE_THE_WIDTH = (12, 48)


class Span(NamedTuple):
    """The positions that a nest covers on one axis. `most` is the largest length, if that is a constant."""

    begin: Expr
    length: Expr
    most: int | None

    @staticmethod
    def whole(axis: p.Axis) -> Span:
        return Span(ZERO, axis.length, constant_of(axis.size))


def sources_of(tiles: Tiles, sinks: Sequence[Sink]) -> Sources:
    return tiles.sources(expr for sink in sinks for expr in sink.reads)


def nest(tiles: Tiles, sinks: Sequence[Sink], inner: p.Axis | None = None) -> Block:
    """Vectors run along `inner`, or else along the axis that suits best."""
    shape = sinks[0].shape
    if not shape:
        at = Elements(tiles, {})
        for sink in sinks:
            sink.step(at)  # type: ignore[arg-type]
        return tuple(at.statements)
    sources = sources_of(tiles, sinks)
    inner = inner or vector_axis(tiles, shape, sources, sinks)
    before = [stmt for sink in sinks for first in sink.prepare(tiles, inner) for stmt in nest(tiles, [first])]
    outer = {axis: var(tiles.workspace.fresh(axis.name)) for axis in shape if axis != inner}
    widths = _widths(tiles, inner, sources, sinks)
    body = _whole_row(tiles, sinks, {axis.name: at for axis, at in outer.items()}, inner, widths)
    for axis, position in reversed(outer.items()):
        body = (For(position.data, ZERO, axis.length, body),)
    return (*before, *body, *(stmt for sink in sinks for stmt in sink.finish()))


def _whole_row(
    tiles: Tiles, sinks: Sequence[Sink], positions: dict[str, Expr], axis: p.Axis, widths: tuple[int, int]
) -> Block:
    write, *others = [sink for sink in sinks if sink.reads]
    store = write.access if isinstance(write, Write) and not others else None
    if not isinstance(store, p.Store) or (streams := is_streamed(tiles, store, axis)) is FALSE:
        return row(tiles, sinks, positions, axis, Span.whole(axis), widths)
    assert isinstance(write, Write)
    first = Elements(tiles, positions | {axis.name: ZERO})
    write.streams = first.named("streams", streams)
    head = first.named("head", unaligned_count(first, store, widths[0], write.streams))
    part = var(tiles.workspace.fresh("part"))
    span = Span(part * head, select(eq(part, 0), head, axis.length - head), constant_of(axis.size))
    parts = For(part.data, select(eq(head, 0), 1, 0), const(2), row(tiles, sinks, positions, axis, span, widths))
    return (*first.statements, parts)


def vector_axis(tiles: Tiles, shape: p.Shape, sources: Sources, sinks: Sequence[Sink] = ()) -> p.Axis:
    """The axis along which the least is spent on each element: most accesses are dense, and the lanes are full."""
    accesses = [*sources.loads, *(sink.access for sink in sinks if sink.access)]
    kept = [(value.shape, tiles.stored[value.name]) for value in sources.stored if value.name in tiles.stored]
    kept += [sink.into for sink in sinks if sink.into]
    arrays, own = [_layout(access) for access in accesses], [(axes, axes[tile.inner]) for axes, tile in kept if axes]
    most, work = tiles.processor.lanes(FLOAT32), cost(sources.exprs) + len(arrays) + len(own)

    def expense(axis: p.Axis) -> float:
        far, near = (sum(axis in axes and axis != dense for axes, dense in each) for each in (arrays, own))
        return (work + 1) / min(constant_of(axis.size) or most, most) + 3 * far + 2 * near

    return min([axis for axis in shape if axis.size is not ONE][::-1] or shape[-1:], key=expense)


def _layout(access: p.Load | p.Store) -> tuple[p.Shape, p.Axis | None]:
    shape = access.shape if isinstance(access, p.Store) else access.result.shape
    return shape, (access.indices[-1].axis or shape[-1]) if access.indices and shape else None


def _widths(tiles: Tiles, axis: p.Axis, sources: Sources, sinks: Sequence[Sink]) -> tuple[int, int]:
    """Several registers at once hide the latency of running totals, which costly work does by itself."""
    narrow = tiles.processor.lanes(FLOAT32)
    work = cost(sources.exprs) + 3 * max(len(sinks) - 2, 0)
    wide = 4 * narrow >> sum(work > limit for limit in _COSTS_THAT_HALVE_THE_WIDTH)
    wide = min([wide, *(sink.most_lanes for sink in sinks if sink.most_lanes)])
    if (size := constant_of(axis.size)) is not None:
        narrow = min(narrow, 1 << (size - 1).bit_length())
        while wide > narrow and size % wide:
            wide //= 2
    return wide, min(wide, narrow)


def row(
    tiles: Tiles,
    sinks: Sequence[Sink],
    positions: Mapping[str, Expr],
    axis: p.Axis,
    span: Span,
    widths: tuple[int, int],
) -> Block:
    """The loops along `axis`, at fixed positions on the others."""
    wide, narrow = widths
    fixed, fresh = Elements(tiles, positions), tiles.workspace.fresh
    step = var(fresh(axis.name))
    dense = Lanes(fixed, axis, span.begin + step * wide, wide)
    whole = var(fresh(f"{axis.name}.whole"))
    loops = _loop(sinks, dense, step, whole)
    count, known = span.length // wide, constant_of(span.length)
    if dense.assumed:
        count = select(all_of(eq(stride, 1) for stride in dense.assumed), count, 0)
    if dense.assumed or (wide > 1 and (known is None or known % wide)):
        step = var(fresh(axis.name))
        done = whole * wide + step * narrow
        exists = lt(ramp(ZERO, 1, narrow), span.length - done)
        rest = steps(span.length - whole * wide, narrow)
        loops += _loop(sinks, Lanes(fixed, axis, span.begin + done, narrow, exists), step, rest)
    return (
        Let(whole.data, count),
        *fixed.statements,
        *loops,
        *(stmt for sink in sinks for stmt in sink.end_row(fixed)),
    )


def _loop(sinks: Sequence[Sink], at: Lanes, step: Expr, count: Expr) -> list[Stmt]:
    before = [stmt for sink in sinks for stmt in sink.start_loop(at)]
    for sink in sinks:
        sink.step(at)
    return [*before, For(step.data, ZERO, count, tuple(at.statements))]
