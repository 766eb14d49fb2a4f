"""Small dense blocks, written out. A positive definite block A = L Lᵀ is kept as the inverse of L."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir.expr import Expr, Op
from forgeline.ir.types import Type
from forgeline.lang.element.solving.linearization import Rows, Vector, applied, transposed
from forgeline.lang.element.solving.model import Pool
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.algebra import ONE, ZERO, dot, mul


def least_damping(real: Type) -> Expr:
    """Less than this share of the diagonal is lost in rounding, and leaves a singular block singular."""
    return algebra.number(2.0 ** (-20 if real.bits == 32 else -46))


def lower_triangle(pool: Pool, kept: Sequence[Expr]) -> Rows:
    rows = [[ZERO] * pool.tangent for _ in range(pool.tangent)]
    for (row, col), entry in zip(pool.entries, kept, strict=True):
        rows[row][col] = entry
    return rows


def square(flat: Sequence[Expr], size: int) -> Rows:
    return [list(flat[row * size : (row + 1) * size]) for row in range(size)]


def flattened(rows: Rows) -> Vector:
    return [entry for row in rows for entry in row]


def inverse_factor(pool: Pool, block: Sequence[Expr], diagonal: Vector, is_free: Expr, real: Type) -> Vector:
    """It is zero for a fixed variable, which then takes no step.

    A pivot that rounding has eaten is replaced by the whole diagonal entry. That only damps its direction, where a tiny
    pivot would blow it up.
    """
    given, factor, inverse = lower_triangle(pool, block), *(lower_triangle(pool, [ZERO] * len(block)) for _ in "ab")
    for row, col in pool.entries:
        rest = algebra.sub(given[row][col], dot(factor[row][:col], factor[col][:col]))
        if col < row:
            factor[row][col] = mul(rest, inverse[col][col])
            continue
        is_lost = algebra.compare(Op.LT, rest, mul(diagonal[row], mul(least_damping(real), algebra.number(0.25))))
        root = algebra.function("sqrt", algebra.choose(is_lost, diagonal[row], rest))
        inverse[row][row] = algebra.choose(is_free, algebra.div(ONE, root), ZERO)
    for row, col in pool.entries:
        if col < row:
            inner = dot(factor[row][col:row], (inverse[k][col] for k in range(col, row)))
            inverse[row][col] = algebra.neg(mul(inner, inverse[row][row]))
    return [inverse[row][col] for row, col in pool.entries]


def solved(pool: Pool, factor: Sequence[Expr], vector: Sequence[Expr]) -> Vector:
    rows = lower_triangle(pool, factor)
    return applied(transposed(rows), applied(rows, vector))
