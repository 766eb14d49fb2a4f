"""One symbolic number."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from typing import Any, Self

from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op
from forgeline.lang.element.values import algebra
from forgeline.lang.sites import fail, wrong_type

_Operator = Callable[["Scalar", Any], "Scalar"]


def is_scalar(value: object) -> bool:
    return isinstance(value, Scalar | numbers.Real)


def is_array(value: object) -> bool:
    """Whether it is a vector or a matrix of NumPy's, which stands for one of ours."""
    return hasattr(value, "__array_interface__") and getattr(value, "ndim", 0) in (1, 2)


def expr_of(value: object, what: str = "a value") -> Expr:
    if isinstance(value, Scalar):
        return value._expr
    if isinstance(value, numbers.Real):
        return algebra.number(float(value))
    if getattr(value, "shape", None) == (1, 1):
        return expr_of(value[0, 0], what)  # type: ignore[index]
    wrong_type(what, "a Scalar or a number", value)


def _operator(build: Callable[[Expr, Expr], Expr], *, swapped: bool = False) -> _Operator:
    def method(self: Scalar, other: Any) -> Scalar:
        if is_array(other):
            from forgeline.lang.element.values.matrices import Matrix

            return Matrix(other).applyfunc(lambda entry: method(self, entry))  # type: ignore[return-value]
        if not is_scalar(other):
            return NotImplemented  # type: ignore[no-any-return]
        return Scalar(build(expr_of(other), self._expr) if swapped else build(self._expr, expr_of(other)))

    return method


def _comparison(op: Op, *, swapped: bool = False) -> _Operator:
    return _operator(lambda a, b: algebra.flag(algebra.compare(op, a, b)), swapped=swapped)


def _connective(op: Op) -> _Operator:
    return _operator(lambda a, b: algebra.flag(algebra.logical(op, algebra.truth(a), algebra.truth(b))))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return algebra.function("floor", algebra.div(a, b))


def _remainder(a: Expr, b: Expr) -> Expr:
    return algebra.sub(a, algebra.mul(b, _floor_divide(a, b)))


class Scalar:
    """A real number in a kernel. A comparison gives a Scalar that is 1 or 0, for `where`, `&`, `|` and `~`."""

    __slots__ = ("_expr",)
    __array_ufunc__ = None  # So that a NumPy number on the left leaves the operation to this class.

    def __init__(self, value: Expr | Scalar | float = 0.0) -> None:
        self._expr: Expr = value if isinstance(value, Expr) else expr_of(value)

    @classmethod
    def _symbol(cls, name: str) -> Self:
        return cls(ir.var(name, algebra.REAL))

    @property
    def is_zero(self) -> bool:
        """Whether it is zero by construction."""
        return self._expr is algebra.ZERO

    @classmethod
    def storage_dim(cls) -> int:
        return 1

    tangent_dim = storage_dim

    @classmethod
    def from_storage(cls, vec: Sequence[Scalar | float]) -> Self:
        if len(vec) != 1:
            fail(f"{cls.__name__} is stored as 1 scalar, not {len(vec)}")
        return cls(vec[0])

    def to_storage(self) -> list[Scalar]:
        return [Scalar(self._expr)]

    def diff(self, x: Scalar) -> Scalar:
        from forgeline.lang.element.values.manifolds import jacobian

        return Scalar(expr_of(jacobian(self, x), "the derivative by one scalar"))

    def _fl_call(self, called: Any, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """A compiled or outside function that is called on a Scalar comes here."""
        from forgeline.lang.element.values.calls import call

        return call(called, args, keywords)

    __add__ = __radd__ = _operator(algebra.add)
    __mul__ = __rmul__ = _operator(algebra.mul)
    __sub__, __rsub__ = _operator(algebra.sub), _operator(algebra.sub, swapped=True)
    __truediv__, __rtruediv__ = _operator(algebra.div), _operator(algebra.div, swapped=True)
    __floordiv__, __rfloordiv__ = _operator(_floor_divide), _operator(_floor_divide, swapped=True)
    __mod__, __rmod__ = _operator(_remainder), _operator(_remainder, swapped=True)
    __pow__, __rpow__ = _operator(algebra.power), _operator(algebra.power, swapped=True)
    __lt__, __gt__ = _comparison(Op.LT), _comparison(Op.LT, swapped=True)
    __le__, __ge__ = _comparison(Op.LE), _comparison(Op.LE, swapped=True)
    __eq__, __ne__ = _comparison(Op.EQ), _comparison(Op.NE)  # type: ignore[assignment]
    __and__ = __rand__ = _connective(Op.AND)
    __or__ = __ror__ = _connective(Op.OR)
    __xor__ = __rxor__ = _connective(Op.XOR)

    def __invert__(self) -> Scalar:
        return Scalar(algebra.flag(algebra.logical(Op.NOT, algebra.truth(self._expr))))

    def __neg__(self) -> Scalar:
        return Scalar(algebra.neg(self._expr))

    def __pos__(self) -> Scalar:
        return self

    def __abs__(self) -> Scalar:
        return Scalar(algebra.function("abs", self._expr))

    def __hash__(self) -> int:
        return self._expr.key

    def __bool__(self) -> bool:
        if (value := algebra.value_of(self._expr)) is None:
            fail(
                "this value is known only when the kernel runs, so Python cannot branch on it. "
                "Use el.where(condition, a, b), el.min and el.max, and join conditions with &, | and ~"
            )
        return value != 0

    def __float__(self) -> float:
        if (value := algebra.value_of(self._expr)) is None:
            fail("this value is known only when the kernel runs; use el.sqrt, el.sin and so on, not those of math")
        return value

    def __repr__(self) -> str:
        return repr(self._expr)


Real = Scalar | float


class _Epsilon(Scalar):
    """Ten times the spacing of the kernel's floats at 1. Written `epsilon` or, as in SymForce, `epsilon()`."""

    __slots__ = ()

    def __call__(self) -> Scalar:
        return self


epsilon = _Epsilon(algebra.EPSILON)
