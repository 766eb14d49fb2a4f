"""What a loop nest does with the elements that it computes: keep, store, check, reduce or scan them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from forgeline.ir.expr import (
    FALSE,
    ZERO,
    Expr,
    Op,
    binary,
    broadcast,
    const,
    eq,
    load,
    maximum,
    ramp,
    select,
    shuffle,
    var,
)
from forgeline.ir.stmt import Allocate, Assert, Atomic, Block, If, Let, Store
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cpu.elements import Elements, Lanes, Tiles
from forgeline.lang.tile.lowering.cpu.vectors import joined_lanes
from forgeline.lang.tile.lowering.cpu.workspace import Temporary
from forgeline.lang.tile.visit import own_exprs


class Sink:
    """A row is one or two loops over vectors, the second of narrower ones. Statements go to the given elements'."""

    shape: p.Shape  # The axes of the nest.
    reads: list[Expr]
    access: p.Load | p.Store | None = None  # What it does to an array itself.
    totals: p.Value | None = None  # This is complete only after the nest.
    into: tuple[p.Shape, Temporary] | None = None  # A tile that it writes, if that is already laid out.
    most_lanes: int | None = None

    def prepare(self, tiles: Tiles, axis: p.Axis) -> Sequence[Sink]:
        """Lay out the result, once the vectors' axis is chosen. Gives the sinks of any nest that must run first."""
        return ()

    def start_loop(self, at: Lanes) -> Block:
        return ()

    def step(self, at: Lanes) -> None:
        raise NotImplementedError

    def end_row(self, row: Elements) -> Block:
        return ()

    def finish(self) -> Block:
        return ()


class Keep(Sink):
    """Compute an operation's result into a tile of its own."""

    def __init__(self, op: p.Map | p.Load | p.Take) -> None:
        self._op, self.shape, self.reads = op, op.result.shape, own_exprs(op)
        self.access = op if isinstance(op, p.Load) else None

    def prepare(self, tiles: Tiles, axis: p.Axis) -> Sequence[Sink]:
        tiles.stored[self._op.result.name] = tiles.workspace.tile(self._op.result, axis)
        return ()

    def step(self, at: Lanes) -> None:
        result = self._op.result
        element = at.define(result, broadcast(at.computed(self._op), at.lanes))
        at.statements.append(at.tiles.stored[result.name].store(at.at(self.shape), element))


class Copy(Sink):
    """Write over a tile. With `keeps_rest`, the elements that do not exist stay as they are."""

    def __init__(self, expr: Expr, shape: p.Shape, tile: Temporary, *, keeps_rest: bool = False) -> None:
        self.shape, self.reads, self.into = shape, [expr], (shape, tile)
        self._tile, self._keeps_rest = tile, keeps_rest

    def step(self, at: Lanes) -> None:
        at.statements.append(_written(at, self._tile, self.shape, at.vector(self.reads[0]), self._keeps_rest))


def _written(at: Lanes, tile: Temporary, shape: p.Shape, element: Expr, keeps_rest: bool = False) -> Store:
    """Only the innermost axis of a tile is padded."""
    store = tile.store(at.at(shape), element)
    if at.exists is None:
        return store
    if shape[tile.inner] != at.axis:
        return Store(store.buffer, store.indices, element, at.exists)
    return tile.store(at.at(shape), select(at.exists, element, tile.load(at.at(shape)))) if keeps_rest else store


class Write(Sink):
    streams = FALSE  # Whether whole vectors go past the caches.

    def __init__(self, op: p.Store) -> None:
        self._op, self.shape, self.reads, self.access = op, op.shape, own_exprs(op), op
        self.most_lanes = None if op.combine is None else 1

    def step(self, at: Elements) -> None:
        op = self._op
        offset, mask = broadcast(at.offset(op.array, op.indices), at.lanes), at.mask(op.mask)
        element = at.vector(op.value.element)
        if op.combine is None:
            store = Store(op.array.name, (offset,), at.named("element", element), mask)
            is_plain = mask is not None or self.streams is FALSE
            at.statements.append(
                store if is_plain else If(self.streams, (replace(store, is_streaming=True),), (store,))
            )
            return
        old = var(at.tiles.workspace.fresh("old"), element.type)
        at.statements += _guarded(
            mask, (Atomic(op.array.name, (offset,), old.data, binary(op.combine, old, at.named("term", element))),)
        )


def _guarded(condition: Expr | None, block: Block) -> Block:
    return block if condition is None else (If(condition, block),)


