"""The builtins, and the functions of `math` and NumPy, that compiled Python can call."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import FALSE, Expr, Op, const, eq, intrinsic, ne, select
from forgeline.ir.stmt import Fault, Print, Stmt
from forgeline.ir.types import BOOL, FLOAT64, INT32, Type
from forgeline.lang.script import arrays, iteration, scalars, values
from forgeline.lang.script.annotations import leaves, scalar_type
from forgeline.lang.script.arrays import View
from forgeline.lang.script.code import Code
from forgeline.lang.script.flow import Region
from forgeline.lang.script.scalars import Value, arithmetic, converted, describe, operands, real

Builtin = Callable[..., Value]  # Takes the code, and then the call's arguments.

_SAME_NAME = "sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"


def _apply(name: str, *given: Value) -> Expr:
    args = operands(*given, 0.0)[:-1]
    return intrinsic(name, args[0].type, *args)


def _scaled(value: Expr, factor: float) -> Expr:
    return arithmetic(Op.MUL, value, const(factor, value.type))


def _log(_: Code, x: Value, base: Value = None) -> Expr:
    if base is None:
        return _apply("log", x)
    return arithmetic(Op.DIV, *(_apply("log", each) for each in operands(x, base, 0.0)[:2]))


def _hypot(_: Code, first: Value, *others: Value) -> Expr:
    """In float64, where the squares of float32 values cannot overflow."""
    sides = operands(first, *others, 0.0)[:-1]
    squares = [arithmetic(Op.MUL, wide, wide) for wide in (converted(side, FLOAT64) for side in sides)]
    return converted(_apply("sqrt", functools.reduce(functools.partial(arithmetic, Op.ADD), squares)), sides[0].type)


def _gcd(code: Code, left: Value, right: Value) -> Expr:
    given = operands(arrays.integer(left, "an argument of gcd"), arrays.integer(right, "an argument of gcd"))
    a, b = (code.variable("gcd", given[0].type.with_kind("uint")) for _ in given)
    for variable, value in zip((a, b), given, strict=True):
        code.store(variable, converted(scalars.absolute(value), variable.type))
    with code.region(repeats=True) as loop:
        code.leave(loop, ~scalars.truth(b))
        rest = code.hold(a % b)
        code.store(a, b)
        code.store(b, rest)
    return converted(a, given[0].type)


def _to_int(_: Code, value: Value) -> Expr:
    """It keeps an integer that an int32 could not hold."""
    (number,) = operands(value)
    return converted(number, INT32) if number.type.is_float else number


def _rounding(name: str) -> Builtin:
    def rounded(code: Code, x: Value) -> Expr:
        return _to_int(code, _apply(name, x) if scalars.scalar(x).type.is_float else x)

    return rounded


def _extreme(is_maximum: bool) -> Builtin:
    def better(best: Value, other: Value) -> Expr:
        best, other = operands(best, other)
        return select(scalars.compare(Op.LT, *((best, other) if is_maximum else (other, best))), other, best)

    def choose(code: Code, first: Value, *others: Value) -> Value:
        given = (first, *others) if others else first
        if isinstance(given, tuple) and given:
            return functools.reduce(better, given)
        items = iteration.indexed(code, given)
        code.check(ne(items.count, 0), Fault.REQUIREMENT, "min or max of nothing")
        return _reduce(code, items, items.item(items.begin), better)

    return choose


def _reduce(code: Code, iterable: Value, start: Value, combine: Callable[[Value, Value], Expr]) -> Value:
    """The first item decides the result's type."""
    start = values.held(code, start)
    totals: list[Expr] = []
    opening: list[Stmt] = []
    code.emit(Region(code.fresh_name("start"), opening))

    def consume(item: Value) -> None:
        if not totals:
            totals.append(code.variable("total", combine(start, item).type))
            with code.into(opening):
                code.store(totals[0], converted(start, totals[0].type))
        code.store(totals[0], values.coerced(combine(totals[0], item), totals[0].type, "a total", is_declared=False))

    iteration.iterate(code, iterable, consume)
    return totals[0] if totals else start


def _sum(code: Code, iterable: Value, start: Value = 0) -> Value:
    return _reduce(code, iterable, start, lambda total, item: arithmetic(Op.ADD, *operands(total, item)))


def _any(code: Code, iterable: Value, *, wanted: bool) -> Expr:
    """Whether an item has this truth. It stops at the first."""
    found = code.variable("found", BOOL)
    code.store(found, FALSE)
    with code.region() as search:

        def consume(item: Value) -> None:
            code.store(found, scalars.truth(item) if wanted else ~scalars.truth(item))
            code.leave(search, found)

        iteration.iterate(code, iterable, consume)
    return found


def _array(code: Code, items: Value, dtype: Value = None) -> View:
    if not isinstance(items, View):
        raise ForgelineError(f"np.array needs a list of numbers or an array, not {describe(items)}")
    view = arrays.allocate(code, _element_type(dtype, items.type), items.shape)
    arrays.write(code, view, items)
    return view


