"""Seeded random index arithmetic, over a few variables."""

from forgeline.ir.expr import Op, binary, cast, const, select, var
from forgeline.ir.types import INT8, INT32, INT64, UINT8, UINT16

NAMES = ("a", "b", "c")
_WITH_CONSTANT = (Op.MUL, Op.DIV, Op.DIV, Op.MOD, Op.ADD)
_WITH_ANOTHER = (Op.ADD, Op.ADD, Op.SUB, Op.SUB, Op.MIN, Op.MAX)


def random_index(rng, depth, names=NAMES):
    if depth == 0 or rng.random() < 0.1:
        return var(rng.choice(names)) if rng.random() < 0.8 else const(rng.randint(-9, 9))
    value, kind = random_index(rng, depth - 1, names), rng.random()
    if kind < 0.35:
        return binary(rng.choice(_WITH_CONSTANT), value, rng.choice((-3, -2, -1, 0, 1, 2, 2, 3, 4, 4, 6, 8)))
    if kind < 0.8:
        return binary(rng.choice(_WITH_ANOTHER), value, random_index(rng, depth - 1, names))
    if kind < 0.86:
        return binary(rng.choice((Op.MUL, Op.DIV, Op.MOD)), value, random_index(rng, 1, names))
    if kind < 0.9:
        return binary(rng.choice((Op.SHR, Op.AND, Op.OR)), value, rng.choice((1, 2, 3, 7)))
    if kind < 0.95:
        narrow = cast(rng.choice((UINT8, INT8, UINT16, INT64)), value)
        return cast(INT32, binary(rng.choice((Op.ADD, Op.SUB, Op.DIV, Op.MIN)), narrow, rng.randint(1, 100)))
    return select(random_condition(rng, depth - 1, names), value, random_index(rng, depth - 1, names))


def random_condition(rng, depth, names=NAMES):
    if depth > 1 and rng.random() < 0.3:
        a, b = random_condition(rng, depth - 1, names), random_condition(rng, depth - 1, names)
        return rng.choice((a & b, a | b, ~a))
    sides = random_index(rng, depth, names), random_index(rng, max(depth - 1, 0), names)
    return binary(rng.choice((Op.LT, Op.LT, Op.LE, Op.LE, Op.EQ, Op.NE)), *sides)


def random_point(rng, names=NAMES):
    return {name: rng.randint(-20, 20) for name in names}
