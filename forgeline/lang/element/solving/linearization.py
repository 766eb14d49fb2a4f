"""One factor's share of the cost, the gradient and JᵀJ, as expressions. A matrix here is a list of rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from forgeline.ir.expr import Expr
from forgeline.lang.element.solving.model import Term
from forgeline.lang.element.values import algebra, derivatives
from forgeline.lang.element.values.algebra import ONE, dot, mul
from forgeline.lang.element.values.manifolds import Manifold

Vector = list[Expr]
Rows = list[Vector]


def transposed(rows: Sequence[Sequence[Expr]]) -> Rows:
    return [list(column) for column in zip(*rows, strict=True)]


def scaled(vector: Sequence[Expr], by: Expr) -> Vector:
    return [mul(entry, by) for entry in vector]


def applied(rows: Sequence[Sequence[Expr]], vector: Sequence[Expr]) -> Vector:
    return [dot(row, vector) for row in rows]


def added(a: Sequence[Expr], b: Sequence[Expr], times: Expr = ONE) -> Vector:
    return [algebra.add(x, mul(y, times)) for x, y in zip(a, b, strict=True)]


class Linearization:
    """`manifolds` has one for each operand that is a variable, by its place."""

    def __init__(self, term: Term, manifolds: Mapping[int, Manifold]) -> None:
        self.term, self.residual, self._manifolds = term, list(term.residual), manifolds
        loss, self.weight = term.loss_and_weight
        self.cost = mul(loss, algebra.number(0.5))

    @cached_property
    def _seeds(self) -> dict[int, dict[Expr, Vector]]:
        return {place: manifold.seeds(self.term.storage(place)) for place, manifold in self._manifolds.items()}

    @cached_property
    def columns(self) -> dict[int, Rows]:
        """Jᵀ, for each variable. They are derived together, so that they share their operations."""
        sizes = {place: manifold.tangent_size for place, manifold in self._manifolds.items()}
        seeds = {
            node: [
                slope for other, size in sizes.items() for slope in (own if other == place else [algebra.ZERO] * size)
            ]
            for place in sizes
            for node, own in self._seeds[place].items()
        }
        columns = iter(transposed(derivatives.jacobian_rows(self.residual, seeds, sum(sizes.values()))))
        return {place: [next(columns) for _ in range(size)] for place, size in sizes.items()}

    def change(self, directions: Mapping[int, Vector]) -> Vector:
        """J v, by way of J."""
        columns = [column for place in directions for column in self.columns[place]]
        direction = [entry for own in directions.values() for entry in own]
        return applied(transposed(columns), direction) if columns else [algebra.ZERO] * len(self.residual)

    def product(self, place: int, directions: Mapping[int, Vector], weight: Expr) -> Vector:
        """One variable's rows of `weight` JᵀJ v. It is often cheaper never to form J."""
        velocities: dict[Expr, Expr] = {}
        for other, direction in directions.items():
            velocities |= self._manifolds[other].velocities(self.term.storage(other), direction)
        change = scaled(derivatives.push_forward(self.residual, velocities), weight)
        return derivatives.cheapest(
            derivatives.pull_back(self.residual, change, self._seeds[place], self._manifolds[place].tangent_size),
            applied(self.columns[place], scaled(self.change(directions), weight)),
        )
