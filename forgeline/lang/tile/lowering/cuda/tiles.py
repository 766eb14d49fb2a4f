"""The tiles that a thread holds, and what follows from them element by element."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from forgeline.ir.expr import FALSE, TRUE, Expr, Op, cast, concat, const, lt, node
from forgeline.ir.stmt import Let
from forgeline.ir.types import FLOAT32
from forgeline.ir.visit import postorder
from forgeline.lang.tile import program as p
from forgeline.lang.tile.lowering.cuda.assignment import Assignment
from forgeline.lang.tile.lowering.cuda.exchange import convert
from forgeline.lang.tile.lowering.cuda.layout import Fragment, Layout
from forgeline.lang.tile.lowering.cuda.thread import Thread, both, plus, position, unpacked


class Tiles:
    """Each method that takes a layout gives one expression for each of its registers."""

    def __init__(self, thread: Thread, assignment: Assignment, runs: Mapping[str, int]) -> None:
        self.thread = thread
        self.assignment = assignment
        self.known_lengths: dict[str, Expr] = {}  # Of the loops' axes whose tiles are all whole.
        self._runs = runs
        self._axes = {axis.name for value in assignment.values.values() for axis in value.shape}
        self._held: dict[tuple[str, Layout], Fragment] = {}

    def define(self, value: p.Value, fragment: Fragment) -> None:
        """Give a value in one layout. If that is its home, it is also taken to all the others that are wanted."""
        if not value.shape:
            self.thread.add(Let(value.name, fragment.values[0]))
            fragment = Fragment(fragment.layout, (value.element,))
        self._held[value.name, fragment.layout] = fragment
        for layout in self.assignment.wanted.get(value.name, ()) if value.name in self.assignment.homes else ():
            self._held[value.name, layout] = convert(self.thread, fragment, layout)

    def get(self, value: p.Value, layout: Layout) -> tuple[Expr, ...]:
        """The layout may have axes that the value lacks."""
        return self._held[value.name, layout.along(value.shape)].spread(layout)

    def positions(self, axis: str, layout: Layout) -> list[Expr]:
        first = position(layout, axis)
        return [plus(first, offset) for offset in layout.offsets(axis)]

    def exist(self, axes: Iterable[p.Axis], layout: Layout) -> list[Expr]:
        """Whether each element is within the length of these axes."""
        each = [self._within(axis, layout) for axis in axes]
        return [both(conditions) for conditions in zip([TRUE] * layout.size, *each, strict=True)]

    def _within(self, axis: p.Axis, layout: Layout) -> list[Expr]:
        length = self.known_lengths.get(axis.name, axis.length)
        furthest = sum(1 << bit[1] for bit in layout.threads if bit and bit[0] == axis.name)
        room = length - position(layout, axis.name) if furthest else length
        offsets = [offset & -self._runs.get(axis.name, 1) for offset in layout.offsets(axis.name)]

        def test(offset: int) -> Expr:
            if length.op is Op.CONST and not offset < length.data <= offset + furthest:
                return TRUE if offset < length.data else FALSE
            return lt(const(offset), room)

        tests = {offset: test(offset) for offset in set(offsets)}
        return [tests[offset] for offset in offsets]

    def evaluate(self, expr: Expr, layout: Layout, shape: p.Shape = ()) -> Sequence[Expr]:
        """`shape` has the axes that only this expression knows of, if there are any."""
        values = self.assignment.values
        axes = self._axes.union(axis.name for axis in shape) & expr.free
        varying = axes | {name for name in expr.free if name in values and values[name].shape}
        done: dict[Expr, Sequence[Expr]] = {}
        for part in postorder(expr, lambda each: not varying.isdisjoint(each.free)):
            if part.op is Op.VAR:
                done[part] = (
                    self.positions(part.data, layout) if part.data in axes else self.get(values[part.data], layout)
                )
            elif part.op is Op.CAST and part.type.is_float and part.type.bits == 16 and part.args[0].type is FLOAT32:
                done[part] = self._narrowed(part, done[part.args[0]])
            else:
                operands = list(zip(*(done.get(arg) or [arg] * layout.size for arg in part.args), strict=True))
                made = {args: node(part.op, part.type, args, part.data) for args in dict.fromkeys(operands)}
                done[part] = [made[args] for args in operands]
        return done.get(expr) or [expr] * layout.size

    def _narrowed(self, conversion: Expr, singles: Sequence[Expr]) -> list[Expr]:
        """One instruction rounds two floats and packs them."""
        distinct = list(dict.fromkeys(singles))
        halves: dict[Expr, Expr] = {}
        for start in range(0, len(distinct), 2):
            pair = distinct[start : start + 2]
            halves.update(zip(pair, unpacked(self.thread.let(cast(conversion.type, concat(pair)))), strict=True))
        return [halves[single] for single in singles]
