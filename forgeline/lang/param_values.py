"""Checking the value given for a generator's param against the type of its default, strictly and without loss."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable
from typing import Any

from forgeline.contract.errors import ForgelineError, suggestion
from forgeline.ir.types import NUMBER_TYPES
from forgeline.lang.expr import as_number
from forgeline.lang.types import Type, as_type

_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(inf|infinity|nan)", re.IGNORECASE | re.ASCII)


def _to_bool(value: object) -> bool | None:
    number = as_number(value)
    if isinstance(number, int):
        return bool(number) if number in (0, 1) else None
    return _TRUTHS.get(value.lower()) if isinstance(value, str) else None


def _to_int(value: object) -> int | None:
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"[+-]?[0-9]{1,100}", value) else None
    number = as_number(value)
    if isinstance(number, float):
        return int(number) if number.is_integer() else None
    return None if isinstance(number, bool) else number


def _to_float(value: object) -> float | None:
    if isinstance(value, str):
        overflows = _DECIMAL.fullmatch(value) and math.isinf(float(value)) and "inf" not in value.lower()
        return float(value) if _DECIMAL.fullmatch(value) and not overflows else None
    number = as_number(value)
    with contextlib.suppress(OverflowError):
        if isinstance(number, float) or (type(number) is int and float(number) == number):
            return float(number)
    return None


def _to_str(value: object) -> str | None:
    """An int has one spelling, so nothing is lost; a float or a bool has several."""
    return str(value) if isinstance(value, str) or type(value) is int else None


def _to_type(value: object) -> Type | None:
    if isinstance(value, str):
        return Type._of(NUMBER_TYPES[value.strip()]) if value.strip() in NUMBER_TYPES else None
    return as_type(value) if isinstance(value, Type) or value in (bool, int, float) else None


_READERS: dict[type, tuple[Callable[[object], Any], str]] = {
    bool: (_to_bool, "true or false"),
    int: (_to_int, "an int"),
    float: (_to_float, "a float"),
    str: (_to_str, "a string"),
    Type: (_to_type, "a type such as uint8 or float32"),
}


def param_kind(default: object) -> type | None:
    """The class that a param with this default has, or None if a param cannot have it."""
    return next((kind for kind in _READERS if isinstance(default, kind)), None)


def checked_value(name: str, kind: type, value: object) -> Any:
    read, wanted = _READERS[kind]
    result = read(value)
    if result is None:
        hint = suggestion(value, NUMBER_TYPES) if kind is Type and isinstance(value, str) else ""
        raise ForgelineError(f"param '{name}' must be {wanted}, but was given {value!r}{hint}")
    return result


def checked_types(name: str, value: object) -> list[Type]:
    """One type, a list of them, or their names with commas between."""
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    return [checked_value(name, Type, item) for item in items or [value]]
