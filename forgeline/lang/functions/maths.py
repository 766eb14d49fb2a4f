"""Functions of real numbers. An integer operand is converted to float32."""

from __future__ import annotations

from collections.abc import Callable

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import BOOL, FLOAT32, FLOAT64, Type
from forgeline.ir.visit import rewrite
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, show, to_ir, wrap
from forgeline.lang.sites import fail

_ROUNDED_OPS = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD})


def _unary(name: str) -> Callable[[object], Expr]:
    def apply(value: object) -> Expr:
        node = promotion.as_float(to_ir(value, f"the argument of {name}"))
        return wrap(ir.intrinsic(name, node.type, node))

    return apply


def _test(name: str) -> Callable[[object], Expr]:
    def apply(value: object) -> Expr:
        node = to_ir(value, f"the argument of {name}")
        if not node.type.is_float:
            fail(f"{name} only works for floats, but its argument has type {node.type}.")
        return wrap(ir.intrinsic(name, BOOL, node))

    return apply


floor, ceil, trunc = map(_unary, ("floor", "ceil", "trunc"))
sqrt, exp, log, erf = map(_unary, ("sqrt", "exp", "log", "erf"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
fast_exp, fast_log, fast_sin, fast_cos = map(_unary, ("fast_exp", "fast_log", "fast_sin", "fast_cos"))
fast_inverse, fast_inverse_sqrt = map(_unary, ("fast_inverse", "fast_inverse_sqrt"))
is_nan, is_inf, is_finite = map(_test, ("is_nan", "is_inf", "is_finite"))


def round_(value: object) -> Expr:
    """To the nearest whole number, and from halfway to the even one."""
    node = to_ir(value)
    node = node if node.type.is_float else promotion.as_float(node)
    return wrap(ir.intrinsic("round", node.type, node))


def fract(value: object) -> Expr:
    """The fractional part, with the sign of the value."""
    return wrap(to_ir(value)) - trunc(value)


def pow_(base: object, exponent: object) -> Expr:
    """A constant integer exponent becomes multiplications, and keeps the type of the base."""
    return wrap(promotion.power(to_ir(base), to_ir(exponent)))


def fast_pow(base: object, exponent: object) -> Expr:
    return wrap(promotion.power(to_ir(base), to_ir(exponent), "fast_pow"))


def atan2(y: object, x: object) -> Expr:
    first = promotion.as_float(to_ir(y))
    return wrap(ir.intrinsic("atan2", first.type, first, promotion.cast(first.type, to_ir(x))))


def hypot(x: object, y: object) -> Expr:
    first, second = wrap(to_ir(x)), wrap(to_ir(y))
    return sqrt(first * first + second * second)


def _magnitude_type(type_: Type) -> Type:
    return type_ if type_.is_float else type_.with_kind("uint")


def abs_(value: object) -> Expr:
    """Unsigned for an integer, so that the most negative one has a result."""
    node = to_ir(value)
    return wrap(node if node.type.kind == "uint" else ir.intrinsic("abs", _magnitude_type(node.type), node))


def absd(a: object, b: object) -> Expr:
    """The distance between two values, without overflow."""
    first, second = promotion.match_types(to_ir(a), to_ir(b))
    if first.type.is_bool:
        return wrap(ir.ne(first, second))
    return wrap(ir.intrinsic("absd", _magnitude_type(first.type), first, second))


def make_strict(root: ir.Expr, memo: dict[ir.Expr, ir.Expr] | None = None) -> ir.Expr:
    def mark(node: ir.Expr) -> ir.Expr:
        is_rounded = node.op in _ROUNDED_OPS and node.type.is_float
        return ir.node(node.op, node.type, node.args, ir.STRICT) if is_rounded else node

    return rewrite(root, mark, memo=memo)


def strict_float(value: object) -> Expr:
    """Round after each operation written in `value`, in the order written. Called Funcs are not affected."""
    return wrap(make_strict(to_ir(value)))


def lerp(zero_value: object, one_value: object, weight: object) -> Expr:
    """Blend two values of one type. An unsigned weight runs from 0 to its type's maximum; integers are rounded."""
    zero, one, amount = to_ir(zero_value), to_ir(one_value), to_ir(weight)
    if zero.op is Op.CONST and zero.type.kind == "int":
        zero = promotion.cast(one.type, zero)
    if one.op is Op.CONST and one.type.kind == "int":
        one = promotion.cast(zero.type, one)
    if zero.type is not one.type:
        fail(f"Can't lerp between {show(zero)} of type {zero.type} and {show(one)} of different type {one.type}.")
    if not (amount.type.is_float or amount.type.kind == "uint"):
        fail(f"A lerp weight must be an unsigned integer or a float, but {show(amount)} has type {amount.type}.")
    if amount.type.is_bool:
        return wrap(ir.select(amount, one, zero))
    if zero.type.is_float:
        return wrap(_lerp_floats(zero, one, amount))
    if zero.type.bits > 32:
        fail("Lerping between 64-bit integers is not supported; cast them to a float type.")
    if amount.op is Op.CONST and amount.type.is_float and not 0 <= amount.data <= 1:
        fail(f"The weight of a lerp between integers must be from 0 to 1, but is {amount.data}.")
    return wrap(_lerp_integers(zero, one, amount))


def _lerp_floats(zero: ir.Expr, one: ir.Expr, weight: ir.Expr) -> ir.Expr:
    fraction = promotion.cast(zero.type if weight.type.is_float or zero.type.bits > 16 else FLOAT32, weight)
    if not weight.type.is_float:
        fraction = promotion.cast(zero.type, ir.binary(Op.DIV, fraction, weight.type.maximum))
    return zero * ir.binary(Op.SUB, 1, fraction) + one * fraction


def _lerp_integers(zero: ir.Expr, one: ir.Expr, weight: ir.Expr) -> ir.Expr:
    if zero.type.is_bool:
        half = 0.5 if weight.type.is_float else int(weight.type.maximum) // 2 + 1
        return ir.select(ir.lt(weight, half), zero, one)
    unsigned = zero.type.with_kind("uint")
    bits, wide = unsigned.bits, unsigned.with_bits(2 * unsigned.bits)
    bias = -int(zero.type.minimum)  # Signed values are moved up into the unsigned range, and the result back.

    def widened(value: ir.Expr) -> ir.Expr:
        moved = promotion.cast(unsigned, value)
        return promotion.cast(wide, moved + bias if bias else moved)

    fixed = _fixed_point_weight(weight, unsigned)
    total = widened(zero) * promotion.cast(wide, ~fixed) + widened(one) * promotion.cast(wide, fixed)
    # A rounded division by 2**bits - 1, in shifts.
    total += 1 << (bits - 1)
    result = ir.cast(unsigned, ir.binary(Op.SHR, ir.binary(Op.SHR, total, bits) + total, bits))
    return ir.cast(zero.type, result - bias if bias else result)


def _fixed_point_weight(weight: ir.Expr, unsigned: Type) -> ir.Expr:
    """The weight scaled so that the largest `unsigned` means 1."""
    if weight.type.is_float:
        exact = FLOAT64 if unsigned.bits == 32 else promotion.common_type(weight.type, FLOAT32)
        return ir.cast(unsigned, promotion.cast(exact, weight) * unsigned.maximum)
    if weight.type.bits > unsigned.bits:
        return ir.cast(unsigned, weight // (int(weight.type.maximum) // int(unsigned.maximum)))
    scale = int(unsigned.maximum) // int(weight.type.maximum)
    return weight if scale == 1 else promotion.cast(unsigned, weight) * scale
