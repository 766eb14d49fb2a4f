"""Loops over tiles, and the sizes of their blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from forgeline.contract.frozen import frozen
from forgeline.ir.stmt import Fault
from forgeline.ir.types import INT32
from forgeline.lang.tile import maths
from forgeline.lang.tile.elementwise import converted, settled
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import IncorrectTileUsage, TypeInferenceError
from forgeline.lang.tile.value import Dim, Size, TileValue, plain_number

_LARGEST_SIZE = 2**31 - 1


def _misused(*_: object, **__: object) -> NoReturn:
    current("a Tile")
    raise IncorrectTileUsage(
        "a Tile can only be an index, as in x[t], or a size, as in tl.zeros([t]); "
        "to compute with it, use t.index, t.begin, t.end, t.block_size, t.id or t.count"
    )


class Tile:
    """One block of a loop's axis: an index, as in `x[t]`, and a size, as in `tl.zeros([t])`."""

    def __init__(self, span: Span, begin: Size, dim: Callable[[Tile], Dim | None]) -> None:
        self._span, self._begin = span, begin
        self._dim = dim(self)

    @property
    def begin(self) -> Any:
        current("a Tile")
        return self._begin

    @property
    def end(self) -> Any:
        """Never beyond the loop's end."""
        return self.begin + self._length

    @property
    def _length(self) -> Size:
        assert self._dim is not None
        return self._dim.length

    @property
    def block_size(self) -> Any:
        """The same for a last, partial tile."""
        current("a Tile")
        return self._span.block_size

    @property
    def id(self) -> Any:
        return self.begin // self.block_size

    @property
    def count(self) -> Any:
        """How many tiles the axis has."""
        return maths.cdiv(self._span.end - self._span.begin, self.block_size)

    @property
    def index(self) -> Any:
        """`begin` to `end`, as a tile of int32."""
        return current("a Tile").positions(dim_of(self)) + self.begin

    def __repr__(self) -> str:
        if isinstance(self._begin, int) and isinstance(self._length, int):
            return f"Tile({self._begin}:{self._begin + self._length})"
        return f"Tile({self._dim})"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or name in ("shape", "dims", "item"):  # What is asked of any object, to learn its kind.
            raise AttributeError(name)
        _misused()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _misused
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __pow__ = __rpow__ = __matmul__ = __rmatmul__ = _misused
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __lshift__ = __rshift__ = _misused
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __neg__ = __pos__ = __abs__ = __invert__ = _misused
    __bool__ = __int__ = __float__ = __index__ = __len__ = __iter__ = __getitem__ = __call__ = _misused
    __array_ufunc__ = __torch_function__ = _as_tile = _misused
    __hash__ = object.__hash__


def dim_of(tile: Tile) -> Dim:
    """The axis that a tile gives to what it indexes."""
    dim = tile._dim
    assert dim is not None
    if dim.tile is None:
        raise IncorrectTileUsage(
            "this tile's block size is known only at run time, so it can only bound inner loops, as in "
            "`for k in tl.tile(t.begin, t.end)`; it cannot be an index or a size"
        )
    return dim


def ends_at(tile: Tile, stop: Size, extent: Size) -> bool:
    """Whether a slice from the tile's begin to `stop`, of an axis of this extent, is the tile itself."""
    is_true, block = current().is_true, tile.block_size
    if is_true(stop == tile.end):
        return True
    return is_true(stop == tile.begin + block) and is_true(extent == tile._span.end) and not is_true(block == 1)


@frozen(eq=False)
class Span:
    begin: Size
    end: Size
    block_size: Size


