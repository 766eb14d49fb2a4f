"""A preconditioner that is exact for a chain: the block tridiagonal part of the matrix, solved by cyclic reduction.

With diagonal blocks alone, news travels one variable an iteration. Here each level removes every second variable that
is left, all at once, and joins its two neighbours:

    0 - 1 - 2 - 3 - 4 - 5       0 --- 2 --- 4       0 ------- 4       0

It is a Cholesky factorisation in that order. A removed variable keeps L⁻¹ in `factor`, and L⁻¹ times its blocks with
the two neighbours in `left` and `right`. Until then, those hold its diagonal block and its block with the next.
"""

from __future__ import annotations

from collections.abc import Callable

from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr
from forgeline.ir.types import INT32
from forgeline.lang.element.solving.linearization import Rows, Vector, applied, transposed
from forgeline.lang.element.solving.lowering import blocks
from forgeline.lang.element.solving.lowering.code import Code, Variable, count_of
from forgeline.lang.element.solving.lowering.schedule import Schedule
from forgeline.lang.element.solving.model import Pool
from forgeline.lang.element.values.algebra import dot, neg, sub

_Work = Callable[[Variable, Expr], None]


def _beside(own: Variable, distance: Expr) -> Variable:
    return Variable(own.code, own.pool, own.index + distance)


def _block(own: Variable, name: str) -> Rows:
    return blocks.square(own[name], own.pool.tangent)


def _less(a: Vector, b: Vector) -> Vector:
    return list(map(sub, a, b))


def _sides(own: Variable, stride: Expr) -> list[tuple[Expr, Variable, str, str]]:
    """For each neighbour: whether it exists, itself, our block with it, and its block with us."""
    return [
        (ir.lt(0, own.index), _beside(own, -stride), "left", "right"),
        (ir.lt(own.index + stride, count_of(own.pool)), _beside(own, stride), "right", "left"),
    ]


def _remove(own: Variable, stride: Expr) -> None:
    pool, code = own.pool, own.code
    own["factor"] = blocks.inverse_factor(pool, own["factor"], own["diagonal"], own.is_free(), code.real)
    with code.when(ir.lt(0, own.index)):
        factor, before = blocks.lower_triangle(pool, own["factor"]), _beside(own, -stride)
        left = [applied(factor, row) for row in _block(before, "right")]  # These two are lists of columns.
        right = [applied(factor, column) for column in transposed(_block(own, "right"))]
        own["left"], own["right"] = blocks.flattened(left), blocks.flattened(right)
        before["right"] = [neg(dot(a, b)) for a in left for b in right]


def _absorb(own: Variable, stride: Expr) -> None:
    for exists, other, _, towards_us in _sides(own, stride):
        with own.code.when(exists):
            columns = _block(other, towards_us)
            own["factor"] = _less(own["factor"], [dot(columns[row], columns[col]) for row, col in own.pool.entries])


def _half_solved(own: Variable) -> Vector:
    return applied(blocks.lower_triangle(own.pool, own["factor"]), own["product"])


def _pass_down(own: Variable, stride: Expr) -> None:
    for exists, other, _, towards_us in _sides(own, stride):
        with own.code.when(exists):
            own["product"] = _less(own["product"], applied(_block(other, towards_us), _half_solved(other)))


def _pass_up(own: Variable, stride: Expr) -> None:
    own["product"] = _half_solved(own)
    for exists, other, towards_it, _ in _sides(own, stride):
        with own.code.when(exists):
            own["product"] = _less(own["product"], applied(transposed(_block(own, towards_it)), other["product"]))
    own["product"] = applied(transposed(blocks.lower_triangle(own.pool, own["factor"])), own["product"])


class Chain:
    def __init__(self, schedule: Schedule, pool: Pool) -> None:
        self._schedule, self._pool, self._count = schedule, pool, count_of(pool)
        self._top = ir.const(32) - ir.intrinsic("count_leading_zeros", INT32, ir.maximum(self._count - 1, 0))

    def _over(self, level: Expr, work: _Work, *, removed: bool) -> None:
        """Over the variables that a level removes, or those that it keeps. The top level removes the last."""
        host, count, is_top = self._schedule.host, self._count, ir.eq(level, self._top)
        stride = host.let(ir.binary(ir.Op.SHL, 1, level), "stride")
        first = host.let(ir.select(is_top, 0, stride) if removed else ir.select(is_top, count, 0), "first")
        chosen = host.let((count - first + stride * 2 - 1) // (stride * 2), "chosen")

        def one(code: Code, k: Expr) -> None:
            work(Variable(code, self._pool, code.let(first + k * 2 * stride, "index")), stride)

        self._schedule.each(f"chain{work.__name__}_{self._pool.name}", chosen, one)

    def factor(self) -> None:
        with self._schedule.host.loop("level", ir.ZERO, self._top + 1) as level:
            self._over(level, _remove, removed=True)
            self._over(level, _absorb, removed=False)

    def solve(self) -> None:
        """In place, in `product`."""
        with self._schedule.host.loop("level", ir.ZERO, self._top) as level:
            self._over(level, _pass_down, removed=False)
        with self._schedule.host.loop("level", ir.ZERO, self._top + 1) as level:
            self._over(self._top - level, _pass_up, removed=True)
