"""Arguments and scratch tensors, views of them, and the loads and stores that reach them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from forgeline.ir.expr import Op
from forgeline.ir.stmt import Fault
from forgeline.ir.types import BOOL, Type
from forgeline.lang.tile import indexing, maths
from forgeline.lang.tile.elementwise import Operand, converted, lifted, rounded
from forgeline.lang.tile.engine import current
from forgeline.lang.tile.errors import ShapeMismatch, TypeInferenceError
from forgeline.lang.tile.loops import Span, Tile, Tiling, as_size
from forgeline.lang.tile.value import UNIT, Dim, Operators, TileValue, shape_text

Locate = Callable[[list[Any]], list[Any]]
_FILL_BLOCKS = {1: (4096,), 2: (8, 512)}  # Of the last axes; those before them have blocks of 1.


@dataclass(eq=False, repr=False)
class TensorView(Operators):
    """`locate` turns its indices into those of its memory. It is None for the whole of that."""

    label: str
    type: Type
    dims: tuple[Dim, ...]
    memory: Any
    is_writable: bool
    locate: Locate | None = None

    def through(self, dims: Sequence[Dim], locate: Locate) -> TensorView:
        outer = self.locate
        return replace(self, dims=tuple(dims), locate=locate if outer is None else lambda own: outer(locate(own)))

    def arranged(self, order: Sequence[int | None]) -> TensorView:
        dims = [UNIT if each is None else self.dims[each] for each in order]
        return self.through(dims, lambda own: [own[order.index(n)] if n in order else 0 for n in range(self.ndim)])

    def _as_tile(self) -> TileValue:
        if not current().is_in_loop:
            raise TypeInferenceError(
                f"the elements of {self.label} can be read only inside a tl.tile or tl.grid loop; "
                "for a single one, use `for _ in tl.grid(1)`"
            )
        if self.dims:
            raise TypeInferenceError(
                f"{self.label} is a whole tensor; index it to get a tile, as in {self.label}[t, :]"
            )
        return lifted(load(self, ()))

    def __getitem__(self, key: Any) -> Any:
        return load(self, key) if current(self.label).is_in_loop else self._sliced(key)

    def __setitem__(self, key: Any, value: Operand) -> None:
        if current(self.label).is_in_loop:
            store(self, key, value)
        else:
            self._sliced(key).copy_(value)

    def _sliced(self, key: Any) -> TensorView:
        dims: list[Dim] = []
        places: list[tuple[Any, int, int | None]] = []
        for item in indexing.items_of(key, self.ndim, self.label):
            if item is None:
                dims.append(UNIT)
                continue
            dim = self.dims[len(places)]
            if isinstance(item, slice):
                start, step, along = indexing.cut(item, dim)
                if along.is_unit:
                    self._check_index(start, len(places))
                places.append((start, step, len(dims)))
                dims.append(along)
            else:
                index = as_size(indexing.scalar_index(item, dim.length), "outside the loops, an index")
                self._check_index(index, len(places))
                places.append((index, 0, None))
        return self.through(
            dims, lambda own: [start if n is None else maths.scaled(own[n], step) + start for start, step, n in places]
        )

    def _check_index(self, index: Any, axis: int, mask: Operand = True) -> Any:
        """Gives the mask without the elements that are out of range, unless there is no going on with them."""
        length = self.dims[axis].length
        message = f"an index is out of range for axis {axis} of {self.label}, which has size ", length
        holds = maths.logical_or(maths.logical_not(mask), (index >= 0) & (index < length))
        return mask if current().check(holds, Fault.OUT_OF_BOUNDS, *message) else mask & holds

    def copy_(self, source: Operand) -> TensorView:
        """Outside the loops: set every element, from a scalar or from a tensor of the same shape."""
        engine = current()
        if engine.is_in_loop:
            raise TypeInferenceError(f"inside a loop, store to a part of {self.label}, as in {self.label}[t] = …")
        if isinstance(source, TensorView) and source.dims:
            if source.memory is self.memory:
                raise TypeInferenceError(f"{self.label} cannot be copied to itself; go through a scratch tensor")
            mismatch = f"cannot copy {source.label} of shape {shape_text(source.dims)} to {shape_text(self.dims)}"
            if source.ndim != self.ndim:
                raise ShapeMismatch(mismatch)
            for wanted, given in zip(self.shape, source.shape, strict=True):
                engine.check(wanted == given, Fault.CONSTRAINT, mismatch)
        lengths = self.shape or (1,)
        blocks = (*[1] * (len(lengths) - 2), *_FILL_BLOCKS[min(len(lengths), 2)])
        fitted = [
            min(block, maths.next_power_of_2(n)) if isinstance(n, int) else block
            for block, n in zip(blocks, lengths, strict=True)
        ]

        def body(tiles: list[Tile]) -> None:
            key = tiles[: self.ndim]
            store(self, key, load(source, key[: source.ndim]) if isinstance(source, TensorView) else source)

        engine.repeat(Tiling(tuple(Span(0, n, block) for n, block in zip(lengths, fitted, strict=True)), list), body)
        return self

    fill_ = copy_

    def zero_(self) -> TensorView:
        return self.copy_(0)

    def contiguous(self) -> TensorView:
        return self

    def __len__(self) -> Any:
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self._as_tile())

    def __repr__(self) -> str:
        return f"<tensor {self.label}: {self.type}{shape_text(self.dims)}>"


def _fitted(operand: TileValue, rank: int, what: str) -> TileValue:
    extra = operand.ndim - rank
    if extra > 0 and not all(dim.is_unit for dim in operand.dims[:extra]):
        raise ShapeMismatch(f"{what} has the shape {shape_text(operand.dims)}, but the index gives only {rank} axes")
    return operand.arranged(range(extra, operand.ndim)) if extra > 0 else operand.with_rank(rank)


def _access(tensor: Any, index: Any, extra_mask: Operand, verb: str) -> tuple[list[TileValue], TileValue]:
    """The indices into the tensor's memory, and a mask that has the shape of the access."""
    engine = current(f"tl.{verb}")
    if not isinstance(tensor, TensorView):
        raise TypeInferenceError(f"tl.{verb} takes an argument or a scratch tensor, not {tensor!r}")
    if not engine.is_in_loop:
        raise TypeInferenceError(f"tl.{verb} can be used only inside a tl.tile or tl.grid loop")
    if verb != "load" and not tensor.is_writable:
        raise TypeInferenceError(f"{tensor.label} is an input, so it cannot be written; declare it Out or InOut")
    indices, rank = indexing.resolved(indexing.items_of(index, tensor.ndim, tensor.label), tensor.dims)
    whole = lifted(True).with_rank(rank)
    for each in indices:
        whole = engine.expanded(whole, each.dims)
    mask = whole
    if extra_mask is not None:
        mask = within(_fitted(converted(extra_mask, BOOL), rank, "extra_mask"), whole, "extra_mask")
    for axis, each in enumerate(indices):
        mask = tensor._check_index(each, axis, mask)
    if tensor.locate is not None:
        indices = [lifted(each).with_rank(rank) for each in tensor.locate(indices)]
    return indices, mask


