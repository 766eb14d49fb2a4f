"""Show bounds inference what a `where` clause implies, by wrapping coordinates in promises.

where x + r < w:   inp[x + r]      ->      inp[promise(x + r, high=w - 1)]
"""

from __future__ import annotations

import functools

from forgeline.arith.affine import affine_of, excess
from forgeline.arith.monotonic import solve
from forgeline.ir.expr import Expr, Op, maximum, minimum, promise, var
from forgeline.ir.types import INT32
from forgeline.ir.visit import rewrite, substitute


class Confiner:
    """`guards` hold wherever the expressions are evaluated, as the variables in `names` vary."""

    def __init__(self, guards: tuple[Expr, ...], names: list[str]) -> None:
        self._forms = [form for guard in guards if (form := excess(guard)) and guard.args[0].type is INT32]
        self._names = frozenset(names)
        self._variables = {}
        for name in names:
            solutions = [solution for form in self._forms if (solution := solve(form, name)) and solution.is_exact]
            lows = [low for solution in solutions for low in solution.lows]
            self._variables[name] = _promised(var(name), lows, [high for each in solutions for high in each.highs])

    def value(self, expr: Expr) -> Expr:
        return substitute(self._with_calls_confined(expr), self._variables) if self._forms else expr

    def coordinate(self, expr: Expr) -> Expr:
        return substitute(self._confined(self._with_calls_confined(expr)), self._variables) if self._forms else expr

    def _with_calls_confined(self, root: Expr) -> Expr:
        def call(expr: Expr) -> Expr:
            return expr.with_args([self._confined(arg) for arg in expr.args]) if expr.op is Op.LOAD else expr

        return rewrite(root, call, lambda expr: expr.reads)

    def _confined(self, index: Expr) -> Expr:
        """Bounds from the guards that speak of the same sum of several variables."""
        lows: list[Expr] = []
        highs: list[Expr] = []
        for form in self._forms if len(index.free & self._names) > 1 else ():
            for sign, ends in ((1, lows), (-1, highs)):
                end = affine_of(index).plus(form, sign).to_expr(INT32)
                if self._names.isdisjoint(end.free) and not end.reads:
                    ends.append(end)
        return _promised(index, lows, highs)


def _promised(value: Expr, lows: list[Expr], highs: list[Expr]) -> Expr:
    if not lows and not highs:
        return value
    return promise(value, functools.reduce(maximum, lows, value), functools.reduce(minimum, highs, value))
