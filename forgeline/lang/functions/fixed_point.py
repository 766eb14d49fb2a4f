"""Widening, saturating, halving and rounding arithmetic.

Widening is written as casts around the plain operation, which is the form that instruction selection looks for.
"""

from __future__ import annotations

from collections.abc import Callable

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import INT8, Type
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, as_number, to_ir, wrap
from forgeline.lang.functions.casts import saturate
from forgeline.lang.sites import fail, unsupported

Binary = Callable[[object, object], Expr]


def _wider(type_: Type, function: str) -> Type:
    if type_.bits == 64:
        unsupported(f"{function} of 64-bit values", "there is no wider type")
    return Type("float", 32) if type_.kind == "bfloat" else type_.with_bits(max(2 * type_.bits, 8))


def _integer(value: object, function: str) -> ir.Expr:
    node = to_ir(value)
    if not node.type.is_integer:
        fail(f"The arguments of {function} must be integers, but one has type {node.type}.")
    return node


def _intrinsic(name: str) -> Binary:
    def apply(a: object, b: object) -> Expr:
        first, second = promotion.match_types(_integer(a, name), _integer(b, name))
        return wrap(ir.intrinsic(name, first.type, first, second))

    return apply


saturating_add, saturating_sub = map(_intrinsic, ("saturating_add", "saturating_sub"))
halving_add, halving_sub, rounding_halving_add = map(_intrinsic, ("halving_add", "halving_sub", "rounding_halving_add"))
div_round_to_zero, mod_round_to_zero = map(_intrinsic, ("div_round_to_zero", "mod_round_to_zero"))


def _widened(op: Op, wide: Type, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return ir.binary(op, promotion.cast(wide, a), promotion.cast(wide, b))


def widening_add(a: object, b: object) -> Expr:
    first, second = promotion.match_types(to_ir(a), to_ir(b))
    return wrap(_widened(Op.ADD, _wider(first.type, "widening_add"), first, second))


def widening_sub(a: object, b: object) -> Expr:
    """Signed, even for unsigned operands."""
    first, second = promotion.match_types(to_ir(a), to_ir(b))
    wide = _wider(first.type, "widening_sub")
    return wrap(_widened(Op.SUB, wide if wide.is_float else wide.with_kind("int"), first, second))


def widening_mul(a: object, b: object) -> Expr:
    """Exact, even when one operand is signed and the other is not."""
    first, second = to_ir(a), to_ir(b)
    return wrap(_widened(Op.MUL, _wider(promotion.common_type(first.type, second.type), "widening_mul"), first, second))


def _widen_right(op: Op) -> Binary:
    name = f"widen_right_{op.name.lower()}"

    def apply(a: object, b: object) -> Expr:
        wide, narrow = _integer(a, name), _integer(b, name)
        if wide.type is not narrow.type.with_bits(2 * narrow.type.bits):
            fail(f"{name} type mismatch: {wide.type} is not twice as wide as {narrow.type}, with the same signedness.")
        return wrap(_widened(op, wide.type, wide, narrow))

    return apply


widen_right_add, widen_right_sub, widen_right_mul = map(_widen_right, (Op.ADD, Op.SUB, Op.MUL))


def _shift_operands(value: object, count: object, function: str) -> tuple[ir.Expr, ir.Expr]:
    node, number = _integer(value, function), as_number(count)
    if isinstance(number, int):
        return node, promotion.coerce_int(number, INT8)
    return promotion.match_bits(node, _integer(count, function))


def _widening_shift(op: Op, name: str) -> Binary:
    def apply(value: object, count: object) -> Expr:
        node, amount = _shift_operands(value, count, name)
        return wrap(promotion.shift(op, promotion.cast(_wider(node.type, name), node), amount))

    return apply


widening_shift_left = _widening_shift(Op.SHL, "widening_shift_left")
widening_shift_right = _widening_shift(Op.SHR, "widening_shift_right")


def _rounding_shift(op: Op, value: ir.Expr, count: ir.Expr) -> ir.Expr:
    """The plain shift, plus the highest bit that it dropped on the right."""
    shifted = promotion.shift(op, value, count)
    if op is Op.SHL and count.type.kind == "uint":
        return shifted
    dropped = count if op is Op.SHR else promotion.negate(count)
    if dropped.op is Op.CONST:
        return shifted + (promotion.shift_by(Op.SHR, value, dropped.data - 1) & 1) if dropped.data > 0 else shifted
    highest = ir.binary(Op.SHR, value, ir.cast(value.type, dropped) - 1) & 1
    return shifted + ir.select(ir.lt(0, dropped), highest, 0)


def rounding_shift_left(value: object, count: object) -> Expr:
    return wrap(_rounding_shift(Op.SHL, *_shift_operands(value, count, "rounding_shift_left")))


def rounding_shift_right(value: object, count: object) -> Expr:
    return wrap(_rounding_shift(Op.SHR, *_shift_operands(value, count, "rounding_shift_right")))


def _scaled_product(name: str, shift: Callable[[Op, ir.Expr, ir.Expr], ir.Expr]) -> Callable[..., Expr]:
    def apply(a: object, b: object, count: object) -> Expr:
        first, second = promotion.match_types(_integer(a, name), _integer(b, name))
        amount = _shift_operands(a, count, name)[1]
        if amount.type.kind != "uint" and (as_number(count) is None or amount.data < 0):
            fail(f"{name} shift must be unsigned.")
        product = _widened(Op.MUL, _wider(first.type, name), first, second)
        return wrap(saturate(first.type, shift(Op.SHR, product, amount)))

    return apply


mul_shift_right = _scaled_product("mul_shift_right", promotion.shift)
rounding_mul_shift_right = _scaled_product("rounding_mul_shift_right", _rounding_shift)
