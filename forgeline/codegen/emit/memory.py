"""Loads and stores: whole vectors where the lanes are neighbours, and lane by lane elsewhere."""

from __future__ import annotations

from forgeline.codegen.emit import gather, masked
from forgeline.codegen.emit.addresses import Index, first_address, lane_addresses, split_index
from forgeline.codegen.emit.calls import as_handle
from forgeline.codegen.emit.function import ExprTable, Function, OperandTable, StmtTable
from forgeline.codegen.llvm import lanes
from forgeline.codegen.llvm.syntax import Value, i32, stored_type_name, type_name
from forgeline.codegen.regroup.gathers import RUNS
from forgeline.ir.expr import ZERO, Expr, Op, broadcast, ramp
from forgeline.ir.stmt import Prefetch, Store
from forgeline.ir.types import Type


def to_stored(fn: Function, value: Value, type_: Type) -> Value:
    return fn.convert("zext", value, stored_type_name(type_))


def from_stored(fn: Function, value: Value, type_: Type) -> Value:
    return fn.pure(type_name(type_), f"icmp ne {value}, zeroinitializer") if type_.is_bool else value


def _qualities(fn: Function, buffer: str, type_: Type) -> str:
    alignment = type_.bytes * (type_.lanes if fn.machine.family == "gpu" else 1)
    return f"align {alignment & -alignment}, !tbaa {fn.program.alias_tag(buffer)}"


def _read(fn: Function, buffer: str, type_: Type, pointer: Value) -> Value:
    stored = stored_type_name(type_)
    fn.needs_all_passes |= fn.is_invariant(pointer)
    return fn.assign(stored, f"load {stored}, {pointer}, {_qualities(fn, buffer, type_)}")


def _write(fn: Function, buffer: str, type_: Type, value: Value, pointer: Value) -> None:
    if not masked.must_store_by_lane(fn.machine, type_):
        fn.emit(f"store {value}, {pointer}, {_qualities(fn, buffer, type_)}")
        return
    for lane in range(type_.lanes):
        address = fn.offset(pointer, stored_type_name(type_.element), lane)
        _write(fn, buffer, type_.element, lanes.extract(fn, value, lane), address)


def _reversed(fn: Function, vector: Value) -> Value:
    return lanes.permute(fn, vector, None, reversed(range(lanes.shape(vector)[0])))


def _is_backwards(fn: Function, index: Index) -> bool:
    return index.step == -1 and fn.machine.family != "gpu"


def _last_address(fn: Function, first: Value, type_: Type) -> Value:
    return fn.offset(first, stored_type_name(type_.element), 1 - type_.lanes)


def _is_runs(index: Expr) -> bool:
    return index.op is Op.INTRINSIC and index.data == RUNS


def _load_runs(fn: Function, buffer: str, type_: Type, starts: Expr) -> Value:
    """Each run is loaded as one number. At 64 bits it is a double, which goes straight to a vector register."""
    index, by_run = split_index(fn, starts), type_.with_lanes(starts.type.lanes)
    bits = type_.bits * type_.lanes // by_run.lanes
    run, qualities = "double" if bits == 64 else f"i{bits}", _qualities(fn, buffer, type_.element)
    addresses = lane_addresses(fn, first_address(fn, buffer, by_run, index), by_run, index)
    runs = lanes.pack(fn, [fn.assign(run, f"load {run}, {address}, {qualities}") for address in addresses])
    return fn.convert("bitcast", runs, type_name(type_))


def _load(fn: Function, expr: Expr) -> Value:
    buffer, type_ = expr.data, expr.type
    if _is_runs(expr.args[0]):
        return _load_runs(fn, buffer, type_, expr.args[0].args[0])
    index = split_index(fn, expr.args[0])
    first = first_address(fn, buffer, type_, index)
    if type_.lanes == 1 or index.step == 1:
        value = _read(fn, buffer, type_, first)
    elif index.step == 0:
        value = lanes.splat(fn, _read(fn, buffer, type_.element, first), type_.lanes)
    elif _is_backwards(fn, index):
        value = _reversed(fn, _read(fn, buffer, type_, _last_address(fn, first, type_)))
    elif index.spread is not None and gather.is_clamped_ramp(index.spread) and fn.machine.family != "gpu":
        value = gather.load_near_edge(fn, type_, first, fn.value(index.spread))
    elif index.spread is not None and gather.has_fast_gather(fn.machine, type_):
        value = gather.gather(fn, type_, first, fn.value(index.spread))
    else:
        addresses = lane_addresses(fn, first, type_, index)
        value = lanes.pack(fn, [_read(fn, buffer, type_.element, address) for address in addresses])
    return from_stored(fn, value, type_)


