"""Scalars, tuples and arrays as wholes: keeping them, converting them, and choosing between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Expr
from forgeline.ir.types import Type
from forgeline.lang.script import scalars
from forgeline.lang.script.annotations import ValueType, leaves
from forgeline.lang.script.code import Code
from forgeline.lang.script.scalars import Symbolic, Value, describe, is_scalar


def is_known(value: Value) -> bool:
    """Whether it is a plain Python object, with nothing left for run time."""
    return not any(isinstance(leaf, Expr | Symbolic) for leaf in leaves(value))


def mapped(change: Any, nested: Any) -> Any:
    return tuple(mapped(change, member) for member in nested) if isinstance(nested, tuple) else change(nested)


def held(code: Code, value: Value, name: str = "value") -> Value:
    if is_known(value):
        return value
    return mapped(lambda leaf: code.hold(leaf, name) if isinstance(leaf, Expr) else leaf, value)


def variables(code: Code, name: str, type_: ValueType) -> Value:
    return mapped(lambda leaf: code.variable(name, leaf), type_)


def type_of(variable: Value) -> ValueType:
    type_: ValueType = mapped(lambda leaf: leaf.type, variable)
    return type_


def store(code: Code, variable: Value, value: Value) -> None:
    """The value already has the variable's type."""
    if isinstance(variable, tuple):
        value = held(code, value)
    for place, leaf in zip(leaves(variable), leaves(value), strict=True):
        code.store(place, leaf)


def common_type(values: Sequence[Value]) -> ValueType:
    """The type that a variable needs to hold any of these."""
    if all(isinstance(value, tuple) and len(value) == len(values[0]) for value in values):
        return tuple(common_type(members) for members in zip(*values, strict=True))
    if not all(map(is_scalar, values)):
        kinds = " or ".join(dict.fromkeys(map(describe, values)))
        raise ForgelineError(f"a value at run time is a number, or a tuple of one length, and cannot be {kinds}")
    type_ = scalars.common_type(*values)
    return type_ if type_.is_bool or type_.kind == "handle" else scalars.promoted(type_)


def _loses_nothing(value: Value, to: Type) -> bool:
    type_ = scalars.scalar(value, to).type
    return type_ is to or (type_.is_float == to.is_float and to.holds(type_) and not type_.is_bool)


def coerced(value: Value, to: ValueType, what: str, *, is_declared: bool = True) -> Value:
    """A type that was declared takes any number but a float for an integer. One that was inferred must lose nothing."""
    if isinstance(to, tuple) and isinstance(value, tuple) and len(to) == len(value):
        return tuple(coerced(*pair, what, is_declared=is_declared) for pair in zip(value, to, strict=True))
    if isinstance(to, Type) and is_scalar(value):
        is_allowed = to.is_float or not scalars.scalar(value).type.is_float
        if is_allowed if is_declared else _loses_nothing(value, to):
            return scalars.converted(value, to)
    if is_declared:
        raise ForgelineError(f"{what} is declared as {to}, but is given {describe(value)}; convert it, as with int()")
    raise ForgelineError(
        f"the type of {what} changes from {to} to {describe(value)}. A variable keeps the type of its first value: "
        "convert this one, or annotate the first, as in `total: Annotated[int, fl.Int(64)] = 0`"
    )
