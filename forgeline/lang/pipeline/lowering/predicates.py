"""Show bounds inference what a `where` clause implies, by wrapping coordinates in promises.

where x + r < w:   inp[x + r]      ->      inp[promise(x + r, high=w - 1)]
"""

from __future__ import annotations

import functools

from forgeline.arith.affine import affine_of, excess
from forgeline.arith.monotonic import solve
from forgeline.ir.expr import Expr, Op, maximum, minimum, promise, var
from forgeline.ir.types import INT32
from forgeline.ir.visit import find, replace_nodes


class Confiner:
    """`guards` hold wherever the expressions are evaluated, as the variables in `names` vary."""

    def __init__(self, guards: tuple[Expr, ...], names: list[str]) -> None:
        self._forms = [form for guard in guards if (form := excess(guard)) and guard.args[0].type is INT32]
        self._names = frozenset(names)
        self._variables: dict[Expr, Expr] = {}
        for name in names:
            solutions = [solution for form in self._forms if (solution := solve(form, name)) and solution.is_exact]
            lows = [low for solution in solutions for low in solution.lows]
            self._variables[var(name)] = _promised(var(name), lows, [high for each in solutions for high in each.highs])

    def __call__(self, expr: Expr, *, is_coordinate: bool = False) -> Expr:
        if not self._forms:
            return expr
        indices = [index for call in find(expr, Op.LOAD) for index in call.args] + [expr] * is_coordinate
        sums = {index: confined for index in indices if (confined := self._confined(index)) is not index}
        return replace_nodes(expr, self._variables | sums)

    def _confined(self, index: Expr) -> Expr:
        """Bounds from the guards that speak of the same sum of several variables."""
        lows: list[Expr] = []
        highs: list[Expr] = []
        for form in self._forms if len(index.free & self._names) > 1 and not index.reads else ():
            for sign, ends in ((1, lows), (-1, highs)):
                end = affine_of(index).plus(form, sign).to_expr(INT32)
                if self._names.isdisjoint(end.free) and not end.reads:
                    ends.append(end)
        return _promised(index, lows, highs)


def _promised(value: Expr, lows: list[Expr], highs: list[Expr]) -> Expr:
    if not lows and not highs:
        return value
    return promise(value, functools.reduce(maximum, lows, value), functools.reduce(minimum, highs, value))
