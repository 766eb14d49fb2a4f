"""The functions of `math` that no instruction gives, in the subset itself. They are read like a user's own helpers."""

import math
from collections.abc import Callable
from typing import Any


def expm1(x: Any) -> Any:
    """The quotient makes up for what the exponential rounded away."""
    power = math.exp(x)
    if power == 1:
        return float(x)
    if power - 1 == -1 or math.isinf(power):
        return power - 1
    return (power - 1) * (x / math.log(power))


def erfc(x: Any) -> Any:
    """In the tail, where 1 - erf would cancel, by its continued fraction."""
    if not x > 1:
        return 1 - math.erf(x)
    fraction = float(x)
    for term in range(200, 0, -1):
        fraction = x + term / (2 * fraction)
    return math.exp(-x * x) / (fraction * math.sqrt(math.pi))


def cbrt(x: Any) -> Any:
    root = math.copysign(math.pow(math.fabs(x), 1 / 3), x)
    return root - (root - x / (root * root)) / 3 if root != 0 and math.isfinite(root) else root


def fmod(x: Any, y: Any) -> Any:
    return math.copysign(math.fabs(x) % math.fabs(y), x)


def modf(x: Any) -> Any:
    part = math.fmod(x, 1) if not math.isinf(x) else math.copysign(0, x)
    return part, math.copysign(x - part, x)


def ldexp(x: Any, exponent: Any) -> Any:
    """In two steps, since the power of two alone may be out of range."""
    one = math.copysign(1, math.fabs(x))
    return x * math.pow(2 * one, exponent >> 1) * math.pow(2 * one, exponent - (exponent >> 1))


def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    gap = math.fabs(float(a) - b)
    return a == b or (math.isfinite(gap) and gap <= max(rel_tol * max(math.fabs(a), math.fabs(b)), abs_tol))


def isqrt(n: Any) -> Any:
    assert n >= 0, "isqrt of a negative number"
    root, better = n | 0, (n >> 1) + (n & 1)
    while better < root:
        root, better = better, (better + n // better) >> 1
    return root


def lcm(a: Any, b: Any) -> Any:
    return abs(a // math.gcd(a, b) * b) if a and b else a & b


def factorial(n: Any) -> Any:
    return math.perm(n, n)


def perm(n: Any, k: Any) -> Any:
    assert n >= 0 and k >= 0, "a count of choices cannot be negative"
    ways = (n | k) * 0 + 1
    for taken in range(min(k, n + 1)):
        ways *= n - taken
    return ways


def comb(n: Any, k: Any) -> Any:
    """Common factors go first, so that nothing overflows unless the result does."""
    assert n >= 0 and k >= 0, "a count of choices cannot be negative"
    ways = (n | k) * 0 + (k <= n)
    for taken in range(min(k, n - k)):
        shared = math.gcd(ways, taken + 1)
        ways = ways // shared * ((n - taken) // ((taken + 1) // shared))
    return ways


WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (expm1, erfc, cbrt, fmod, modf, ldexp, isclose, isqrt, lcm, factorial, perm, comb)
}
