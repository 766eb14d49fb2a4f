"""The geometry of a buffer, and of its crops, slices and transposes. Offsets and strides count elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, NoReturn

from forgeline.lang.sites import WrongIndexError, WrongValueError, user_site, wrong_type
from forgeline.lang.types import as_int

MAX_DIMENSIONS = 32
_INT32 = range(-(2**31), 2**31)


class Dim(NamedTuple):
    min: int
    extent: int
    stride: int

    @property
    def end(self) -> int:
        return self.min + self.extent


Shape = tuple[Dim, ...]


class BufferDimension:
    """What `Buffer.dim` returns."""

    def __init__(self, dim: Dim) -> None:
        self._dim = dim

    def __repr__(self) -> str:
        return f"<BufferDimension min={self.min()} extent={self.extent()} stride={self.stride()}>"

    def min(self) -> int:
        return self._dim.min

    def max(self) -> int:
        return self._dim.end - 1

    def extent(self) -> int:
        return self._dim.extent

    def stride(self) -> int:
        return self._dim.stride


def refuse(message: str) -> NoReturn:
    raise WrongValueError(message, user_site()) from None


def integers(values: Any, what: str) -> list[int]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        wrong_type(what, "a list of ints", values)
    return [as_int(value, f"each of {what}") for value in values]


def checked(shape: Iterable[Dim]) -> Shape:
    """The shape, if a descriptor can hold it."""
    shape = tuple(shape)
    if len(shape) > MAX_DIMENSIONS:
        refuse(f"a Buffer has at most {MAX_DIMENSIONS} dimensions, not {len(shape)}")
    if any(dim.extent < 0 for dim in shape):
        refuse(f"a Buffer's sizes cannot be negative, but they are {[dim.extent for dim in shape]}")
    if any(number not in _INT32 for dim in shape for number in dim):
        refuse("Out of range dimensions in buffer conversion. Mins, extents and strides must fit 32 bits.")
    return shape


def axis(value: object, count: int) -> int:
    """The number of one of `count` dimensions."""
    number = as_int(value, "a dimension")
    if not 0 <= number < count:
        raise WrongIndexError(f"dimension {number} is out of range: there are {count}", user_site())
    return number


def leading(shape: Shape, values: Any, what: str) -> list[int]:
    """A number for each of the first few dimensions."""
    numbers = integers(values, what)
    if len(numbers) > len(shape):
        refuse(f"Too many arguments: {what} has {len(numbers)} values for {len(shape)} dimensions")
    return numbers


def dense(extents: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """`order` lists the dimensions from the innermost in memory."""
    order = range(len(extents)) if order is None else _permutation(order, len(extents), "a storage order")
    strides = {d: math.prod(extents[inner] for inner in order[:place]) for place, d in enumerate(order)}
    return checked(Dim(0, extent, strides[d]) for d, extent in enumerate(extents))


def compacted(shape: Shape) -> Shape:
    """The same coordinates and order in memory, without gaps."""
    order = sorted(range(len(shape)), key=lambda d: (abs(shape[d].stride), shape[d].extent > 1))
    return with_mins(dense([dim.extent for dim in shape], order), [dim.min for dim in shape])


def span(shape: Shape) -> range:
    """The offsets, from the element at the mins, that the elements lie within."""
    if any(dim.extent == 0 for dim in shape):
        return range(0)
    reaches = [dim.stride * (dim.extent - 1) for dim in shape]
    return range(sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0) + 1)


def with_mins(shape: Shape, mins: Sequence[int]) -> Shape:
    return (*(dim._replace(min=low) for dim, low in zip(shape, mins, strict=False)), *shape[len(mins) :])


def translated(shape: Shape, deltas: Sequence[int]) -> Shape:
    return with_mins(shape, [dim.min + delta for dim, delta in zip(shape, deltas, strict=False)])


def transposed(shape: Shape, order: Sequence[int]) -> Shape:
    """Dimension `d` becomes dimension `order[d]`."""
    order = _permutation(order, len(shape), "a transpose's order")
    return tuple(shape[order.index(d)] for d in range(len(shape)))


def embedded(shape: Shape, d: int, position: int) -> Shape:
    stride = shape[-1].extent * shape[-1].stride if shape else 1
    return (*shape[:d], Dim(position, 1, stride), *shape[d:])


def cropped(shape: Shape, d: int, low: int, extent: int) -> tuple[Shape, int]:
    """The new shape, and the offset of its first element."""
    dim = shape[d]
    if extent < 0 or low < dim.min or low + extent > dim.end:
        message = f"[{low}, {low + extent}) is out of bounds for axis {d} with min={dim.min}, extent={dim.extent}"
        raise WrongIndexError(message, user_site())
    return (*shape[:d], Dim(low, extent, dim.stride), *shape[d + 1 :]), (low - dim.min) * dim.stride


def _permutation(order: Sequence[int], count: int, what: str) -> Sequence[int]:
    if sorted(order) != list(range(count)):
        refuse(f"{what} must name each of the {count} dimensions once, but it is {list(order)}")
    return order
