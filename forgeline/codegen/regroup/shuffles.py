"""Do arithmetic before taking every other lane, where that saves more shuffles than it adds work.

    a[0::2] + b[0::2] * 3      ->      (a + b * 3)[0::2]

A filter that halves an image also wants the odd lanes of the same sum, which then cost one more shuffle.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from forgeline.ir.expr import Expr, Op, broadcast, node, shuffle
from forgeline.ir.visit import postorder

_ARITHMETIC = (Op.ADD, Op.SUB, Op.MUL, Op.MIN, Op.MAX)
_SHUFFLE_COST = 2  # Instructions, as against one for arithmetic.


class _Whole(NamedTuple):
    """A vector whose even or odd lanes are the value in question."""

    vector: Expr
    start: int | None  # None if either will do.
    shuffles: int = 0
    operations: int = 0


def _whole(expr: Expr, known: dict[Expr, _Whole]) -> _Whole | None:
    lanes = 2 * expr.type.lanes
    if expr.op is Op.SHUFFLE and len(expr.args) == 1 and expr.args[0].type.lanes == lanes > 2:
        start = expr.data[0]
        return _Whole(expr.args[0], start, 1) if expr.data == tuple(range(start, lanes, 2)) else None
    if expr.op not in _ARITHMETIC or not any(arg in known for arg in expr.args):
        return None
    a, b = (
        _Whole(broadcast(arg.args[0], lanes), None) if arg.op is Op.BROADCAST else known.get(arg) for arg in expr.args
    )
    if a is None or b is None or {a.start, b.start} == {0, 1}:
        return None
    vector = node(expr.op, a.vector.type, (a.vector, b.vector), expr.data)
    return _Whole(
        vector, b.start if a.start is None else a.start, a.shuffles + b.shuffles, a.operations + b.operations + 1
    )


def postponed_shuffles(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    known: dict[Expr, _Whole] = {}
    for expr in postorder(roots, lambda each: each.has(Op.SHUFFLE)):
        if whole := _whole(expr, known):
            known[expr] = whole
    return {
        expr: shuffle((whole.vector,), range(whole.start or 0, whole.vector.type.lanes, 2))
        for expr, whole in known.items()
        if 0 < whole.operations <= _SHUFFLE_COST * (whole.shuffles - 1)
    }
