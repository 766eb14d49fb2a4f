"""Python's built-in functions and `math`, on values that are known only at run time."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from forgeline.ir.types import BOOL, FLOAT32, INT32, Type
from forgeline.lang.script.annotations import scalar_type
from forgeline.lang.tile import maths
from forgeline.lang.tile.creation import device_print
from forgeline.lang.tile.elementwise import converted, lifted, settled
from forgeline.lang.tile.errors import IncorrectTileUsage, TypeInferenceError
from forgeline.lang.tile.loops import Tile, Tiling, as_size, counted
from forgeline.lang.tile.tracing.tracer import Text
from forgeline.lang.tile.value import Operators, check_is_condition, function


def _is_symbolic(value: object) -> bool:
    return isinstance(value, Operators) or (isinstance(value, list | tuple) and any(map(_is_symbolic, value)))


def run_time_range(first: Any, second: Any = None, step: Any = 1) -> Tiling:
    bounds = (0, first) if second is None else (first, second)
    begin, end = (as_size(bound, "a bound of range", IncorrectTileUsage) for bound in bounds)
    spans, scalars = counted([begin], [end], [step])
    return Tiling(spans, lambda tiles: scalars(tiles)[0], is_range=True)


def _as_python(type_: Type, value: Any) -> Any:
    scalar = lifted(value).scalar()
    is_wide_enough = scalar.type.is_float == type_.is_float and scalar.type.bits > type_.bits > 1
    return settled(scalar if is_wide_enough else converted(scalar, type_))


def negated(value: Any) -> Any:
    if not isinstance(value, Operators):
        return not value
    check_is_condition(lifted(value))
    return maths.bitwise_not(_as_python(BOOL, value))


def text(*parts: tuple[Any, Callable[[Any], str]]) -> str:
    """An f-string, from each part's value and the function that formats it."""
    result = Text("".join(formatted(value) for value, formatted in parts))
    result.parts = [value if isinstance(value, Operators | Tile) else formatted(value) for value, formatted in parts]
    return str(result) if all(isinstance(part, str) for part in result.parts) else result


def _folded(join: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: functools.reduce(join, values if len(values) > 1 else values[0])


def _whole(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: _as_python(INT32, rounding(value))


_REPLACEMENTS: dict[object, Callable[..., Any]] = {
    range: run_time_range,
    min: _folded(maths.minimum),
    max: _folded(maths.maximum),
    any: _folded(maths.logical_or),
    all: _folded(maths.logical_and),
    len: lambda value: value.shape[0] if isinstance(value, Operators) else len(value),
    divmod: lambda a, b: (a // b, a % b),
    int: functools.partial(_as_python, INT32),
    float: functools.partial(_as_python, FLOAT32),
    bool: functools.partial(_as_python, BOOL),
    round: _whole(maths.round),
    math.floor: _whole(maths.floor),
    math.ceil: _whole(maths.ceil),
    math.trunc: _whole(maths.trunc),
    math.fabs: lambda value: maths.abs(maths.real(value)),
    math.pow: lambda base, exponent: maths.pow(maths.real(base), exponent),
    math.prod: math.prod,
}


def replacement(called: Any) -> Any:
    """What does the same as this on run-time values too."""
    if called is print:
        return device_print
    if not isinstance(called, type | type(len)):
        return called

    def dispatch(*args: Any, **keywords: Any) -> Any:
        if not _is_symbolic(args):
            return called(*args, **keywords)
        if called in _REPLACEMENTS:
            return _REPLACEMENTS[called](*args, **keywords)
        if (type_ := scalar_type(called)) is not None:
            return replace(maths.to(args[0], type_), is_weak=False)
        home, name = getattr(called, "__module__", None), called.__name__
        if home in ("numpy", "torch") and name in ("empty", "zeros", "ones", "full", "arange"):
            raise TypeInferenceError(f"{home}.{name} cannot make a tile or a scratch tensor; use tl.{name}")
        return (function(name, "a tile kernel") if home == "math" else called)(*args, **keywords)

    return dispatch
