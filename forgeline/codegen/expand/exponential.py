"""exp, log, pow, tanh and erf on float32, without calls.

The coefficients are minimax fits for relative error on the stated ranges. Results below the normal range become 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from forgeline.codegen.expand.polynomial import (
    ROUNDER,
    minus,
    multiply_add,
    odd_series,
    plus,
    polynomial,
    polynomial_by_pairs,
    times,
)
from forgeline.codegen.expand.terms import (
    apply,
    as_signed,
    as_unsigned,
    exact,
    native,
    rarely,
    shift_left,
    shift_right,
    xor,
)
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, bitcast, cast, const, eq, le, lt, maximum, minimum, ne, select

LN2 = math.log(2)
LOG2_E = 1 / LN2
_LN2_HIGH = 0.693145751953125  # Short enough that its product with any exponent is exact.
_LN2_LOW = LN2 - _LN2_HIGH
_ROOT_HALF_BITS = 0x3F3504F3
_INFINITY_BITS = 0x7F800000
_SMALLEST_NORMAL_BITS = 0x00800000
_SIGN = 0x80000000

# e^r on [0, ln 2], and 2^r on [0, 1]
_EXP = (1.0, 0.9999998, 0.50000554, 0.16661173, 0.041910835, 0.007797313, 0.0019464567)
_FAST_EXP = (1.0, 1.000006, 0.4998708, 0.16755512, 0.039062127, 0.011669754)
_EXP2 = (1.0, 0.69314706, 0.24022909, 0.055486184, 0.009673775, 0.0012482288, 0.00021565985)
# (log(1 + f) - f) / f² for 1 + f in [√½, √2]
_LOG = (-0.4999999, 0.33333948, -0.25001785, 0.19962157, -0.1657003, 0.14916763, -0.14309868, 0.087405376)
_FAST_LOG = (-0.50000846, 0.33319217, -0.24919139, 0.20449278, -0.18587007, 0.11948106)
# (tanh(x) - x) / x³ in x², up to _TANH_SPLIT
_TANH = (-0.3333328, 0.1333141, -0.05373714, 0.020630825, -0.005695813)
_TANH_SPLIT = 0.625
# erf(x) / x - 1 in x² on [0, 1], and the eighth root of erfc(1 + t) on [0, 3]
_ERF = (0.12837917, -0.37612626, 0.11283579, -0.026853347, 0.005187162, -0.0007997853, 7.806903e-05)
_ERFC_ROOT = (0.7935802, -0.26177913, -0.040449478, 0.018655319, 0.002788643, -0.0015478906, 0.00014471727)


def _power_of_two(whole: Expr) -> Expr:
    """For a whole float from -127, which gives 0, to 128, which gives infinity."""
    return bitcast(whole.type, shift_left(as_unsigned(plus(whole, ROUNDER + 127)), 23))


def _clamp_keeping_nan(x: Expr, low: float, high: float) -> Expr:
    raised = select(lt(x, low), low, x)
    return select(lt(high, raised), high, raised)


def exp(x: Expr, machine: Machine) -> Expr:
    x = _clamp_keeping_nan(x, -88.0, 89.0)
    whole = apply("floor", times(x, LOG2_E))
    rest = multiply_add(whole, -_LN2_LOW, multiply_add(whole, -_LN2_HIGH, x, machine), machine)
    return times(polynomial(rest, _EXP, machine), _power_of_two(whole))


def fast_exp(x: Expr, machine: Machine) -> Expr:
    x = minimum(maximum(x, -88.0), 89.0)
    whole = apply("floor", times(x, LOG2_E))
    return times(polynomial_by_pairs(multiply_add(whole, -LN2, x, machine), _FAST_EXP, machine), _power_of_two(whole))


def exp2(x: Expr, machine: Machine) -> Expr:
    x = _clamp_keeping_nan(x, -127.0, 128.0)
    whole = apply("floor", x)
    return times(polynomial(minus(x, whole), _EXP2, machine), _power_of_two(whole))


def _split_log(x: Expr, coefficients: Sequence[float], machine: Machine) -> tuple[Expr, Expr]:
    """For a positive normal number m 2^e with m near 1: e, and log(m)."""
    shifted = as_unsigned(x) - _ROOT_HALF_BITS
    exponent = cast(x.type, shift_right(as_signed(shifted), 23))
    fraction = minus(bitcast(x.type, (shifted & 0x7FFFFF) + _ROOT_HALF_BITS), 1)
    series = polynomial_by_pairs(fraction, coefficients, machine)
    return exponent, multiply_add(times(fraction, fraction), series, fraction, machine)


def _split_any_log(x: Expr, machine: Machine) -> tuple[Expr, Expr]:
    """The same for every float. For 0, infinity, NaN and negative numbers, the first part is the logarithm."""
    is_tiny = lt(x, 2.0**-126)
    exponent, log_fraction = _split_log(select(is_tiny, times(x, 2.0**24), x), _LOG, machine)
    exponent = minus(exponent, select(is_tiny, const(24, x.type), 0))
    special = select(eq(x, 0), -math.inf, select(lt(x, 0), math.nan, x))
    return select(lt(as_unsigned(x) - 1, _INFINITY_BITS - 1), exponent, special), log_fraction


def _is_special(x: Expr) -> Expr:
    """Whether it is anything but a positive normal number."""
    return le(_INFINITY_BITS - _SMALLEST_NORMAL_BITS, as_unsigned(x) - _SMALLEST_NORMAL_BITS)


def _joined_log(parts: tuple[Expr, Expr], machine: Machine) -> Expr:
    return multiply_add(parts[0], LN2, parts[1], machine)


def log(x: Expr, machine: Machine) -> Expr:
    general, usual = _split_any_log(x, machine), _split_log(x, _LOG, machine)
    return rarely(_is_special(x), _joined_log(general, machine), _joined_log(usual, machine))


def fast_log(x: Expr, machine: Machine) -> Expr:
    return _joined_log(_split_log(x, _FAST_LOG, machine), machine)


def _raised(log_parts: tuple[Expr, Expr], y: Expr, machine: Machine) -> tuple[Expr, Expr]:
    """The binary logarithm of a power, and the power, which is right only within the normal range."""
    exponent, log2_fraction = log_parts[0], times(log_parts[1], LOG2_E)
    total = times(y, plus(exponent, log2_fraction))
    whole = apply("floor", total)
    # The whole part is taken from the large term before the small one is added, which keeps more of its bits.
    rest = minus(-0.0, whole)
    leading = bitcast(y.type, as_unsigned(y) & 0xFFFFF000)  # Its product with the exponent is exact.
    for part in (y,) if machine.fuses else (leading, minus(y, leading)):
        rest = multiply_add(part, exponent, rest, machine)
    rest = multiply_add(y, log2_fraction, rest, machine)
    return total, times(polynomial(rest, _EXP2, machine), _power_of_two(whole))


def _any_power(x: Expr, y: Expr, machine: Machine) -> Expr:
    size = apply("abs", x)
    total, result = _raised(_split_any_log(size, machine), y, machine)
    result = select(lt(total, -126), 0, select(le(128, total), math.inf, result))
    result = select(eq(y, 0) | eq(size, 1), 1, result)
    half = times(y, 0.5)
    is_whole = eq(apply("floor", y), y)
    sign = select(is_whole & ne(apply("floor", half), half), as_unsigned(x) & _SIGN, 0)
    is_complex = lt(x, 0) & lt(-math.inf, x) & ~is_whole
    return select(is_complex, math.nan, bitcast(x.type, xor(as_unsigned(result), sign)))


def power(x: Expr, y: Expr, machine: Machine) -> Expr:
    total, usual = _raised(_split_log(x, _LOG, machine), y, machine)
    return rarely(_is_special(x) | ~lt(apply("abs", total), 126), _any_power(x, y, machine), usual)


def fast_power(x: Expr, y: Expr, _: Machine) -> Expr:
    return select(eq(x, 0), 0, apply("fast_exp", times(y, apply("fast_log", x))))


def tanh(x: Expr, machine: Machine) -> Expr:
    return tanh_from(x, exact(Op.DIV, 2, plus(exp(times(apply("abs", x), 2), machine), 1)), machine)


def tanh_from(x: Expr, gap: Expr, machine: Machine) -> Expr:
    """`gap` is 2 / (exp(2 |x|) + 1), which serves away from 0."""
    size = apply("abs", x)
    return native("copysign", select(lt(size, _TANH_SPLIT), odd_series(size, _TANH, machine), minus(1, gap)), x)


def erf(x: Expr, machine: Machine) -> Expr:
    size = apply("abs", x)
    near = multiply_add(size, polynomial(times(size, size), _ERF, machine), size, machine)
    root = polynomial(minus(minimum(size, 4), 1), _ERFC_ROOT, machine)
    for _ in range(3):
        root = times(root, root)
    return native("copysign", select(le(1, size), minus(1, root), near), x)
