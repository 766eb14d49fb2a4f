"""Reading and making `fl_buffer_t`."""

from __future__ import annotations

from typing import Literal

from forgeline.abi.scalars import SCALAR_TYPES
from forgeline.codegen.emit.calls import as_handle, as_pointer
from forgeline.codegen.emit.function import ExprTable, Function
from forgeline.codegen.llvm.builder import Builder
from forgeline.codegen.llvm.syntax import NULL, Value, i32, i64
from forgeline.ir.expr import Expr, Op
from forgeline.ir.module import descriptor_var

_FIELDS = {
    "device": "i64",
    "device_interface": "ptr",
    "host": "ptr",
    "flags": "i64",
    "type": "i32",
    "dimensions": "i32",
    "dim": "ptr",
    "padding": "ptr",
}
_LAYOUT = f"{{{', '.join(_FIELDS.values())}}}"
_ONE_LANE = 1 << 16
DIMENSION_FIELDS = ("min", "extent", "stride", "flags")


def _field_address(builder: Builder, descriptor: Value, field: str) -> Value:
    return builder.assign("ptr", f"getelementptr {_LAYOUT}, {descriptor}, i32 0, i32 {list(_FIELDS).index(field)}")


def read_field(builder: Builder, descriptor: Value, field: Literal["device", "host", "dimensions", "dim"]) -> Value:
    return builder.load(_FIELDS[field], _field_address(builder, descriptor, field))


def descriptor_of(fn: Function, buffer: str) -> Value:
    return as_pointer(fn, fn.value(descriptor_var(buffer)))


def make_descriptor(builder: Builder, host: Value, type_name: str, rank: int, shape: Value) -> Value:
    descriptor = builder.slot(_LAYOUT)
    packed_type = i32(SCALAR_TYPES[type_name].packed | _ONE_LANE)
    for field, value in zip(_FIELDS, (i64(0), NULL, host, i64(0), packed_type, i32(rank), shape, NULL), strict=True):
        builder.store(value, _field_address(builder, descriptor, field))
    return descriptor


def stack_array(builder: Builder, values: list[Value]) -> Value:
    """The address of a copy of values that have one type."""
    return builder.fill(builder.slot(f"[{len(values)} x {values[0].type}]"), values) if values else NULL


def _descriptor(fn: Function, expr: Expr) -> Value:
    host, shape = (as_pointer(fn, fn.value(arg)) for arg in expr.args)
    type_name, rank = expr.data
    return as_handle(fn, make_descriptor(fn, host, type_name, rank, shape))


EXPRESSIONS: ExprTable = {Op.DESCRIPTOR: _descriptor}
