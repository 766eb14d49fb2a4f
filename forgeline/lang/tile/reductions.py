"""Reductions, scans and matrix products. Each ignores what lies beyond a partial tile."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from forgeline.ir.expr import Op
from forgeline.ir.types import BOOL, INT32, INT64, Type
from forgeline.lang.tile import dtypes, maths
from forgeline.lang.tile.elementwise import Operand, common_type, converted, lifted, rounded
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import ShapeMismatch
from forgeline.lang.tile.value import Operators, TileValue, axis_number, plain_number

Axes = int | Sequence[int] | None
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
_ON_BOOLS = {Op.MAX: Op.OR, Op.MIN: Op.AND}


class Extremes(NamedTuple):
    values: Any
    indices: Any


def _with_numpy_names(function: Callable[..., Any]) -> Callable[..., Any]:
    """As PyTorch does, take `axis` and `keepdims` too."""

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{_NUMPY_NAMES.get(key, key): value for key, value in keywords.items()})

    return call


def _axes(value: TileValue, dim: Axes) -> list[int]:
    listed = [] if dim is None else list(dim) if isinstance(dim, list | tuple) else [dim]
    numbers = [axis_number(each, value.ndim) for each in listed] or range(value.ndim)
    if len(set(numbers)) < len(numbers):
        raise ShapeMismatch(f"dim names an axis twice: {dim}")
    return sorted(numbers) if value.ndim else []


def _dropped(value: TileValue, axes: Sequence[int], keepdim: bool) -> TileValue:
    return value if keepdim else value.arranged([each for each in range(value.ndim) if each not in axes])


def _reduced(input: Operand, op: Op, dim: Axes, keepdim: bool) -> TileValue:
    value = lifted(input)
    axes = _axes(value, dim)
    return _dropped(current().reduce(value, _ON_BOOLS.get(op, op) if value.type.is_bool else op, axes), axes, keepdim)


def _accumulated(input: Operand, dtype: object) -> TileValue:
    value = lifted(input)
    return converted(value, dtypes.of_sum(value.type) if dtype is None else dtypes.parsed(dtype))


@_with_numpy_names
def sum(input: Operand, dim: Axes = None, keepdim: bool = False, *, dtype: object = None) -> Any:
    value = _accumulated(input, dtype)
    return _reduced(value, Op.OR if value.type.is_bool else Op.ADD, dim, keepdim)


@_with_numpy_names
def prod(input: Operand, dim: Axes = None, keepdim: bool = False, *, dtype: object = None) -> Any:
    value = _accumulated(input, dtype)
    return _reduced(value, Op.AND if value.type.is_bool else Op.MUL, dim, keepdim)


def _count(value: TileValue, dim: Axes) -> Any:
    count: Any = 1
    for axis in _axes(value, dim):
        count = count * value.dims[axis].length
    return count


@_with_numpy_names
def mean(input: Operand, dim: Axes = None, keepdim: bool = False, *, dtype: object = None) -> Any:
    value = lifted(maths.real(input) if dtype is None else converted(input, dtypes.parsed(dtype)))
    return sum(value, dim, keepdim) / _count(value, dim)


@_with_numpy_names
def var(
    input: Operand, dim: Axes = None, unbiased: bool = True, keepdim: bool = False, *, correction: Operand = None
) -> Any:
    value = lifted(input)
    count = _count(value, dim) - (int(unbiased) if correction is None else correction)
    return sum(maths.square(value - mean(value, dim, keepdim=True)), dim, keepdim) / maths.maximum(count, 0)


@_with_numpy_names
def std(
    input: Operand, dim: Axes = None, unbiased: bool = True, keepdim: bool = False, *, correction: Operand = None
) -> Any:
    return maths.sqrt(var(input, dim, unbiased, keepdim, correction=correction))


def var_mean(input: Operand, dim: Axes = None, *, keepdim: bool = False, correction: Operand = 1) -> tuple[Any, Any]:
    return var(input, dim, keepdim=keepdim, correction=correction), mean(input, dim, keepdim)


@_with_numpy_names
def amax(input: Operand, dim: Axes = None, keepdim: bool = False) -> Any:
    return _reduced(input, Op.MAX, dim, keepdim)


@_with_numpy_names
def amin(input: Operand, dim: Axes = None, keepdim: bool = False) -> Any:
    return _reduced(input, Op.MIN, dim, keepdim)


@_with_numpy_names
def any(input: Operand, dim: Axes = None, keepdim: bool = False) -> Any:
    return _reduced(converted(input, BOOL), Op.OR, dim, keepdim)


@_with_numpy_names
def all(input: Operand, dim: Axes = None, keepdim: bool = False) -> Any:
    return _reduced(converted(input, BOOL), Op.AND, dim, keepdim)


def _first_extreme(input: Operand, op: Op, dim: int | None, keepdim: bool) -> Any:
    """The position in the tile of the first NaN, or else of the first extreme. Of no elements it is 0."""
    value = lifted(input)
    axes = _axes(value, dim)
    place: Any = 0
    for axis in axes:
        along = (
            current().positions(value.dims[axis]).arranged([0 if each == axis else None for each in range(value.ndim)])
        )
        place = place * value.dims[axis].length + along
    count = _count(value, dim)
    ranked = maths.where(value == _reduced(value, op, dim, keepdim=True), place, count)
    if value.type.is_float:
        ranked = maths.where(maths.isnan(value), place - count, ranked)
    first = amin(converted(ranked, INT32), dim, keepdim)
    return converted(maths.where(first < 0, first + count, maths.where(first < count, first, 0)), INT64)


@_with_numpy_names
def argmax(input: Operand, dim: int | None = None, keepdim: bool = False) -> Any:
    return _first_extreme(input, Op.MAX, dim, keepdim)


@_with_numpy_names
def argmin(input: Operand, dim: int | None = None, keepdim: bool = False) -> Any:
    return _first_extreme(input, Op.MIN, dim, keepdim)


@_with_numpy_names
def max(input: Operand, dim: Any = None, keepdim: bool = False) -> Any:
    """As in PyTorch: of everything, or (values, indices) along `dim`, or of two tiles."""
    if isinstance(dim, Operators):
        return maths.maximum(input, dim)
    return amax(input) if dim is None else Extremes(amax(input, dim, keepdim), argmax(input, dim, keepdim))


@_with_numpy_names
def min(input: Operand, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Operators):
        return maths.minimum(input, dim)
    return amin(input) if dim is None else Extremes(amin(input, dim, keepdim), argmin(input, dim, keepdim))


@_with_numpy_names
def logsumexp(input: Operand, dim: Axes = None, keepdim: bool = False) -> Any:
    value = lifted(maths.real(input))
    peak = amax(value, dim, keepdim=True)
    peak = maths.where(maths.isinf(peak), 0.0, peak)
    return _dropped(maths.log(sum(maths.exp(value - peak), dim, keepdim=True)) + peak, _axes(value, dim), keepdim)


def _shifted(input: Operand, dim: int, dtype: object) -> Any:
    value = maths.real(input) if dtype is None else converted(input, dtypes.parsed(dtype))
    return value - amax(value, dim, keepdim=True)


@_with_numpy_names
def softmax(input: Operand, dim: int = -1, dtype: object = None, _stacklevel: int = 0) -> Any:
    weights = maths.exp(_shifted(input, dim, dtype))
    return weights * maths.reciprocal(sum(weights, dim, keepdim=True))


@_with_numpy_names
def log_softmax(input: Operand, dim: int = -1, dtype: object = None, _stacklevel: int = 0) -> Any:
    shifted = _shifted(input, dim, dtype)
    return shifted - maths.log(sum(maths.exp(shifted), dim, keepdim=True))


def _scanned(input: Operand, op: Op, dim: int, reverse: bool, dtype: object) -> Any:
    value = _accumulated(input, dtype)
    axis = axis_number(dim, value.ndim)
    if reverse:
        return _scanned(value.flip(axis), op, axis, False, dtype).flip(axis)
    return current().scan(value, op, axis) if value.ndim else value


@_with_numpy_names
def cumsum(input: Operand, dim: int, reverse: bool = False, *, dtype: object = None) -> Any:
    return _scanned(input, Op.ADD, dim, reverse, dtype)


@_with_numpy_names
def cumprod(input: Operand, dim: int, reverse: bool = False, *, dtype: object = None) -> Any:
    return _scanned(input, Op.MUL, dim, reverse, dtype)


def _factor(value: TileValue, type_: Type) -> TileValue:
    return rounded(value, INT32 if type_.is_bool else type_)


def matmul(input: Operand, other: Operand) -> Any:
    """As `@`. For 16-bit floats the result is float32, and for narrow integers int32."""
    left, right = lifted(input), lifted(other)
    if not left.ndim or not right.ndim:
        raise ShapeMismatch("a matrix product needs two tiles; multiply by a scalar with `*`")
    if right.ndim == 1:
        product = matmul(left, right.arranged([0, None]))
        return _dropped(product, [product.ndim - 1], keepdim=False)
    if left.ndim == 1:
        product = matmul(left.with_rank(2), right)
        return _dropped(product, [product.ndim - 2], keepdim=False)
    type_, rank = common_type([left, right]), builtins.max(left.ndim, right.ndim)
    left, right = (_factor(each, type_).with_rank(rank) for each in (left, right))
    return current().dot(left, right, dtypes.of_product(left.type))


def dot(input: Operand, other: Operand, acc: Operand = None, out_dtype: object = None) -> Any:
    product = matmul(input, other)
    total = product if acc is None else acc + product
    return total if out_dtype is None else maths.to(total, out_dtype)


def addmm(input: Operand, mat1: Operand, mat2: Operand, *, beta: Operand = 1, alpha: Operand = 1) -> Any:
    """`beta * input + alpha * (mat1 @ mat2)`."""
    product = maths.scaled(matmul(mat1, mat2), alpha)
    return product if plain_number(beta) == 0 else maths.scaled(input, beta) + product


def baddbmm(input: Operand, batch1: Operand, batch2: Operand, *, beta: Operand = 1, alpha: Operand = 1) -> Any:
    return addmm(input, batch1, batch2, beta=beta, alpha=alpha)


def outer(input: Operand, vec2: Operand) -> Any:
    return lifted(input)[:, None] * lifted(vec2)[None, :]
