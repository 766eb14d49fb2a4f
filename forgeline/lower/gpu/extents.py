"""The largest value that each extent and size inside a kernel can have, as the host can compute it."""

from __future__ import annotations

from forgeline.arith.intervals import Bounds, Interval
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Expr, Op, const, maximum
from forgeline.ir.stmt import Allocate, Block, For, Let, LoopKind, Stmt
from forgeline.lower.gpu.nests import ON_GPU
from forgeline.lower.scoped import ScopedRewriter
from forgeline.lower.simplify import loop_label

_LARGEST_USEFUL_BOUND = 1 << 16


class Extents(ScopedRewriter):
    """After `block`, `largest` has the extent of each GPU loop by identity, and each allocation's size by name."""

    def __init__(self, host: ScopedRewriter) -> None:
        self.simplify, self.facts = host.simplify, host.facts
        self.largest: dict[int | str, Expr] = {}
        self._varying: dict[str, Interval] = {}

    def _bounds(self, expr: Expr) -> Interval:
        return Bounds(self._varying, self.facts).of(expr)

    def statement(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Let):
            self._varying[stmt.name] = self._bounds(stmt.value)
        elif isinstance(stmt, Allocate):
            self._measure(stmt, stmt.size, f"the size of {stmt.name}")
        elif isinstance(stmt, For):
            if stmt.kind in ON_GPU:
                self._measure(stmt, stmt.end - stmt.begin, f"the extent of {loop_label(stmt)}")
            self._varying[stmt.name] = Interval(self._bounds(stmt.begin).low, self._bounds(stmt.end - 1).high)
        return (self.descend(stmt),)

    def _measure(self, stmt: For | Allocate, expr: Expr, what: str) -> None:
        expr = self.simplify(expr)
        largest = expr if self._varying.keys().isdisjoint(expr.free) and not expr.reads else None
        is_grid = isinstance(stmt, For) and stmt.kind is LoopKind.GPU_BLOCK
        if largest is None or (largest.op is not Op.CONST and not is_grid):
            bound = self.simplify.upper_bound(expr)
            if bound is not None and bound <= _LARGEST_USEFUL_BOUND:
                largest = const(max(bound, 0), expr.type)
        largest = largest or self._bounds(expr).high
        if largest is None:
            raise ForgelineError(f"{what} must be known before its kernel starts. Give it a bound.", stmt.site)
        key = id(stmt) if isinstance(stmt, For) else stmt.name
        self.largest[key] = maximum(self.largest.get(key, largest), largest)
