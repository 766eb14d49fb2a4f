"""Random numbers: a hash of the point being computed, so that no schedule changes them.

Until it is used in a definition, an expression does not know its point, and holds the variable `POINT` in its place.
"""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.types import FLOAT32, INT32, UINT32
from forgeline.lang import promotion
from forgeline.lang.expr import Expr, optional_ir, show, wrap
from forgeline.lang.names import next_random_stream
from forgeline.lang.sites import fail

POINT = ir.var(".random_point", UINT32)

GOLDEN_RATIO = 0x9E3779B9
MIXING_ROUNDS = ((16, 0x7FEB352D), (15, 0x846CA68B))
_MANTISSA_BITS = 24


def _mix(bits: ir.Expr) -> ir.Expr:
    """Chris Wellons's "lowbias32" permutation of 32-bit words."""
    for distance, multiplier in MIXING_ROUNDS:
        bits = ir.binary(Op.XOR, bits, ir.binary(Op.SHR, bits, distance)) * multiplier
    return ir.binary(Op.XOR, bits, ir.binary(Op.SHR, bits, 16))


def _new_stream() -> ir.Expr:
    return ir.const((next_random_stream() + 1) * GOLDEN_RATIO, UINT32)


def hash_point(coordinates: Iterable[ir.Expr]) -> ir.Expr:
    """What one definition puts in place of `POINT`. The innermost coordinate comes last, so the rest is invariant."""
    state = _new_stream()
    for coordinate in coordinates:
        state = _mix(state) + ir.cast(UINT32, coordinate) * GOLDEN_RATIO
    return _mix(state)


def _random_bits(function: str, seed: object) -> ir.Expr:
    stream, given = _new_stream(), optional_ir(seed)
    if given is not None:
        if given.type not in (INT32, UINT32):
            fail(
                f"The seed passed to {function} must have type Int(32) or UInt(32), "
                f"but instead is {show(given)} of type {given.type}."
            )
        stream = _mix(_mix(stream) + promotion.cast(UINT32, given))
    return _mix(POINT + stream)


def random_uint(seed: object = None) -> Expr:
    return wrap(_random_bits("random_uint", seed))


def random_int(seed: object = None) -> Expr:
    return wrap(ir.cast(INT32, _random_bits("random_int", seed)))


def random_float(seed: object = None) -> Expr:
    """Uniform in [0, 1)."""
    bits = ir.binary(Op.SHR, _random_bits("random_float", seed), 32 - _MANTISSA_BITS)
    return wrap(ir.cast(FLOAT32, ir.cast(INT32, bits)) * 2.0**-_MANTISSA_BITS)
