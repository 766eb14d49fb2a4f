import itertools
import random

import pytest

from forgeline.arith.affine import affine_of
from forgeline.arith.facts import Facts
from forgeline.arith.intervals import Bounds, Interval
from forgeline.arith.monotonic import direction, solve
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import cast, clamp, const, intrinsic, load, minimum, var
from forgeline.ir.interpreter import evaluate
from forgeline.ir.types import FLOAT32, INT32, UINT8
from tests.support.index_expressions import NAMES, random_index, random_point

a, b, c = map(var, NAMES)


@pytest.mark.parametrize("is_smooth", [False, True])
def test_an_interval_holds_every_value_that_the_expression_takes(is_smooth):
    rng, bounded = random.Random(4), 0
    for _ in range(600):
        expr = random_index(rng, 4)
        varying = {"a": Interval(c - 2, c + 3), "b": Interval(const(-1), const(2))}
        low, high = Bounds(varying, Facts(), is_smooth=is_smooth).of(expr)
        bounded += bool(low and high)
        centre = rng.randint(-20, 20)
        points = itertools.product(range(centre - 2, centre + 4), range(-1, 3))
        values = [evaluate(expr, {"a": x, "b": y, "c": centre}) for x, y in points]
        assert low is None or evaluate(low, {"c": centre}) <= min(values), (expr, low, centre)
        assert high is None or evaluate(high, {"c": centre}) >= max(values), (expr, high, centre)
    assert bounded > 550


@pytest.mark.parametrize(
    ("expr", "low", "high"),
    [
        (a * 2 - 1, -1, 199),
        (a - a // 4 * 4, 0, 3),
        (a - a % 8, 0, 96),
        (a + minimum(50, const(120) - a), 50, 120),
        (cast(INT32, load("f", UINT8, a)) // 2, 0, 127),
        (clamp(load("f", INT32, a), -3, 5), -3, 5),
        (cast(INT32, clamp(load("f", FLOAT32, a), 0.0, 1.0) * 8.0 + 0.5), 0, 8),
        (cast(INT32, intrinsic("floor", FLOAT32, cast(FLOAT32, a) * -0.25)), -25, 0),
    ],
)
def test_common_coordinates_get_tight_bounds(expr, low, high):
    found = Bounds({"a": Interval(const(0), const(100))}, Facts()).of(expr).map(Simplifier())
    assert found == (const(low), const(high))


def test_a_loaded_index_is_unbounded():
    assert Bounds({}, Facts()).of(load("f", INT32, a) + 1) == (None, None)


def test_an_index_moves_in_the_direction_that_is_reported():
    rng, moving = random.Random(5), 0
    for _ in range(600):
        expr, point = random_index(rng, 3), random_point(rng)
        if (way := direction(expr, "a", Facts())) is not None:
            moving += way != 0
            values = [evaluate(expr, point | {"a": x}) for x in range(-12, 13)]
            assert values == (sorted(values, reverse=way < 0) if way else values[:1] * len(values)), expr
    assert moving > 100


def test_a_solved_inequality_holds_within_its_limits_and_if_exact_nowhere_else():
    rng, solved = random.Random(6), 0
    for _ in range(900):
        expr, point = Simplifier()(random_index(rng, 3)), random_point(rng)
        if (solution := solve(affine_of(expr), "a")) is None:
            continue
        solved += bool(solution.lows or solution.highs)
        lows, highs = ([evaluate(end, point) for end in ends] for ends in (solution.lows, solution.highs))
        may_hold = all(evaluate(condition, point) for condition in solution.conditions)
        for x in range(-25, 26):
            is_inside = may_hold and max(lows, default=x) <= x <= min(highs, default=x)
            holds = evaluate(expr, point | {"a": x}) <= 0
            assert holds == is_inside if solution.is_exact else holds >= is_inside, (expr, point, x)
    assert solved > 200
