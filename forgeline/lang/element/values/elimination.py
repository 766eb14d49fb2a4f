"""Determinants and linear systems, written out as straight-line code. A matrix here is a list of rows."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.scalars import Scalar

Rows = list[list[Scalar]]
_BY_COFACTORS = 4  # Up to this size, cofactors take fewer operations than the choices that pivoting needs.


def _minor(rows: Rows, row: int, col: int) -> Rows:
    return [entries[:col] + entries[col + 1 :] for k, entries in enumerate(rows) if k != row]


def _cofactor(rows: Rows, row: int, col: int) -> Scalar:
    return determinant(_minor(rows, row, col)) * (-1 if (row + col) % 2 else 1)


def _either(condition: Scalar, a: Sequence[Scalar], b: Sequence[Scalar]) -> list[Scalar]:
    chosen = algebra.truth(condition._expr)
    return [Scalar(algebra.choose(chosen, x._expr, y._expr)) for x, y in zip(a, b, strict=True)]


def _triangular(rows: Rows) -> tuple[Rows, Scalar]:
    """Gaussian elimination with partial pivoting, and the sign that its swaps give the determinant."""
    rows, sign = list(rows), Scalar(1)
    for k in range(len(rows)):
        below = [row for row in range(k + 1, len(rows)) if not rows[row][k].is_zero]
        for row in below:
            swap = abs(rows[k][k]) < abs(rows[row][k])
            rows[k], rows[row] = _either(swap, rows[row], rows[k]), _either(swap, rows[k], rows[row])
            (sign,) = _either(swap, [-sign], [sign])
        (pivot,) = _either(rows[k][k] == 0, [Scalar(1)], [rows[k][k]])  # The whole column is then zero.
        for row in below:
            ratio = rows[row][k] / pivot
            rest = [a - ratio * b for a, b in zip(rows[row][k + 1 :], rows[k][k + 1 :], strict=True)]
            rows[row] = [Scalar()] * (k + 1) + rest
    return rows, sign


def determinant(rows: Rows) -> Scalar:
    if not rows:
        return Scalar(1)
    if len(rows) <= _BY_COFACTORS:
        return sum((entry * _cofactor(rows, 0, col) for col, entry in enumerate(rows[0])), Scalar())
    rows, result = _triangular(rows)
    for k, row in enumerate(rows):
        result *= row[k]
    return result


def ldl(rows: Rows) -> tuple[Rows, list[Scalar]]:
    """Without pivoting, from the lower triangle."""
    lower: Rows = []
    diagonal: list[Scalar] = []
    for k, row in enumerate(rows):
        scaled: list[Scalar] = []  # This row of L D.
        for j in range(k):
            scaled.append(row[j] - sum((a * b for a, b in zip(scaled, lower[j], strict=False)), Scalar()))
        own = [entry / pivot for entry, pivot in zip(scaled, diagonal, strict=True)]
        diagonal.append(row[k] - sum((a * b for a, b in zip(scaled, own, strict=True)), Scalar()))
        lower.append([*own, Scalar(1), *[Scalar()] * (len(rows) - k - 1)])
    return lower, diagonal


def solve(rows: Rows, right: Rows) -> Rows:
    size, columns = len(rows), range(len(right[0]))
    if size <= _BY_COFACTORS:
        whole = determinant(rows)
        return [
            [sum((_cofactor(rows, k, row) * right[k][col] for k in range(size)), Scalar()) / whole for col in columns]
            for row in range(size)
        ]
    rows, _ = _triangular([a + b for a, b in zip(rows, right, strict=True)])
    result: Rows = [[] for _ in rows]
    for k in reversed(range(size)):
        known = [sum((rows[k][j] * result[j][col] for j in range(k + 1, size)), Scalar()) for col in columns]
        result[k] = [(rows[k][size + col] - known[col]) / rows[k][k] for col in columns]
    return result
