"""Operations on each element: the primitive ones as IR and as NumPy, and how their operands are promoted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from forgeline.ir import expr as ir
from forgeline.ir.expr import Expr, Op, cast, constant_of, intrinsic, lt, ne, select
from forgeline.ir.types import BOOL, FLOAT32, INT32, Type
from forgeline.lang.script import scalars
from forgeline.lang.script.annotations import scalar_type
from forgeline.lang.tile import dtypes
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import TypeInferenceError
from forgeline.lang.tile.value import TileValue, plain_number

Operand = Any  # A tile, a scalar or a Python number.
_MOST_INDEX_FACTOR = 1 << 16


class Primitive(NamedTuple):
    operands: Literal["any", "number", "float", "bits"]
    traced: Callable[..., Expr]
    eager: str | Callable[..., Any]  # The name of NumPy's function, or a function of NumPy and the operands.
    gives_bool: bool = False


def _multiply(a: Expr, b: Expr) -> Expr:
    """The IR assumes that signed products do not overflow, which suits indices but not hashes."""
    is_hash = a.type.is_index and any(abs(constant_of(each) or 0) > _MOST_INDEX_FACTOR for each in (a, b))
    return scalars.arithmetic(Op.MUL, a, b) if is_hash else a * b


def _extremum(op: Op) -> Callable[[Expr, Expr], Expr]:
    def apply(a: Expr, b: Expr) -> Expr:
        """NaN if either is. The IR's own may drop a NaN, as it does on a GPU and on ARM."""
        if not a.type.is_float:
            return ir.binary(op, a, b)
        a, b = (b, a) if constant_of(a) is not None else (a, b)
        beats = ir.lt(a, b) if op is Op.MAX else ir.lt(b, a)
        may_be_nan = (known := constant_of(b)) is None or math.isnan(known)
        return select(beats | intrinsic("is_nan", BOOL, b) if may_be_nan else beats, b, a)

    return apply


def _shifted(op: Op) -> Callable[[Expr, Expr], Expr]:
    def apply(value: Expr, count: Expr) -> Expr:
        if constant_of(count) in range(value.type.bits):
            return ir.binary(op, value, count) if op is Op.SHR else scalars.arithmetic(op, value, count)
        is_within = lt(cast(count.type.with_kind("uint"), count), value.type.bits)
        if op is Op.SHR and value.type.kind == "int":
            return ir.binary(op, value, select(is_within, count, value.type.bits - 1))
        return select(is_within, scalars.arithmetic(op, value, count), 0)

    return apply


def _binary(op: Op) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: ir.binary(op, a, b)


def _intrinsic(name: str, result: Type | None = None) -> Callable[..., Expr]:
    return lambda *operands: intrinsic(name, result or operands[0].type, *operands)


