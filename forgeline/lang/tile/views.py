"""Other arrangements of the same elements, of tiles and of tensors alike."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from forgeline.ir.stmt import Fault
from forgeline.lang.tile import indexing, maths
from forgeline.lang.tile.elementwise import Operand, lifted
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import ShapeMismatch
from forgeline.lang.tile.loops import Tile, as_size, dim_of
from forgeline.lang.tile.tensors import TensorView
from forgeline.lang.tile.value import UNIT, Dim, RunTimeInt, Size, TileValue, axis_number, shape_text


def _shaped(input: Operand) -> TileValue | TensorView:
    return input if isinstance(input, TensorView) else lifted(input)


def spread(given: Sequence[Any]) -> list[Any]:
    """`f(2, 3)` and `f([2, 3])` are the same."""
    return [each for item in given for each in (spread(item) if isinstance(item, list | tuple) else [item])]


def as_dim(size: Any) -> Dim:
    if isinstance(size, Tile):
        return dim_of(size)
    if isinstance(size, RunTimeInt) and size.dim is not None:
        return size.dim
    length = as_size(size, "a size")
    current().check(length >= 0, Fault.REQUIREMENT, "a size must not be negative, but is ", length)
    return current().dim(length)


def _along(index: Any, axis: int, rank: int) -> TileValue:
    return lifted(index).arranged([0 if each == axis else None for each in range(rank)])


def _own_positions(dims: Sequence[Dim]) -> list[TileValue]:
    return [_along(current().positions(dim), axis, len(dims)) for axis, dim in enumerate(dims)]


def _taken(value: TileValue, indices: Sequence[Any], dims: Sequence[Dim]) -> TileValue:
    engine = current()
    return engine.expanded(
        engine.take(value, [lifted(each).with_rank(len(dims)) for each in indices]).with_rank(len(dims)), dims
    )


def _checked_take(value: TileValue, indices: Sequence[TileValue]) -> TileValue:
    for axis, (index, dim) in enumerate(zip(indices, value.dims, strict=True)):
        message = f"an index is out of range for axis {axis} of a tile, which has size ", dim.length
        current().check((index >= 0) & (index < dim.length), Fault.OUT_OF_BOUNDS, *message)
    return current().take(value, indices)


def subscript(tensor: Operand, index: Any) -> Any:
    """`tensor[index]`."""
    if isinstance(tensor, TensorView):
        return tensor[index]
    value = lifted(tensor)
    items = indexing.items_of(index, value.ndim, f"a tile of shape {shape_text(value.dims)}")
    if all(item is None or indexing.is_whole(item) for item in items):
        axes = iter(range(value.ndim))
        return value.arranged([None if item is None else next(axes) for item in items])
    return _checked_take(value, indexing.resolved(items, value.dims)[0])


def gather(input: Operand, dim: int, index: Operand) -> Any:
    value, picks = lifted(input), lifted(index)
    if picks.ndim != value.ndim or not picks.type.is_integer:
        raise ShapeMismatch(f"gather needs a tile of integers with {value.ndim} axes, not {picks!r}")
    indices = _own_positions(picks.dims)
    indices[axis_number(dim, value.ndim)] = picks
    return _checked_take(value, indices)


def permute(input: Operand, *dims: Any) -> Any:
    value = _shaped(input)
    order = [axis_number(each, value.ndim) for each in spread(dims)]
    if sorted(order) != [*range(value.ndim)]:
        raise ShapeMismatch(f"permute needs each of the {value.ndim} axes once, not {spread(dims)}")
    return value.arranged(order)


def transpose(input: Operand, dim0: int = -2, dim1: int = -1) -> Any:
    value = _shaped(input)
    a, b = axis_number(dim0, value.ndim), axis_number(dim1, value.ndim)
    return value.arranged([b if each == a else a if each == b else each for each in range(value.ndim)])


def t(input: Operand) -> Any:
    return _shaped(input).T


def unsqueeze(input: Operand, dim: int) -> Any:
    value = _shaped(input)
    order: list[int | None] = [*range(value.ndim)]
    order.insert(axis_number(dim, value.ndim + 1), None)
    return value.arranged(order)


def squeeze(input: Operand, dim: Any = None) -> Any:
    """Drop axes that have one element whatever the sizes are."""
    value = _shaped(input)
    named = range(value.ndim) if dim is None else [axis_number(each, value.ndim) for each in spread([dim])]
    return value.arranged([n for n, each in enumerate(value.dims) if n not in named or not each.is_unit])


def _require(condition: Any, mismatch: str, value: TileValue | TensorView) -> None:
    """A GPU goes on after a check in a loop has failed, which a tile allows for and a view of memory cannot."""
    if not current().check(condition, Fault.CONSTRAINT, mismatch) and isinstance(value, TensorView):
        raise ShapeMismatch(f"{mismatch} here; make this view of {value.label} before the loops")


def expand(input: Operand, *sizes: Any) -> Any:
    given = spread(sizes)
    value = _shaped(input)
    if len(given) < value.ndim:
        raise ShapeMismatch(f"cannot expand the shape {shape_text(value.dims)} to {len(given)} axes")
    dims = [UNIT if type(each) is int and each == -1 else as_dim(each) for each in given]
    if isinstance(value, TileValue):
        return current().expanded(value.with_rank(len(dims)), dims)
    wider = value.arranged([*[None] * (len(dims) - value.ndim), *range(value.ndim)])
    for own, dim in zip(wider.dims, dims, strict=True):
        if not own.is_unit and dim is not UNIT:
            mismatch = f"cannot expand {value.label} of shape {shape_text(value.dims)} to {shape_text(dims)}"
            _require(own.length == dim.length, mismatch, value)
    repeated = wider.through(
        [dim if own.is_unit else own for own, dim in zip(wider.dims, dims, strict=True)],
        lambda indices: [0 if own.is_unit else index for own, index in zip(wider.dims, indices, strict=True)],
    )
    return replace(repeated, is_writable=False)


def expand_as(input: Operand, other: Operand) -> Any:
    return expand(input, _shaped(other).shape)


def flip(input: Operand, *dims: Any) -> Any:
    value = lifted(input)
    indices: list[Any] = _own_positions(value.dims)
    for axis in {axis_number(each, value.ndim) for each in spread(dims)}:
        indices[axis] = value.dims[axis].length - 1 - indices[axis]
    return _taken(value, indices, value.dims)


def _product(sizes: Sequence[Size]) -> Size:
    return functools.reduce(lambda a, b: a * b, sizes, 1)


def _is_same(old: Dim, new: Dim | None, *, is_in_blocks: bool) -> bool:
    """A block size, given for a tile's own axis, means that axis.

    Where the new shape `is_in_blocks`, a partial tile that is as long as one of its sizes is so only by chance.
    """
    if new is None or (old.is_tile and new.is_tile):
        return new is not None and old.tile is new.tile
    is_true = current().is_true
    if old.is_tile and is_true(old.size == new.length):
        return True
    return is_true(old.length == new.length) and not (is_in_blocks and old.is_tile and is_true(old.size > new.size))


def _regrouped(
    value: TileValue | TensorView, old: Sequence[Dim], new: Sequence[Dim | None], mismatch: str
) -> list[Dim]:
    """The axes that take the place of `old`. A partial tile makes the first of them partial, as does a -1."""
    engine, total, room = current(), _product([dim.length for dim in old]), _product([dim.size for dim in old])
    is_partial = any(dim.is_tile for dim in old) and not any(dim.is_tile for dim in new if dim)
    given = [dim for dim in new if dim]
    if is_partial and 0 < len(given) < len(new) and engine.is_true(_product([dim.length for dim in given]) == room):
        found = iter(
            _regrouped(value, old, given, mismatch)
        )  # The sizes are of whole blocks, which leaves 1 for the -1.
        return [next(found) if dim else UNIT for dim in new]
    free = next((n for n, dim in enumerate(new) if dim is None), 0 if is_partial and new else None)
    rest = _product([dim.length for n, dim in enumerate(new) if dim and n != free])
    if free is None:
        fits = total == rest
    else:
        asked, divisor = new[free], maths.maximum(rest, 1)
        fits = (total % divisor == 0) & ((rest > 0) | (total == 0))
        if asked is not None:
            fits = fits & ((asked.length * rest == room) | (asked.length * rest == total))
        filled = engine.dim(engine.simplified(total // divisor), engine.simplified(room // divisor))
        new = [filled if n == free else dim for n, dim in enumerate(new)]
    if engine.is_true(maths.logical_not(fits)):
        raise ShapeMismatch(mismatch)
    _require(fits, mismatch, value)
    return [dim for dim in new if dim]


def reshape(input: Operand, *shape: Any) -> Any:
    value = _shaped(input)
    asked = [None if type(each) is int and each == -1 else as_dim(each) for each in spread(shape)]
    wanted = ", ".join("-1" if dim is None else str(dim) for dim in asked)
    mismatch = f"cannot reshape {shape_text(value.dims)} to [{wanted}]"
    if sum(dim is None for dim in asked) > 1:
        raise ShapeMismatch(f"{mismatch}: only one size can be -1")
    # Axes that stay as they are, at either end, are left alone. Those between are regrouped.
    old = [n for n, dim in enumerate(value.dims) if not dim.is_unit]
    new = [n for n, dim in enumerate(asked) if dim is None or not dim.is_unit]
    kept: dict[int, int] = {}
    room, asked_room = (_product([dim.size for dim in dims if dim]) for dims in (value.dims, asked))
    is_same = functools.partial(_is_same, is_in_blocks=current().is_true(room == asked_room))
    # With no elements, the axes that are left between need not hold as many as those that they become.
    is_empty = None not in asked and len(old) != len(new) and current().is_true(room == 0)
    for end in () if is_empty else (0, -1):
        while old and new and (is_same(value.dims[old[end]], asked[new[end]]) or _is_only_free(old, new, asked)):
            kept[new.pop(end)] = old.pop(end)
    between = _regrouped(value, [value.dims[n] for n in old], [asked[n] for n in new], mismatch) if old or new else []
    dims = [
        value.dims[kept[n]] if n in kept else between[new.index(n)] if n in new else asked[n] or UNIT
        for n in range(len(asked))
    ]
    if not old and all(dim.is_unit for dim in between):
        arranged = value.arranged([kept.get(n) for n in range(len(asked))])
        return replace(arranged, dims=tuple(dims))

    def locate(own: list[Any]) -> list[Any]:
        indices: list[Any] = [0] * value.ndim
        for n, source in kept.items():
            indices[source] = own[n]
        flat: Any = 0
        for n in new:
            flat = own[n] if n == new[0] else flat * dims[n].length + own[n]
        for source in reversed(old):
            length = value.dims[source].length
            divisor = length if current().is_true(length > 0) else maths.maximum(length, 1)
            flat, indices[source] = (0, flat) if source == old[0] else (flat // divisor, flat % divisor)
        return indices

    if isinstance(value, TensorView):
        return value.through(dims, locate)
    return _taken(value, locate(_own_positions(dims)), dims)


def _is_only_free(old: Sequence[int], new: Sequence[int], asked: Sequence[Dim | None]) -> bool:
    return len(old) == len(new) == 1 and asked[new[0]] is None


def reshape_as(input: Operand, other: Operand) -> Any:
    return reshape(input, _shaped(other).shape)


def flatten(input: Operand, start_dim: int = 0, end_dim: int = -1) -> Any:
    value = _shaped(input)
    first, last = axis_number(start_dim, value.ndim), axis_number(end_dim, value.ndim)
    return reshape(value, *value.shape[:first], -1, *value.shape[last + 1 :])


def stack(tensors: Sequence[Operand], dim: int = 0) -> Any:
    parts = [unsqueeze(lifted(each), dim) for each in tensors]
    if not parts:
        raise ShapeMismatch("stack needs at least one tile")
    rank = parts[0].ndim
    place = _along(current().positions(as_dim(len(parts))), axis_number(dim, rank), rank)
    return functools.reduce(lambda result, n: maths.where(place == n, parts[n], result), range(1, len(parts)), parts[0])


def cat(tensors: Sequence[Operand], dim: int = 0) -> Any:
    parts = [lifted(each) for each in tensors]
    if len({part.ndim for part in parts}) != 1 or not parts[0].ndim:
        raise ShapeMismatch("cat needs tiles that all have the same number of axes, and at least one")
    engine, rank = current(), parts[0].ndim
    axis = axis_number(dim, rank)
    joined = engine.dim(*(sum(getattr(part.dims[axis], field) for part in parts) for field in ("length", "size")))
    place, start, result = _along(engine.positions(joined), axis, rank), 0, None
    for part in parts:
        dims = [joined if n == axis else each for n, each in enumerate(part.dims)]
        moved = _taken(part, [place - start if n == axis else own for n, own in enumerate(_own_positions(dims))], dims)
        result = moved if result is None else maths.where(place >= start, moved, result)
        start = start + part.dims[axis].length
    return result


def join(tensor0: Operand, tensor1: Operand) -> Any:
    """Two tiles, along a new last axis."""
    return stack([tensor0, tensor1], -1)


def split(tensor: Operand) -> tuple[Any, Any]:
    """The inverse of `join`."""
    value = lifted(tensor)
    if not value.ndim or not current().is_true(value.shape[-1] == 2):
        raise ShapeMismatch(f"split needs a last axis of 2, not the shape {shape_text(value.dims)}")
    return value[..., 0], value[..., 1]


def _band(input: Operand, diagonal: Operand) -> Any:
    rows, columns = _own_positions(lifted(input).dims[-2:])
    return columns - rows - diagonal


def tril(input: Operand, diagonal: Operand = 0) -> Any:
    return maths.masked_fill(input, _band(input, diagonal) > 0, 0)


def triu(input: Operand, diagonal: Operand = 0) -> Any:
    return maths.masked_fill(input, _band(input, diagonal) < 0, 0)
