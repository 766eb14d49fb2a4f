"""The functions of scalars. Those of one argument also apply to each entry of a vector or a matrix."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from forgeline.ir.expr import Op
from forgeline.lang.element.values import algebra
from forgeline.lang.element.values.kinds import type_of_value
from forgeline.lang.element.values.matrices import Matrix
from forgeline.lang.element.values.scalars import Real, Scalar, expr_of, is_scalar
from forgeline.lang.element.values.scalars import epsilon as default_epsilon
from forgeline.lang.sites import fail

_M = TypeVar("_M", bound=Matrix)

pi = math.pi


class _EntryWise(Protocol):
    @overload
    def __call__(self, x: Real, /) -> Scalar: ...
    @overload
    def __call__(self, x: _M, /) -> _M: ...


def _entry_wise(of_scalar: Callable[[Scalar], Scalar]) -> _EntryWise:
    @functools.wraps(of_scalar)
    def apply(x: Any, /) -> Any:
        return x.applyfunc(of_scalar) if isinstance(x, Matrix) else of_scalar(Scalar(expr_of(x, "the argument")))

    return apply


def _intrinsic(name: str) -> _EntryWise:
    return _entry_wise(lambda x: Scalar(algebra.function(name, x._expr)))


sqrt, exp, _ln, erf, floor, ceil = map(_intrinsic, ("sqrt", "exp", "log", "erf", "floor", "ceil"))
sin, cos, tan, asin, acos, atan = map(_intrinsic, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_intrinsic, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
absolute, rounded, trunc = map(_intrinsic, ("abs", "round", "trunc"))
log2, log10 = _entry_wise(lambda x: log(x, 2)), _entry_wise(lambda x: log(x, 10))
rsqrt, exp2 = _entry_wise(lambda x: 1 / sqrt(x)), _entry_wise(lambda x: 2**x)


@overload
def log(x: Real, base: Real = math.e, /) -> Scalar: ...
@overload
def log(x: _M, base: Real = math.e, /) -> _M: ...
def log(x: Any, base: Real = math.e, /) -> Any:
    return _ln(x) * (1 / _ln(base))


@_entry_wise
def log1p(x: Scalar) -> Scalar:
    """log(1 + x), accurate near zero."""
    return Scalar(where(abs(x) < 0.5, 2 * atanh(x / (2 + x)), log(1 + x)))


@_entry_wise
def expm1(x: Scalar) -> Scalar:
    """exp(x) - 1, accurate near zero."""
    half = tanh(x / 2)
    return Scalar(where(abs(x) < 0.5, 2 * half / (1 - half), exp(x) - 1))


@_entry_wise
def cbrt(x: Scalar) -> Scalar:
    return sign_no_zero(x) * abs(x) ** (1 / 3)


def where(condition: Real | Matrix, if_true: Any, if_false: Any) -> Any:
    """One of two values of the same type; a number stands for a value filled with it. Both are computed, but a NaN in
    the one that is not chosen reaches neither the result nor its derivatives. A matrix of conditions chooses entry by
    entry."""
    if isinstance(condition, Matrix) and len(condition) > 1:
        shaped = next((side for side in (if_true, if_false) if isinstance(side, Matrix)), condition)
        entries = (shaped._alike(each).to_storage() for each in (condition, if_true, if_false))
        return shaped.from_storage(map(where, *entries))
    chosen = algebra.truth(expr_of(condition, "the condition of where"))
    model = if_false if is_scalar(if_true) else if_true
    kind = type_of_value(model)
    sides = [[Scalar(side)] * kind.size if is_scalar(side) else kind.to_storage(side) for side in (if_true, if_false)]
    return kind.from_storage([Scalar(algebra.choose(chosen, a._expr, b._expr)) for a, b in zip(*sides, strict=True)])


def piecewise(*cases: tuple[Any, Real]) -> Any:
    """The value of the first (value, condition) whose condition holds."""
    if not cases or algebra.constant(expr_of(cases[-1][1], "a condition")) in (None, 0):
        fail("the last condition of Piecewise must be True")
    result = cases[-1][0]
    for value, condition in reversed(cases[:-1]):
        result = where(condition, value, result)
    return result


def _extreme(op: Op, values: tuple[Any, ...]) -> Any:
    if len(values) == 1 and not is_scalar(values[0]):
        values = tuple(values[0])
    if (matrix := next((value for value in values if isinstance(value, Matrix)), None)) is not None:
        columns = zip(*(matrix._alike(value).to_storage() for value in values), strict=True)
        return matrix.from_storage([_extreme(op, column) for column in columns])
    if not values:
        fail(f"{op.name.lower()} needs at least one value")
    return Scalar(functools.reduce(functools.partial(algebra.extreme, op), map(expr_of, values)))


def minimum(*values: Any) -> Any:
    return _extreme(Op.MIN, values)


def maximum(*values: Any) -> Any:
    return _extreme(Op.MAX, values)


def clamp(x: Any, min_value: Any, max_value: Any) -> Any:
    return minimum(maximum(x, min_value), max_value)


def mod(x: Real, y: Real) -> Scalar:
    return Scalar(x) % y


def power(base: Real, exponent: Real) -> Scalar:
    return Scalar(base) ** exponent


@_entry_wise
def sign(x: Scalar) -> Scalar:
    return Scalar(where(x < 0, -1, x > 0))


@_entry_wise
def sign_no_zero(x: Scalar) -> Scalar:
    """-1 below zero, and otherwise 1."""
    return Scalar(where(x < 0, -1, 1))


def copysign_no_zero(x: Real, y: Real) -> Scalar:
    return absolute(x) * sign_no_zero(y)


def atan2(y: Real, x: Real, epsilon: Real = 0) -> Scalar:
    """`epsilon` moves x away from zero, which keeps the derivative at the origin finite."""
    return Scalar(algebra.function("atan2", expr_of(y), (x + copysign_no_zero(epsilon, x))._expr))


def hypot(x: Real, y: Real) -> Scalar:
    return sqrt(x * x + y * y)


def asin_safe(x: Real, epsilon: Real = default_epsilon) -> Scalar:
    return asin(Scalar(clamp(x, epsilon - 1, 1 - epsilon)))


def acos_safe(x: Real, epsilon: Real = default_epsilon) -> Scalar:
    return acos(Scalar(clamp(x, epsilon - 1, 1 - epsilon)))


def wrap_angle(x: Real) -> Scalar:
    """The same angle, from -pi up to pi."""
    return (Scalar(x) + pi) % (2 * pi) - pi


def angle_diff(x: Real, y: Real) -> Scalar:
    return wrap_angle(x - y)
