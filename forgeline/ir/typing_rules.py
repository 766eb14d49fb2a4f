"""What each operation asks of its operands' types and lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from forgeline.ir.expr import COMPARISONS, STRICT, Expr, Op
from forgeline.ir.intrinsics import INTRINSICS
from forgeline.ir.types import BOOL, HANDLE, INT32, UINT64

_REDUCTIONS = (Op.ADD, Op.MUL, Op.MIN, Op.MAX, Op.AND, Op.OR, Op.XOR)


def are_indices(indices: Sequence[Expr], lanes: int) -> bool:
    return all(index.type is INT32.with_lanes(lanes) for index in indices)


def is_mask(mask: Expr, lanes: int) -> bool:
    return mask.type in (BOOL, BOOL.with_lanes(lanes))


def _alike(expr: Expr, count: int) -> bool:
    return len(expr.args) == count and all(arg.type is expr.type for arg in expr.args)


def _constant(expr: Expr) -> bool:
    if expr.type.is_float:
        return expr.type.lanes == 1 and isinstance(expr.data, float)
    return expr.type.lanes == 1 and isinstance(expr.data, int) and expr.type.wrap(expr.data) == expr.data


def _arithmetic(expr: Expr) -> bool:
    return _alike(expr, 2) and (not expr.data or (expr.data == STRICT and expr.type.is_float))


def _comparison(expr: Expr) -> bool:
    a, b = expr.args
    return a.type is b.type and expr.type is BOOL.with_lanes(a.type.lanes)


def _intrinsic(expr: Expr) -> bool:
    known = INTRINSICS.get(expr.data)
    if known is None or len(expr.args) != known.arity or any(arg.type is not expr.args[0].type for arg in expr.args):
        return False
    operand = expr.args[0].type
    accepted = {"float": operand.is_float, "integer": operand.is_integer, "number": operand.kind != "handle"}
    results = {
        "same": operand,
        "unsigned": operand if operand.is_float else operand.with_kind("uint"),
        "bool": BOOL.with_lanes(operand.lanes),
        "any": expr.type.with_lanes(operand.lanes),
    }
    return accepted[known.operands] and expr.type is results[known.result]


def _shuffle(expr: Expr) -> bool:
    available = sum(arg.type.lanes for arg in expr.args)
    return (
        all(arg.type.element is expr.type.element for arg in expr.args)
        and len(expr.data) == expr.type.lanes
        and all(0 <= lane < available for lane in expr.data)
    )


def _reduce(expr: Expr) -> bool:
    (vector,) = expr.args
    return (
        expr.data in _REDUCTIONS
        and vector.type.element is expr.type.element
        and vector.type.lanes % expr.type.lanes == 0
    )


def _bits(expr: Expr) -> int:
    return expr.type.bits * expr.type.lanes


def _types(expr: Expr) -> list[object]:
    return [arg.type for arg in expr.args]


_RULES: dict[Op, Callable[[Expr], bool]] = {
    Op.CONST: _constant,
    Op.VAR: lambda e: isinstance(e.data, str),
    Op.STRING: lambda e: e.type is HANDLE,
    Op.CAST: lambda e: e.args[0].type.lanes == e.type.lanes,
    Op.BITCAST: lambda e: _bits(e.args[0]) == _bits(e),
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MOD, Op.MIN, Op.MAX), _arithmetic),
    **dict.fromkeys(COMPARISONS, _comparison),
    **dict.fromkeys((Op.AND, Op.OR, Op.XOR, Op.SHL, Op.SHR), lambda e: _alike(e, 2) and not e.type.is_float),
    Op.NOT: lambda e: _alike(e, 1) and not e.type.is_float,
    Op.SELECT: lambda e: is_mask(e.args[0], e.type.lanes) and _types(e)[1:] == [e.type] * 2,
    Op.INTRINSIC: _intrinsic,
    Op.LOAD: lambda e: are_indices(e.args, e.type.lanes),
    Op.LOAD_IF: lambda e: is_mask(e.args[0], e.type.lanes) and are_indices(e.args[1:], e.type.lanes),
    Op.RAMP: lambda e: e.type.lanes > 1 and _types(e) == [e.type.element] * 2,
    Op.BROADCAST: lambda e: e.type.lanes > 1 and _types(e) == [e.type.element],
    Op.SHUFFLE: _shuffle,
    Op.REDUCE: _reduce,
    Op.CALL: lambda e: all(each.type.lanes == 1 for each in (e, *e.args)),
    Op.ADDRESS: lambda e: e.type is HANDLE and are_indices(e.args, 1),
    Op.DESCRIPTOR: lambda e: e.type is HANDLE and _types(e) == [HANDLE, HANDLE],
    Op.GPU_ID: lambda e: e.type is INT32 and e.data[0] in ("thread", "block") and e.data[1] in range(3),
    Op.GPU_QUERY: lambda e: e.type is {"arch": INT32, "processors": INT32, "address": UINT64}.get(e.data[0]),
    Op.WARP_SHUFFLE: lambda e: _types(e) == [e.type, INT32],
    Op.WARP_REDUCE: lambda e: _alike(e, 1) and e.data in _REDUCTIONS,
    Op.LIKELY: lambda e: _alike(e, 1),
    Op.PROMISE: lambda e: _alike(e, 3),
    Op.UNDEF: lambda e: not e.args,
    **dict.fromkeys((Op.REQUIRE, Op.PRINT), lambda e: e.args[0].type is e.type and is_mask(e.args[1], e.type.lanes)),
}


def is_well_typed(expr: Expr) -> bool:
    """Whether this one node fits its operands."""
    try:
        return _RULES[expr.op](expr)
    except (IndexError, ValueError):  # It has the wrong number of them.
        return False
