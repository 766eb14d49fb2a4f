"""What a subscript means: a tile of integers for each axis that it indexes, all of the result's rank.

    x[t, None, ids[u], 3]        t.index[:, None, None], ids[u][None, None, :], 3

Tiles, slices and index tiles of one axis each give the result an axis, as in Helion. Index tiles of several axes
broadcast together, as in PyTorch. Where an index tile runs along a Tile that is an index too, the two share that
axis, so `logits[t, labels[t]]` picks one element from each row.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from forgeline.lang.tile import maths
from forgeline.lang.tile.elementwise import lifted
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import ShapeMismatch, TypeInferenceError
from forgeline.lang.tile.loops import Tile, as_size, dim_of, ends_at
from forgeline.lang.tile.value import UNIT, Dim, RunTimeInt, Size, TileValue, plain_number


class Cut(NamedTuple):
    start: Size
    step: int
    dim: Dim


def is_whole(item: object) -> bool:
    return isinstance(item, slice) and all(part is None for part in (item.start, item.stop, item.step))


def _flattened(key: Any) -> list[Any]:
    items: list[Any] = []
    for item in key if isinstance(key, tuple | list) else [key]:
        is_tiles = isinstance(item, tuple | list) and all(isinstance(each, Tile | TileValue | int) for each in item)
        items += item if is_tiles else [item]
    return items


def items_of(key: Any, rank: int, label: str) -> list[Any]:
    """One item for each axis, and the Nones."""
    items = _flattened(key)
    count = sum(item is not None and item is not ... for item in items)
    gaps = [place for place, item in enumerate(items) if item is ...]
    if count > rank or len(gaps) > 1:
        raise ShapeMismatch(
            f"{label} has {rank} axes, but is given {count} indices" + " and `...` twice" * (len(gaps) > 1)
        )
    place = gaps[0] if gaps else len(items)
    return [*items[:place], *[slice(None)] * (rank - count), *items[place + 1 :]]


def _clamped(given: Any, extent: Size) -> Size:
    bound, engine = as_size(given, "a bound of a slice"), current()
    if engine.is_true(bound < 0):
        bound = bound + extent
    elif not engine.is_true(bound >= 0):
        bound = maths.where(bound < 0, bound + extent, bound)
    low = None if engine.is_true(bound >= 0) else 0
    return maths.clamp(bound, low, None if engine.is_true(bound <= extent) else extent)


def cut(item: slice, dim: Dim) -> Cut:
    """As Python slices, but for `t.begin : t.end`, which is the tile, and for a slice of one element."""
    step = 1 if item.step is None else plain_number(item.step)
    if type(step) is not int or step < 1:
        raise TypeInferenceError(
            f"the step of a slice must be a positive constant, not {item.step!r}; there is tl.flip"
        )
    if item.start is None and item.stop is None and step == 1:
        return Cut(0, 1, dim)
    engine, block = current(), None
    first = 0 if item.start is None else as_size(item.start, "a bound of a slice")
    if item.stop is not None and step == 1 and engine.is_true(first >= 0):
        last = as_size(item.stop, "a bound of a slice")
        for own in engine.tiles_from(first):
            if ends_at(own, last, dim.length):
                return Cut(first, 1, dim_of(own))
        block = engine.simplified(last - first) if engine.is_true(last >= first) else None
    if (type(block) is int and block == 1) or (item.stop is None and type(first) is int and first == -1):
        return Cut(scalar_index(first, dim.length), 1, UNIT)  # So that it broadcasts. The element must then exist.
    start = _clamped(first, dim.length)
    stop = dim.length if item.stop is None else _clamped(item.stop, dim.length)
    length = engine.simplified(maths.maximum(maths.cdiv(stop - start, step), 0))
    return Cut(start, step, engine.dim(length, block, dim.size))


def scalar_index(item: Any, extent: Size) -> Any:
    """Only a constant counts from the end if it is negative."""
    number = None if isinstance(item, RunTimeInt) else plain_number(item)
    return item if number is None else number + extent if number < 0 else number


def _index_tile(item: Any, dim: Dim) -> TileValue:
    if isinstance(item, Tile):
        index: TileValue = item.index
        return index
    if isinstance(item, slice):
        start, step, along = cut(item, dim)
        index = current().positions(along)
        return lifted(index if is_whole(item) else maths.scaled(index, step) + start)
    if not hasattr(item, "dims") and plain_number(item) is None:
        raise TypeInferenceError(f"an index is a Tile, an integer, a slice or a tile of integers, not {item!r}")
    index = lifted(scalar_index(item, dim.length))
    if not index.type.is_integer:
        hint = "; to leave elements out, use tl.load or tl.store with extra_mask" if index.type.is_bool else ""
        raise TypeInferenceError(f"an index must be an integer, not {index.type}{hint}")
    return index


def resolved(items: Sequence[Any], dims: Sequence[Dim]) -> tuple[list[TileValue], int]:
    """The indices, and the rank of the result."""
    given = [item for item in items if item is not None]
    indices = [_index_tile(item, dim) for item, dim in zip(given, dims, strict=True)]
    gathers = [n for n, item in enumerate(given) if not isinstance(item, Tile | slice) and indices[n].ndim]
    shared_rank = max((indices[n].ndim for n in gathers), default=0)
    # Each axis of the result has a key. Indices that have the same key run along it together.
    keys: list[list[object]] = [[(n, "own")] * index.ndim for n, index in enumerate(indices)]
    along: dict[Tile, object] = {}
    if shared_rank > 1:
        for n in gathers:
            keys[n] = [("shared", axis) for axis in range(shared_rank - indices[n].ndim, shared_rank)]
    for n in gathers:
        for axis, dim in enumerate(indices[n].dims):
            if dim.tile is not None and shared_rank > 1:
                along.setdefault(dim.tile, keys[n][axis])
            elif dim.tile is not None:
                keys[n] = [along.setdefault(dim.tile, keys[n][0])]
    for n, item in enumerate(given):
        if isinstance(item, Tile) and item in along:
            keys[n] = [along.pop(item)]
    order: list[object] = []
    numbers = iter(range(len(given)))
    for place, item in enumerate(items):
        own: list[object] = [(place, "new")] if item is None else keys[next(numbers)]
        if any(isinstance(key, tuple) and key[0] == "shared" for key in own):
            own = [("shared", axis) for axis in range(shared_rank)]
        order += [key for key in own if key not in order]
    placed = [
        index.arranged([own.index(key) if key in own else None for key in order])
        for index, own in zip(indices, keys, strict=True)
    ]
    return placed, len(order)
