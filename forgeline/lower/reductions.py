"""Recognise an update that folds values into one element with an associative, commutative operation."""

from __future__ import annotations

from typing import NamedTuple

from forgeline.ir.expr import Expr, Op, binary, load, node, var
from forgeline.ir.stmt import Atomic, Stmt, Store
from forgeline.ir.visit import postorder

_COMBINERS = {op: op for op in (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)} | {Op.SUB: Op.ADD}


class Reduction(NamedTuple):
    """The update's value is `old op contribution`."""

    op: Op
    old: Expr
    contribution: Expr

    def folded(self, old: Expr, contributions: Expr) -> Expr:
        """The new value, given several contributions side by side for each lane of `old`."""
        return binary(self.op, old, node(Op.REDUCE, old.type, (contributions,), int(_COMBINERS[self.op])))


def as_reduction(update: Stmt) -> Reduction | None:
    if not isinstance(update, Store | Atomic) or update.value.op not in _COMBINERS:
        return None
    value = update.value
    old = (
        var(update.old, value.type) if isinstance(update, Atomic) else load(update.buffer, value.type, *update.indices)
    )
    contribution = _contribution(value, old)
    return (
        None if contribution is None or update.buffer in contribution.reads else Reduction(value.op, old, contribution)
    )


def _contribution(value: Expr, old: Expr) -> Expr | None:
    left, right = value.args if value.op is Op.SUB or old in postorder(value.args[0]) else value.args[::-1]
    if old in postorder(right):
        return None
    if left is old:
        return right
    earlier = _contribution(left, old) if left.op is value.op else None
    return earlier and binary(_COMBINERS[value.op], earlier, right)
