"""Arrays and views of them, with NumPy's axes and checked indices."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from forgeline.contract.errors import ForgelineError
from forgeline.contract.frozen import frozen
from forgeline.ir import expr as ir
from forgeline.ir.expr import ZERO, Expr, Op, address_of, cast, const, constant_of, eq, le, load, lt, select
from forgeline.ir.module import Constant, argument_dims
from forgeline.ir.stmt import Dim, Fault, If, Odds
from forgeline.ir.types import HANDLE, INT32, INT64, Type
from forgeline.lang.script import scalars
from forgeline.lang.script.annotations import scalar_type
from forgeline.lang.script.code import Code, folded
from forgeline.lang.script.flow import Discard, Indexing
from forgeline.lang.script.scalars import Symbolic, Value, converted, describe

_MOST_ELEMENTS = 2**31 - 1
_MOST_EMBEDDED_BYTES = 16 << 10
_DIMENSION_WORDS = 4  # min, extent, stride, flags


class Axis(NamedTuple):
    dimension: int  # Of the buffer, whose dimension 0 is NumPy's last axis.
    extent: Expr
    stride: Expr


@frozen
class View(Symbolic):
    """Part of a buffer. `origin` has the coordinates of its first element."""

    label: str
    buffer: str
    type: Type
    origin: tuple[Expr, ...]
    axes: tuple[Axis, ...]
    is_writable: bool
    kind: ClassVar[str] = "an array"

    @staticmethod
    def whole(label: str, buffer: str, type_: Type, dims: Sequence[Dim], *, is_writable: bool) -> View:
        axes = [Axis(dimension, dim.extent, dim.stride) for dimension, dim in enumerate(dims)]
        return View(label, buffer, type_, tuple(dim.min for dim in dims), tuple(axes[::-1]), is_writable)

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(axis.extent for axis in self.axes)

    def with_shape(self, shape: Sequence[Expr]) -> View:
        axes = (axis._replace(extent=extent) for axis, extent in zip(self.axes, shape, strict=True))
        return replace(self, axes=tuple(axes))

    def at(self, *indices: Expr) -> View:
        """Without its first axes. The indices are known to be in range."""
        view = self
        for index in indices:
            view = view.narrowed(0, index, None)
        return view

    def narrowed(self, position: int, start: Expr, extent: Expr | None) -> View:
        axis, origin = self.axes[position], list(self.origin)
        origin[axis.dimension] = start if origin[axis.dimension] is ZERO else origin[axis.dimension] + start
        kept = () if extent is None else (axis._replace(extent=extent),)
        return replace(self, origin=tuple(origin), axes=(*self.axes[:position], *kept, *self.axes[position + 1 :]))

    @property
    def element(self) -> Expr:
        return load(self.buffer, self.type, *self.origin)

    @property
    def address(self) -> Expr:
        return address_of(self.buffer, *self.origin)


def argument(name: str, type_: Type, rank: int, *, is_writable: bool) -> View:
    return View.whole(name, name, type_, argument_dims(name, rank), is_writable=is_writable)


def allocate(code: Code, type_: Type, sizes: Sequence[Value]) -> View:
    shape = tuple(converted(integer(size, "an array's size"), INT32) for size in sizes)
    if any(extent.reads for extent in shape):
        raise ForgelineError(
            "an array's size must come from constants, shapes and arguments, through names that are assigned once"
        )
    known = [constant_of(extent) for extent in shape]
    if any(extent is not None and extent < 0 for extent in known) or math.prod(filter(None, known)) > _MOST_ELEMENTS:
        raise ForgelineError("an array's sizes must not be negative, and it has at most 2^31 - 1 elements")
    if code.is_embedded and (None in known or math.prod(known) * type_.bytes > _MOST_EMBEDDED_BYTES):
        raise ForgelineError("inside a pipeline or a kernel, an array must have a constant size of at most 16 KiB")
    for extent in shape:
        code.check(le(0, extent), Fault.REQUIREMENT, "an array cannot have the size ", extent)
    local = code.local("array", type_, tuple(folded(ir.maximum(extent, 0)) for extent in shape))
    code.emit(Discard(local.name))
    return View.whole("a local array", local.name, type_, local.dims, is_writable=True).with_shape(shape)


def table(code: Code, label: str, data: Any) -> View:
    """Numbers that are known while reading, as a constant. Python's own become int32, int64 or float32."""
    import numpy as np

    try:
        array = np.asarray(data)
    except ValueError:
        raise ForgelineError(f"the rows of {label} differ in length") from None
    type_ = scalar_type(array.dtype)
    if type_ is None:
        raise ForgelineError(f"{label} holds more than numbers, so only a constant can index it")
    if not isinstance(data, np.ndarray) and array.size:
        type_ = scalars.common_type(array.min().item(), array.max().item())
    content = array.astype(np.dtype(type_.name).newbyteorder("<")).tobytes()
    digest = hashlib.sha256(f"{type_}{array.shape}".encode() + content).hexdigest()[:12]
    constant = Constant(f"table${digest}", type_, tuple((0, extent) for extent in array.shape[::-1]), content)
    code.constants[constant.name] = constant
    return View.whole(label, constant.name, type_, constant.dims, is_writable=False)


def integer(value: Value, what: str) -> Expr:
    if not scalars.is_scalar(value) or scalars.scalar(value).type.is_float:
        raise ForgelineError(f"{what} must be an integer, not {describe(value)}")
    return scalars.operands(value)[0]


