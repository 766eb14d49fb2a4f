"""Conversions between types, and access to a value's bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.ir import expr as ir
from forgeline.ir import types as ir_types
from forgeline.ir.expr import Op
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, as_number, to_ir, wrap
from forgeline.lang.sites import fail
from forgeline.lang.types import Type, usable, value_type


def cast(type_: Type, value: object) -> Expr:
    """A Python float is a float32 first, as it is anywhere else; `f64` keeps all of its digits."""
    target = value_type(type_)
    number = as_number(value)
    if isinstance(number, float) and target.bits <= 32:  # The cast says that losing digits is meant.
        return wrap(promotion.cast(target, ir.const(number, ir_types.FLOAT32)))
    return wrap(promotion.cast(target, to_ir(value)))


def saturate(type_: ir_types.Type, value: ir.Expr) -> ir.Expr:
    if type_.holds(value.type) or (type_.is_float and type_.bits > 16 and not value.type.is_float):
        return promotion.cast(type_, value)
    if type_.is_bool:
        return ir.le(ir.const(1, value.type), value)
    return ir.intrinsic("saturating_cast", type_, value)


def saturating_cast(type_: Type, value: object) -> Expr:
    """The nearest value of the type; NaN gives 0."""
    return wrap(saturate(value_type(type_), to_ir(value)))


def _concise(type_: ir_types.Type) -> Callable[[object], Expr]:
    def convert(value: object) -> Expr:
        number = as_number(value)
        return wrap(promotion.cast(type_, to_ir(value)) if number is None else ir.const(number, type_))

    return convert


def _concise_saturating(type_: ir_types.Type) -> Callable[[object], Expr]:
    return lambda value: wrap(saturate(type_, to_ir(value)))


i8, i16, i32, i64, u8, u16, u32, u64 = map(_concise, ir_types.INTEGER_TYPES)
f16, bf16, f32, f64 = map(_concise, ir_types.FLOAT_TYPES)
i8_sat, i16_sat, i32_sat, i64_sat, u8_sat, u16_sat, u32_sat, u64_sat = map(_concise_saturating, ir_types.INTEGER_TYPES)


def reinterpret(type_: Type, value: object) -> Expr:
    target, node = value_type(type_), to_ir(value)
    if target.bits != node.type.bits:
        fail(
            f"Reinterpret cast from type {node.type} which has {node.type.bits} bits, "
            f"to type {target} which has {target.bits} bits."
        )
    return wrap(ir.bitcast(target, node))


def _unsigned_bits(value: ir.Expr) -> ir.Expr:
    unsigned = ir_types.Type("uint", max(value.type.bits, 8))
    return ir.bitcast(unsigned, value) if value.type.is_float else ir.cast(unsigned, value)


def _from_bits(type_: ir_types.Type, bits: ir.Expr) -> ir.Expr:
    if type_.is_float:
        return ir.bitcast(type_, ir.cast(type_.with_kind("uint"), bits))
    return promotion.cast(type_, bits)


def extract_bits(type_: Type, value: object, lowest_bit: object) -> Expr:
    """The bits of `value` from `lowest_bit` up, as `type_`. Those outside `value` are zero."""
    target, bits, offset = value_type(type_), _unsigned_bits(to_ir(value)), to_ir(lowest_bit)
    bits = ir.cast(bits.type.with_bits(max(bits.type.bits, target.bits)), bits)
    shifted = promotion.shift(Op.SHR, bits, offset)
    if offset.op is not Op.CONST:
        distance = ir.intrinsic("abs", offset.type.with_kind("uint"), offset) if offset.type.kind == "int" else offset
        shifted = ir.select(ir.lt(distance, bits.type.bits), shifted, 0)
    return wrap(_from_bits(target, shifted))


def concat_bits(values: Sequence[object]) -> Expr:
    """Join values of one type into a wider one, the first in the lowest bits."""
    parts = [to_ir(value) for value in values]
    if not parts or len(parts) & (len(parts) - 1):
        fail(f"concat_bits received {len(parts)} arguments, which is not a power of two.")
    narrow = parts[0].type
    if any(part.type is not narrow for part in parts):
        fail("All arguments to concat_bits must have the same type.")
    wide = usable(narrow.with_bits(narrow.bits * len(parts)))
    joined, *rest = (ir.cast(wide.with_kind("uint"), _unsigned_bits(part)) for part in parts)
    for position, part in enumerate(rest, 1):
        joined |= ir.binary(Op.SHL, part, position * narrow.bits)
    return wrap(_from_bits(wide, joined))


def _bit_count(name: str) -> Callable[[object], Expr]:
    def count(value: object) -> Expr:
        node = promotion.require_integer(to_ir(value), f"Argument to {name}")
        if node.type.is_bool:
            return wrap(node if name == "popcount" else ~node)
        return wrap(ir.intrinsic(name, node.type, node))

    return count


popcount, count_leading_zeros, count_trailing_zeros = map(
    _bit_count, ("popcount", "count_leading_zeros", "count_trailing_zeros")
)
