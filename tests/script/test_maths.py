"""The functions of `math` that are written in the subset, and calls of a function as it is."""

import math

import numpy as np
import pytest

import forgeline as fl
from tests.support.scripts import load

REALS = [0.0, -0.0, 1e-20, -3e-9, 0.3, 1.0, 1.01, -1.5, 2.75, 5.0, -8.0, 9.25, -40.0, 80.0]


@pytest.mark.parametrize(("type_", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_functions_of_reals_give_what_math_gives(type_, tolerance):
    every = load(f"""
        @fl.function
        def every(x: Annotated[float, np.{type_.__name__}], k: int):
            part, whole = math.modf(x)
            close = math.isclose(x, 1.0, rel_tol=0.1)
            return math.expm1(x), math.erfc(x), math.cbrt(x), math.fmod(x, -1.25), part, whole, math.ldexp(x, k), close
    """).every
    for position, x in enumerate(map(type_, REALS)):
        found, wanted = (np.array(f(float(x), 7 - position), type_) for f in (every, every.py_func))
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=np.finfo(type_).tiny, err_msg=str(x))
        assert np.array_equal(np.signbit(found), np.signbit(wanted)), x


def test_functions_of_integers_give_what_math_gives():
    script = load("""
        @fl.function
        def counts(n: Long, k: int):
            return math.lcm(n - 5, k), math.comb(n * 3, k), math.perm(n, k), math.factorial(n)

        @fl.function
        def root(n: Long) -> Long:
            return math.isqrt(n)
    """)
    for n in range(21):
        for k in range(33):
            assert script.counts(n, k) == script.counts.py_func(n, k)
    for n in [*range(70), 2**63 - 1, 3037000499**2 - 1, 3037000499**2]:
        assert script.root(n) == math.isqrt(n)
    with pytest.raises(fl.ForgelineError, match="isqrt of a negative number"):
        script.root(-1)


def test_direct_calls_of_different_kinds_each_get_their_own_code():
    scaled = load("""
        @fl.function
        def scaled(data: Annotated[Tensor, In(None, "n")], shift: int = 1, *, gain: int = 2) -> float:
            return data[0] * gain + shift
    """).scaled
    for _ in range(2):
        for data in (np.array([3], np.uint8), np.array([-1.5], np.float32)):
            for given in ({}, {"gain": 5}, {"shift": 4}, {"shift": 7, "gain": 2}):
                assert scaled(data, **given) == scaled(data=data, **given) == scaled.py_func(data, **given)
