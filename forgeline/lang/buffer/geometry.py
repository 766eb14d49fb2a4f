"""The methods of `Buffer` that change its shape in place, given the arguments as the user wrote them."""

from __future__ import annotations

from typing import Any

from forgeline.lang.buffer import shape
from forgeline.lang.buffer.storage import Storage
from forgeline.lang.overloads import bind
from forgeline.lang.sites import wrong_type
from forgeline.lang.types import as_int


def crop(storage: Storage, /, *args: Any, **keywords: Any) -> None:
    given = bind("crop", args, keywords, "dimension min extent", "rect")
    dims, offset = storage.descriptor.shape, 0
    if len(given) == 1 and not isinstance(given[0], list | tuple):
        wrong_type("a crop", "a list of (min, extent) pairs", given[0])
    for dimension, bounds in enumerate(given[0]) if len(given) == 1 else [(given[0], given[1:])]:
        numbers = shape.integers(bounds, "a crop's min and extent")
        if len(numbers) != 2:
            shape.refuse(f"a crop needs a min and an extent for each dimension, not {numbers}")
        dims, step = shape.cropped(dims, shape.axis(dimension, len(dims)), *numbers)
        offset += step
    storage.narrow(dims, offset)


def take_slice(storage: Storage, dimension: int, position: int | None) -> None:
    dims = storage.descriptor.shape
    d = shape.axis(dimension, len(dims))
    _, offset = shape.cropped(dims, d, dims[d].min if position is None else as_int(position, "a position"), 1)
    storage.narrow((*dims[:d], *dims[d + 1 :]), offset)


def embed(storage: Storage, dimension: int, position: int) -> None:
    dims = storage.descriptor.shape
    storage.reshape(shape.embedded(dims, shape.axis(dimension, len(dims) + 1), as_int(position, "a position")))


def translate(storage: Storage, /, *args: Any, **keywords: Any) -> None:
    given = bind("translate", args, keywords, "dimension dx", "delta")
    dims = storage.descriptor.shape
    deltas = given[0] if len(given) == 1 else [0] * shape.axis(given[0], len(dims)) + [given[1]]
    storage.reshape(shape.translated(dims, shape.leading(dims, deltas, "the translation")))


def transpose(storage: Storage, /, *args: Any, **keywords: Any) -> None:
    given = bind("transpose", args, keywords, "d1 d2", "order")
    dims = storage.descriptor.shape
    if len(given) == 1:
        order = shape.integers(given[0], "a transpose's order")
    else:
        first, second = (shape.axis(dimension, len(dims)) for dimension in given)
        order = [{first: second, second: first}.get(d, d) for d in range(len(dims))]
    storage.reshape(shape.transposed(dims, order))
