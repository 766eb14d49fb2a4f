"""Rewrites for all that the affine form does not cover, as data. The tests evaluate both sides of each.

In a pattern, a string matches any expression (the same one wherever it is repeated), and a number that constant.
`c` and `d` are conditions. Commutative operations match either way round.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from forgeline.ir.expr import STRICT, Expr, Op, binary, const, constant_of, select
from forgeline.ir.types import Type

Pattern = Any  # A name, a number, or a tuple of an Op and patterns.
ADD, SUB, MUL, DIV, MOD, MIN, MAX = Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX
EQ, NE, LT, LE, AND, OR, XOR, NOT, SELECT = Op.EQ, Op.NE, Op.LT, Op.LE, Op.AND, Op.OR, Op.XOR, Op.NOT, Op.SELECT


class Rule(NamedTuple):
    before: Pattern
    after: Pattern
    applies: Callable[[Type], bool]  # Asked of the type of `x`.


def _any(_: Type) -> bool:
    return True


def _number(type_: Type) -> bool:
    return type_.is_integer or type_.is_float


def _integer(type_: Type) -> bool:
    return type_.is_integer


def _bits(type_: Type) -> bool:
    return type_.is_integer or type_.is_bool


def _bool(type_: Type) -> bool:
    return type_.is_bool


RULES = (
    Rule((ADD, "x", 0), "x", _number),
    Rule((SUB, "x", 0), "x", _number),
    Rule((SUB, "x", "x"), 0, _integer),
    Rule((SUB, (ADD, "x", "y"), "y"), "x", _integer),
    Rule((ADD, (SUB, "x", "y"), "y"), "x", _integer),
    Rule((MUL, "x", 1), "x", _number),
    Rule((MUL, "x", 0), 0, _integer),
    Rule((DIV, "x", 1), "x", _number),
    Rule((DIV, "x", 0), 0, _integer),
    Rule((MOD, "x", 1), 0, _integer),
    Rule((MOD, "x", 0), 0, _integer),
    Rule((MIN, "x", "x"), "x", _any),
    Rule((MAX, "x", "x"), "x", _any),
    Rule((MIN, (MIN, "x", "y"), "y"), (MIN, "x", "y"), _integer),
    Rule((MAX, (MAX, "x", "y"), "y"), (MAX, "x", "y"), _integer),
    Rule((Op.SHL, "x", 0), "x", _integer),
    Rule((Op.SHR, "x", 0), "x", _integer),
    Rule((EQ, "x", "x"), True, _bits),
    Rule((LE, "x", "x"), True, _bits),
    Rule((NE, "x", "x"), False, _bits),
    Rule((LT, "x", "x"), False, _bits),
    Rule((EQ, "x", 1), "x", _bool),
    Rule((EQ, "x", 0), (NOT, "x"), _bool),
    Rule((NE, "x", 0), "x", _bool),
    Rule((AND, "x", "x"), "x", _bits),
    Rule((AND, "x", 0), 0, _bits),
    Rule((AND, "x", 1), "x", _bool),
    Rule((AND, "x", (NOT, "x")), 0, _bits),
    Rule((AND, (AND, "x", "y"), "y"), (AND, "x", "y"), _bits),
    Rule((OR, "x", "x"), "x", _bits),
    Rule((OR, "x", 0), "x", _bits),
    Rule((OR, "x", 1), 1, _bool),
    Rule((OR, "x", (NOT, "x")), 1, _bool),
    Rule((OR, (OR, "x", "y"), "y"), (OR, "x", "y"), _bits),
    Rule((XOR, "x", 0), "x", _bits),
    Rule((NOT, (NOT, "x")), "x", _bits),
    Rule((NOT, (LT, "x", "y")), (LE, "y", "x"), _integer),
    Rule((NOT, (LE, "x", "y")), (LT, "y", "x"), _integer),
    Rule((NOT, (EQ, "x", "y")), (NE, "x", "y"), _any),
    Rule((NOT, (NE, "x", "y")), (EQ, "x", "y"), _any),
    Rule((SELECT, 1, "x", "y"), "x", _any),
    Rule((SELECT, 0, "x", "y"), "y", _any),
    Rule((SELECT, "c", "x", "x"), "x", _any),
    Rule((SELECT, (NOT, "c"), "x", "y"), (SELECT, "c", "y", "x"), _any),
    Rule((SELECT, "c", (SELECT, "c", "x", "y"), "z"), (SELECT, "c", "x", "z"), _any),
    Rule((SELECT, "c", "x", (SELECT, "c", "y", "z")), (SELECT, "c", "x", "z"), _any),
)

_COMMUTATIVE = frozenset({ADD, MUL, MIN, MAX, EQ, NE, AND, OR, XOR})


def _operations(pattern: Pattern) -> int:
    """The bits that `Expr.ops` has for anything that matches."""
    if not isinstance(pattern, tuple):
        return 0 if isinstance(pattern, str) else 1 << Op.CONST
    bits: int = 1 << pattern[0]
    for part in pattern[1:]:
        bits |= _operations(part)
    return bits


_BY_OPERATION = {op: [(rule, _operations(rule.before)) for rule in RULES if rule.before[0] is op] for op in Op}


def _match(pattern: Pattern, expr: Expr, bound: dict[str, Expr]) -> dict[str, Expr] | None:
    if isinstance(pattern, str):
        return {**bound, pattern: expr} if bound.get(pattern, expr) is expr else None
    if not isinstance(pattern, tuple):
        return bound if constant_of(expr) == pattern else None
    if expr.op is not pattern[0]:
        return None
    for args in (expr.args, expr.args[::-1]) if expr.op in _COMMUTATIVE else (expr.args,):
        found: dict[str, Expr] | None = bound
        for part, arg in zip(pattern[1:], args, strict=True):
            if found is not None:
                found = _match(part, arg, found)
        if found is not None:
            return found
    return None


def instantiate(pattern: Pattern, bound: dict[str, Expr], type_: Type) -> Expr:
    """Build a pattern, with its numbers of the given type."""
    if isinstance(pattern, str):
        return bound[pattern]
    if not isinstance(pattern, tuple):
        return const(pattern, type_)
    args = [instantiate(part, bound, type_) for part in pattern[1:]]
    if pattern[0] is NOT:
        return ~args[0]
    return select(*args) if pattern[0] is SELECT else binary(pattern[0], *args)


def apply_rules(expr: Expr) -> Expr | None:
    """What the first rule that matches makes of an expression."""
    if expr.data == STRICT:
        return None
    for rule, needed in _BY_OPERATION[expr.op]:
        if expr.ops & needed != needed:
            continue
        bound = _match(rule.before, expr, {})
        if bound is not None and rule.applies(bound["x"].type):
            return instantiate(rule.after, bound, expr.type)
    return None