def checked_index(code: Code, label: str, given: Value, extent: Expr) -> Expr:
    """A negative index counts from the end."""
    written = integer(given, "an index")
    with code.into([]) as checks:
        index = _checked_index(code, label, written, extent)
    if code.is_embedded or not index.reads:
        code.block += checks
    else:
        code.block.append(Indexing(code.fresh_name("check"), checks, written=written, extent=extent, index=index))
    return index


def _checked_index(code: Code, label: str, written: Expr, extent: Expr) -> Expr:
    unsigned = written.type.with_kind("uint")
    size = folded(cast(written.type, extent))
    message = ("index ", written, f" is out of range for {label}, of size ", extent)

    def is_inside(index: Expr) -> Expr:
        return lt(cast(unsigned, index), cast(unsigned, size))

    from_end = scalars.arithmetic(Op.ADD, written, size) if written.type.kind == "int" else written
    if code.is_embedded or written.reads <= code.counters:
        index = folded(select(lt(written, 0), from_end, written))
        code.check(is_inside(index), Fault.OUT_OF_BOUNDS, *message)
        return code.hold(
            folded(cast(INT32, select(is_inside(index), index, 0) if code.is_embedded else index)), "index"
        )
    # LLVM can prove a counter in range, but little else. As a branch, the usual case then costs one comparison.
    index = code.hold(cast(INT32, written), "index")
    with code.into([]) as unusual:
        code.check(is_inside(from_end), Fault.OUT_OF_BOUNDS, *message)
        code.store(index, cast(INT32, from_end))
    code.emit(If(~is_inside(written), tuple(unusual), odds=Odds.RARE))
    return index


def _slice_end(code: Code, given: Value, default: Expr, extent: Expr) -> Expr:
    if given is None:
        return default
    end, size = converted(integer(given, "the end of a slice"), INT64), cast(INT64, extent)
    return code.hold(folded(cast(INT32, ir.clamp(select(lt(end, 0), end + size, end), 0, size))), "end")


def subscript(code: Code, view: View, key: Value) -> View:
    indices = list(key) if isinstance(key, tuple) else [key]
    if Ellipsis in indices:
        at = indices.index(Ellipsis)
        indices[at : at + 1] = [slice(None)] * (len(view.axes) - len(indices) + 1)
    if len(indices) > len(view.axes):
        raise ForgelineError(f"{view.label} has {len(view.axes)} axes, but is given {len(indices)} indices")
    position = 0
    for index in indices:
        extent = view.axes[position].extent
        if not isinstance(index, slice):
            view = view.narrowed(position, checked_index(code, view.label, index, extent), None)
            continue
        if index.step not in (None, 1):
            raise ForgelineError("a slice with a step is not supported in compiled Python")
        start, stop = _slice_end(code, index.start, ZERO, extent), _slice_end(code, index.stop, extent, extent)
        view = view.narrowed(position, start, stop if start is ZERO else folded(ir.maximum(stop - start, 0)))
        position += 1
    return view


def read(code: Code, view: View) -> Value:
    """The element, if no axis is left."""
    return view if view.axes else code.hold(view.element, "element")


def for_each(code: Code, view: View, visit: Callable[[list[Expr]], None]) -> None:
    with ExitStack() as loops:
        visit([loops.enter_context(code.counting(ZERO, extent)) for extent in view.shape])


def write(code: Code, view: View, value: Value) -> None:
    """Give every element a scalar, or copy an array or a tuple of the same shape."""
    if not view.is_writable:
        raise ForgelineError(f"{view.label} is read-only here; an argument that is written must be Out or InOut")
    if isinstance(value, tuple) and view.axes:
        check_size(code, view, 0, const(len(value)))
        for position, member in enumerate(value):
            write(code, view.at(const(position)), member)
    elif isinstance(value, View):
        _copy(code, view, value)
    else:
        element = converted(value, view.type)
        for_each(code, view, lambda indices: code.store(view.at(*indices).element, element))


def check_size(code: Code, view: View, axis: int, wanted: Expr, reason: str = "") -> None:
    extent = view.shape[axis]
    if extent is not wanted:
        message = (f"axis {axis} of {view.label} has size ", extent, ", but must have size ", wanted, reason)
        code.check(eq(extent, wanted), Fault.CONSTRAINT, *message)


def _copy(code: Code, to: View, source: View) -> None:
    if [axis.dimension for axis in to.axes] != [axis.dimension for axis in source.axes] and to.buffer == source.buffer:
        raise ForgelineError("a copy within one array must keep to the same axes")
    if len(to.axes) != len(source.axes):
        raise ForgelineError(f"cannot copy an array of {len(source.axes)} axes to one of {len(to.axes)}")
    for axis, extent in enumerate(source.shape):
        check_size(code, to, axis, extent)

    def copy(indices: list[Expr]) -> None:
        if to.buffer == source.buffer:  # Go backwards along each axis in which the elements move up.
            indices = [
                select(lt(source.origin[axis.dimension], to.origin[axis.dimension]), axis.extent - 1 - index, index)
                for axis, index in zip(to.axes, indices, strict=True)
            ]
        code.store(to.at(*indices).element, converted(source.at(*indices).element, to.type))

    for_each(code, to, copy)


def descriptor(code: Code, view: View) -> Expr:
    """An `fl_buffer_t *` for a call."""
    words = [word for axis in reversed(view.axes) for word in (ZERO, axis.extent, axis.stride, ZERO)]
    shape = allocate(code, INT32, [max(len(words), _DIMENSION_WORDS)])
    for position, word in enumerate(words):
        code.store(shape.at(const(position)).element, word)
    return ir.node(Op.DESCRIPTOR, HANDLE, (view.address, shape.address), (view.type.name, len(view.axes)))
