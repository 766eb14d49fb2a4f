"""sin, cos, tan, atan and atan2 on float32. The coefficients are minimax fits for relative error."""

from __future__ import annotations

import math

from forgeline.codegen.expand.polynomial import ROUNDER, minus, multiply_add, odd_series, plus, polynomial, times
from forgeline.codegen.expand.terms import (
    LIBRARY_CALL,
    apply,
    as_signed,
    as_unsigned,
    exact,
    native,
    rarely,
    shift_left,
    xor,
)
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, bitcast, const, eq, lt, ne, select

# π/2 in parts. All but the last have 11 bits, so their products with a whole number below 2^13 are exact.
_QUARTER_TURN = (1.5703125, 4.837512969970703e-04, 7.549533620476723e-08, 2.5633440682570896e-12)
_LARGEST_REDUCED = 8192.0

# (sin(x) - x) / x³ in x², up to π/4 and up to π/2, and cos(x) in x² up to π/4
_SIN = (-0.16666655, 0.008332187, -0.00019517909)
_WIDE_SIN = (-0.1666666, 0.008333069, -0.00019809768, 2.6060538e-06)
_COS = (1.0, -0.5, 0.041666646, -0.001388731, 2.4432336e-05)
# (atan(x) - x) / x³ in x², up to 1
_ATAN = (-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652, 0.0029203598)


def _reduce(x: Expr, machine: Machine) -> tuple[Expr, Expr, Expr]:
    """The nearest number of quarter turns, in the low bits of an integer, and the sine and cosine of the rest."""
    rounded = multiply_add(x, 2 / math.pi, ROUNDER, machine)
    turns = minus(rounded, ROUNDER)
    for part in _QUARTER_TURN:
        x = multiply_add(turns, -part, x, machine)
    return as_unsigned(rounded), odd_series(x, _SIN, machine), polynomial(times(x, x), _COS, machine)


def _flip_sign(value: Expr, sign_bit: Expr) -> Expr:
    return bitcast(value.type, xor(as_unsigned(value), sign_bit))


def _unless_huge(name: str, x: Expr, usual: Expr) -> Expr:
    # Only the huge lanes take the library's answer, so that a result does not depend on its neighbours.
    is_huge = lt(_LARGEST_REDUCED, apply("abs", x))
    return select(is_huge, rarely(is_huge, apply(LIBRARY_CALL + name, x), x), usual)


def _sine(x: Expr, extra_quarters: int, machine: Machine) -> Expr:
    quarters, sine, cosine = _reduce(x, machine)
    quarters = quarters + extra_quarters
    return _flip_sign(select(ne(quarters & 1, 0), cosine, sine), shift_left(quarters & 2, 30))


def sin(x: Expr, machine: Machine) -> Expr:
    return _unless_huge("sinf", x, _sine(x, 0, machine))


def cos(x: Expr, machine: Machine) -> Expr:
    return _unless_huge("cosf", x, _sine(x, 1, machine))


def tan(x: Expr, machine: Machine) -> Expr:
    quarters, sine, cosine = _reduce(x, machine)
    is_odd = ne(quarters & 1, 0)
    ratio = exact(Op.DIV, select(is_odd, cosine, sine), select(is_odd, sine, cosine))
    return _unless_huge("tanf", x, _flip_sign(ratio, shift_left(quarters, 31)))


def _fast_sine(x: Expr, phase: float, machine: Machine) -> Expr:
    """sin(x + phase π)"""
    rounded = plus(multiply_add(x, 1 / math.pi, phase, machine), ROUNDER)
    half_turns = minus(rounded, ROUNDER)
    half_turns = minus(half_turns, phase) if phase else half_turns
    for part in (2 * _QUARTER_TURN[0], math.pi - 2 * _QUARTER_TURN[0]):
        x = multiply_add(half_turns, -part, x, machine)
    return _flip_sign(odd_series(x, _WIDE_SIN, machine), shift_left(as_unsigned(rounded), 31))


def fast_sin(x: Expr, machine: Machine) -> Expr:
    return _fast_sine(x, 0, machine)


def fast_cos(x: Expr, machine: Machine) -> Expr:
    return _fast_sine(x, 0.5, machine)


def _first_quadrant(rise: Expr, run: Expr, machine: Machine) -> Expr:
    is_steep = lt(run, rise)
    slope = exact(Op.DIV, select(is_steep, run, rise), select(is_steep, rise, run))
    # Two zeros and two infinities have no quotient.
    slope = select(eq(rise, run), select(eq(rise, 0), const(0, rise.type), 1), slope)
    angle = odd_series(slope, _ATAN, machine)
    return select(is_steep, minus(math.pi / 2, angle), angle)


def atan(x: Expr, machine: Machine) -> Expr:
    return native("copysign", _first_quadrant(apply("abs", x), const(1, x.type), machine), x)


def atan2(y: Expr, x: Expr, machine: Machine) -> Expr:
    angle = _first_quadrant(apply("abs", y), apply("abs", x), machine)
    return native("copysign", select(lt(as_signed(x), 0), minus(math.pi, angle), angle), y)
