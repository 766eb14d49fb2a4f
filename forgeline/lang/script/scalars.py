"""Python's operators on scalars: promoted as in C, with integers that wrap and Python's `//` and `%`.

A value is an IR expression, or else a Python object that is known while reading. A Python number takes the type of the
other operand if it fits.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any, ClassVar

from forgeline.contract.errors import ForgelineError
from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op, bitcast, cast, const, constant_of, eq, intrinsic, le, lt, ne, select
from forgeline.ir.stmt import Fault
from forgeline.ir.types import BOOL, FLOAT32, INT32, Type, literal_type
from forgeline.lang.expr import as_number
from forgeline.lang.script.annotations import scalar_type
from forgeline.lang.script.code import Code, folded

Value = Any

_MOST_MULTIPLIED_POWER = 16


class Symbolic:
    """A value other than a scalar that exists only at run time."""

    kind: ClassVar[str]


def describe(value: Value) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    if isinstance(value, Symbolic):
        return value.kind
    return scalar(value).type.name if is_scalar(value) else type(value).__name__


def is_scalar(value: Value) -> bool:
    return isinstance(value, Expr) or as_number(value) is not None


def scalar(value: Value, beside: Type | None = None) -> Expr:
    if isinstance(value, Expr):
        return value
    number = as_number(value)
    if number is None:
        raise ForgelineError(f"a number is needed here, not {describe(value)}")
    if type(value) not in (int, float) and (own := scalar_type(type(value))):
        return const(number, own)
    if beside is not None and beside.is_float:
        return const(number, promoted(beside))
    if isinstance(number, float):
        return const(number, FLOAT32)
    wanted = promoted(beside or INT32)
    if type_ := wanted if wanted.minimum <= number <= wanted.maximum else literal_type(number):
        return const(number, type_)
    raise ForgelineError("this integer does not fit in 64 bits")


def promoted(type_: Type) -> Type:
    if type_.kind == "handle":
        raise ForgelineError("a handle can only be passed on, not computed with")
    return type_ if type_.bits >= 32 else FLOAT32 if type_.is_float else INT32


def common_type(*values: Value) -> Type:
    """By C's usual arithmetic conversions, except that bools stay bools among themselves."""
    types = [value.type for value in values if isinstance(value, Expr)]
    for value in values:
        types.append(scalar(value, max(types, key=_rank, default=None)).type)
    return types[0] if len(set(types)) == 1 and types[0].kind in ("uint", "handle") else _widest(types)


def _rank(type_: Type) -> tuple[bool, int, bool]:
    return type_.is_float, type_.bits, type_.kind == "uint"


def _widest(types: list[Type]) -> Type:
    return max(map(promoted, types), key=_rank)


def converted(value: Value, to: Type) -> Expr:
    """As by a cast in C, except that a float beyond an integer type's range saturates at 32 or 64 bits."""
    expr = scalar(value, to)
    if expr.type.is_float and to.is_integer:
        expr = intrinsic("saturating_cast", promoted(to), expr)
    return folded(cast(to, expr))


def truth(value: Value) -> Expr:
    if not isinstance(value, Expr):
        if not isinstance(value, str | tuple | None) and not is_scalar(value):
            raise ForgelineError(f"{describe(value)} is neither true nor false")
        return const(bool(value), BOOL)
    return value if value.type.is_bool else folded(ne(value, 0))


def operands(*values: Value) -> list[Expr]:
    type_ = promoted(common_type(*values))
    return [converted(value, type_) for value in values]


def real(value: Value) -> Expr:
    return operands(value, 0.0)[0]


def _unsigned(value: Expr) -> Expr:
    return folded(cast(value.type.with_kind("uint"), value))


def arithmetic(op: Op, a: Expr, b: Expr) -> Expr:
    """The IR may assume that signed arithmetic does not overflow, and may reorder that on floats. Python may not."""
    if a.type.is_float:
        return ir.node(op, a.type, (a, b), ir.STRICT)
    return cast(a.type, ir.binary(op, _unsigned(a), _unsigned(b)))


def negated(value: Expr) -> Expr:
    return arithmetic(Op.SUB, const(-0.0 if value.type.is_float else 0, value.type), value)


def absolute(value: Expr) -> Expr:
    return value if value.type.kind == "uint" else cast(value.type, _magnitude(value))


def _magnitude(value: Expr) -> Expr:
    return intrinsic("abs", value.type if value.type.is_float else value.type.with_kind("uint"), value)


def copy_sign(size: Expr, sign: Expr) -> Expr:
    bits = size.type.with_kind("uint")
    return bitcast(size.type, bitcast(bits, absolute(size)) | (bitcast(bits, sign) & (1 << bits.bits - 1)))


def _check_divisor(code: Code, divisor: Expr) -> None:
    code.check(ne(divisor, 0), Fault.ZERO_DIVISOR, "division by zero")


def _true_divide(code: Code, a: Value, b: Value) -> Expr:
    a, b, _ = operands(a, b, 0.0)
    _check_divisor(code, b)
    return arithmetic(Op.DIV, a, b)


def divide(code: Code, left: Value, right: Value) -> tuple[Expr, Expr]:
    a, b = operands(left, right)
    _check_divisor(code, b)
    return floor_divided(a, b)


