"""The type and the value of every operator and function, against the Halide wheel and NumPy."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import forgeline as fl
from tests.support.oracle import assert_agrees_with_halide, halide

INTEGERS = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
TYPES = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"]
LITERALS = [0, 3, -2, 200, 70000, 2**40, 0.5, True]
SAMPLES = 256


def type_named(hl, name):
    kind = name.rstrip("0123456789")
    makers = {"uint": hl.UInt, "int": hl.Int, "float": hl.Float, "bfloat": hl.BFloat}
    return hl.Bool() if name == "bool" else makers[kind](int(name[len(kind) :]))


def type_or_refusal(hl, function, operands):
    values = [hl.Expr(hl.Param(type_named(hl, each))) if isinstance(each, str) else each for each in operands]
    try:
        return str((function if callable(function) else getattr(hl, function))(*values).type())
    except hl.HalideError:
        return "refused"


def assert_types_agree(function, cases):
    hl = halide()
    ours, theirs = ({case: type_or_refusal(module, function, case) for case in cases} for module in (fl, hl))
    assert ours == theirs


def mixtures(types, literals=()):
    with_literals = list(itertools.product(types, literals))
    return [*itertools.product(types, repeat=2), *with_literals, *(pair[::-1] for pair in with_literals)]


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "mod", "lt", "ge", "eq", "ne"])
def test_arithmetic_promotes_as_in_halide(name):
    cases = [case for case in mixtures(TYPES, LITERALS) if not {"bfloat16", "float16"} & set(case) or 70000 not in case]
    assert_types_agree(getattr(operator, name), cases)


@pytest.mark.parametrize("name", ["and_", "or_", "xor", "lshift", "rshift"])
def test_bit_operations_promote_as_in_halide(name):
    assert_types_agree(getattr(operator, name), mixtures(INTEGERS, [1, 7]))


@pytest.mark.parametrize("name", ["min", "max", "absd", "atan2", "hypot", "pow"])
def test_functions_of_two_numbers_promote_as_in_halide(name):
    assert_types_agree(name, mixtures([*INTEGERS, "float16", "float32", "float64"], [3, 0.5]))


@pytest.mark.parametrize(
    "name",
    [
        "saturating_add",
        "saturating_sub",
        "halving_add",
        "rounding_halving_add",
        "div_round_to_zero",
        "widening_add",
        "widening_sub",
        "widening_mul",
        "widen_right_add",
        "widen_right_mul",
        "widening_shift_left",
        "rounding_shift_right",
    ],
)
def test_fixed_point_functions_promote_as_in_halide(name):
    assert_types_agree(name, mixtures(INTEGERS[:6]))


@pytest.mark.parametrize("name", ["sqrt", "exp", "floor", "round", "tanh", "fract", "is_nan", "u8_sat", "i64", "f32"])
def test_functions_of_one_number_give_halides_type(name):
    assert_types_agree(name, [(type_,) for type_ in TYPES])


def test_select_clamp_and_lerp_accept_what_halide_accepts():
    numbers = ["uint8", "int16", "int32", "float32", "float64"]
    assert_types_agree("select", [("bool", *pair) for pair in mixtures(numbers, [3, 0.5])])
    assert_types_agree("clamp", [(a, b, b) for a, b in itertools.product(numbers, [*numbers, 3, 300, 0.5, 2.0])])
    assert_types_agree("lerp", [(a, b, w) for a, b in mixtures(numbers, [3]) for w in ("uint8", "int8", "float32")])


def random_operands(name, count):
    """Half from the whole range, half small, and every pair of the extremes."""
    rng = np.random.default_rng(len(name) + np.dtype(name).itemsize)
    if name.startswith("float"):
        return rng.uniform(-4, 4, (count, SAMPLES)).astype(name)
    info = np.iinfo(name)
    data = rng.integers(info.min, info.max, (count, SAMPLES), dtype=name, endpoint=True)
    data[:, ::2] = rng.integers(max(info.min, -9), 9, (count, SAMPLES // 2), dtype=name)
    edges = np.array(list(itertools.product([info.min, info.max, 0, 1], repeat=2)), dtype=name).T
    data[:2, : edges.shape[1]] = edges
    return data


def evaluated(hl, data, expressions):
    x, result = hl.Var("x"), hl.Func("result")
    source = hl.Buffer(data.view(np.int64) if data.dtype == np.uint64 else data)  # Halide cannot wrap a uint64 array.
    operands = [hl.cast(type_named(hl, data.dtype.name), source[x, row]) for row in range(len(data))]
    result[x] = tuple(expressions(hl, *operands))
    return result.vectorize(x, 8).realize([SAMPLES])


def integer_expressions(hl, a, b, c):
    type_ = a.type()
    bits = type_.bits()
    unsigned = hl.UInt(bits)
    count = hl.cast(unsigned, c) % bits
    signed_count = hl.cast(hl.Int(bits), count) - bits // 2
    # Halide leaves the overflow of wide signed types undefined.
    p, q = (a >> (bits // 2), b >> (bits // 2)) if type_.is_int() and bits >= 32 else (a, b)
    yield from (p + q, p - q, p * q, -p, p / q, p // q, p % q, p / 7, a % 7, 100 - p, a & b, a | b, a ^ b, ~a)
    yield from (a < b, a >= b, a == b, hl.min(a, b), hl.max(a, b), hl.clamp(a, 2, 100), hl.absd(a, b))
    yield from (a >> count, a >> 3, a << -2, hl.cast(unsigned, a) << count, hl.cast(unsigned, a) >> signed_count)
    yield from (hl.saturating_add(a, b), hl.saturating_sub(a, b), hl.halving_add(a, b), hl.rounding_halving_add(a, b))
    yield from (hl.rounding_shift_right(a, 2), hl.rounding_shift_right(a, count), hl.rounding_shift_left(a, -1))
    yield from (hl.div_round_to_zero(p, q | 1), hl.mod_round_to_zero(p, q | 1), hl.mux(c % 4, [a, b, c]))
    yield from (hl.popcount(a), hl.count_leading_zeros(a), hl.count_trailing_zeros(a), hl.cast(hl.Bool(), a))
    yield from (hl.u8_sat(a), hl.i16_sat(a), hl.u32_sat(a), hl.u8(a), hl.f64(p), hl.extract_bits(hl.UInt(8), a, 3))
    if type_.is_int():
        yield hl.abs(a)
    if bits < 64:
        yield from (hl.widening_add(a, b), hl.widening_sub(a, b), hl.widening_mul(a, b), hl.halving_sub(a, b))
        yield from (hl.widening_shift_left(a, 2), hl.widening_shift_right(a, count), hl.concat_bits([a, b]))
        yield from (hl.mul_shift_right(a, b, bits - 1), hl.rounding_mul_shift_right(a, b, bits - 1))
        yield hl.widen_right_add(hl.widening_add(a, b), c)
    if bits < 32:
        yield from (hl.lerp(a, b, hl.cast(unsigned, c)), hl.lerp(a, b, hl.u8(c)), hl.lerp(a, b, hl.u16(c)))
        yield from (hl.lerp(a, b, hl.f32(hl.u8(c)) / 256), hl.lerp(a, b, c > 3))


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_operations_give_halides_values(name):
    assert_agrees_with_halide(lambda hl: evaluated(hl, random_operands(name, 3), integer_expressions))


def float_expressions(hl, a, b, c):
    unit, positive = hl.fract(hl.abs(c)) * 0.875, hl.abs(a) + 0.125
    yield from (a + b, a - b, a * b, a / b, a // b, a % b, -a, a**3, positive**b, positive**-2, hl.absd(a, b))
    yield from (hl.floor(a), hl.ceil(a), hl.trunc(a), hl.round(a), hl.fract(a), hl.sqrt(positive), hl.hypot(a, b))
    yield from (hl.exp(a), hl.log(positive), hl.sin(a), hl.cos(a), hl.tan(unit), hl.atan2(a, b), hl.atan(a))
    yield from (hl.asin(unit), hl.acos(unit), hl.sinh(a), hl.cosh(a), hl.tanh(a), hl.asinh(a), hl.atanh(unit))
    yield from (hl.acosh(positive + 1), hl.lerp(a, b, unit), hl.lerp(a, b, hl.u8(positive * 50)), hl.clamp(a, -1, 1))
    yield from (hl.i32(a), hl.u8_sat(a * 100), hl.erf(hl.f32(a)), hl.strict_float(a * b + c), hl.select(a < b, a, c))


@pytest.mark.parametrize("name", ["float32", "float64"])
def test_float_operations_give_halides_values(name):
    assert_agrees_with_halide(lambda hl: evaluated(hl, random_operands(name, 3), float_expressions), tolerance=1e-4)


def test_boolean_operations_give_halides_values():
    def expressions(hl, a, b):
        p, q = a > 4, b % 2 == 0
        return p & q, p | q, p ^ q, ~p, hl.logical_not(q), p == q, p * a, hl.f32(p), hl.min(p, q), hl.max(p, q)

    assert_agrees_with_halide(lambda hl: evaluated(hl, random_operands("uint8", 2), expressions))


def test_division_is_euclidean_and_gives_zero_for_a_zero_divisor():
    data = random_operands("int16", 2)
    a, b = data.astype(np.int64)
    remainder = np.where(b == 0, 0, a % np.maximum(abs(b), 1))
    quotient = np.where(b == 0, 0, (a - remainder) // np.where(b == 0, 1, b))
    got = evaluated(fl, data, lambda hl, p, q: (p // q, p % q))
    np.testing.assert_array_equal([np.array(each) for each in got], np.array([quotient, remainder]).astype(np.int16))


def test_strict_float_rounds_after_every_operation():
    data = random_operands("float32", 3)
    got = evaluated(fl, data, lambda hl, a, b, c: [hl.strict_float((a * b + c + 4096) - 4096)])
    np.testing.assert_array_equal(got, (data[0] * data[1] + data[2] + np.float32(4096)) - np.float32(4096))


def test_numpy_scalars_are_literals_on_either_side():
    small = fl.u8(fl.Var("x"))
    results = [small + np.int64(2), np.int64(2) + small, np.float32(2) * small, small & np.bool_(True)]
    assert [str(result.type()) for result in results] == ["uint8", "uint8", "float32", "uint8"]


def test_only_a_literal_that_loses_digits_warns():
    x = fl.Var("x")
    with pytest.warns(RuntimeWarning, match="lose precision") as caught:
        x * 0.123456789012
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert (x * 0.1 + fl.f64(0.123456789012) + fl.f32(1 / 3)).type() == fl.Float(64)


def test_random_numbers_are_uniform_independent_and_the_same_under_any_schedule():
    x, y = fl.vars("x y")
    noise = fl.Func("noise")
    shared = fl.random_float()
    noise[x, y] = shared, fl.random_float(), shared - shared, fl.random_int(x)
    first, second, nothing, bits = (np.array(each) for each in noise.realize([128, 128]))
    assert first.min() >= 0 and first.max() < 1 and not nothing.any()
    assert (
        abs(first.mean() - 1 / 2) < 0.01 and abs(first.var() - 1 / 12) < 0.005 and abs((bits < 0).mean() - 0.5) < 0.02
    )
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]), (first, first.T)):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.04
    noise.vectorize(x, 8).parallel(y)
    np.testing.assert_array_equal(noise.realize([128, 128])[0], first)


def test_types_describe_themselves_as_halides_do():
    def facts(hl):
        types = [type_named(hl, name) for name in TYPES] + [hl.Handle(), hl.Int(32, 8), hl.UInt(7)]
        questions = [
            "bits",
            "bytes",
            "lanes",
            "is_bool",
            "is_float",
            "is_bfloat",
            "is_int",
            "is_uint",
            "is_handle",
            "is_vector",
        ]
        return [
            [
                [str(t), repr(t), str(t.element_of()), *(getattr(t, question)() for question in questions)]
                for t in types
            ],
            [[a.can_represent(b) for b in types[:13]] for a in types[:13]],
            [[t.is_max(127), t.is_min(0), t.is_min(-32768)] for t in types[:9]],
        ]

    assert_agrees_with_halide(facts)


def test_any_sequence_serves_as_a_tuple():
    class Dual:
        def __init__(self, *parts):
            self.parts = parts

        def __len__(self):
            return 2

        def __getitem__(self, index):
            return self.parts[index]

    x, r, cubic = fl.Var("x"), fl.RDom([(0, 3)]), fl.Func()
    cubic[x] = Dual(1, 0)
    value, slope = cubic[x]
    cubic[x] = Dual(value * (x + r), slope * (x + r) + value)
    polynomial = np.polynomial.Polynomial.fromroots([0, -1, -2])
    np.testing.assert_allclose(cubic.realize([5]), [polynomial(np.arange(5)), polynomial.deriv()(np.arange(5))])
