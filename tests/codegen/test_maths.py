"""The accuracy of float32 maths, against NumPy in float64."""

import math

import numpy as np
import pytest

from forgeline.contract.host import host_target
from forgeline.ir import expr as e
from forgeline.ir import stmt as s
from forgeline.ir import types as t
from tests.support.ir_modules import compiled, module_of, result, source

COUNT = 1 << 16
UNFUSED = host_target().with_features("strict_float")


def apply(make, out_type, *arrays, target=None):
    names = "ab"[: len(arrays)]
    types = [t.Type.parse(array.dtype.name) for array in arrays]
    index = e.ramp(e.var("i") * 8, 1, 8)
    value = make(*(e.load(name, type_.with_lanes(8), index) for name, type_ in zip(names, types, strict=True)))
    loop = s.For("i", e.ZERO, e.var("out.extent.0") // 8, (s.Store("out", (index,), value),))
    out = np.zeros(len(arrays[0]), out_type.name)
    compiled(module_of([*map(source, names, types), result("out", out_type)], loop, target=target))(*arrays, out)
    return out


def compute(name, *arrays, target=None):
    return apply(lambda *args: e.intrinsic(name, args[0].type, *args), t.FLOAT32, *arrays, target=target)


def spread(low, high, seed=0):
    """Half evenly between the bounds, and half evenly among the floats between them."""
    rng = np.random.default_rng(seed)
    any_float = rng.integers(0, 2**32, 64 * COUNT, "uint32").view("float32")
    within = any_float[(any_float >= low) & (any_float <= high)][: COUNT // 2]
    return np.concatenate([within, rng.uniform(low, high, COUNT - len(within))]).astype("float32")


def ulps(ours, exact):
    return np.max(np.abs(ours - exact) / np.spacing(np.abs(exact).astype("float32")))


# The reference, the range of each operand, and the most units in the last place by which a result may be off.
FUNCTIONS = {
    "exp": (np.exp, [(-87.3, 88.7)], 2),
    "log": (np.log, [(1e-45, 3e38)], 2),
    "pow": (np.power, [(0.001, 100), (-4, 4)], 4),
    "sin": (np.sin, [(-1e4, 1e4)], 3),
    "cos": (np.cos, [(-1e4, 1e4)], 3),
    "tan": (np.tan, [(-1e4, 1e4)], 4),
    "atan": (np.arctan, [(-50, 50)], 2),
    "atan2": (np.arctan2, [(-50, 50), (-50, 50)], 3),
    "tanh": (np.tanh, [(-12, 12)], 2),
    "erf": (np.vectorize(math.erf), [(-5, 5)], 3),
    "fast_exp": (np.exp, [(-10, 10)], 16),
    "fast_exp2": (np.exp2, [(-126, 127)], 3),
    "fast_log": (np.log, [(1e-30, 1e30)], 32),
}


@pytest.mark.parametrize("target", [None, UNFUSED], ids=["fused", "unfused"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_its_stated_error(name, target):
    reference, ranges, most = FUNCTIONS[name]
    operands = [spread(*bounds, seed) for seed, bounds in enumerate(ranges)]
    assert ulps(compute(name, *operands, target=target), reference(*(each.astype(float) for each in operands))) <= most


@pytest.mark.parametrize(("name", "reference"), [("fast_sin", np.sin), ("fast_cos", np.cos)])
def test_fast_trigonometry_has_a_small_absolute_error(name, reference):
    x = spread(-100, 100)
    assert np.max(np.abs(compute(name, x) - reference(x.astype(float)))) < 3e-7


def test_huge_angles_are_reduced_exactly():
    x = spread(-3e38, 3e38)
    assert ulps(compute("sin", x), np.sin(x.astype(float))) <= 3


def test_powers_of_two_are_exact():
    exponents = np.arange(-64, 64, dtype="float32")
    np.testing.assert_array_equal(compute("pow", np.full(128, 2, "float32"), exponents), 2.0 ** exponents.astype(float))


@pytest.mark.parametrize("name", ["pow", "atan2"])
def test_special_operands_follow_the_c_standard(name):
    special = np.array([0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e30, -1e30, np.inf, -np.inf, np.nan, 2.5], "float32")
    a, b = (each.ravel() for each in np.meshgrid(special, special))
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name][0](a.astype(float), b.astype(float)).astype("float32")
    ours, is_number = compute(name, a, b), ~np.isnan(expected)
    np.testing.assert_allclose(ours, expected, rtol=1e-6)
    np.testing.assert_array_equal(np.signbit(ours[is_number]), np.signbit(expected[is_number]))


def test_float16_conversions_without_instructions_are_exact():
    baseline = host_target().without_features(*host_target().cpu_features)
    halves = np.arange(1 << 16, dtype="uint16").view("float16")
    singles = apply(lambda a: e.cast(t.FLOAT32, a), t.FLOAT32, halves, target=baseline)
    np.testing.assert_array_equal(singles, halves.astype("float32"))
    with np.errstate(all="ignore"):
        ties = (singles.astype(float) + np.roll(singles, 1)) / 2
        for given in (ties.astype("float32"), np.nextafter(ties, np.inf), np.nextafter(ties, 0), spread(-7e4, 7e4)):
            narrowed = apply(lambda a: e.cast(t.FLOAT16, a), t.FLOAT16, given, target=baseline)
            np.testing.assert_array_equal(narrowed, given.astype("float16"))


@pytest.mark.parametrize("type_", [t.INT8, t.INT16, t.INT32], ids=str)
def test_division_by_constants_is_euclidean_for_every_size_of_divisor(type_):
    rng = np.random.default_rng(2)
    a = np.append(rng.integers(type_.minimum, type_.maximum, COUNT - 2), [type_.minimum, type_.maximum])
    divisors = [
        3,
        5,
        7,
        127,
        *(int(rng.integers(2**bits + 1, 2 ** (bits + 1))) for bits in range(3, type_.bits - 1, 4)),
    ]
    for divisor in divisors:
        np.testing.assert_array_equal(apply(lambda a, by=divisor: a // by, type_, a.astype(type_.name)), a // divisor)
