"""Expressions over the reals, tidied as they are built, and given a precision only when a kernel is compiled.

    0 * x + 1 * y     is  y
    (-x) * y          is  -(x * y), so that both share one product
    y + x             is  x + y, the same node

Nodes are interned, so equal subexpressions are one. A real has the type float64 until `concretise` chooses.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType

from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import BOOL, FLOAT64, Type
from forgeline.ir.visit import postorder
from forgeline.lang import routines

REAL = FLOAT64
ZERO, ONE, _MINUS_ZERO = ir.const(0.0, REAL), ir.const(1.0, REAL), ir.const(-0.0, REAL)
EPSILON = ir.var("el.epsilon", REAL)
_EPSILONS = {32: 10 * 2.0**-23, 64: 10 * 2.0**-52}

_FOLDS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "erf", "pow", "atan2", "floor", "ceil", "trunc")},
    **{
        name + suffix: getattr(math, name + suffix)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan")
        for suffix in ("", "h")
    },
    "abs": abs,
    "round": round,
}
FUNCTIONS = frozenset(_FOLDS)
_EVEN = frozenset({"abs", "cos", "cosh"})


def number(value: float) -> Expr:
    return ir.const(float(value) + 0.0, REAL)  # Adding zero turns -0.0 into 0.0.


def constant(expr: Expr) -> float | None:
    return float(expr.data) if expr.op is Op.CONST else None


def negated(expr: Expr) -> Expr | None:
    """x, if `expr` is -x."""
    return expr.args[1] if expr.op is Op.SUB and expr.args[0] is _MINUS_ZERO else None


def _signed(expr: Expr) -> tuple[bool, Expr]:
    if expr.op is Op.CONST and expr.data < 0:
        return True, number(-expr.data)
    inner = negated(expr)
    return (False, expr) if inner is None else (True, inner)


def _in_order(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    return (a, b) if (a.op is Op.CONST, a.key) <= (b.op is Op.CONST, b.key) else (b, a)


def neg(a: Expr) -> Expr:
    if a.op is Op.CONST:
        return number(-a.data)
    return negated(a) or ir.node(Op.SUB, REAL, (_MINUS_ZERO, a))


def add(a: Expr, b: Expr) -> Expr:
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    if a.op is b.op is Op.CONST:
        return number(a.data + b.data)
    (minus_a, a), (minus_b, b) = _signed(a), _signed(b)
    if minus_a == minus_b:
        result = ir.node(Op.ADD, REAL, _in_order(a, b))
        return neg(result) if minus_a else result
    return ZERO if a is b else ir.node(Op.SUB, REAL, (b, a) if minus_a else (a, b))


def sub(a: Expr, b: Expr) -> Expr:
    return add(a, neg(b))


def mul(a: Expr, b: Expr) -> Expr:
    if a is ZERO or b is ZERO:
        return ZERO
    if a.op is b.op is Op.CONST:
        return number(a.data * b.data)
    (minus_a, a), (minus_b, b) = _signed(a), _signed(b)
    a, b = _in_order(a, b)
    if b is ONE:
        result = a
    elif b.op is Op.CONST and a.op is Op.MUL and a.args[1].op is Op.CONST:
        result = mul(a.args[0], number(a.args[1].data * b.data))
    else:
        result = ir.node(Op.MUL, REAL, (a, b))
    return neg(result) if minus_a != minus_b else result


def div(a: Expr, b: Expr) -> Expr:
    if b.op is Op.CONST and b is not ZERO:
        if a.op is Op.CONST:
            return number(a.data / b.data)
        if abs(math.frexp(b.data)[0]) == 0.5:
            return mul(a, number(1 / b.data))
    elif a is ZERO and b is not ZERO:
        return ZERO
    (minus_a, a), (minus_b, b) = _signed(a), _signed(b)
    result = ir.node(Op.DIV, REAL, (a, b))
    return neg(result) if minus_a != minus_b else result


def total(terms: Iterable[Expr]) -> Expr:
    result = ZERO
    for term in terms:
        result = add(result, term)
    return result


def dot(a: Iterable[Expr], b: Iterable[Expr]) -> Expr:
    return total(mul(x, y) for x, y in zip(a, b, strict=True))


def power(a: Expr, b: Expr) -> Expr:
    exponent = constant(b)
    if exponent is None or a.op is Op.CONST or not (abs(exponent) <= 64 and (2 * exponent).is_integer()):
        return function("pow", a, b)
    if exponent < 0:
        return div(ONE, power(a, neg(b)))
    result, whole = ONE if exponent.is_integer() else function("sqrt", a), int(exponent)
    while whole:
        result, a, whole = mul(result, a) if whole & 1 else result, mul(a, a), whole >> 1
    return result


def function(name: str, *args: Expr) -> Expr:
    if all(arg.op is Op.CONST for arg in args):
        try:
            return number(_FOLDS[name](*(arg.data for arg in args)))
        except (ValueError, OverflowError):
            pass  # The compiled function gives the NaN or the infinity.
    elif name in _EVEN:
        args = (_signed(args[0])[1],)
    return ir.intrinsic(name, REAL, *args)


def extreme(op: Op, a: Expr, b: Expr) -> Expr:
    """`op` is MIN or MAX."""
    if a.op is b.op is Op.CONST:
        return number((min if op is Op.MIN else max)(a.data, b.data))
    return a if a is b else ir.node(op, REAL, (a, b))


def compare(op: Op, a: Expr, b: Expr) -> Expr:
    if a.op is b.op is Op.CONST:
        x, y = a.data, b.data
        return ir.const({Op.EQ: x == y, Op.NE: x != y, Op.LT: x < y, Op.LE: x <= y}[op], BOOL)
    return ir.node(op, BOOL, (a, b))


def logical(op: Op, *conditions: Expr) -> Expr:
    """`op` is AND, OR, XOR or NOT."""
    if all(condition.op is Op.CONST for condition in conditions):
        x, y = conditions[0].data, conditions[-1].data
        return ir.const({Op.AND: x & y, Op.OR: x | y, Op.XOR: x ^ y, Op.NOT: 1 - x}[op], BOOL)
    return ir.node(op, BOOL, conditions)


def choose(condition: Expr, if_true: Expr, if_false: Expr) -> Expr:
    if condition.op is Op.CONST or if_true is if_false:
        return if_false if condition is ir.FALSE else if_true
    return ir.node(Op.SELECT, REAL, (condition, if_true, if_false))


def flag(condition: Expr) -> Expr:
    return choose(condition, ONE, ZERO)


def is_flag(value: Expr) -> bool:
    return value.op is Op.SELECT and value.args[1:] == (ONE, ZERO)


def truth(value: Expr) -> Expr:
    """Whether a real is other than zero."""
    return value.args[0] if is_flag(value) else compare(Op.NE, value, ZERO)


def rebuilt(expr: Expr, args: list[Expr]) -> Expr:
    match expr.op:
        case Op.ADD | Op.SUB | Op.MUL | Op.DIV:
            if negated(expr):
                return neg(args[1])
            return {Op.ADD: add, Op.SUB: sub, Op.MUL: mul, Op.DIV: div}[expr.op](*args)
        case Op.MIN | Op.MAX:
            return extreme(expr.op, *args)
        case Op.EQ | Op.NE | Op.LT | Op.LE:
            return compare(expr.op, *args)
        case Op.AND | Op.OR | Op.XOR | Op.NOT:
            return logical(expr.op, *args)
        case Op.SELECT:
            return choose(*args)
        case Op.INTRINSIC:
            return function(expr.data, *args)
    return expr.with_args(args)


def substituted(exprs: Iterable[Expr], values: Mapping[Expr, Expr]) -> list[Expr]:
    """Put reals in the place of nodes, and tidy again."""
    roots, new = list(exprs), dict(values)
    for expr in postorder(roots, lambda e: e not in values):
        args = [new[arg] for arg in expr.args]
        new[expr] = expr if tuple(args) == expr.args else rebuilt(expr, args)
    return [new[root] for root in roots]


def value_of(expr: Expr) -> float | None:
    """The number that an expression without inputs has in float64."""
    return constant(substituted([expr], {EPSILON: number(_EPSILONS[64])})[0])


def _typed_call(call: Expr, args: Sequence[Expr]) -> Expr:
    routine = routines.called_by(call)
    assert routine is not None
    passed = (
        ir.intrinsic("saturating_cast", each.type, arg) if each.type.is_integer else ir.cast(each.type, arg)
        for each, arg in zip(routine.parameters, args, strict=True)
    )
    return ir.node(Op.CALL, routine.results[routines.result_number(call)], tuple(passed), call.data)


def concretise(exprs: Iterable[Expr], type_: Type, bindings: Mapping[str, Expr] = MappingProxyType({})) -> list[Expr]:
    """The same values in a float type, perhaps a vector. An input that `bindings` lacks stays a variable."""
    roots = substituted(exprs, {EPSILON: number(_EPSILONS[type_.bits])})
    order = postorder(roots)
    divisors = Counter(expr.args[1] for expr in order if expr.op is Op.DIV and expr.args[1].op is not Op.CONST)
    one, new = ir.const(1, type_), dict[Expr, Expr]()

    def typed(expr: Expr) -> Type:
        return type_ if expr.type is REAL else expr.type.with_lanes(type_.lanes)

    for expr in order:
        args = tuple([new[arg] for arg in expr.args])
        if expr.op is Op.CONST:
            new[expr] = ir.const(expr.data, typed(expr))
        elif expr.op is Op.VAR and expr.data in bindings:
            new[expr] = bindings[expr.data]
        elif expr.op is Op.CALL:
            new[expr] = ir.cast(type_, _typed_call(expr, args))
        elif expr.op is Op.DIV and divisors[expr.args[1]] > 1 and args[0] is not one:
            new[expr] = args[0] * ir.binary(Op.DIV, one, args[1])
        else:
            new[expr] = ir.node(expr.op, typed(expr), args, expr.data)
    return [new[root] for root in roots]