def floor_divided(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The quotient, rounded down, and the remainder, which has the divisor's sign."""
    if a.type.is_float:
        return _divide_floats(a, b)
    if a.type.kind == "uint" or (constant_of(b) or 0) > 0:
        return a // b, a % b
    quotient, remainder = (intrinsic(name, a.type, a, b) for name in ("div_round_to_zero", "mod_round_to_zero"))
    is_over = ne(remainder, 0) & lt(ir.binary(Op.XOR, remainder, b), 0)
    return arithmetic(Op.SUB, quotient, cast(a.type, is_over)), arithmetic(Op.ADD, remainder, select(is_over, b, 0))


def _divide_floats(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """A rounded quotient may be one too large, which the sign of the exact remainder shows."""
    whole = intrinsic("floor", a.type, arithmetic(Op.DIV, a, b))
    rest = intrinsic("fma", a.type, negated(whole), b, a)
    is_over = select(lt(b, 0), lt(0, rest), lt(rest, 0))
    quotient = select(is_over, arithmetic(Op.SUB, whole, const(1, a.type)), whole)
    return quotient, select(is_over, arithmetic(Op.ADD, rest, b), rest)


def _integers(symbol: str, *values: Value) -> list[Expr]:
    found = operands(*values)
    if found[0].type.is_float:
        raise ForgelineError(f"`{symbol}` needs integers, not {' and '.join(map(describe, values))}")
    return found


def _bitwise(op: Op, symbol: str) -> Callable[[Code, Value, Value], Expr]:
    def apply(_: Code, a: Value, b: Value) -> Expr:
        return ir.binary(op, *(map(scalar, (a, b)) if common_type(a, b).is_bool else _integers(symbol, a, b)))

    return apply


def _shift(op: Op, symbol: str) -> Callable[[Code, Value, Value], Expr]:
    def apply(code: Code, a: Value, b: Value) -> Expr:
        (value,), (count,) = _integers(symbol, a), _integers(symbol, b)
        code.check(le(0, count), Fault.REQUIREMENT, "negative shift count")
        is_within, amount = folded(lt(count, value.type.bits)), folded(cast(value.type, count))
        if op is Op.SHR and value.type.kind == "int":
            return ir.binary(op, value, folded(select(is_within, amount, value.type.bits - 1)))
        return select(is_within, arithmetic(op, value, amount), 0)

    return apply


def power(code: Code, left: Value, right: Value) -> Expr:
    base, exponent = operands(left, right)
    known = constant_of(exponent)
    if known is not None and known < 0 and not base.type.is_float:
        base, exponent = real(base), real(exponent)
    result = const(1, base.type)
    if known in range(_MOST_MULTIPLIED_POWER + 1):
        for digit in f"{int(known):b}":
            result = folded(arithmetic(Op.MUL, result, result))
            if digit == "1":
                result = base if constant_of(result) == 1 else arithmetic(Op.MUL, result, base)
        return result
    if base.type.is_float:
        code.check(ne(base, 0) | ~lt(exponent, 0), Fault.ZERO_DIVISOR, "zero to a negative power")
        return intrinsic("pow", base.type, base, exponent)
    code.check(le(0, exponent), Fault.REQUIREMENT, "an integer to a negative power; make it a float first")
    product, square, left_over = (code.variable("power", base.type) for _ in range(3))
    for variable, value in ((product, result), (square, base), (left_over, exponent)):
        code.store(variable, value)
    with code.region(repeats=True) as loop:
        code.leave(loop, le(left_over, 0))
        code.store(product, select(ne(left_over & 1, 0), arithmetic(Op.MUL, product, square), product))
        code.store(square, arithmetic(Op.MUL, square, square))
        code.store(left_over, left_over // 2)
    return product


def _plain(op: Op) -> Callable[[Code, Value, Value], Expr]:
    return lambda _, a, b: arithmetic(op, *operands(a, b))


# For each operator, what it does while reading, and what it does at run time.
BINARY: dict[type[ast.operator], tuple[Callable[[Any, Any], Any], Callable[[Code, Value, Value], Expr]]] = {
    ast.Add: (operator.add, _plain(Op.ADD)),
    ast.Sub: (operator.sub, _plain(Op.SUB)),
    ast.Mult: (operator.mul, _plain(Op.MUL)),
    ast.Div: (operator.truediv, _true_divide),
    ast.FloorDiv: (operator.floordiv, lambda code, a, b: divide(code, a, b)[0]),
    ast.Mod: (operator.mod, lambda code, a, b: divide(code, a, b)[1]),
    ast.Pow: (operator.pow, power),
    ast.BitAnd: (operator.and_, _bitwise(Op.AND, "&")),
    ast.BitOr: (operator.or_, _bitwise(Op.OR, "|")),
    ast.BitXor: (operator.xor, _bitwise(Op.XOR, "^")),
    ast.LShift: (operator.lshift, _shift(Op.SHL, "<<")),
    ast.RShift: (operator.rshift, _shift(Op.SHR, ">>")),
}


def inverted(value: Value) -> Expr:
    return ~_integers("~", value)[0]


def compare(op: Op, left: Value, right: Value) -> Expr:
    """By their values, even where C would make a negative one unsigned."""
    a, b = operands(left, right)
    result = ir.binary(op, a, b)
    if a.type.kind == "uint":
        for side, is_left in ((scalar(left, a.type), True), (scalar(right, a.type), False)):
            if side.type.kind == "int":
                if_negative = op is Op.NE or (is_left and op is not Op.EQ)
                result = select(folded(lt(side, 0)), const(if_negative, BOOL), result)
    return folded(result)


def equal(left: Value, right: Value) -> Expr:
    if not isinstance(left, tuple) or not isinstance(right, tuple):
        return compare(Op.EQ, left, right)
    return ir.all_of(map(equal, left, right)) if len(left) == len(right) else eq(0, 1)