@frozen(eq=False)
class Tiling:
    """What `tl.tile` and `tl.grid` give, and `range` where it is not unrolled. `item` makes a turn's item."""

    spans: tuple[Span, ...]
    item: Callable[[list[Tile]], Any]
    number: int | None = None  # Its entry of `loop_orders`, if it has several axes.
    is_range: bool = False  # Then it is never parallel.

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, current("a loop over tiles").turns(self))

    def __reversed__(self) -> Tiling:
        if not self.is_range:
            raise IncorrectTileUsage(
                "only a range can be reversed; to walk an axis backwards, index with n - 1 - t.index"
            )
        (span,), item = self.spans, self.item
        last = span.begin + span.end - 1
        return replace(self, item=lambda tiles: item([Tile(span, last - tiles[0].begin, lambda _: None)]))


def as_size(given: Any, what: str, error: type[Exception] = TypeInferenceError) -> Size:
    """An int, or an int32 scalar."""
    if isinstance(given, Tile):
        _misused()
    if hasattr(type(given), "_as_tile") and not isinstance(given, TileValue) and given.dims:
        raise error(f"{what} must be a 32-bit integer, not the tensor {given.label}; for its sizes, use its shape")
    value = given._as_tile() if hasattr(type(given), "_as_tile") else given
    if isinstance(value, TileValue) and value.type.is_integer and all(dim.is_unit for dim in value.dims):
        value = value.scalar()
        if not INT32.holds(value.type):
            fits = (value <= _LARGEST_SIZE) & (value >= -_LARGEST_SIZE)
            current().check(fits, Fault.TOO_LARGE, f"{what} is ", value, ", which does not fit in 32 bits")
        return settled(converted(value, INT32))
    number = None if isinstance(value, TileValue) else plain_number(value)
    if not isinstance(value, int) and type(number) is int:
        value = number
    if not isinstance(value, int) or isinstance(value, bool) or abs(value) > _LARGEST_SIZE:
        raise error(f"{what} must be a 32-bit integer, not {given!r}")
    return value


def _listed(given: Any, count: int | None, what: str) -> list[Any]:
    if not isinstance(given, list | tuple):
        return [given] * (count or 1)
    if count is None or len(given) != count:
        wanted = "one value" if count is None else f"a list of {count}"
        raise IncorrectTileUsage(f"{what} must be {wanted}, to match the loop's end, not a list of {len(given)}")
    return list(given)


def _bounds(name: str, first: Any, second: Any) -> tuple[list[Size], list[Size], int | None]:
    begin, end = (0, first) if second is None else (0 if first is None else first, second)
    count = len(end) if isinstance(end, list | tuple) else None
    if count == 0:
        raise IncorrectTileUsage(f"{name} needs at least one axis")
    begins, ends = (
        [as_size(each, f"the {what} of {name}", IncorrectTileUsage) for each in _listed(given, count, what)]
        for given, what in ((begin, "begin"), (end, "end"))
    )
    return begins, ends, count


def _positive(given: Any, what: str) -> Size:
    size = as_size(given, what, IncorrectTileUsage)
    if type(size) is int and size < 1:
        raise IncorrectTileUsage(f"{what} must be at least 1, not {size}")
    return size


def _cut(begin: Size, end: Size, given: Any, axis: int) -> Span:
    engine = current()
    if given is None:
        return Span(begin, end, engine.block_size(engine.number("block", axis), 1, None, end - begin))
    size = _positive(given, "a block size")
    # A size that is worked out from an empty axis may be 0, and then nothing is cut up.
    engine.check((size >= 1) | (end <= begin), Fault.REQUIREMENT, "a block size must be at least 1, not ", size)
    return Span(begin, end, size if engine.is_true(size >= 1) else maths.maximum(size, 1))


def tile(begin: Any = None, end: Any = None, block_size: Any = None) -> Tiling:
    """Loop over blocks of `end`, or of `begin` to `end`. With lists, over every combination of several axes' blocks.

    A loop that is in no other is parallel. A block size of None comes from the config.
    """
    engine = current("tl.tile")
    begins, ends, count = _bounds("tl.tile", begin, end)
    sizes = _listed(block_size, count, "block_size")
    spans = tuple(_cut(*each, axis) for axis, each in enumerate(zip(begins, ends, sizes, strict=True)))
    number = engine.number("order") if len(spans) > 1 else None
    return Tiling(spans, (lambda tiles: tiles[0]) if count is None else list, number)


