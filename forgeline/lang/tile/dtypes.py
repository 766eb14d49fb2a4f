"""The types of tiles, promoted as in PyTorch."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from forgeline.ir.types import BOOL, FLOAT32, INT32, INT64, UINT64, Type, literal_type
from forgeline.lang import types as public
from forgeline.lang.param_values import checked_value
from forgeline.lang.script.annotations import scalar_type
from forgeline.lang.tile.errors import TypeInferenceError


def parsed(dtype: object) -> Type:
    """From one of our types, Python's, NumPy's or PyTorch's, or a name."""
    if isinstance(dtype, Type):
        return dtype
    found = scalar_type(checked_value("dtype", public.Type, dtype) if isinstance(dtype, str) else dtype)
    if found is None or found.kind == "handle":
        raise TypeInferenceError(f"a dtype is a scalar type such as fl.Float(32) or x.dtype, not {dtype!r}")
    return found


def working(type_: Type) -> Type:
    """What arithmetic on it is done in."""
    return FLOAT32 if type_.is_float and type_.bits < 32 else type_


def of_number(number: bool | int | float) -> Type:
    if isinstance(number, bool | float):
        return BOOL if isinstance(number, bool) else FLOAT32
    if type_ := literal_type(number):
        return type_
    raise TypeInferenceError(f"the integer {number} does not fit in 64 bits")


def _category(type_: Type) -> int:
    return 2 if type_.is_float else 1 if type_.is_integer else 0


def joined(a: Type, b: Type) -> Type:
    if _category(a) != _category(b):
        return max(a, b, key=_category)
    if a.holds(b) or b.holds(a):
        return a if a.holds(b) else b
    if a.is_float:
        return FLOAT32
    return Type("int", min(64, 2 * max(a.bits, b.bits)))


def promoted(operands: Iterable[tuple[Type, int]]) -> Type:
    """Each type comes with its say. One with less counts only if it is of a higher kind: a float beside integers."""
    listed = list(operands)
    result = BOOL
    for say in sorted({say for _, say in listed}, reverse=True):
        group = reduce(joined, [type_ for type_, own in listed if own == say])
        if _category(group) > _category(result):
            result = group
    return result


def of_product(type_: Type) -> Type:
    return working(type_) if type_.is_float or type_.bits >= 32 else INT32


def of_sum(type_: Type) -> Type:
    return type_ if type_.is_float or type_ is UINT64 else INT64
