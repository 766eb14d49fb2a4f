"""Split a loop so that its middle part runs without boundary checks.

    for x in 0..w:                      for x in 0..1:    out[x] = inp[max(x - 1, 0)]
        out[x] = inp[max(x - 1, 0)]     for x in 1..w:    out[x] = inp[x - 1]

Both ends share one copy of the general code, which is not partitioned further. No hint is left afterwards.
"""

from __future__ import annotations

import dataclasses
import functools

from forgeline.arith.affine import affine_of, excess, operands
from forgeline.arith.intervals import Bounds, Interval, without_hints
from forgeline.arith.monotonic import Solution, solve
from forgeline.ir.expr import ZERO, Expr, Op, all_of, clamp, const, eq, le, lt, maximum, minimum, select, var
from forgeline.ir.stmt import Block, For, If, Let, LoopKind, Stmt
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_exprs, map_stmt
from forgeline.lower.hints import Hint, Position, hint_of, homes
from forgeline.lower.scoped import ScopedRewriter


def partition_loops(block: Block) -> Block:
    return _without_hints(_Partitioner(homes(block, Position((), {}))).block(block))


def _without_hints(block: Block) -> Block:
    return map_exprs(block, lambda expr: without_hints(expr, Op.LIKELY))


class _Partitioner(ScopedRewriter):
    def __init__(self, wanted: set[str]) -> None:
        super().__init__()
        self._wanted = wanted
        self._position = Position((), {})

    def statement(self, stmt: Stmt) -> Block:
        outside = self._position
        self._position = outside.note(stmt)
        is_wanted = isinstance(stmt, For) and stmt.name in self._wanted
        result = self._partitioned(stmt) if isinstance(stmt, For) and is_wanted else (self.descend(stmt),)
        self._position = outside
        return result

    def _partitioned(self, loop: For) -> Block:
        with self.simplify.scope():
            self.facts.declare(loop.name)
            finder = _SteadyState(self, loop)
            body = finder.block(loop.body, self._position)
        limits = finder.limits
        if not finder.is_worthwhile:
            return (self.descend(loop),)
        steady = self.descend(dataclasses.replace(loop, body=body))
        assert isinstance(steady, For)
        start, stop, counter = var(f"{loop.name}.start"), var(f"{loop.name}.stop"), var(loop.name)
        end = maximum(loop.end, loop.begin)
        first = minimum(functools.reduce(maximum, limits.lows, loop.begin), end)
        last = clamp(functools.reduce(minimum, [high + 1 for high in limits.highs], end), start, end)
        lets = (Let(start.data, first), Let(stop.data, select(all_of(limits.conditions), last, start)))
        if loop.kind is LoopKind.PARALLEL:
            return (
                *lets,
                dataclasses.replace(loop, body=(If(le(start, counter) & lt(counter, stop), steady.body, loop.body),)),
            )
        steady = dataclasses.replace(steady, begin=start, end=stop)
        if not limits.lows:
            return (*lets, steady, dataclasses.replace(loop, begin=stop))
        if not limits.highs and not limits.conditions:
            return (*lets, dataclasses.replace(loop, end=start), steady)
        side = var(f"{loop.name}.side")
        is_first = eq(side, 0)
        edge = dataclasses.replace(
            loop, begin=select(is_first, loop.begin, stop), end=select(is_first, start, loop.end)
        )
        return (*lets, For(side.data, ZERO, const(2), (edge, If(is_first, (steady,)))))


class _SteadyState:
    """Rewrites a loop's body as if its hints held, and gathers the `limits` under which they do."""

    def __init__(self, context: ScopedRewriter, loop: For) -> None:
        self.limits = Solution()
        self.is_worthwhile = False
        self._simplify = context.simplify
        self._loop = loop
        self._inner: dict[str, Interval] = {}

    def _bounds(self, expr: Expr) -> Interval:
        return Bounds(self._inner, self._simplify.facts).of(expr).map(self._simplify)

    def block(self, block: Block, position: Position) -> Block:
        memo: dict[Expr, Expr] = {}
        result = []
        for stmt in block:
            inside = position.note(stmt)
            stmt = map_stmt(stmt, lambda expr: self._steady(expr, position, memo))
            if isinstance(stmt, Let):
                self._inner[stmt.name] = self._bounds(stmt.value)
            elif isinstance(stmt, For):
                self._inner[stmt.name] = Interval(self._bounds(stmt.begin).low, self._bounds(stmt.end - 1).high)
            result.append(map_stmt(stmt, None, functools.partial(self.block, position=inside)))
        return tuple(result)

    def _steady(self, expr: Expr, position: Position, memo: dict[Expr, Expr]) -> Expr:
        if not expr.has(Op.LIKELY):
            return expr
        if expr not in memo:
            result = expr.with_args([self._steady(arg, position, memo) for arg in expr.args])
            hint = hint_of(result)
            memo[expr] = hint.outcome if hint and self._takes(hint, position) else result
        return memo[expr]

    def _takes(self, hint: Hint, position: Position) -> bool:
        home, name = position.home(hint), self._loop.name
        is_at_home = home is not None and home.name == name
        if not is_at_home:
            names = [loop.name for loop in position.loops]
            is_further_in = home is not None and names.index(home.name) > names.index(name)
            moves = name in position.moving(hint.condition)
            if (is_further_in and moves) or (hint.is_clamp and not moves) or (not hint.tag.data and not hint.is_clamp):
                return False
        solutions = self._sufficient(without_hints(hint.condition, Op.LIKELY), holds=True)
        for solution in solutions or ():
            self.limits.lows += solution.lows
            self.limits.highs += solution.highs
            self.limits.conditions += solution.conditions
        self.is_worthwhile |= is_at_home and solutions is not None
        return solutions is not None

    def _sufficient(self, condition: Expr, *, holds: bool) -> list[Solution] | None:
        """Limits that make a condition hold, or fail, in every turn of the loops inside."""
        if condition.reads:
            return None
        if condition.op is Op.NOT:
            return self._sufficient(condition.args[0], holds=not holds)
        if condition.op in (Op.AND, Op.OR):
            parts = [self._sufficient(part, holds=holds) for part in operands(condition, condition.op)]
            if condition.op is not (Op.AND if holds else Op.OR):
                return next((part for part in parts if part is not None), None)
            return None if None in parts else [solution for part in parts for solution in part or ()]
        form = excess(condition)
        if form is not None and condition.args[0].type is INT32:
            worst = self._bounds((form if holds else form.times(-1).offset(1)).to_expr(INT32)).high
            solution = solve(affine_of(worst), self._loop.name) if worst else None
            return None if solution is None else [solution]
        if self._loop.name in condition.free or not self._inner.keys().isdisjoint(condition.free):
            return None
        solution = Solution()
        solution.conditions.append(condition if holds else ~condition)
        return [solution]