def _offsets(fn: Function, index: Index, count: int) -> Value | None:
    if index.stride is not None and index.step != 1:
        return fn.value(ramp(ZERO, index.stride, count))
    return None if index.spread is None else fn.value(index.spread)


def _unknown_stride(fn: Function, index: Index) -> Value | None:
    is_unknown = index.stride is not None and index.step is None and fn.machine.family != "gpu"
    return fn.value(index.stride) if index.stride is not None and is_unknown else None


def _load_if(fn: Function, expr: Expr) -> Value:
    type_, index = expr.type, split_index(fn, expr.args[1])
    mask = fn.value(broadcast(expr.args[0], type_.lanes))
    first = first_address(fn, expr.data, type_, index)
    if (stride := _unknown_stride(fn, index)) is not None:
        return from_stored(fn, masked.load_strided(fn, type_, first, mask, stride), type_)
    return from_stored(fn, masked.load(fn, type_, first, mask, _offsets(fn, index, type_.lanes)), type_)


def _store(fn: Function, stmt: Store) -> None:
    buffer, type_ = stmt.buffer, stmt.value.type
    value = to_stored(fn, fn.value(stmt.value), type_)
    index = split_index(fn, stmt.indices[0])
    first = first_address(fn, buffer, type_, index)
    if stmt.mask is not None:
        mask = fn.value(broadcast(stmt.mask, type_.lanes))
        if (stride := _unknown_stride(fn, index)) is not None:
            masked.store_strided(fn, type_, value, first, mask, stride)
        else:
            masked.store(fn, type_, value, first, mask, _offsets(fn, index, type_.lanes))
    elif stmt.is_streaming and fn.machine.family == "x86":
        alignment, tag = min(type_.bytes * type_.lanes, 64), fn.program.alias_tag(buffer)
        fn.emit(f"store {value}, {first}, align {alignment}, !tbaa {tag}, !nontemporal {fn.unit.metadata('i32 1')}")
        fn.has_streamed = True
    elif type_.lanes == 1 or index.step == 1:
        _write(fn, buffer, type_, value, first)
    elif _is_backwards(fn, index):
        _write(fn, buffer, type_, _reversed(fn, value), _last_address(fn, first, type_))
    else:
        for lane, address in enumerate(lane_addresses(fn, first, type_, index)):
            _write(fn, buffer, type_.element, lanes.extract(fn, value, lane), address)


def _element_address(fn: Function, buffer: str, indices: tuple[Expr, ...]) -> Value:
    return first_address(fn, buffer, fn.program.element_types[buffer], split_index(fn, indices[0]))


def _prefetch(fn: Function, stmt: Prefetch) -> None:
    if fn.machine.family not in ("gpu", "wasm"):
        for_reading, keep_close, is_data = i32(0), i32(3), i32(1)
        address = _element_address(fn, stmt.buffer, stmt.indices)
        fn.call("void", "llvm.prefetch.p0", address, for_reading, keep_close, is_data)


def _operands(fn: Function, expr: Expr) -> list[Expr]:
    masks = 1 if expr.op is Op.LOAD_IF else 0
    indices = [index.args[0] if _is_runs(index) else index for index in expr.args[masks:]]
    return [*expr.args[:masks], *(part for index in indices for part in split_index(fn, index).operands)]


EXPRESSIONS: ExprTable = {
    Op.LOAD: _load,
    Op.LOAD_IF: _load_if,
    Op.ADDRESS: lambda fn, expr: as_handle(fn, _element_address(fn, expr.data, expr.args)),
}
OPERANDS: OperandTable = {Op.LOAD: _operands, Op.LOAD_IF: _operands, Op.ADDRESS: _operands}
STATEMENTS: StmtTable = {Store: _store, Prefetch: _prefetch}
