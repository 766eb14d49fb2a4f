"""Symbolic derivatives, forwards and backwards through a graph of expressions.

A seed says how a node moves, and nothing beneath a seeded node is looked at. Inputs without a seed are constant.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from forgeline.arith.slopes import SLOPES
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.visit import postorder
from forgeline.lang.element.values import algebra, maths
from forgeline.lang.element.values.algebra import ONE, REAL, ZERO
from forgeline.lang.element.values.scalars import Real, Scalar, expr_of

Seeds = Mapping[Expr, Sequence[Expr]]  # For each node, its derivative along each direction.

_X, _Y = var("x", REAL), var("y", REAL)
_CHOICES = (Op.SELECT, Op.MIN, Op.MAX)


def _partials(node: Expr) -> tuple[Sequence[Real], Real]:
    """The derivative by each operand, and a factor that is common to them."""
    a, b, y = Scalar(node.args[0]), Scalar(node.args[-1]), Scalar(node)
    match node.op, node.data:
        case Op.ADD, _:
            return (1, 1), 1
        case Op.SUB, _:
            return (1, -1), 1
        case Op.MUL, _:
            return ((2 * a, 0) if a._expr is b._expr else (b, a)), 1
        case Op.DIV, _:
            return (1, -y), 1 / b
        case _, "atan2":
            return (b, -a), 1 / (a * a + b * b)
        case _, "pow":
            return (b * a ** (b - 1), maths.where(a == 0, 0, y * maths.log(a))), 1
        case _, "abs":
            return (1,), maths.sign_no_zero(a)
        case _, "floor" | "ceil" | "trunc" | "round":
            return (1,), 0
    [slope] = algebra.substituted([SLOPES[node.data](_X, _Y)], {_X: a._expr, _Y: node})
    return (1,), Scalar(slope)


def _moving(outputs: Iterable[Expr], seeded: Mapping[Expr, object]) -> list[Expr]:
    """The nodes that depend on a seed, operands first."""
    moving: dict[Expr, None] = {}
    for node in postorder(outputs, lambda e: e.type is REAL and e not in seeded):
        if any(arg in moving or arg in seeded for arg in node.args):
            moving[node] = None
    return list(moving)


def _tangents(nodes: Sequence[Expr], seeds: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
    tangents = dict(seeds)
    for node in nodes:
        given = [tangents.get(arg, ZERO) for arg in node.args]
        if all(tangent is ZERO for tangent in given):
            continue
        if node.op in _CHOICES:
            a, b = node.args[-2:]
            takes_first = algebra.compare(Op.LT, *((a, b) if node.op is Op.MIN else (b, a)))
            tangents[node] = algebra.choose(node.args[0] if node.op is Op.SELECT else takes_first, *given[-2:])
        else:
            partials, common = _partials(node)
            tangents[node] = algebra.mul(algebra.dot(map(expr_of, partials), given), expr_of(common))
    return tangents


def push_forward(outputs: Sequence[Expr], seeds: Mapping[Expr, Expr]) -> list[Expr]:
    """J v: how the outputs move."""
    tangents = _tangents(_moving(outputs, seeds), seeds)
    return [tangents.get(output, ZERO) for output in outputs]


def _columns(outputs: Sequence[Expr], seeds: Seeds, count: int) -> list[list[Expr]]:
    return [push_forward(outputs, {node: slopes[k] for node, slopes in seeds.items()}) for k in range(count)]


def pull_back(outputs: Sequence[Expr], weights: Sequence[Expr], seeds: Seeds, count: int) -> list[Expr]:
    """Jᵀ w, along each of `count` directions.

    Going backwards through a choice would multiply the slope of the side not taken by zero, and that slope may be
    infinite. So each choice is derived forwards, and becomes a seed.
    """
    choices = [node for node in _moving(outputs, seeds) if node.op in _CHOICES]
    seeds = {**seeds, **dict(zip(choices, zip(*_columns(choices, seeds, count), strict=True), strict=True))}
    adjoints: dict[Expr, Expr] = {}

    def give(node: Expr, share: Expr) -> None:
        adjoints[node] = algebra.add(adjoints.get(node, ZERO), share)

    for output, weight in zip(outputs, weights, strict=True):
        give(output, weight)
    for node in reversed(_moving(outputs, seeds)):
        partials, common = _partials(node)
        adjoint = algebra.mul(adjoints.get(node, ZERO), expr_of(common))
        for arg, partial in zip(node.args, partials, strict=True):
            give(arg, algebra.mul(adjoint, expr_of(partial)))
    reached = [node for node in seeds if node in adjoints]
    return [algebra.total(algebra.mul(adjoints[node], seeds[node][k]) for node in reached) for k in range(count)]


def cheapest(*candidates: list[Expr]) -> list[Expr]:
    return min(candidates, key=lambda exprs: sum(bool(e.args) and not algebra.negated(e) for e in postorder(exprs)))


def jacobian_rows(outputs: Sequence[Expr], seeds: Seeds, count: int) -> list[list[Expr]]:
    """By whichever way takes fewer operations."""
    forwards = [entry for row in zip(*_columns(outputs, seeds, count), strict=True) for entry in row]
    backwards = [entry for output in outputs for entry in pull_back([output], [ONE], seeds, count)]
    flat = cheapest(forwards, backwards)
    return [flat[row * count : (row + 1) * count] for row in range(len(outputs))]
