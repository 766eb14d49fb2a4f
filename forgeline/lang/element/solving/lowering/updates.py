"""What happens to each variable by itself, between the sweeps."""

from __future__ import annotations

import itertools

from forgeline.ir.expr import Expr, Op
from forgeline.lang.element.solving.linearization import Vector, added, applied, scaled
from forgeline.lang.element.solving.lowering import blocks, state
from forgeline.lang.element.solving.lowering.code import Variable
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.algebra import ZERO, dot, mul, neg

_LEAST_DIAGONAL = algebra.number(1e-6)  # So that damping also holds a direction that no factor sees.


def _negated(vector: Vector) -> Vector:
    return list(map(neg, vector))


def _damping(own: Variable, *, is_factored: bool) -> Expr:
    damping = own.code.symbol(state.DAMPING)
    return algebra.extreme(Op.MAX, damping, blocks.least_damping(own.code.real)) if is_factored else damping


def set_up(own: Variable) -> Vector:
    """Damp and factor its block. Gives its shares of the model's decrease and of the squared gradient."""
    pool, sizes = own.pool, own.pool.setup_sizes
    flat = iter(own.gathered(sum(sizes.values())))
    sums = {name: list(itertools.islice(flat, size)) for name, size in sizes.items()}
    block, gradient, is_free = dict(zip(pool.entries, sums["block"], strict=True)), sums["gradient"], own.is_free()
    plain = sums.get("diagonal") or [block[k, k] for k in range(pool.tangent)]
    own["diagonal"] = diagonal = [algebra.extreme(Op.MAX, entry, _LEAST_DIAGONAL) for entry in plain]
    for k, extra in enumerate(scaled(diagonal, _damping(own, is_factored=True))):
        block[k, k] = algebra.add(block[k, k], extra)
    factor, decrease = list(block.values()), ZERO
    if pool.is_chained:
        own["right"] = sums["link"]
    else:
        factor = blocks.inverse_factor(pool, factor, diagonal, is_free, own.code.real)
    own["factor"] = factor
    if pool.is_eliminated:
        own["gradient"], own["direction"] = gradient, _negated(blocks.solved(pool, factor, gradient))
        half = applied(blocks.lower_triangle(pool, factor), gradient)
        decrease = dot(half, half)
    else:
        own["remainder"] = _negated(gradient)
        own["step"] = own["direction"] = own["product"] = [ZERO] * pool.tangent
    return [decrease, algebra.choose(is_free, dot(gradient, gradient), ZERO)]


def follow(own: Variable) -> None:
    """The direction that an eliminated variable takes along with the others."""
    own["direction"] = _negated(blocks.solved(own.pool, own["factor"], own.gathered(own.pool.tangent)))


def multiply(own: Variable) -> Vector:
    """Complete the product with the direction, and give the curvature along it."""
    direction, damped = own["direction"], scaled(own["diagonal"], _damping(own, is_factored=False))
    own["product"] = product = added(own.gathered(own.pool.tangent), list(map(mul, damped, direction)))
    return [dot(direction, product)]


def advance(own: Variable) -> Vector | None:
    """Go along the direction. The product then gives its place to the preconditioned remainder."""
    alpha = own.code.symbol(state.ALPHA)
    step, remainder = added(own["step"], own["direction"], alpha), added(own["remainder"], own["product"], neg(alpha))
    preconditioned = remainder if own.pool.is_chained else blocks.solved(own.pool, own["factor"], remainder)
    own["step"], own["remainder"], own["product"] = step, remainder, preconditioned
    return None if own.pool.is_chained else [dot(remainder, preconditioned)]


def measure_remainder(own: Variable) -> Vector:
    return [dot(own["remainder"], own["product"])]


def turn(own: Variable) -> None:
    own["direction"] = added(own["product"], own["direction"], own.code.symbol(state.BETA))


def point_along_step(own: Variable) -> None:
    own["direction"] = own["step"]


def retract(own: Variable) -> Vector:
    """Make its trial value. Gives what damping adds to the model's decrease, and the squares of its step and value."""
    pool, values, is_free = own.pool, own["values"], own.is_free()
    if pool.is_eliminated:
        step = _negated(blocks.solved(pool, own["factor"], added(own["gradient"], own.gathered(pool.tangent))))
    else:
        step = own["step"]
    moved = pool.manifold.retract(values, step)
    own["trial"] = [algebra.choose(is_free, new, old) for new, old in zip(moved, values, strict=True)]
    damped = mul(dot(map(mul, own["diagonal"], step), step), _damping(own, is_factored=pool.is_eliminated))
    return [damped, dot(step, step), algebra.choose(is_free, dot(values, values), ZERO)]
