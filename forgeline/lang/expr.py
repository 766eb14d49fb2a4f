"""The public `Expr`, and the operators that it shares with Vars, Params and references to Funcs."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.expr_text import ExprWriter
from forgeline.ir.types import BOOL, INT32
from forgeline.ir.types import Type as IrType
from forgeline.lang import promotion
from forgeline.lang.names import shown
from forgeline.lang.sites import WrongValueError, fail, user_site, wrong_type
from forgeline.lang.types import Type

Combine = Callable[[ir.Expr, ir.Expr], ir.Expr]
Operator = Callable[["ExprLike", object], "Expr"]

_SHOWN_CHARACTERS = 400


def _operators(combine: Combine, beside: Callable[[int, IrType], ir.Expr] = promotion.coerce_int) -> tuple[Any, Any]:
    """The method for an operator and that for its reflection. `beside` gives a Python int its type."""

    def forward(self: ExprLike, other: object) -> Any:
        mine = self._ir()
        theirs = _operand(other, mine.type, beside)
        return NotImplemented if theirs is None else wrap(combine(mine, theirs))

    def reflected(self: ExprLike, other: object) -> Any:
        mine = self._ir()
        theirs = _operand(other, mine.type, beside)
        return NotImplemented if theirs is None else wrap(combine(theirs, mine))

    return forward, reflected


def _operand(value: object, type_: IrType, beside: Callable[[int, IrType], ir.Expr]) -> ir.Expr | None:
    if isinstance(value, ExprLike):
        return value._ir()
    number = as_number(value)
    if number is None:
        return None
    return beside(number, type_) if isinstance(number, int) else promotion.float_literal(number, type_)


def _mask(value: int, type_: IrType) -> ir.Expr:
    """Masks such as 0xffffffff are past int32, and still mean the other operand's type."""
    return ir.const(value, type_) if 0 <= value <= type_.maximum else promotion.coerce_int(value, type_)


def _plain(value: int, _: IrType) -> ir.Expr:
    return promotion.int_literal(value)


def _count(value: int, type_: IrType) -> ir.Expr:
    """As narrow as the shifted value, so that it does not widen it."""
    bits = max(type_.bits, 8)
    return ir.const(max(-bits, min(value, bits)), IrType("int", bits))


def _arithmetic(op: Op) -> tuple[Any, Any]:
    return _operators(partial(promotion.arithmetic, op))


def _bitwise(op: Op) -> tuple[Any, Any]:
    forward = _operators(partial(promotion.bitwise, op), _mask)[0]
    return forward, forward


def _shifts(op: Op) -> tuple[Any, Any]:
    combine = partial(promotion.shift, op)
    return _operators(combine, _count)[0], _operators(combine, _plain)[1]


class ExprLike:
    """Anything that stands for one value in an expression."""

    __slots__ = ()
    __array_ufunc__ = None  # So that a NumPy scalar on the left defers to our reflected operators.

    def _ir(self) -> ir.Expr:
        raise NotImplementedError

    __add__: Operator
    __radd__: Operator
    __sub__: Operator
    __rsub__: Operator
    __mul__: Operator
    __rmul__: Operator
    __truediv__: Operator
    __rtruediv__: Operator
    __floordiv__: Operator
    __rfloordiv__: Operator
    __mod__: Operator
    __rmod__: Operator
    __pow__: Operator
    __rpow__: Operator
    __and__: Operator
    __rand__: Operator
    __or__: Operator
    __ror__: Operator
    __xor__: Operator
    __rxor__: Operator
    __lshift__: Operator
    __rlshift__: Operator
    __rshift__: Operator
    __rrshift__: Operator
    __lt__: Operator
    __gt__: Operator
    __le__: Operator
    __ge__: Operator

    __add__, __radd__ = _arithmetic(Op.ADD)
    __sub__, __rsub__ = _arithmetic(Op.SUB)
    __mul__, __rmul__ = _arithmetic(Op.MUL)
    __truediv__, __rtruediv__ = _arithmetic(Op.DIV)
    __floordiv__, __rfloordiv__ = _operators(promotion.floor_divide)
    __mod__, __rmod__ = _arithmetic(Op.MOD)
    __pow__, __rpow__ = _operators(promotion.power, _plain)
    __and__, __rand__ = _bitwise(Op.AND)
    __or__, __ror__ = _bitwise(Op.OR)
    __xor__, __rxor__ = _bitwise(Op.XOR)
    __lshift__, __rlshift__ = _shifts(Op.SHL)
    __rshift__, __rrshift__ = _shifts(Op.SHR)
    __lt__, __gt__ = _arithmetic(Op.LT)
    __le__, __ge__ = _arithmetic(Op.LE)
    __eq__: Any = _arithmetic(Op.EQ)[0]
    __ne__: Any = _arithmetic(Op.NE)[0]
    __hash__ = object.__hash__

    def __neg__(self) -> Expr:
        return wrap(promotion.negate(self._ir()))

    def __invert__(self) -> Expr:
        return wrap(~promotion.require_integer(self._ir(), "The argument to bitwise not"))

    def logical_not(self) -> Expr:
        return logical_not(self)


