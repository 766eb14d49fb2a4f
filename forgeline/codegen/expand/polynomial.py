"""Float32 arithmetic for approximations, whose steps must keep their order."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from forgeline.codegen.expand.terms import exact, native
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op, Operand, const

# Adding this to a small number rounds it to an integer, which then stands in the sum's lowest bits.
ROUNDER = 1.5 * 2**23
_FEWEST_TO_SPLIT = 7


def times(a: Operand, b: Operand) -> Expr:
    return exact(Op.MUL, a, b)


def plus(a: Operand, b: Operand) -> Expr:
    return exact(Op.ADD, a, b)


def minus(a: Operand, b: Operand) -> Expr:
    return exact(Op.SUB, a, b)


def multiply_add(a: Expr, b: Operand, c: Operand, machine: Machine) -> Expr:
    """Fused where the machine can, unless every machine must give the same bits."""
    if not machine.fuses:
        return plus(times(a, b), c)
    return native("fma", a, *(each if isinstance(each, Expr) else const(each, a.type) for each in (b, c)))


def polynomial(x: Expr, coefficients: Sequence[float], machine: Machine) -> Expr:
    """The constant term comes first. A long one is two chains that run side by side, as latency limits it."""
    if len(coefficients) < _FEWEST_TO_SPLIT or (machine.family == "gpu" and not machine.is_strict):
        return _horner(x, coefficients, machine)
    square = times(x, x)
    odd, even = (_horner(square, coefficients[start::2], machine) for start in (1, 2))
    return multiply_add(multiply_add(even, x, odd, machine), x, coefficients[0], machine)


def polynomial_by_pairs(x: Expr, coefficients: Sequence[float], machine: Machine) -> Expr:
    """Of an even number of terms. It has less latency still, and rounds a little worse."""
    pairs = [_horner(x, coefficients[start : start + 2], machine) for start in range(0, len(coefficients), 2)]
    return functools.reduce(lambda total, pair: multiply_add(total, times(x, x), pair, machine), reversed(pairs))


def _horner(x: Expr, coefficients: Sequence[float], machine: Machine) -> Expr:
    total = const(coefficients[-1], x.type)
    for coefficient in coefficients[-2::-1]:
        total = multiply_add(total, x, coefficient, machine)
    return total


def odd_series(x: Expr, coefficients: Sequence[float], machine: Machine) -> Expr:
    """x + x³ P(x²)"""
    square = times(x, x)
    return multiply_add(times(x, square), polynomial(square, coefficients, machine), x, machine)
