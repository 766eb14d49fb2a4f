"""float16 and bfloat16: work in float32, and round each result. For `+ - * /` and `sqrt` that is exact."""

from __future__ import annotations

from forgeline.codegen.expand.terms import (
    FROM_HALF,
    TO_BFLOAT,
    TO_HALF,
    apply,
    as_unsigned,
    exact,
    shift_left,
    shift_right,
)
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import COMPARISONS, Expr, Op, bitcast, cast, const, intrinsic, le, lt, ne, node, select, shuffle
from forgeline.ir.instructions import AMPERE
from forgeline.ir.types import BFLOAT16, FLOAT32, FLOAT64, UINT16, UINT32, Type

_COMPUTING = COMPARISONS | {
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX),
    *(Op.INTRINSIC, Op.RAMP, Op.REDUCE, Op.WARP_REDUCE),
}
_REBIAS = (127 - 15) << 23
_INFINITY = 0xFF << 23
_SMALLEST_NORMAL = (127 - 14) << 23
_FIRST_TOO_LARGE = (127 + 16) << 23


def is_half(type_: Type) -> bool:
    return type_.is_float and type_.bits == 16


def expand_halves(expr: Expr, machine: Machine) -> Expr | None:
    if not expr.args or 16 not in (expr.type.bits, (source := expr.args[0]).type.bits):
        return None
    if expr.op is Op.CAST and is_half(source.type):
        return cast(expr.type, _widen(source, machine))
    if expr.op is Op.CAST and is_half(expr.type):
        single = _round_to_odd(source) if source.type.element is FLOAT64 and expr.type.kind == "float" else source
        return bitcast(expr.type, _narrow(cast(FLOAT32, single), expr.type, machine))
    if expr.op in _COMPUTING and is_half(source.type):
        args = tuple(cast(FLOAT32, arg) for arg in expr.args)
        wide = FLOAT32.with_lanes(expr.type.lanes) if is_half(expr.type) else expr.type
        return cast(expr.type, node(expr.op, wide, args, expr.data))
    return None


def _is_half_of_a_word(value: Expr) -> bool:
    return value.op is Op.SHUFFLE and len(value.args) == 1 and value.args[0].type.lanes % 2 == 0


def _widen(value: Expr, machine: Machine) -> Expr:
    single = FLOAT32.with_lanes(value.type.lanes)
    bits = cast(UINT32, as_unsigned(value))
    if value.type is BFLOAT16 and machine.family == "gpu" and _is_half_of_a_word(value):
        (vector,), (lane,) = value.args, value.data
        words = bitcast(UINT32.with_lanes(vector.type.lanes // 2), vector)
        word = shuffle((words,), (lane // 2,)) if words.type.lanes > 1 else words
        return bitcast(single, word & 0xFFFF0000 if lane % 2 else shift_left(word, 16))
    if value.type.kind == "bfloat":
        return bitcast(single, shift_left(bits, 16))
    if machine.converts_halves:
        return intrinsic(FROM_HALF, single, as_unsigned(value))
    magnitude = shift_left(bits & 0x7FFF, 13)
    normal = select(lt(magnitude, 0x1F << 23), magnitude + _REBIAS, magnitude | _INFINITY)
    subnormal = exact(Op.SUB, bitcast(single, magnitude + _SMALLEST_NORMAL), 2.0**-14)
    return bitcast(
        single, select(lt(magnitude, 1 << 23), as_unsigned(subnormal), normal) | shift_left(bits & 0x8000, 16)
    )


def _narrow(value: Expr, to: Type, machine: Machine) -> Expr:
    bits = as_unsigned(value)
    magnitude = bits & 0x7FFFFFFF
    is_nan = lt(_INFINITY, magnitude)
    if to.kind == "bfloat" and machine.gpu_arch >= AMPERE:
        return intrinsic(TO_BFLOAT, UINT16.with_lanes(to.lanes), value)
    if to.kind == "bfloat":
        return cast(UINT16, select(is_nan, shift_right(bits, 16) | 0x40, _drop_bits(bits, 16)))
    if machine.converts_halves:
        return intrinsic(TO_HALF, UINT16.with_lanes(to.lanes), value)
    # Next to 0.5, a float32 steps as a subnormal float16 does, so the addition does the rounding.
    subnormal = as_unsigned(exact(Op.ADD, bitcast(value.type, magnitude), 0.5)) & 0x7FF
    finite = select(lt(magnitude, _SMALLEST_NORMAL), subnormal, _drop_bits(magnitude - _REBIAS, 13))
    beyond = select(is_nan, const(0x7E00, bits.type), 0x7C00)
    return cast(UINT16, select(lt(magnitude, _FIRST_TOO_LARGE), finite, beyond) | (shift_right(bits, 16) & 0x8000))


def _drop_bits(bits: Expr, count: int) -> Expr:
    """Shift right, rounding ties to even."""
    return shift_right(bits + ((1 << count - 1) - 1) + (shift_right(bits, count) & 1), count)


def _round_to_odd(double: Expr) -> Expr:
    """A float32 that rounds to the same float16 as `double` does: an inexact one gets its last bit set."""
    single = cast(FLOAT32, double)
    back = cast(FLOAT64, single)
    went_up = lt(apply("abs", double), apply("abs", back))
    is_inexact = ne(back, double) & le(double, double)
    return bitcast(single.type, (as_unsigned(single) - cast(UINT32, went_up)) | cast(UINT32, is_inexact))
