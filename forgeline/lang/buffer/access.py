"""Reading and writing a buffer's elements on the host."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from forgeline.lang.buffer import elements
from forgeline.lang.buffer.descriptor import HOST_DIRTY
from forgeline.lang.buffer.shape import Shape, refuse
from forgeline.lang.buffer.storage import Storage
from forgeline.lang.sites import WrongIndexError, fail, user_site

# What a memoryview raises for a key or a value that it cannot take.
_NOT_PLAIN = (TypeError, ValueError, IndexError, OverflowError, NotImplementedError)


def as_coordinates(key: Any) -> list[int] | None:
    """The key as integers, or None if it holds something else, such as an Expr."""
    try:
        return list(map(operator.index, key)) if isinstance(key, tuple | list) else [operator.index(key)]
    except TypeError:
        return None


def try_load(storage: Storage, key: Any) -> Any:
    """The element, or None if the key needs the general path. Programs read whole images this way, a pixel a time."""
    memory = storage.plain_memory()
    try:
        value = None if memory is None else memory[key]
        return value if value is not None and (min(key) if type(key) is tuple else key) >= 0 else None
    except _NOT_PLAIN:
        return None


def try_store(storage: Storage, key: Any, value: Any) -> bool:
    memory = storage.plain_memory()
    if memory is None or type(value) not in (int, float) or try_load(storage, key) is None:
        return False
    try:
        memory[key] = value
    except _NOT_PLAIN:
        return False
    storage.descriptor.flags |= HOST_DIRTY
    return True


def load(storage: Storage, coordinates: Sequence[int]) -> Any:
    array, dims = storage.view()
    value = array.item(_position(dims, coordinates))
    return elements.bfloat16_value(value) if storage.type.is_bfloat() else value


def store(storage: Storage, coordinates: Sequence[int], value: object) -> None:
    array, dims = storage.view()
    array[_position(dims, coordinates)] = elements.stored(value, storage.type)
    storage.descriptor.flags |= HOST_DIRTY


def fill(storage: Storage, value: object) -> None:
    storage.view()[0][...] = elements.stored(value, storage.type)
    storage.descriptor.flags |= HOST_DIRTY


def all_equal(storage: Storage, value: object) -> bool:
    return bool((storage.view()[0] == elements.stored(value, storage.type)).all())


def copy_overlap(source: Storage, destination: Storage) -> None:
    """Copy the elements whose coordinates both have."""
    (source_array, source_dims), (array, dims) = source.view(), destination.view()
    if source.type != destination.type or len(source_dims) != len(dims):
        fail(
            f"cannot copy a {len(source_dims)}-dimensional Buffer of {source.type} "
            f"to a {len(dims)}-dimensional one of {destination.type}"
        )
    shared = [range(max(a.min, b.min), min(a.end, b.end)) for a, b in zip(source_dims, dims, strict=True)]
    if all(shared):
        array[_window(dims, shared)] = source_array[_window(source_dims, shared)]
    destination.descriptor.flags |= HOST_DIRTY


def all_coordinates(dims: Shape) -> Iterator[list[int]]:
    """With dimension 0 changing fastest."""
    for outermost_first in itertools.product(*(range(dim.min, dim.end) for dim in reversed(dims))):
        yield list(reversed(outermost_first))


def _window(dims: Shape, ranges: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(part.start - dim.min, part.stop - dim.min) for dim, part in zip(dims, ranges, strict=True))


def _position(dims: Shape, coordinates: Sequence[int]) -> tuple[int, ...]:
    if len(coordinates) != len(dims):
        refuse(f"Incorrect number of dimensions. The Buffer has {len(dims)}, and {len(coordinates)} were given.")
    position: list[int] = []
    for coordinate, (low, extent, _) in zip(coordinates, dims, strict=False):
        if not 0 <= coordinate - low < extent:
            message = f"index {coordinate} is out of bounds for axis {len(position)} with min={low}, extent={extent}"
            raise WrongIndexError(message, user_site())
        position.append(coordinate - low)
    return tuple(position)