class Verify(Sink):
    def __init__(self, op: p.Check) -> None:
        self._op, self.shape, self.reads = op, op.shape, own_exprs(op)

    def step(self, at: Elements) -> None:
        holds = at.of(self._op.condition)
        holds = holds if at.exists is None else holds | ~at.exists
        at.statements.append(Assert(joined_lanes(Op.AND, holds), self._op.fault, self._op.message))


def _whole(register: Allocate) -> Expr:
    lanes = register.size.data
    return load(register.name, register.type.with_lanes(lanes), ramp(ZERO, 1, lanes))


def _assigned(register: Allocate, value: Expr) -> Store:
    return Store(register.name, _whole(register).args, value)


class Total(Sink):
    """Along the vectors' axis each lane has a running total in a register. Along others the result is updated."""

    def __init__(self, op: p.Reduce, onto: Temporary | None = None) -> None:
        """`onto` holds what the totals start from, and is their place."""
        self._onto = onto
        self.into = onto and (op.result.shape, onto)
        self._op, self.shape, self.reads, self.totals = op, op.source.shape, own_exprs(op), op.result
        self._identity = const(p.identity(op.op, op.result.type), op.result.type)
        self._running: Allocate | None = None

    def prepare(self, tiles: Tiles, axis: p.Axis) -> Sequence[Sink]:
        result = self._op.result
        self._tile = tiles.stored[result.name] = self._onto or tiles.workspace.tile(result, axis)
        self._is_one_row = self._op.axes == (axis,) and not self._onto
        return () if self._is_one_row or self._onto else (Copy(self._identity, result.shape, self._tile),)

    def start_loop(self, at: Lanes) -> Block:
        if at.axis not in self._op.axes:
            return ()
        earlier = self._running
        first = joined_lanes(self._op.op, _whole(earlier), at.lanes) if earlier else broadcast(self._identity, at.lanes)
        self._running = at.tiles.workspace.register("total", first.type)
        return self._running, _assigned(self._running, first)

    def step(self, at: Lanes) -> None:
        op, shape = self._op.op, self._op.result.shape
        element = at.vector(self._op.source.element)
        if self._running is None:
            at.statements.append(_written(at, self._tile, shape, binary(op, at.stored(self._op.result), element)))
            return
        element = element if at.exists is None else select(at.exists, element, self._identity)
        at.statements.append(_assigned(self._running, binary(op, _whole(self._running), element)))

    def end_row(self, row: Elements) -> Block:
        if self._running is None:
            return ()
        total, place = joined_lanes(self._op.op, _whole(self._running)), row.at(self._op.result.shape)
        total = total if self._is_one_row else binary(self._op.op, self._tile.load(place), total)
        return (self._tile.store(place, total),)

    def finish(self) -> Block:
        return () if self._op.result.shape else (Let(self._op.result.name, self._tile.load()),)


class Accumulate(Sink):
    """A scan. Along the vectors' axis, each step joins lanes with those twice as far back as the last did."""

    def __init__(self, op: p.Scan) -> None:
        self._op, self.shape, self.reads = op, op.result.shape, own_exprs(op)
        self._identity = const(p.identity(op.op, op.result.type), op.result.type)
        self._earlier: Allocate | None = None

    def prepare(self, tiles: Tiles, axis: p.Axis) -> Sequence[Sink]:
        self._tile = tiles.stored[self._op.result.name] = tiles.workspace.tile(self._op.result, axis)
        self.most_lanes = tiles.processor.lanes(self._op.result.type)
        return ()

    def start_loop(self, at: Lanes) -> Block:
        if at.axis != self._op.axis or self._earlier:
            return ()
        self._earlier = at.tiles.workspace.register("earlier", self._identity.type)
        return self._earlier, _assigned(self._earlier, self._identity)

    def step(self, at: Lanes) -> None:
        op, lanes, place = self._op, at.lanes, at.at(self.shape)
        element = at.vector(op.source.element)
        if self._earlier is None:
            position = at.positions[op.axis.name]
            behind = [maximum(each - 1, 0) if each is position else each for each in place]
            element = binary(op.op, select(eq(position, 0), self._identity, self._tile.load(behind)), element)
        else:
            for distance in (1 << bit for bit in range(lanes.bit_length() - 1)):
                sources = [lane - distance if lane >= distance else lanes for lane in range(lanes)]
                element = binary(op.op, shuffle([element, broadcast(self._identity, lanes)], sources), element)
            element = binary(op.op, _whole(self._earlier), element)
        element = at.define(op.result, element)
        at.statements.append(self._tile.store(place, element))
        if self._earlier:
            at.statements.append(_assigned(self._earlier, shuffle([element], [lanes - 1]) if lanes > 1 else element))
