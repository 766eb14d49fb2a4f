"""Recognising an update as `f[p] = f[p] ⊕ operands`, for an associative ⊕.

That is what lets its turns be regrouped (`rfactor`), reordered, or run atomically. Known are sums, products, minima,
maxima and bitwise operations, member by member; arg-minimum and arg-maximum; and complex products.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import Number, Type
from forgeline.lang.pipeline.calls import loads
from forgeline.lang.pipeline.defining import self_references
from forgeline.lang.pipeline.packets import positions
from forgeline.lang.pipeline.state import FuncState, StageState

Values = Sequence[ir.Expr]

_IDENTITIES: dict[Op, Callable[[Type], Number]] = {
    Op.ADD: lambda type_: 0,
    Op.MUL: lambda type_: 1,
    Op.MIN: lambda type_: type_.maximum,
    Op.MAX: lambda type_: type_.minimum,
    Op.AND: lambda type_: -1,
    Op.OR: lambda type_: 0,
    Op.XOR: lambda type_: 0,
}


class Reducer(NamedTuple):
    identities: Values
    operands: Values  # None of them reads the Func.
    combine: Callable[[Values, Values], Values]  # Of the value so far and the next operands.


class _Member(NamedTuple):
    identity: Number
    operand: ir.Expr
    combine: Callable[[ir.Expr, ir.Expr], ir.Expr]


def find_reducer(func: FuncState, stage: StageState) -> Reducer | None:
    """All of these are also commutative, but for which of several equal extremes an arg-reduction reports."""
    own = frozenset(func.buffers)
    if any(expr.reads & own for expr in stage.computed()[len(stage.values) :]) or positions(stage.computed()):
        return None
    current = loads(func, stage.args)
    for recognise in (_memberwise, _arg_extreme, _complex_product):
        reducer = recognise(current, stage.values, own)
        if reducer is not None and not any(operand.reads & own for operand in reducer.operands):
            return reducer
    return None


def is_order_free(func: FuncState, stage: StageState) -> bool:
    """Whether the turns of an update may run in any order: they reduce, or they all store the same values."""
    varying = {reduction.var for reduction in stage.reductions} | positions(stage.values)
    stores_one_value = all(varying.isdisjoint(value.free) for value in stage.values)
    return (stores_one_value and not self_references(func, stage.computed())) or bool(find_reducer(func, stage))


def _memberwise(current: Values, values: Values, own: frozenset[str]) -> Reducer | None:
    found = [_member(old, value, own) for old, value in zip(current, values, strict=True)]
    members = [member for member in found if member is not None]
    if len(members) < len(found):
        return None
    return Reducer(
        [ir.const(member.identity, member.operand.type) for member in members],
        [member.operand for member in members],
        lambda olds, news: [member.combine(*pair) for member, *pair in zip(members, olds, news, strict=True)],
    )


def _member(old: ir.Expr, value: ir.Expr, own: frozenset[str]) -> _Member | None:
    if value.op is Op.SELECT and old in value.args[1:]:
        return _conditional_member(old, value, own)
    if value.op is Op.INTRINSIC and value.data == "saturating_add" and value.type.kind == "uint" and old in value.args:
        operand = value.args[value.args[0] is old]
        return _Member(0, operand, lambda a, b: ir.intrinsic("saturating_add", a.type, a, b))
    op = Op.ADD if value.op is Op.SUB else value.op
    if op not in _IDENTITIES:
        return None
    operands = []
    while value is not old:  # Down the one branch that leads to the old value.
        if value.op is not op and (op, value.op) != (Op.ADD, Op.SUB):
            return None
        is_left = bool(value.args[0].reads & own)
        if value.op is Op.SUB and not is_left:
            return None
        other = value.args[is_left]
        operands.append(-other if value.op is Op.SUB else other)
        value = value.args[not is_left]
    combine = functools.partial(ir.binary, op)
    return _Member(_IDENTITIES[op](old.type), functools.reduce(combine, operands[::-1]), combine)


def _conditional_member(old: ir.Expr, value: ir.Expr, own: frozenset[str]) -> _Member | None:
    """`select(c, f[p] ⊕ e, f[p])` is `f[p] ⊕ select(c, e, identity)`."""
    condition, if_true, if_false = value.args
    changed = if_true if if_false is old else if_false
    inner = None if changed.op is Op.SELECT else _member(old, changed, own)
    if inner is None:
        return None
    return inner._replace(
        operand=ir.select(condition if if_false is old else ~condition, inner.operand, inner.identity)
    )


def _arg_extreme(current: Values, values: Values, own: frozenset[str]) -> Reducer | None:
    """Every member is replaced, or not, by one comparison of a key member with its new value."""
    choice = next((value for value in values if value.op is Op.SELECT), None)
    if choice is None or choice.args[0].op not in (Op.LT, Op.LE):
        return None
    test = choice.args[0]
    key = next((index for index, old in enumerate(current) if old in test.args), None)
    if key is None:
        return None
    old_is_left, takes_if_true = test.args[0] is current[key], choice.args[2] in current
    is_minimum = old_is_left != takes_if_true
    new_key = test.args[old_is_left]

    def combine(olds: Values, news: Values) -> Values:
        wins = ir.binary(test.op, *((olds[key], news[key]) if old_is_left else (news[key], olds[key])))
        return [ir.select(wins, *((b, a) if takes_if_true else (a, b))) for a, b in zip(olds, news, strict=True)]

    operands = [value.args[2 - takes_if_true] if value.op is Op.SELECT else new_key for value in values]
    extremes = [ir.binary(Op.MIN if is_minimum else Op.MAX, *pair) for pair in (test.args, test.args[::-1])]
    for index, (value, expected) in enumerate(zip(values, combine(current, operands), strict=True)):
        if value is not expected and not (index == key and value in extremes):
            return None
    worst = new_key.type.maximum if is_minimum else new_key.type.minimum
    identities = [ir.const(worst if index == key else 0, old.type) for index, old in enumerate(current)]
    return Reducer(identities, operands, combine) if operands[key] is new_key else None


def _complex_product(current: Values, values: Values, own: frozenset[str]) -> Reducer | None:
    if [value.op for value in values] != [Op.SUB, Op.ADD]:
        return None
    terms = [*values[0].args, *values[1].args]
    if any(term.op is not Op.MUL for term in terms) or any(current[i] not in terms[i].args for i in (0, 1)):
        return None
    real, imaginary = (terms[i].args[terms[i].args[0] is current[i]] for i in (0, 1))
    cross = {frozenset((current[0], imaginary)), frozenset((current[1], real))}
    if {frozenset(term.args) for term in terms[2:]} != cross:
        return None
    return Reducer(
        [ir.const(1, real.type), ir.const(0, real.type)],
        [real, imaginary],
        lambda a, b: [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]],
    )
