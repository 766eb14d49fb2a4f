"""Element types and values, between Forgeline and NumPy."""

from __future__ import annotations

import numbers
import operator
from typing import Any

import numpy as np

from forgeline.lang.buffer.shape import refuse
from forgeline.lang.sites import fail, wrong_type
from forgeline.lang.types import BFloat, Bool, Float, Handle, Int, Type, UInt

_WIDTHS = (8, 16, 32, 64)
_TYPES: dict[np.dtype[Any], Type] = {
    np.dtype(np.bool_): Bool(),
    **{np.dtype(f"int{bits}"): Int(bits) for bits in _WIDTHS},
    **{np.dtype(f"uint{bits}"): UInt(bits) for bits in _WIDTHS},
    **{np.dtype(f"float{bits}"): Float(bits) for bits in _WIDTHS[1:]},
}
# NumPy has neither of the last two, so it sees their bits.
_DTYPES: dict[Type, np.dtype[Any]] = {
    **{type_: dtype for dtype, type_ in _TYPES.items()},
    BFloat(16): np.dtype(np.uint16),
    Handle(): np.dtype(np.uint64),
}
_LIMITS = {
    type_: range(np.iinfo(dtype).min, np.iinfo(dtype).max + 1) for type_, dtype in _DTYPES.items() if dtype.kind in "iu"
}


def type_of(dtype: np.dtype[Any]) -> Type:
    if dtype not in _TYPES:
        refuse(
            f"Unsupported Buffer<> type. Convert the array from {dtype} to bools, integers or floats, native-endian."
        )
    return _TYPES[dtype]


def dtype_of(type_: Type) -> np.dtype[Any]:
    if type_ not in _DTYPES:
        refuse(f"Unsupported Buffer<> type. Elements are scalars of 8, 16, 32 or 64 bits, or bools, and not {type_}.")
    return _DTYPES[type_]


def stored(value: Any, type_: Type) -> Any:
    """What the array holds for this value. Integers are never wrapped."""
    if not _is_number(value):
        wrong_type(f"a value for a Buffer of {type_}", "a number", value)
    if type_.is_bool():
        return bool(value)
    if type_.is_float():
        return _bfloat16_bits(np.float32(value)) if type_.is_bfloat() else _DTYPES[type_].type(value)
    # Halide truncates NumPy's floats, and refuses Python's.
    if isinstance(value, float) or not _LIMITS[type_].start <= _as_python(value) < _LIMITS[type_].stop:
        fail(f"Unable to cast {value!r} to {type_}, the type of the Buffer")
    return int(value)


def bfloat16_value(bits: int) -> float:
    return float(np.uint32(operator.index(bits) << 16).view(np.float32))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | numbers.Real | np.bool_)


def _as_python(value: Any) -> Any:
    """NumPy refuses to compare its bools with an integer of over 64 bits."""
    return value.item() if isinstance(value, np.generic) else value


def _bfloat16_bits(value: np.float32) -> int:
    bits = int(value.view(np.uint32))
    return bits >> 16 | 0x40 if np.isnan(value) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
