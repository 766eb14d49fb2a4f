"""Walk `:` axes in pieces of a constant size, so that no value is as long as they are.

    x[r, n] = load a[r, n]                  for i in serial(0, n, 256) carrying part[r, i] = 0:
    s[r] = reduce add(x over n)      ->         next part = part + load a[r, i]
    store out[r, n] = x / s                 s[r] = reduce add(part over i)
                                            for j in serial(0, n, 256):  store out[r, j] = load a[r, j] / s

A value along such an axis is computed again wherever it is needed. One that cannot be, because it is carried or its
array changes meanwhile, goes to scratch memory, where each turn of the parallel loop has a place of its own.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from forgeline.contract.signature import Signature
from forgeline.ir.expr import ZERO, Expr, Op, binary, const, var
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.grid import tile_count
from forgeline.lang.tile.lowering.uses import Uses

PieceOf = Callable[[p.Axis], int | None]
Part = TypeVar("Part")
_Place = tuple[p.Array, tuple[p.Index, ...]]  # Scratch memory, and this turn's indices into its first axes.


def rolled(program: p.Program, piece_of: PieceOf) -> p.Program:
    """`piece_of` gives the size of an axis's pieces, or None to leave it whole. Block sizes must be constants."""

    def changed(body: p.Operations) -> Iterator[p.Operation]:
        for op in body:
            if isinstance(op, p.Loop) and op.is_parallel:
                yield from roll_axes(op, piece_of, program.signature)
            else:
                inner: dict[str, Any] = {field: tuple(changed(getattr(op, field))) for field in op.BODIES}
                yield dataclasses.replace(op, **inner) if isinstance(op, p.Loop | p.If) else op

    return dataclasses.replace(program, body=tuple(changed(program.body)))


def roll_axes(loop: p.Loop, piece_of: PieceOf, signature: Signature) -> p.Operations:
    """The allocations that the new loop needs, and then the loop."""
    roller = Roller(loop, piece_of, signature)
    body = roller.block(loop.body)
    return (*roller.allocations, dataclasses.replace(loop, body=body))


def _joined_axes(op: p.Operation) -> p.Shape:
    """Those along which one element of the result depends on many."""
    if isinstance(op, p.Reduce):
        return op.axes
    return (op.axis,) if isinstance(op, p.Scan | p.Dot) else ()


class Pieces:
    """The body of a serial loop over pieces of some axes, inside the loops of `outer`."""

    def __init__(self, roller: Roller, axes: Iterable[p.Axis], outer: Pieces | None = None) -> None:
        self._roller = roller
        self._axes: dict[str, p.Axis] = dict(outer._axes) if outer else {}
        self._values: dict[str, p.Value] = {}
        self.ranges: list[p.Range] = []
        self.body: list[p.Operation] = []
        for axis in axes:
            if (size := roller.piece_of(axis)) and axis.name not in self._axes:
                name = roller.fresh(axis.name)
                self._axes[axis.name] = piece = p.Axis(name, const(size), var(f"{name}.length"))
                self.ranges.append(p.Range(piece, ZERO, axis.length))

    def closed(self, *carries: p.Carry) -> p.Operations:
        return (p.Loop(tuple(self.ranges), tuple(self.body), carries=carries),) if self.ranges else tuple(self.body)

    def like(self, value: p.Value) -> p.Value:
        return p.Value(self._roller.fresh(value.name), value.type, self.part(value.shape))

    def computed(self, like: p.Value, expr: Expr) -> p.Value:
        self.body.append(p.Map(result := self.like(like), expr))
        return result

    def add(self, op: Any, **changes: Any) -> Any:
        """Repeat an operation for this piece. Gives its result, if it has one."""
        fields = {each.name: getattr(op, each.name) for each in dataclasses.fields(op) if each.name not in changes}
        if "result" in fields:
            changes["result"] = self.like(fields.pop("result"))
        self.body.append(type(op)(**{name: self.part(each) for name, each in fields.items()}, **changes))
        return changes.get("result")

    def part(self, whole: Part) -> Part:
        """What stands for a member of an operation in this piece."""
        found: Any = whole
        if isinstance(whole, Expr):
            found = self._expr(whole)
        elif isinstance(whole, p.Axis):
            found = self._axes.get(whole.name, whole)
        elif isinstance(whole, p.Value) and whole.name in self._roller.recipes:
            if whole.name not in self._values:
                self._values[whole.name] = self.add(self._roller.recipes[whole.name])
            found = self._values[whole.name]
        elif isinstance(whole, p.Index):
            piece = self._axes.get(whole.axis.name) if whole.axis else None
            offset = self._expr(whole.offset)
            found = p.Index(offset + piece.begin, piece) if piece else p.Index(offset, whole.axis)
        elif type(whole) is tuple:
            found = tuple([self.part(member) for member in found])
        return found  # type: ignore[no-any-return]

    def _expr(self, expr: Expr) -> Expr:
        recipes = self._roller.recipes
        changes = {name: piece.begin + piece.position for name, piece in self._axes.items()}
        changes |= {name: self.part(recipes[name].result).element for name in sorted(expr.free & recipes.keys())}
        return substitute(expr, changes)