class Expr(ExprLike):
    """A typed value. `Expr()` is undefined, and only serves to lift a constraint."""

    __slots__ = ("_node",)

    def __init__(self, value: object = None) -> None:
        self._node = ir.string(value) if isinstance(value, str) else optional_ir(value)

    def _ir(self) -> ir.Expr:
        if self._node is None:
            fail("An undefined Expr was used where a value is needed.")
        return self._node

    def type(self) -> Type:
        return Type._of(self._ir().type)

    def defined(self) -> bool:
        return self._node is not None

    def __bool__(self) -> NoReturn:
        raise WrongValueError(
            f"The halide.Expr ({show(self._ir())}) cannot be converted to a bool: it has no value until the pipeline "
            "runs. Write `&`, `|` and `~` for `and`, `or` and `not`, and select() for `if`.",
            user_site(),
        )

    def __repr__(self) -> str:
        if self._node is None:
            return "<undefined halide.Expr>"
        return f"<halide.Expr of type {self._node.type}: {show(self._node)}>"


def wrap(node: ir.Expr | None) -> Expr:
    expr = Expr.__new__(Expr)
    expr._node = node
    return expr


def as_number(value: object) -> bool | int | float | None:
    """A Python or NumPy scalar as a plain number; None for anything else."""
    if value.__class__ in (int, float, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    item = value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else None
    return item if isinstance(item, int | float) else None  # A traced scalar's item is itself.


def to_ir(value: object, what: str = "a value in an expression") -> ir.Expr:
    if isinstance(value, ExprLike):
        return value._ir()
    number = as_number(value)
    if number is None:
        wrong_type(what, "an Expr or a number", value)
    if isinstance(number, bool):
        return ir.const(number, BOOL)
    return promotion.int_literal(number) if isinstance(number, int) else promotion.float_literal(number)


def optional_ir(value: object) -> ir.Expr | None:
    """None for None and for an undefined Expr."""
    if isinstance(value, Expr):
        return value._node
    return None if value is None else to_ir(value)


def to_index(value: object, what: str) -> ir.Expr:
    """An int32 bound, size or factor."""
    node = to_ir(value, what)
    is_variable_integer = node.type.is_integer and node.op is not Op.CONST
    index = promotion.cast(INT32, node) if is_variable_integer else promotion.lossless_cast(INT32, node)
    if index is None:
        fail(f"{what} must be an int32, but is {show(node)}, of type {node.type}. Use an explicit cast.")
    return index


def to_condition(value: object, what: str) -> ir.Expr:
    node = to_ir(value, what)
    return ir.const(node.data, BOOL) if node.op is Op.CONST else promotion.require_bool(node, what)


def logical_not(value: object) -> Expr:
    return wrap(~promotion.require_bool(to_ir(value), "The argument of logical_not"))


def show(node: ir.Expr) -> str:
    """An expression for a message, in the user's names."""
    assignments, texts = ExprWriter().write([node])
    text = shown(texts[node] + (f" where {'; '.join(assignments)}" if assignments else ""))
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
