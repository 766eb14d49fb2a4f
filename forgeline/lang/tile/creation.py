"""New tiles, and outside the loops new scratch tensors."""

from __future__ import annotations

import math
from typing import Any

from forgeline.ir.types import FLOAT32, INT32, UINT32, UINT64, Type
from forgeline.lang.functions.randomness import GOLDEN_RATIO, MIXING_ROUNDS
from forgeline.lang.tile import dtypes, maths
from forgeline.lang.tile.elementwise import Operand, common_type, converted, lifted, rounded
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import TypeInferenceError
from forgeline.lang.tile.loops import Tile, as_size
from forgeline.lang.tile.tensors import TensorView
from forgeline.lang.tile.value import Operators, TileValue
from forgeline.lang.tile.views import as_dim, spread

_MANTISSA_BITS = 24


def _made(name: str, shape: Any, value: Operand, type_: Type) -> Any:
    engine = current(f"tl.{name}")
    dims = tuple(as_dim(size) for size in spread([shape]))
    if engine.is_in_loop:
        filler = rounded(0 if value is None else value, type_).scalar()
        return engine.expanded(TileValue(type_, (), filler.data).with_rank(len(dims)), dims)
    memory = engine.allocate(type_, [dim.length for dim in dims])
    tensor = TensorView("a scratch tensor", type_, dims, memory, is_writable=True)
    return tensor if value is None else tensor.fill_(value)


def _type(dtype: object, default: Type = FLOAT32) -> Type:
    return default if dtype is None else dtypes.parsed(dtype)


def empty(shape: Any, dtype: object = None, device: object = None) -> Any:
    """Outside the loops, a scratch tensor that starts undefined."""
    return _made("empty", shape, None, _type(dtype))


def full(
    shape: Any, value: Operand = None, dtype: object = None, device: object = None, *, fill_value: Operand = None
) -> Any:
    """A tile, or outside the loops a scratch tensor. A size may be a Tile. The type is float32 by default."""
    if (value is None) == (fill_value is None):
        raise TypeInferenceError("tl.full takes one value to fill with")
    return _made("full", shape, fill_value if value is None else value, _type(dtype))


def zeros(shape: Any, dtype: object = None, device: object = None) -> Any:
    return _made("zeros", shape, 0, _type(dtype))


def ones(shape: Any, dtype: object = None, device: object = None) -> Any:
    return _made("ones", shape, 1, _type(dtype))


def full_like(input: Operand, fill_value: Operand, dtype: object = None, device: object = None) -> Any:
    like = input if isinstance(input, Operators) else lifted(input)
    return _made("full_like", like.shape, fill_value, _type(dtype, like.type))


def empty_like(input: Operand, dtype: object = None, device: object = None) -> Any:
    return full_like(input, None, dtype)


def zeros_like(input: Operand, dtype: object = None, device: object = None) -> Any:
    return full_like(input, 0, dtype)


def ones_like(input: Operand, dtype: object = None, device: object = None) -> Any:
    return full_like(input, 1, dtype)


def _in_loop(name: str) -> None:
    if not current(f"tl.{name}").is_in_loop:
        raise TypeInferenceError(f"tl.{name} makes a tile, so it can be used only inside a tl.tile or tl.grid loop")


def arange(start: Any, end: Any = None, step: Any = 1, *, dtype: object = None, device: object = None) -> Any:
    """As `range`. Integers give int32 by default."""
    _in_loop("arange")
    engine = current()
    if end is None and type(step) is int and step == 1 and not isinstance(start, float):
        is_size = isinstance(start, Tile) or engine.is_true(as_size(start, "the end of tl.arange") >= 0)
        return converted(engine.positions(as_dim(start if is_size else maths.maximum(start, 0))), _type(dtype, INT32))
    start, end = (0, start) if end is None else (start, end)
    if not isinstance(step, int | float) or step == 0:
        raise TypeInferenceError(f"the step of tl.arange must be a constant other than 0, not {step!r}")
    for own in engine.tiles_from(start) if step == 1 else ():
        if engine.is_true(end == own.end):
            return converted(own.index, _type(dtype, INT32))
    if not common_type([start, end, step]).is_float:
        count = engine.simplified(maths.maximum(maths.cdiv((end - start) * (1 if step > 0 else -1), abs(step)), 0))
    elif isinstance(start, int | float) and isinstance(end, int | float):
        count = max(math.ceil((end - start) / step), 0)
    else:
        raise TypeInferenceError("with floats, the bounds of tl.arange must be constants")
    result = maths.scaled(engine.positions(as_dim(count)), step) + start
    return result if dtype is None else maths.to(result, dtype)


def _mixed(bits: Any) -> Any:
    for distance, multiplier in MIXING_ROUNDS:
        bits = (bits ^ (bits >> distance)) * multiplier
    return bits ^ (bits >> 16)


def _random_bits(name: str, shape: Any, seed: Operand) -> Any:
    """A hash of the seed and of each element's indices, so that no config changes it."""
    _in_loop(name)
    if lifted(seed).type.is_float:
        raise TypeInferenceError(f"the seed of tl.{name} must be an integer, not {lifted(seed).type}")
    wide = rounded(lifted(seed).scalar(), UINT64)
    state = _mixed(rounded(wide >> 32, UINT32) + GOLDEN_RATIO) + rounded(wide, UINT32)
    dims = [as_dim(size) for size in spread([shape])]
    for axis, dim in enumerate(dims):
        index = current().positions(dim) + (0 if dim.tile is None else dim.tile.begin)
        along = rounded(index, UINT32).arranged([0 if each == axis else None for each in range(len(dims))])
        state = _mixed(state) + along * GOLDEN_RATIO
    return _mixed(_mixed(state))


def rand(shape: Any, seed: Operand = 0, device: object = None) -> Any:
    """float32, uniform in [0, 1). It depends only on the seed and on the element's indices along the Tiles."""
    return converted(_random_bits("rand", shape, seed) >> (32 - _MANTISSA_BITS), INT32) * 2.0**-_MANTISSA_BITS


def randint(shape: Any, low: Operand, high: Operand, seed: Operand = 0, device: object = None) -> Any:
    """int32, from `low` up to but not including `high`."""
    width = rounded(rounded(high, UINT32) - rounded(low, UINT32), UINT64)
    offset = (rounded(_random_bits("randint", shape, seed), UINT64) * width) >> 32
    return rounded(rounded(offset, UINT32) + rounded(low, UINT32), INT32)


def rand_like(input: Operand, seed: Operand = 0) -> Any:
    return converted(rand(lifted(input).shape, seed), lifted(input).type)


def device_print(*values: object) -> None:
    """Print text and scalars when the kernel runs. `print` does the same."""
    current("tl.device_print").print(*values)
