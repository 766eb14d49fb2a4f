import random

import pytest

from forgeline.arith.fold import fold
from forgeline.arith.rules import RULES, apply_rules, instantiate
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import TRUE, Op, binary, cast, const, le, load, lt, maximum, minimum, var
from forgeline.ir.interpreter import evaluate
from forgeline.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INTEGER_TYPES
from tests.support.index_expressions import NAMES, random_condition, random_index, random_point

a, b, c = map(var, NAMES)
TYPES = (BOOL, *INTEGER_TYPES, FLOAT32, FLOAT64)


def sample(rng, type_):
    if type_.is_float:
        return type_.wrap(rng.choice((0.0, 1.0, -2.5, rng.uniform(-1e3, 1e3))))
    extremes = () if type_.is_index else (type_.minimum, type_.maximum)
    return type_.wrap(rng.choice((0, 1, 2, rng.randint(-99, 99), *extremes)))


@pytest.mark.parametrize("rule", RULES, ids=range(len(RULES)))
def test_both_sides_of_a_rule_agree_for_every_type_that_it_applies_to(rule):
    rng = random.Random(0)
    for type_ in filter(rule.applies, TYPES):
        names = {"x": var("x", type_), "y": var("y", type_), "z": var("z", type_), "c": var("c", BOOL)}
        before = instantiate(rule.before, names, type_)
        after = apply_rules(before)
        assert after is not None
        for _ in range(12):
            point = {name: sample(rng, variable.type) for name, variable in names.items()}
            assert evaluate(before, point) == evaluate(after, point)
            assert evaluate(before, point) == evaluate(instantiate(rule.after, names, before.type), point)


def test_folded_constants_are_what_the_interpreter_computes():
    rng, folded = random.Random(1), 0
    for _ in range(3000):
        type_ = rng.choice(TYPES[1:])
        x, y = const(sample(rng, type_), type_), const(sample(rng, type_), type_)
        op = Op(rng.randint(Op.ADD, Op.LE if type_.is_float else Op.SHR))
        expr = ~x if op is Op.NOT else rng.choice((binary(op, x, y), binary(op, x, y), cast(rng.choice(TYPES), x)))
        if (result := fold(expr)) is not None:
            folded += 1
            assert result.data == evaluate(expr), expr
    assert folded > 2000


def test_simplifying_never_changes_a_value():
    rng = random.Random(2)
    for _ in range(1500):
        expr = rng.choice((random_index, random_condition))(rng, 4)
        simple = Simplifier()(expr)
        for point in (random_point(rng) for _ in range(6)):
            assert evaluate(simple, point) == evaluate(expr, point), (expr, simple, point)


def test_simplifying_under_loops_lets_and_conditions_never_changes_a_value_where_they_hold():
    rng, checked = random.Random(3), 0
    for _ in range(700):
        simplify = Simplifier()
        begin = simplify(random_index(rng, 2))
        end = simplify(begin + rng.randint(1, 9)) if rng.random() < 0.6 else simplify(random_index(rng, 2))
        simplify.facts.enter_loop("i", begin, end)
        value = simplify(random_index(rng, 2, (*NAMES, "i")))
        simplify.facts.define(var("t"), value)
        names = ("a", "i", "i", "t")
        condition, holds = simplify(random_condition(rng, 1, names)), rng.random() < 0.7
        simplify.assume(condition, holds)
        expr = rng.choice((random_index, random_condition))(rng, 3, names)
        simple = simplify(expr)
        largest = simplify.upper_bound(expr) if expr.type is INT32 else None
        for point in (random_point(rng) for _ in range(8)):
            if turns := range(evaluate(begin, point), evaluate(end, point)):
                point["i"] = rng.choice((turns[0], turns[-1], rng.choice(turns)))
                point["t"] = evaluate(value, point)
                if evaluate(condition, point) == holds:
                    checked += 1
                    assert evaluate(simple, point) == evaluate(expr, point), (expr, simple, point)
                    assert largest is None or evaluate(expr, point) <= largest, (expr, largest, point)
    assert checked > 1500


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        ((a + 3) * 4 - a * 4, const(12)),
        ((a * 8 + 5) // 4, a * 2 + 1),
        ((a * 8 + 5) % 4, const(1)),
        (a // 2 // 4, a // 8),
        (minimum(a + 1, minimum(b, a + 3)), minimum(a + 1, b)),
        (le(maximum(minimum(a - 1, b), 0), maximum(minimum(a + 1, b), 0)), TRUE),
        (lt((a + 7) // 8 * 8, a + 8), TRUE),
    ],
)
def test_equal_indices_get_one_normal_form(expr, expected):
    assert Simplifier()(expr) is Simplifier()(expected)


def test_the_width_of_a_clamped_window_is_found_through_named_bounds():
    simplify = Simplifier()
    simplify.facts.define(var("low"), simplify(maximum(minimum(a - 2, b), c)))
    simplify.facts.define(var("high"), simplify(maximum(minimum(a + 2, b), c)))
    assert simplify.upper_bound(var("high") - var("low") + 1) == 5


def test_arithmetic_on_loaded_data_keeps_its_shared_parts():
    pair = load("f", INT32, a) + load("f", INT32, b)
    assert Simplifier()(pair * 3 + minimum(pair, c)) is pair * 3 + minimum(pair, c)


def test_a_comparison_with_the_ends_of_the_type_does_not_overflow():
    for limit in (INT32.minimum, INT32.maximum):
        for expr in (lt(a, limit), le(a, limit), lt(limit, a), le(limit, a)):
            for value in (INT32.minimum, 0, INT32.maximum):
                assert evaluate(Simplifier()(expr), {"a": value}) == evaluate(expr, {"a": value}), (expr, value)
