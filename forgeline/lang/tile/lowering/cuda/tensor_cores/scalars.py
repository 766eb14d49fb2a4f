"""The scalars of a parallel loop that depend on no tile, so that a copy can be issued before the work reaches it."""

from __future__ import annotations

from forgeline.contract.signature import Signature
from forgeline.ir import stmt as s
from forgeline.ir.expr import ZERO, Expr, load_if
from forgeline.ir.visit import substitute
from forgeline.lang.tile import program as p
from forgeline.lang.tile import visit
from forgeline.lang.tile.lowering.cuda.alignment import shape_of
from forgeline.lang.tile.lowering.cuda.thread import plus, times
from forgeline.lang.tile.lowering.uses import Uses


def _bound_by(span: p.Range) -> set[str]:
    return {span.axis.begin.data, f"{span.axis.name}.length"}


class Scalars:
    """A scalar is *early* if it follows from the loops' positions and from arrays that the loop does not write."""

    def __init__(self, loop: p.Loop, signature: Signature) -> None:
        operations = list(visit.walk((loop,)))
        self.spans = {span.axis: span for each in operations if isinstance(each, p.Loop) for span in each.ranges}
        uses, accesses = Uses(loop, signature), [each for each in operations if isinstance(each, p.Load | p.Store)]
        stored = {each.array.name for each in accesses if isinstance(each, p.Store)}
        self.written = {each.array.name for each in accesses if any(uses.may_alias(each.array.name, n) for n in stored)}
        self._tiles = {name for name, value in uses.values.items() if value.shape}
        self._tiles |= {axis.name for each in accesses for axis in shape_of(each)}
        self._own = self._tiles.union(uses.values, *map(_bound_by, self.spans.values()))
        self._late = set(self._own)
        self._definitions: dict[str, Expr] = {}
        self._reached: set[int] = set()
        self._visit((loop,))

    def _visit(self, body: p.Operations) -> None:
        for operation in body:
            self._reached.add(id(operation))
            match operation:
                case p.Map(result) | p.Load(result) if not result.shape and self.are_early(*visit.own_exprs(operation)):
                    if isinstance(operation, p.Map):
                        self._definitions[result.name] = self.expanded(operation.expr)
                    if isinstance(operation, p.Map) or operation.array.name not in self.written:
                        self._late.remove(result.name)
                case p.Loop(spans) if all(self.are_early(each.begin, each.end, each.axis.size) for each in spans):
                    self._late.difference_update(*map(_bound_by, spans))
                    self._visit(operation.body)
                case p.If(condition) if self.are_early(condition):
                    self._visit(operation.then + operation.otherwise)

    def are_early(self, *exprs: Expr) -> bool:
        return all(self._late.isdisjoint(expr.free) for expr in exprs)

    def is_predictable(self, load: p.Load) -> bool:
        """Whether early scalars tell if it runs, and what it reads."""
        exprs = [*(index.offset for index in load.indices), *(axis.length for axis in load.result.shape)]
        return id(load) in self._reached and self.are_early(*exprs)

    def varies(self, expr: Expr) -> bool:
        """Whether it is not a scalar at all."""
        return not self._tiles.isdisjoint(expr.free)

    def is_on_host(self, expr: Expr) -> bool:
        return self._own.isdisjoint(expr.free)

    def expanded(self, expr: Expr) -> Expr:
        return substitute(expr, self._definitions)

    def binding(self, operation: p.Operation) -> s.Block:
        """What computes the operation's result, if that is an early scalar."""
        if not isinstance(operation, p.Map | p.Load) or operation.result.name in self._late:
            return ()
        if isinstance(operation, p.Map):
            return (s.Let(operation.result.name, operation.expr),)
        array, offset = operation.array, ZERO
        for index, dim in zip(operation.indices, array.dims[::-1], strict=True):
            offset = plus(offset, times(index.offset, dim.stride))
        return (s.Let(operation.result.name, load_if(array.name, array.type, operation.mask, offset)),)
