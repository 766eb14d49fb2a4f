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


def test_a_window_seen_through_a_pyramid_of_clamps_has_a_small_width_that_holds_everywhere():
    rng = random.Random(5)
    for _ in range(25):
        simplify, size, lets = Simplifier(), var("a"), {}
        simplify.facts.enter_loop("tile", const(0), (size + 63) // 64)
        low, high = var("b") + var("tile") * 64, var("b") + minimum(var("tile") * 64 + 63, size - 1)
        widest = 64
        for level in range(rng.randint(2, 7)):
            divisor, before, after = rng.choice((1, 2, 2, 3)), rng.randint(0, 2), rng.randint(0, 2)
            last = (var("c") + level) // 2**level
            for name, end in (f"low{level}", (low - before) // divisor), (f"high{level}", (high + after) // divisor):
                lets[name] = simplify(clamp(end, const(0), last))
                simplify.facts.define(var(name), lets[name])
            low, high = var(f"low{level}"), var(f"high{level}")
            widest = -(-(widest - 1 + before + after) // divisor) + 1
        bound = simplify.upper_bound(high - low + 1)
        assert bound is not None and bound <= widest
        for _ in range(12):
            point = {"a": rng.randint(1, 900), "b": rng.randint(-99, 99), "c": rng.randint(0, 3000)}
            point["tile"] = rng.randrange((point["a"] + 63) // 64)
            for name, value in lets.items():
                point[name] = evaluate(value, point)
            assert evaluate(high - low + 1, point) <= bound


def test_the_bound_on_a_difference_of_two_random_indices_holds():
    rng, bounded = random.Random(6), 0
    for seed in range(400):
        simplify, shift = Simplifier(), rng.randint(17, 60)
        simplify.facts.enter_loop("i", const(0), var("a") + 40)
        for name, offset in ("low", 0), ("high", shift):
            simplify.facts.define(var(name), var("i") + offset)
        high, low = (random_index(random.Random(seed), 4, ("b", name, name)) for name in ("high", "low"))
        if (bound := simplify.upper_bound(high - low)) is not None:
            bounded += 1
            for point in (random_point(rng) for _ in range(6)):
                turn = rng.randrange(point["a"] + 40)
                assert evaluate(high - low, point | {"low": turn, "high": turn + shift}) <= bound, (high, low)
    assert bounded > 250
