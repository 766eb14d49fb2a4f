"""What each factor adds to the sums of one of its variables.

With the eliminated variables e and the others c, the damped normal equations and their Schur complement are

    | B  E | |c|     |g|
    | Eᵀ C | |e| = - |h|        (B - E C⁻¹ Eᵀ) c = -(g - E C⁻¹ h)

C is block diagonal, and the complement is never formed. To multiply it by p, one sweep makes the direction of each e
-C⁻¹ Eᵀ p, and a second multiplies the rows of c by the two directions together.
"""

from __future__ import annotations

from forgeline.contract.solver_shape import Kind
from forgeline.ir.expr import Expr
from forgeline.lang.element.solving.linearization import Linearization, Rows, Vector, added, applied, scaled, transposed
from forgeline.lang.element.solving.lowering.blocks import lower_triangle
from forgeline.lang.element.solving.lowering.sweeps import ACTIVE, follows, is_counted, kept_symbols
from forgeline.lang.element.solving.model import Problem, Term, symbols
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.algebra import ZERO, dot, mul


class Shares:
    def __init__(self, problem: Problem, term: Term) -> None:
        self._term = term
        self._pools = {place: problem.pools[term.operands[place].pool] for place in term.variables}
        self._linear = Linearization(term, {place: pool.manifold for place, pool in self._pools.items()})
        self._weight = mul(self._linear.weight, ACTIVE)
        self.eliminated = next((place for place, pool in self._pools.items() if pool.is_eliminated), None)

    @property
    def cost(self) -> Expr:
        return algebra.choose(algebra.truth(ACTIVE), self._linear.cost, ZERO)

    def _direction(self, place: int) -> Vector:
        return symbols(f"direction{place}", self._pools[place].tangent)

    def product(self, place: int) -> Vector:
        moving = [other for other in self._pools if other != place or place != self.eliminated]
        sums = self._linear.product(place, {other: self._direction(other) for other in moving}, self._weight)
        kept = zip(self._term.costly(place), kept_symbols(self._term, place), strict=True)
        return algebra.substituted(sums, dict(kept))

    def _left_after_elimination(self, columns: Rows) -> Rows:
        """Each column times W - W J C⁻¹ Jᵀ W, where J is the eliminated variable's: the part that it cannot absorb."""
        if (place := self.eliminated) is None:
            return [scaled(column, self._weight) for column in columns]
        pool, size = self._pools[place], len(self._linear.residual)
        factor = lower_triangle(pool, symbols(f"factor{place}", len(pool.entries)))
        spread = [applied(factor, scaled(row, self._weight)) for row in transposed(self._linear.columns[place])]
        if size > 2 * pool.tangent:
            absorbed = [applied(spread, applied(transposed(spread), column)) for column in columns]
            return [list(map(algebra.sub, scaled(a, self._weight), b)) for a, b in zip(columns, absorbed, strict=True)]
        rest = [
            [algebra.sub(self._weight if a == b else ZERO, dot(spread[a], spread[b])) for a in range(size)]
            for b in range(size)
        ]
        return [applied(rest, column) for column in columns]

    def setup(self, place: int) -> Vector:
        """In the order of `Pool.setup_sizes`."""
        pool, linear, columns = self._pools[place], self._linear, self._linear.columns[place]
        weighted, residual = [scaled(column, self._weight) for column in columns], linear.residual
        if pool.is_eliminated:
            return [dot(weighted[row], columns[col]) for row, col in pool.entries] + applied(weighted, residual)
        if self.eliminated is not None:
            residual = added(residual, linear.change({self.eliminated: self._direction(self.eliminated)}))
        left, link = self._left_after_elimination(columns), [ZERO] * pool.tangent**2 * pool.is_chained
        if pool.is_chained and (other := self._partner(place)) is not None:
            kind = self._term.operands[place].kind
            if kind is not Kind.SECOND:
                rows = left if kind is Kind.FIRST else [scaled(row, follows(other)) for row in left]
                link = [dot(row, column) for row in rows for column in linear.columns[other]]
            if kind is Kind.SHARED:
                left = [scaled(row, is_counted(other)) for row in left]
        block = [dot(left[row], columns[col]) for row, col in pool.entries]
        return block + applied(columns, scaled(residual, self._weight)) + list(map(dot, weighted, columns)) + link

    def _partner(self, place: int) -> int | None:
        """The operand that may be this one's neighbour in a chain. Only one pair counts: with more, the blocks that are
        kept need not make a positive definite matrix."""
        operands, pool = self._term.operands, self._pools[place]
        alike = [at for at, other in self._pools.items() if other is pool and operands[at].kind is not Kind.UNIQUE]
        pair = sorted(alike, key=lambda at: operands[at].kind is Kind.SHARED)[:2]
        return sum(pair) - place if len(pair) == 2 and place in pair else None
