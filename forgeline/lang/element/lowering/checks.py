"""What a call asks of its arguments. Indices are checked where they are read."""

from __future__ import annotations

from forgeline.ir.expr import ONE, ZERO, Expr, as_index, cast, const, eq, le, lt, maximum, minimum, ne
from forgeline.ir.module import IS_QUERY, argument_dims, device_address, shape_var
from forgeline.ir.stmt import Assert, Dim, Fault, If, Propose, Return
from forgeline.ir.types import INT32, INT64
from forgeline.lang.element.lowering.call import Call, capacity_of
from forgeline.lang.element.model import COUNT, Access, Action, Place, chunks_of, indices_argument

_LARGEST_EXTENT = 2**31 - 1


def check_arguments(call: Call) -> None:
    accesses = call.body.accesses
    call.code.add(If(IS_QUERY, (*(each for access in accesses for each in _proposals(call, access)), Return())))
    for access in accesses:
        _check_array(call, access)
        if access.indices == indices_argument(access.name):
            _check_indices(call, access)


def _reach(call: Call, access: Access) -> tuple[Expr, Expr]:
    """The first and the last element that is needed if n is not 0, as int64."""
    zero = const(0, INT64)
    if access.place is Place.BLOCK:
        return zero, cast(INT64, call.blocks - 1)
    if access.place not in (Place.SEQUENTIAL, Place.STRIDED):
        return zero, zero
    first = cast(INT64, as_index(access.start))
    last = first + cast(INT64, COUNT - 1 + int(access.is_pair)) * cast(INT64, as_index(access.step))
    return minimum(first, last), maximum(first, last)


def _dense(name: str, *extents: Expr) -> Propose:
    return Propose(
        name, tuple(Dim(ZERO, extent, stride) for extent, stride in zip(extents, (ONE, extents[0]), strict=False))
    )


def _proposals(call: Call, access: Access) -> list[Propose]:
    """Only the indices say how much an indexed array must hold, so it is given room for n elements."""
    if access.place is Place.TOTAL:
        return [_dense(access.name, const(access.rows))]
    needed = cast(INT32, maximum(minimum(_reach(call, access)[1] + 1, _LARGEST_EXTENT // access.rows), 0))
    proposals = [_dense(access.name, COUNT if access.indices else needed, const(access.rows))]
    if access.indices == indices_argument(access.name):
        is_shared = access.place is Place.SHARED
        proposals.append(_dense(access.indices, const(2), COUNT + 1) if is_shared else _dense(access.indices, COUNT))
    return proposals


def _check_dense(call: Call, name: str, rank: int, alignment: int) -> None:
    first, *rest = argument_dims(name, rank)
    is_dense = le(first.extent, 1) | eq(first.stride, 1)
    for second in rest:
        is_dense &= le(second.extent, 1) | le(first.extent, 0) | eq(second.stride, first.extent)
    call.code.add(Assert(is_dense, Fault.CONSTRAINT, (f"{name} must be contiguous, not a slice or a transpose",)))
    if call.target.has("cuda"):
        message = (f"The device address of {name} must be a multiple of {alignment} bytes",)
        call.code.add(Assert(eq(device_address(name) % alignment, 0), Fault.UNALIGNED, message))


def _check_array(call: Call, access: Access) -> None:
    name, capacity, add = access.name, capacity_of(access), call.code.add
    if access.place is Place.TOTAL:
        message = (f"{name} holds ", capacity, f" scalars, but the sum has {access.size}")
        add(Assert(le(access.size, capacity), Fault.OUT_OF_BOUNDS, message))
        _check_dense(call, name, 1, access.type.bytes)
        return
    rows = shape_var(name, "extent", 1)
    wanted = f"), but elements of {access.size} {access.type} are packed in shape ({access.rows}, capacity); see pack"
    add(Assert(eq(rows, access.rows), Fault.CONSTRAINT, (f"{name} has shape (", rows, ", ", capacity, wanted)))
    _check_dense(call, name, 2, chunks_of(access.size, access.type.bytes)[0].width * access.type.bytes)
    if access.default:
        return
    first, last = _reach(call, access)
    fits = eq(COUNT, 0) | (le(0, first) & lt(last, cast(INT64, capacity)))
    reached = (" reaches its elements ", first, " to ", last) if not access.indices else (" reaches into it",)
    add(Assert(fits, Fault.OUT_OF_BOUNDS, (f"{name} has a capacity of ", capacity, ", but n = ", COUNT, *reached)))
    if access.place is Place.STRIDED and access.action is not Action.READ:
        is_spread = ne(access.step, 0) | le(COUNT, 1)
        add(Assert(is_spread, Fault.CONSTRAINT, (f"{name}_stride is 0, so every element would write to one place",)))


def _check_indices(call: Call, access: Access) -> None:
    name, add = access.indices, call.code.add
    width = shape_var(name, "extent", 0)
    if access.place is Place.INDEXED:
        add(Assert(le(COUNT, width), Fault.OUT_OF_BOUNDS, (f"{name} holds ", width, " indices, but n is ", COUNT)))
        _check_dense(call, name, 1, 4)
        return
    rows = shape_var(name, "extent", 1)
    message = (
        f"{name} has shape (",
        rows,
        ", ",
        width,
        "), but shared_indices gives (",
        COUNT + 1,
        ", 2) for n = ",
        COUNT,
    )
    add(Assert(eq(width, 2) & eq(rows, COUNT + 1), Fault.CONSTRAINT, message))
    _check_dense(call, name, 2, 8)