def _is_wider(own: Dim, outer: Dim) -> bool:
    """In `ref` mode, a partial tile and the slice that it goes to may both have one element by chance."""
    is_by_chance = isinstance(own.length, int) and own.length == 1
    return outer.is_unit and not own.is_unit and not is_by_chance


def within(value: TileValue, whole: TileValue, what: str) -> TileValue:
    """The value, broadcast to the shape of an access. It may not make that larger."""
    if any(_is_wider(own, outer) for own, outer in zip(value.dims, whole.dims, strict=True)):
        raise ShapeMismatch(f"{what} has the shape {shape_text(value.dims)}, but goes to {shape_text(whole.dims)}")
    return current().expanded(value, whole.dims)


def load(tensor: Any, index: Any, extra_mask: Operand = None, eviction_policy: str | None = None) -> Any:
    """`tensor[index]`, but where `extra_mask` is false nothing is read or checked, and the result is 0."""
    indices, mask = _access(tensor, index, extra_mask, "load")
    return current().load(tensor.memory, indices, mask)


def _write(tensor: Any, index: Any, value: Operand, extra_mask: Operand, verb: str, combine: Op | None) -> None:
    indices, mask = _access(tensor, index, extra_mask, verb)
    what = f"the value that is stored to {tensor.label}"
    if combine in (Op.AND, Op.OR, Op.XOR) and tensor.type.is_float:
        raise TypeInferenceError(f"tl.{verb} needs a tensor of integers, not {tensor.type}")
    if combine is not None and tensor.type.is_bool:
        combine = {Op.ADD: Op.OR, Op.MAX: Op.OR, Op.MIN: Op.AND}.get(combine, combine)
    stored = _fitted(rounded(value, tensor.type), mask.ndim, what)
    within(stored, mask, what)
    current().store(tensor.memory, indices, mask, stored, combine)


def store(tensor: Any, index: Any, value: Operand, extra_mask: Operand = None) -> None:
    """`tensor[index] = value`, but only where `extra_mask` is true."""
    _write(tensor, index, value, extra_mask, "store", None)


def _atomic(name: str, op: Op) -> Callable[..., None]:
    def update(target: Any, index: Any, value: Operand, sem: str = "relaxed", *, extra_mask: Operand = None) -> None:
        if sem != "relaxed":
            raise TypeInferenceError(f"atomics are relaxed, not {sem!r}; to order work, use two top-level loops")
        _write(target, index, value, extra_mask, f"atomic_{name}", op)

    update.__name__ = update.__qualname__ = f"atomic_{name}"
    update.__doc__ = "Update `target[index]` indivisibly. Indices may repeat."
    return update


atomic_add, atomic_min, atomic_max = _atomic("add", Op.ADD), _atomic("min", Op.MIN), _atomic("max", Op.MAX)
atomic_and, atomic_or, atomic_xor = _atomic("and", Op.AND), _atomic("or", Op.OR), _atomic("xor", Op.XOR)