_FLOAT_FUNCTIONS = {
    **{name: name for name in ("floor", "ceil", "trunc", "sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{"tanh": "tanh", "round": "rint", "pow": "power"},
}

PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive("number", _binary(Op.ADD), "add"),
    "sub": Primitive("number", _binary(Op.SUB), "subtract"),
    "mul": Primitive("number", _multiply, "multiply"),
    "div": Primitive("float", _binary(Op.DIV), "divide"),
    "floor_divide": Primitive("number", lambda a, b: scalars.floor_divided(a, b)[0], "floor_divide"),
    "remainder": Primitive("number", lambda a, b: scalars.floor_divided(a, b)[1], "remainder"),
    "minimum": Primitive("number", _extremum(Op.MIN), "minimum"),
    "maximum": Primitive("number", _extremum(Op.MAX), "maximum"),
    "neg": Primitive("number", lambda a: -a, "negative"),
    "abs": Primitive("number", scalars.absolute, "abs"),
    "copysign": Primitive("float", scalars.copy_sign, "copysign"),
    "eq": Primitive("any", ir.eq, "equal", gives_bool=True),
    "ne": Primitive("any", ne, "not_equal", gives_bool=True),
    "lt": Primitive("number", lt, "less", gives_bool=True),
    "le": Primitive("number", ir.le, "less_equal", gives_bool=True),
    "bitwise_and": Primitive("bits", _binary(Op.AND), "bitwise_and"),
    "bitwise_or": Primitive("bits", _binary(Op.OR), "bitwise_or"),
    "bitwise_xor": Primitive("bits", _binary(Op.XOR), "bitwise_xor"),
    "bitwise_not": Primitive("bits", lambda a: ~a, "invert"),
    "bitwise_left_shift": Primitive("bits", _shifted(Op.SHL), "left_shift"),
    "bitwise_right_shift": Primitive("bits", _shifted(Op.SHR), "right_shift"),
    "isnan": Primitive("float", _intrinsic("is_nan", BOOL), "isnan", gives_bool=True),
    "isinf": Primitive("float", _intrinsic("is_inf", BOOL), "isinf", gives_bool=True),
    "erf": Primitive("float", _intrinsic("erf"), lambda np, a: np.vectorize(math.erf, otypes=[a.dtype])(a)),
    "where": Primitive("any", select, "where"),
    **{name: Primitive("float", _intrinsic(name), eager) for name, eager in _FLOAT_FUNCTIONS.items()},
}
_ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or", "mul": "bitwise_and", "minimum": "bitwise_and"}


def lifted(operand: Operand, beside: Type | None = None) -> TileValue:
    """A Python number is made in the type `beside`, so that it loses nothing on the way there."""
    if isinstance(operand, TileValue):
        return operand
    if hasattr(type(operand), "_as_tile"):
        tile: TileValue = operand._as_tile()
        return tile
    engine, number = current("an operation on tiles"), plain_number(operand)
    if number is None:
        raise TypeInferenceError(f"a tile or a number is needed here, not {type(operand).__name__}")
    own = None if isinstance(operand, int | float) else scalar_type(type(operand))
    type_ = beside or own or dtypes.of_number(number)
    return TileValue(type_, (), engine.constant(number, dtypes.working(type_)), own is None)


def converted(operand: Operand, type_: Type) -> TileValue:
    """Without rounding to a 16-bit float, which only `rounded` does."""
    value = lifted(operand, type_)
    if value.type is type_:
        return value
    return replace(value, type=type_, data=current().cast(value, dtypes.working(type_)))


def rounded(operand: Operand, type_: Type) -> TileValue:
    value = lifted(operand, type_)
    return TileValue(type_, value.dims, current().cast(value, type_))


def common_type(operands: Sequence[Operand]) -> Type:
    values = map(lifted, operands)
    return dtypes.promoted((value.type, 0 if value.is_weak else 2 if value.dims else 1) for value in values)


def settled(value: TileValue) -> Any:
    """A weak scalar that is known is a plain Python number."""
    number = current().known(value) if value.is_weak else None
    return value if number is None else number


def _operand_type(name: str, operands: Sequence[Operand], is_weak: bool) -> Type:
    primitive, type_ = PRIMITIVES[name], common_type(operands)
    if primitive.operands == "bits" and type_.is_float:
        raise TypeInferenceError(f"{name} needs integers or bools, not {type_}")
    if primitive.operands == "float" and not type_.is_float:
        return FLOAT32
    if type_.is_bool and (primitive.operands == "number" or "shift" in name):
        return type_ if name in _ON_BOOLS and not is_weak else INT32
    if primitive.gives_bool and type_.is_integer:  # Values are compared, so `bytes < 300` must not wrap.
        for operand in operands:
            number = plain_number(operand)
            if number is None or not type_.minimum <= number <= type_.maximum:
                type_ = dtypes.joined(type_, lifted(operand).type)
    return type_


def apply(name: str, *operands: Operand) -> Any:
    """For "where", the first operand is the condition."""
    engine = current(f"tl.{name}")
    operands = tuple(each if plain_number(each) is not None else lifted(each) for each in operands)
    is_weak = all(lifted(each).is_weak for each in operands)
    fixed = [converted(operands[0], BOOL)] if name == "where" else []
    type_ = _operand_type(name, operands[len(fixed) :], is_weak)
    values = [*fixed, *(converted(each, type_) for each in operands[len(fixed) :])]
    rank = max(value.ndim for value in values)
    result = engine.apply(
        _ON_BOOLS.get(name, name) if type_.is_bool else name,
        [value.with_rank(rank) for value in values],
        BOOL if PRIMITIVES[name].gives_bool else type_,
    )
    return settled(replace(result, is_weak=is_weak))
