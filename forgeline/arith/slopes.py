"""The derivatives of the smooth functions of one float."""

from __future__ import annotations

import math
from collections.abc import Callable

from forgeline.ir.expr import Expr, Op, binary, intrinsic


def _of(name: str, x: Expr) -> Expr:
    return intrinsic(name, x.type, x)


def _over(a: float, b: Expr) -> Expr:
    return binary(Op.DIV, a, b)


def _one_minus(value: Expr) -> Expr:
    return binary(Op.SUB, 1, value)


# The slope at `x` of the intrinsic whose value there is `y`.
SLOPES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "sqrt": lambda x, y: _over(0.5, y),
    "exp": lambda x, y: y,
    "log": lambda x, y: _over(1, x),
    "erf": lambda x, y: _of("exp", -(x * x)) * (2 / math.sqrt(math.pi)),
    "sin": lambda x, y: _of("cos", x),
    "cos": lambda x, y: -_of("sin", x),
    "tan": lambda x, y: y * y + 1,
    "asin": lambda x, y: _over(1, _of("sqrt", _one_minus(x * x))),
    "acos": lambda x, y: _over(-1, _of("sqrt", _one_minus(x * x))),
    "atan": lambda x, y: _over(1, x * x + 1),
    "sinh": lambda x, y: _of("cosh", x),
    "cosh": lambda x, y: _of("sinh", x),
    "tanh": lambda x, y: _one_minus(y * y),
    "asinh": lambda x, y: _over(1, _of("sqrt", x * x + 1)),
    "acosh": lambda x, y: _over(1, _of("sqrt", x * x - 1)),
    "atanh": lambda x, y: _over(1, _one_minus(x * x)),
}