def counted(begins: Sequence[Size], ends: Sequence[Size], steps: Sequence[Any]) -> tuple[tuple[Span, ...], Any]:
    """Spans with blocks of one, and a function from their tiles to the scalars that they stand for."""
    spans: list[Span] = []
    offsets: list[tuple[Size, Size] | None] = []
    for begin, end, given in zip(begins, ends, steps, strict=True):
        step = 1 if given is None else as_size(given, "a loop's step", IncorrectTileUsage)
        current().check(step != 0, Fault.REQUIREMENT, "a loop's step must not be 0")
        if isinstance(step, int) and step == 1:
            spans.append(Span(begin, end, 1))
            offsets.append(None)
        else:
            spans.append(Span(0, 0 - (begin - end) // step, 1))
            offsets.append((begin, step))

    def scalars(tiles: list[Tile]) -> list[Any]:
        return [t.begin if how is None else how[0] + t.begin * how[1] for t, how in zip(tiles, offsets, strict=True)]

    return tuple(spans), scalars


def grid(begin: Any = None, end: Any = None, step: Any = None) -> Tiling:
    """As `tile`, but it gives one integer at a time."""
    engine = current("tl.grid")
    begins, ends, count = _bounds("tl.grid", begin, end)
    spans, scalars = counted(begins, ends, _listed(step, count, "step"))
    number = engine.number("order") if len(spans) > 1 else None
    return Tiling(spans, (lambda tiles: scalars(tiles)[0]) if count is None else scalars, number)


def tile_index(tile: Tile) -> Any:
    return tile.index


def tile_begin(tile: Tile) -> Any:
    return tile.begin


def tile_end(tile: Tile) -> Any:
    return tile.end


def tile_block_size(tile: Tile) -> Any:
    return tile.block_size


def tile_id(tile: Tile) -> Any:
    return tile.id


def static_range(begin_or_end: int, end_or_none: int | None = None, /, step: int = 1) -> Iterator[int]:
    """A loop over constants that is always unrolled."""
    return iter(range(0, begin_or_end, step) if end_or_none is None else range(begin_or_end, end_or_none, step))


def register_block_size(min: Any = None, max: Any = None) -> Any:
    """A tunable power of two, to share between loops and allocations. `max` may be a size, and is rounded up.

    A single argument is the max.
    """
    engine = current("tl.register_block_size")
    low, high = (1, min) if max is None else (1 if min is None else min, max)
    if type(low) is not int or low < 1 or low.bit_count() != 1:
        raise IncorrectTileUsage(f"the min of register_block_size must be a constant power of two, not {low!r}")
    most = as_size(high, "the max of register_block_size", IncorrectTileUsage)
    if type(most) is int and most < low:
        raise IncorrectTileUsage(f"the max of register_block_size must be at least {low}, not {most}")
    return engine.block_size(engine.number("block"), low, most, most)


def register_reduction_dim(size: Any) -> Any:
    """Declare an axis that is reduced whole. It gives a size that matches `:` over that many elements."""
    current("tl.register_reduction_dim")
    if isinstance(size, Tile):
        raise TypeInferenceError("the argument of register_reduction_dim must be a size, not a Tile")
    return as_size(size, "the argument of register_reduction_dim")


def specialize(value: Any) -> Any:
    """Give back the value. To fix a size at build time, put a number or the name of an int param in the shape."""
    current("tl.specialize")
    return value


def barrier() -> None:
    """Top-level loops already run one after another, so this does nothing."""
    if current("tl.barrier").is_in_loop:
        raise IncorrectTileUsage("tl.barrier goes between top-level loops, not inside one")
