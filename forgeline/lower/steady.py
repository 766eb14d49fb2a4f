"""The steady state of a loop: its body as if the hints held, and the turns in which they do."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable

from forgeline.arith.affine import affine_of, excess, operands
from forgeline.arith.intervals import Bounds, Interval, without_hints
from forgeline.arith.monotonic import Solution, solve
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import FALSE, ZERO, Expr, Op, const, eq, maximum, minimum, select, var
from forgeline.ir.stmt import Block, For, If, Let
from forgeline.ir.types import INT32
from forgeline.ir.visit import map_stmt
from forgeline.lower.hints import Hint, Position, hint_of


class SteadyState:
    """`body` may replace the loop's where `limits` hold. `position` is just inside the loop."""

    def __init__(self, simplify: Simplifier, loop: For, position: Position, wanted: Callable[[Hint, Position], bool]):
        self.limits = Solution()
        self.taken: list[tuple[Hint, Position]] = []
        self._wanted = wanted
        self._simplify = simplify
        self._loop = loop
        self._inner: dict[str, Interval] = {}
        with simplify.scope():
            simplify.facts.declare(loop.name)
            self.body = self._block(loop.body, position)

    def span(self) -> tuple[Expr, Expr]:
        """The first steady turn and the one after the last, within the loop's own, if `limits.conditions` hold."""
        end = maximum(self._loop.end, self._loop.begin)
        start = minimum(functools.reduce(maximum, self.limits.lows, self._loop.begin), end)
        return start, maximum(functools.reduce(minimum, [high + 1 for high in self.limits.highs], end), start)

    def _bounds(self, expr: Expr) -> Interval:
        return Bounds(self._inner, self._simplify.facts).of(expr).map(self._simplify)

    def _block(self, block: Block, position: Position) -> Block:
        memo: dict[Expr, Expr] = {}
        result = []
        for stmt in block:
            inside = position.note(stmt)
            stmt = map_stmt(stmt, lambda expr: self._steady(expr, position, memo))
            if isinstance(stmt, Let):
                self._inner[stmt.name] = self._bounds(stmt.value)
            elif isinstance(stmt, For):
                self._inner[stmt.name] = Interval(self._bounds(stmt.begin).low, self._bounds(stmt.end - 1).high)
            result.append(map_stmt(stmt, None, functools.partial(self._block, position=inside)))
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
        is_wanted = self._wanted(hint, position)
        solutions = self._sufficient(without_hints(hint.condition, Op.LIKELY), holds=True) if is_wanted else None
        if solutions is None or any(self._simplify(each) is FALSE for part in solutions for each in part.conditions):
            return False
        for solution in solutions:
            self.limits.include(solution)
        self.taken.append((hint, position))
        return True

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


def around(loop: For, middle: Block, start: Expr, stop: Expr, *, has_head: bool) -> Block:
    """The loop, with `middle` in place of its turns from `start` to `stop`. Both ends share one copy of its body."""
    if not has_head:
        return (*middle, dataclasses.replace(loop, begin=stop))
    side = var(f"{loop.name}.side")
    is_first = eq(side, 0)
    edge = dataclasses.replace(loop, begin=select(is_first, loop.begin, stop), end=select(is_first, start, loop.end))
    return (For(side.data, ZERO, const(2), (edge, If(is_first, middle))),)