def _log1p(_: Code, x: Value) -> Expr:
    """The quotient makes up for what adding one rounded away."""
    given = real(x)
    one = const(1, given.type)
    total = arithmetic(Op.ADD, one, given)
    kept = arithmetic(Op.SUB, total, one)
    scale = select(eq(kept, given), one, arithmetic(Op.DIV, given, kept))
    return select(eq(total, one), given, arithmetic(Op.MUL, _apply("log", total), scale))


def _print(code: Code, *parts: Value, sep: str = " ", end: str = "\n") -> None:
    if code.is_embedded:
        raise ForgelineError("a function that a pipeline or a kernel calls cannot print")
    words = [word for part in parts for word in (sep, part if isinstance(part, str) else scalars.scalar(part))]
    code.emit(Print((*words[1:], end)))


def _element_type(dtype: Value, default: Type) -> Type:
    """As in NumPy, `int` and `float` are 64 bits wide here."""
    type_ = default if dtype is None else scalar_type(dtype)
    if type_ is None:
        raise ForgelineError(f"{dtype!r} is not a type of element; use one such as np.float32")
    return type_.with_bits(64) if dtype in (int, float) else type_


def _full(code: Code, shape: Value, fill_value: Value, dtype: Value = None) -> View:
    default = FLOAT64 if dtype is not None or fill_value is None else scalars.scalar(fill_value).type
    view = arrays.allocate(code, _element_type(dtype, default), leaves(shape))
    if fill_value is not None:
        arrays.write(code, view, fill_value)
    return view


def _filled(value: float | None) -> Builtin:
    return lambda code, shape, dtype=float: _full(code, shape, value, dtype)


def _filled_like(value: float | None) -> Builtin:
    def make(code: Code, prototype: Value, dtype: Value = None) -> View:
        if not isinstance(prototype, View):
            raise ForgelineError(f"an array is needed here, not {describe(prototype)}")
        view = arrays.allocate(code, _element_type(dtype, prototype.type), prototype.shape)
        if value is not None:
            arrays.write(code, view, value)
        return view

    return make


def _unary(name: str) -> Builtin:
    return lambda _, x: _apply(name, x)


def _test(name: str) -> Builtin:
    return lambda _, x: intrinsic(name, BOOL, real(x))


_FILLS = {"empty": None, "zeros": 0, "ones": 1}

# By module and name, so that NumPy need not be imported.
LIBRARY: dict[tuple[str, str], Builtin] = {
    **{("math", name): _unary(name) for name in _SAME_NAME.split()},
    **{("math", name): _rounding(name) for name in ("floor", "ceil", "trunc")},
    **{("math", f"is{name}"): _test(f"is_{name}") for name in ("nan", "inf", "finite")},
    ("math", "log"): _log,
    ("math", "log1p"): _log1p,
    ("math", "log2"): lambda code, x: _log(code, x, 2),
    ("math", "log10"): lambda code, x: _log(code, x, 10),
    ("math", "exp2"): lambda _, x: _apply("pow", 2.0, x),
    ("math", "pow"): lambda _, x, y: _apply("pow", x, y),
    ("math", "atan2"): lambda _, y, x: _apply("atan2", y, x),
    ("math", "hypot"): _hypot,
    ("math", "gcd"): _gcd,
    ("math", "fabs"): _unary("abs"),
    ("math", "copysign"): lambda _, x, y: scalars.copy_sign(*operands(x, y, 0.0)[:2]),
    ("math", "degrees"): lambda _, x: _scaled(real(x), 180 / math.pi),
    ("math", "radians"): lambda _, x: _scaled(real(x), math.pi / 180),
    ("builtins", "abs"): lambda _, x: scalars.absolute(*operands(x)),
    ("builtins", "bool"): lambda _, x: scalars.truth(x),
    ("builtins", "int"): _to_int,
    ("builtins", "float"): lambda _, x: real(x),
    ("builtins", "round"): _rounding("round"),
    ("builtins", "min"): _extreme(is_maximum=False),
    ("builtins", "max"): _extreme(is_maximum=True),
    ("builtins", "sum"): _sum,
    ("builtins", "any"): lambda code, iterable: _any(code, iterable, wanted=True),
    ("builtins", "all"): lambda code, iterable: ~_any(code, iterable, wanted=False),
    ("builtins", "pow"): scalars.power,
    ("builtins", "divmod"): scalars.divide,
    ("builtins", "len"): iteration.length,
    ("builtins", "range"): iteration.make_range,
    ("builtins", "enumerate"): iteration.make_enumerate,
    ("builtins", "zip"): iteration.make_zip,
    ("builtins", "reversed"): iteration.make_reversed,
    ("builtins", "print"): _print,
    ("numpy", "array"): _array,
    ("numpy", "full"): _full,
    **{("numpy", name): _filled(value) for name, value in _FILLS.items()},
    **{("numpy", f"{name}_like"): _filled_like(value) for name, value in _FILLS.items()},
}

# These are called at once when all their arguments are known.
PURE_BUILTINS = frozenset({abs, bool, int, float, round, min, max, pow, divmod, len, sum})
