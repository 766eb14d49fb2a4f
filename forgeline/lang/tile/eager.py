"""`ref` mode: the engine that runs a kernel's own Python on NumPy arrays, one tile after another."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from forgeline.contract.errors import ForgelineError, blame
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.stmt import Fault
from forgeline.ir.types import BFLOAT16, INT32, Type
from forgeline.lang.fragments import PowerOfTwoFragment
from forgeline.lang.script import reading
from forgeline.lang.script.annotations import leaves
from forgeline.lang.script.sizes import named_sizes, tensor_uses
from forgeline.lang.script.source import Source
from forgeline.lang.script.values import mapped
from forgeline.lang.tile import arguments, dtypes, maths
from forgeline.lang.tile.elementwise import PRIMITIVES, lifted
from forgeline.lang.tile.engine import Callee, Engine
from forgeline.lang.tile.errors import ShapeMismatch, TypeInferenceError, innermost_line
from forgeline.lang.tile.loops import Span, Tile, Tiling
from forgeline.lang.tile.program import identity
from forgeline.lang.tile.value import UNIT, Dim, RunTimeInt, Size, TileValue, as_python, plain_number, shape_text

_UFUNCS: dict[Op, Any] = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MIN: np.minimum, Op.MAX: np.maximum}
_UFUNCS |= {Op.AND: np.bitwise_and, Op.OR: np.bitwise_or, Op.XOR: np.bitwise_xor}


def _bfloat16_bits(values: Any) -> Any:
    single = np.asarray(values, np.float32)
    bits = single.view(np.uint32)
    return np.where(np.isnan(single), bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def _from_bfloat16_bits(bits: Any) -> Any:
    return np.asarray(np.asarray(bits).astype(np.uint32) << 16).view(np.float32)


class Memory(NamedTuple):
    """NumPy has no bfloat16, so an array of those holds their bits."""

    array: Any
    type: Type

    def read(self, where: Any) -> Any:
        held = self.array[where]
        return _from_bfloat16_bits(held) if self.type is BFLOAT16 else np.array(held, dtypes.working(self.type).name)

    def write(self, where: Any, values: Any) -> None:
        self.array[where] = _bfloat16_bits(values) if self.type is BFLOAT16 else values


def _longer(a: Dim, b: Dim) -> Dim | None:
    """The axis that the two broadcast to."""
    if a.is_unit or b.is_unit:
        return b if a.is_unit and (not b.is_unit or b.is_tile) else a
    for part, whole in ((a, b), (b, a)):
        if part.length == whole.length and (part.size, part.is_tile) >= (whole.size, whole.is_tile):
            return part
        if part.size == whole.length and whole.tile is None and whole.length == whole.size:
            return part
    return None


def _common(values: Sequence[TileValue]) -> tuple[Dim, ...]:
    dims: list[Dim | None] = list(values[0].dims)
    for value in values[1:]:
        dims = [dim and _longer(dim, other) for dim, other in zip(dims, value.dims, strict=True)]
    if None in dims:
        shapes = " and ".join(dict.fromkeys(shape_text(value.dims) for value in values))
        raise ShapeMismatch(f"the shapes {shapes} do not broadcast")
    return tuple(dim for dim in dims if dim)


def _cut(value: TileValue, dims: Sequence[Dim]) -> Any:
    """Its array, cut down to any partial tiles."""
    return value.data[
        tuple(slice(None if own.is_unit else dim.length) for own, dim in zip(value.dims, dims, strict=True))
    ]


def _fitted(value: TileValue, dims: Sequence[Dim]) -> Any:
    return np.broadcast_to(_cut(value, dims), [dim.length for dim in dims])


class Eager(Engine):
    def __init__(self, block_sizes: Sequence[object] | None) -> None:
        super().__init__()
        self._block_sizes = block_sizes
        self._open: list[list[Tile]] = []

    @property
    def is_in_loop(self) -> bool:
        return bool(self._open)

    def known(self, value: TileValue) -> Any:
        return as_python(value.data)

    def is_true(self, condition: Any) -> bool:
        return bool(np.all(np.asarray(condition)))

    def simplified(self, size: Size) -> Size:
        return size

    def constant(self, number: bool | int | float, type_: Type) -> Any:
        return np.array(type_.wrap(number), type_.name)

    def cast(self, value: TileValue, type_: Type) -> Any:
        if type_ is BFLOAT16:
            return _from_bfloat16_bits(_bfloat16_bits(value.data))
        return value.data.astype(type_.name, copy=False).astype(dtypes.working(type_).name, copy=False)

    def apply(self, name: str, operands: Sequence[TileValue], type_: Type) -> TileValue:
        dims, function = _common(operands), PRIMITIVES[name].eager
        function = getattr(np, function) if isinstance(function, str) else functools.partial(function, np)
        result = function(*(_fitted(each, dims) for each in operands))
        return TileValue(type_, dims, np.asarray(result, dtypes.working(type_).name))

    def call(self, callee: Callee, tiles: Sequence[TileValue]) -> Any:
        assert callee.on_numbers is not None
        dims, kinds = _common(tiles), callee.on_elements(*(var(f"{at}$", each.type) for at, each in enumerate(tiles)))
        columns = [_fitted(each, dims).ravel().tolist() for each in tiles]
        rows = [leaves(callee.on_numbers(*row)) for row in zip(*columns, strict=True)]
        places = itertools.count()

        def result(kind: Expr) -> TileValue:
            place = next(places)
            data = np.array([row[place] for row in rows], dtypes.working(kind.type).name)
            return TileValue(kind.type, dims, data.reshape([dim.length for dim in dims]))

        return mapped(result, kinds)

    def arranged(self, value: TileValue, order: Sequence[int | None]) -> Any:
        kept = [axis for axis in order if axis is not None]
        moved = value.data.transpose([*kept, *(axis for axis in range(value.ndim) if axis not in kept)])
        return moved.reshape([1 if axis is None else value.dims[axis].length for axis in order])

    def dim(self, length: Size, block: Size | None = None, most: Size | None = None) -> Dim:
        return Dim(length, length if block is None else block)

    def tiles_from(self, begin: Size) -> list[Tile]:
        return [tile for tiles in self._open for tile in tiles if tile.begin is begin]

    def positions(self, dim: Dim) -> TileValue:
        return TileValue(INT32, (dim,), np.arange(dim.length, dtype=np.int32))

    def expanded(self, value: TileValue, dims: Sequence[Dim]) -> TileValue:
        whole = _common([value, replace(value, dims=tuple(dims))])
        return replace(value, dims=whole, data=_fitted(value, whole))

    def reduce(self, value: TileValue, op: Op, axes: Sequence[int]) -> TileValue:
        data = value.data
        start = np.array(identity(op, dtypes.working(value.type)), data.dtype)
        result = _UFUNCS[op].reduce(data, tuple(axes), data.dtype, keepdims=True, initial=start)
        dims = tuple(UNIT if place in axes else dim for place, dim in enumerate(value.dims))
        return TileValue(value.type, dims, np.asarray(result))

    def scan(self, value: TileValue, op: Op, axis: int) -> TileValue:
        return replace(value, data=_UFUNCS[op].accumulate(value.data, axis, value.data.dtype))

    def dot(self, left: TileValue, right: TileValue, type_: Type) -> TileValue:
        depth = _longer(left.dims[-1], right.dims[-2])
        if depth is None or (
            left.dims[-1].length != right.dims[-2].length and (left.dims[-1].is_unit or right.dims[-2].is_unit)
        ):
            raise ShapeMismatch(f"cannot multiply the shapes {shape_text(left.dims)} and {shape_text(right.dims)}")
        batch = _common([replace(each, dims=each.dims[:-2]) for each in (left, right)])
        a, b = _fitted(left, [*batch, left.dims[-2], depth]), _fitted(right, [*batch, depth, right.dims[-1]])
        return TileValue(type_, (*batch, left.dims[-2], right.dims[-1]), a.astype(type_.name) @ b.astype(type_.name))

    def take(self, value: TileValue, indices: Sequence[TileValue]) -> TileValue:
        if not indices:
            return value
        dims = _common(indices)
        if not value.data.size:
            return TileValue(value.type, dims, np.zeros([dim.length for dim in dims], value.data.dtype))
        where = [np.clip(_fitted(each, dims), 0, dim.length - 1) for each, dim in zip(indices, value.dims, strict=True)]
        return TileValue(value.type, dims, np.asarray(value.data[tuple(where)]))

    @staticmethod
    def _selected(indices: Sequence[TileValue], mask: TileValue) -> tuple[tuple[Dim, ...], Any, tuple[Any, ...]]:
        dims = _common([mask, *indices])
        chosen = _fitted(mask, dims)
        return dims, chosen, tuple(_fitted(each, dims)[chosen] for each in indices)

    def load(self, memory: Memory, indices: Sequence[TileValue], mask: TileValue) -> TileValue:
        dims = _common([mask, *indices])
        if mask.data.size and mask.data.all():
            data = memory.read(tuple(_cut(each, dims) for each in indices))
            return TileValue(memory.type, dims, np.broadcast_to(data, [dim.length for dim in dims]))
        dims, chosen, where = self._selected(indices, mask)
        data = np.zeros(chosen.shape, dtypes.working(memory.type).name)
        data[chosen] = memory.read(where)
        return TileValue(memory.type, dims, data)

    def store(
        self, memory: Memory, indices: Sequence[TileValue], mask: TileValue, value: TileValue, combine: Op | None
    ) -> None:
        dims, chosen, where = self._selected(indices, self.expanded(mask, value.dims))
        values = _fitted(value, dims)[chosen]
        if not indices:  # NumPy cannot pick a tensor of no axes several times, or not at all.
            memory, where = Memory(memory.array[None], memory.type), (np.zeros(values.size, np.intp),)
        if combine is None:
            memory.write(where, values)
        elif memory.type is not BFLOAT16:
            _UFUNCS[combine].at(memory.array, where, values.astype(memory.array.dtype))
        else:
            for *place, each in zip(*where, values, strict=True):
                memory.write(tuple(place), _UFUNCS[combine](memory.read(tuple(place)), each))

    def allocate(self, type_: Type, shape: Sequence[Size]) -> Memory:
        """It starts as NaN, so that reading too early shows."""
        memory = Memory(np.zeros(shape, "uint16" if type_ is BFLOAT16 else type_.name), type_)
        memory.write(..., np.nan if type_.is_float else 0)
        return memory

    def check(self, condition: Any, fault: Fault, *message: object) -> bool:
        if not self.is_true(condition):
            raise ForgelineError("".join(map(str, message)))
        return True

    def block_size(self, number: int, low: int, most: Size | None, extent: Size) -> Size:
        if self._block_sizes is None:
            return RunTimeInt(max(extent, 1))
        if number >= len(self._block_sizes):
            raise ForgelineError(
                f"block_sizes is {list(self._block_sizes)}, but this is block size number {number + 1}"
            )
        given = plain_number(self._block_sizes[number])
        if type(given) is not int or given < 1:
            raise ForgelineError(f"a block size must be a positive int, not {self._block_sizes[number]!r}")
        if most is None:
            return given
        return PowerOfTwoFragment(low, max(maths.next_power_of_2(int(most)), low))._clamped("block_sizes", given)

    def turns(self, tiling: Tiling) -> Iterator[list[Tile]]:
        return self._turns(tiling, sys._getframe(2))

    def _turns(self, tiling: Tiling, frame: FrameType | None) -> Iterator[list[Tile]]:
        starts = [range(int(span.begin), int(span.end), int(span.block_size)) for span in tiling.spans]
        depth = len(self._open)
        try:
            for begins in itertools.product(*starts):
                tiles = [_tile(span, begin) for span, begin in zip(tiling.spans, begins, strict=True)]
                self._open[depth:] = [tiles]
                before = dict(frame.f_locals) if frame and depth else {}
                yield tiles
                for name, old in before.items():
                    _complete(frame.f_locals.get(name) if frame else None, old, tiles)
        finally:
            del self._open[depth:]

    def repeat(self, tiling: Tiling, body: Callable[[Any], None]) -> None:
        whole = tuple(Span(span.begin, span.end, max(span.end - span.begin, 1)) for span in tiling.spans)
        for tiles in self._turns(replace(tiling, spans=whole), None):
            body(tiling.item(tiles))

    def print(self, *message: object) -> None:
        print(*message)


def _tile(span: Span, begin: int) -> Tile:
    size = int(span.block_size)
    start = RunTimeInt(begin)  # An object of its own, so that `x[t.begin : t.end]` can be told from equal numbers.
    return Tile(span, start, lambda tile: Dim(min(size, int(span.end) - begin), size, tile=tile))


def _complete(new: Any, old: Any, tiles: Sequence[Tile]) -> None:
    """What a loop carries along its own axis has a whole block, of which a partial tile replaces only its part."""
    if isinstance(new, tuple | list) and isinstance(old, tuple | list):
        for pair in zip(new, old, strict=False):
            _complete(*pair, tiles)
    if (
        not isinstance(new, TileValue)
        or new is old
        or not (isinstance(old, TileValue) or plain_number(old) is not None)
    ):
        return
    dims = tuple(Dim(dim.size, dim.size) if any(dim.tile is tile for tile in tiles) else dim for dim in new.dims)
    earlier = lifted(old)
    if dims == new.dims or earlier.ndim > new.ndim:
        return
    earlier = earlier.with_rank(new.ndim)
    if all(own.is_unit or own.length >= dim.length for own, dim in zip(earlier.dims, dims, strict=True)):
        data = _fitted(earlier, dims).astype(new.data.dtype)
        data[tuple(slice(dim.length) for dim in new.dims)] = new.data
        new.dims, new.data = dims, data


def _memory(name: str, given: Any, type_: Type, is_written: bool) -> Memory:
    if type(given).__module__.partition(".")[0] == "torch":
        is_bits = str(given.dtype) == "torch.bfloat16"
        given = given.detach().view(sys.modules["torch"].uint16) if is_bits else given.detach()
    array = np.asarray(given)
    if array is not given and array.base is None:
        raise TypeInferenceError(f"{name} must be an array, not {type(given).__name__}")
    if type_ is BFLOAT16 and array.dtype.name in ("bfloat16", "uint16"):
        array = array.view(np.uint16)
    elif array.dtype.name != type_.name:
        raise TypeInferenceError(f"{name} must be an array of {type_}, not of {array.dtype}")
    if is_written and not array.flags.writeable:
        raise TypeInferenceError(f"{name} is written, but is given an array that is read-only")
    return Memory(array, type_)


def _scalar(name: str, given: Any, type_: Type) -> Any:
    number = plain_number(given)
    if number is None or (not type_.is_float and (isinstance(number, float) or type_.wrap(number) != number)):
        raise TypeInferenceError(f"{name} must be a {type_}, not {given!r}")
    return bool(number) if type_.is_bool else type_.wrap(number) if type_.is_float else RunTimeInt(number)


def run(source: Source, given: Mapping[str, Any], params: Mapping[str, object], block_sizes: Any) -> None:
    if block_sizes is not None and not isinstance(block_sizes, list | tuple):
        raise ForgelineError(f"block_sizes must be a list, not {block_sizes!r}")
    uses, engine = tensor_uses(source), Eager(block_sizes or None)
    values: dict[str, Any] = {name: params[name] for name in source.params}
    for each in reading.signature_of(source, params, noalias=True).arguments:
        name, type_ = each.name, Type.parse(each.type)
        values[name] = (
            _memory(name, given[name], type_, each.is_written) if name in uses else _scalar(name, given[name], type_)
        )
        if name in uses and values[name].array.ndim != each.dimensions:
            raise ShapeMismatch(f"{name} must have {each.dimensions} axes, not {values[name].array.ndim}")
    sizes, agreements = named_sizes(
        source, params, {name: [*map(RunTimeInt, values[name].array.shape)] for name in uses}
    )
    for agreement in agreements:
        engine.check(agreement.given == agreement.wanted, Fault.CONSTRAINT, *agreement.message)
    with engine.entered(sys._getframe()), np.errstate(all="ignore"):
        for name, use in uses.items():
            values[name] = arguments.tensor(engine, name, use, values[name].type, values[name], sizes)
        try:
            arguments.check_result(source.function(**values), values)
        except ForgelineError as error:
            with blame(innermost_line(error, source.site.file) or source.site):
                raise