class Roller:
    def __init__(self, loop: p.Loop, piece_of: PieceOf, signature: Signature) -> None:
        self.piece_of = piece_of
        self.recipes: dict[str, Any] = {}  # For each long value, the operation that gives any piece of it.
        self.allocations: list[p.Operation] = []
        self._loop = loop
        self._uses = Uses(loop, signature)
        self._numbers = itertools.count()
        self._long = {name for name, value in self._uses.values.items() if self._is_long(value.shape)}

    def fresh(self, name: str) -> str:
        return f"{name}${self._loop.ranges[0].axis.name}${next(self._numbers)}"

    def _is_long(self, shape: p.Shape) -> bool:
        return any(map(self.piece_of, shape))

    def block(self, body: p.Operations) -> p.Operations:
        return tuple(each for op in body for each in self._operation(op))

    def _operation(self, op: Any) -> p.Operations:
        if isinstance(op, p.Loop):
            return self._serial_loop(op)
        if isinstance(op, p.If):
            return self._branch(op)
        if isinstance(op, p.Print):
            return (op,)
        if isinstance(op, p.Store | p.Check):
            pieces = Pieces(self, op.shape)
            pieces.add(op)
            return pieces.closed()
        if self._is_long(_joined_axes(op)):
            return self.across_pieces(op)
        before: p.Operations = ()
        if isinstance(op, p.Take) and op.source.name in self._long:
            array, turn = place = self._place(op.source)
            before = self._copy(op.source, place)
            op = p.Load(op.result, array, turn + tuple(map(p.Index, op.positions)), site=op.site)
        if op.result.name not in self._long:
            return (*before, op)
        self.recipes[op.result.name] = op
        may_change = isinstance(op, p.Load) and not before
        if may_change and self._uses.is_overwritten(op, self._uses.evaluations(op.result, self._long)):
            before = self._copy(op.result, place := self._place(op.result))
            self._read_from(place, op.result)
        return before

    def _place(self, value: p.Value) -> _Place:
        spans = self._loop.ranges
        shape = (*map(tile_count, spans), *(axis.size for axis in value.shape))
        array = p.Array(self.fresh(value.name), value.type, shape, is_scratch=True)
        self.allocations.append(p.Allocate(array, self._loop.site))
        return array, tuple(p.Index((span.axis.begin - span.begin) // span.axis.size) for span in spans)

    def _indices(self, place: _Place, shape: p.Shape) -> tuple[p.Index, ...]:
        return place[1] + tuple(p.Index(ZERO, axis) for axis in shape)

    def _store(self, pieces: Pieces, place: _Place, shape: p.Shape, piece: p.Value) -> None:
        pieces.add(p.Store(place[0], self._indices(place, shape), shape, piece))

    def _copy(self, value: p.Value, place: _Place) -> p.Operations:
        pieces = Pieces(self, value.shape)
        self._store(pieces, place, value.shape, value)
        return pieces.closed()

    def _read_from(self, place: _Place, value: p.Value) -> p.Operations:
        load = p.Load(value, place[0], self._indices(place, value.shape))
        if not self._is_long(value.shape):
            return (load,)
        self.recipes[value.name] = load
        return ()

    def across_pieces(self, op: p.Reduce | p.Scan | p.Dot) -> p.Operations:
        joined, result = _joined_axes(op), op.result
        outer = Pieces(self, [axis for axis in result.shape if axis not in joined])
        inner = Pieces(self, joined, outer)
        place = self._place(result) if result.name in self._long else None
        if isinstance(op, p.Scan):
            assert place
            self._scan(op, outer, inner, place)
        else:
            total = self._reduce(op, outer, inner) if isinstance(op, p.Reduce) else self._dot(op, outer, inner)
            if place is None:
                return (*outer.closed(), p.Map(result, total.element, op.site))
            self._store(outer, place, result.shape, total)
        return outer.closed() + self._read_from(place, result)

    def _reduce(self, op: p.Reduce, outer: Pieces, inner: Pieces) -> p.Value:
        """Each position of a piece has a total of its own, so that they are joined only once."""
        running = inner.like(op.source)
        full = {span.axis: p.Axis(self.fresh(span.axis.name), span.axis.size, span.axis.size) for span in inner.ranges}
        like = dataclasses.replace(running, shape=tuple(full.get(axis, axis) for axis in running.shape))
        initial, last = outer.computed(like, _identity(op.op, like)), outer.like(like)
        update = inner.computed(running, binary(op.op, running.element, inner.part(op.source).element))
        outer.body += inner.closed(p.Carry(running, initial, update, last))
        total: p.Value = outer.add(op, source=last, axes=tuple(full.get(axis, axis) for axis in inner.part(op.axes)))
        return total

    def _dot(self, op: p.Dot, outer: Pieces, inner: Pieces) -> p.Value:
        initial = outer.part(op.addend) if op.addend else outer.computed(op.result, _identity(Op.ADD, op.result))
        running, total = inner.like(op.result), outer.like(op.result)
        update = inner.add(op, addend=running)
        outer.body += inner.closed(p.Carry(running, initial, update, total))
        return total

    def _scan(self, op: p.Scan, outer: Pieces, inner: Pieces, place: _Place) -> None:
        like = dataclasses.replace(op.result, shape=tuple(axis for axis in op.result.shape if axis != op.axis))
        initial, earlier = outer.computed(like, _identity(op.op, like)), inner.like(like)
        scanned = inner.computed(op.result, binary(op.op, earlier.element, inner.add(op).element))
        self._store(inner, place, op.result.shape, scanned)
        own = inner.add(p.Reduce(like, op.source, op.op, (op.axis,), op.site))
        update = inner.computed(like, binary(op.op, earlier.element, own.element))
        outer.body += inner.closed(p.Carry(earlier, initial, update, outer.like(like)))

    def _serial_loop(self, loop: p.Loop) -> p.Operations:
        long = [c for c in loop.carries if self._is_long(c.value.shape) or self._is_long(c.initial.shape)]
        places = [self._place(carry.value) for carry in long]
        before: p.Operations = ()
        body: p.Operations = ()
        for carry, place in zip(long, places, strict=True):
            before += self._copy(carry.initial, place)
            body += self._read_from(place, carry.value)
        body += self.block(loop.body)
        # Updates take effect at once, so each is set aside before any is put in its place.
        asides = [self._place(carry.value) for carry in long]
        for carry, aside in zip(long, asides, strict=True):
            body += self._copy(carry.update, aside)
        after: p.Operations = ()
        for carry, aside, place in zip(long, asides, places, strict=True):
            update = dataclasses.replace(carry.update, name=self.fresh(carry.update.name))
            body += self._read_from(aside, update) + self._copy(update, place)
            after += self._read_from(place, carry.result)
        short = tuple(carry for carry in loop.carries if carry not in long)
        return (*before, dataclasses.replace(loop, body=body, carries=short), *after)

    def _branch(self, branch: p.If) -> p.Operations:
        then, otherwise = self.block(branch.then), self.block(branch.otherwise)
        for merge in branch.merges:
            if merge.result.name in self._long:
                place = self._place(merge.result)
                then += self._copy(merge.then, place)
                otherwise += self._copy(merge.otherwise, place)
                self._read_from(place, merge.result)
        short = tuple(merge for merge in branch.merges if merge.result.name not in self._long)
        return (dataclasses.replace(branch, then=then, otherwise=otherwise, merges=short),)


def _identity(op: Op, value: p.Value) -> Expr:
    return const(p.identity(op, value.type), value.type)
