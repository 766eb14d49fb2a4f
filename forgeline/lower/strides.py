"""Turn vector accesses of a small constant stride into dense ones and shuffles, for CPUs.

    f[ramp(x, 2, 8)] + f[ramp(x + 1, 2, 8)]      ->      even(t) + odd(t), where t = f[ramp(x, 1, 16)]
    f[ramp(x, 2, 8)] = a;  f[ramp(x + 1, 2, 8)] = b      ->      f[ramp(x, 1, 16)] = interleave(a, b)

Nothing is read outside the range that the original loads span.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable

from forgeline.arith.affine import Affine, affine_of, constant_difference
from forgeline.ir.expr import Expr, Op, constant_of, load, ramp, shuffle
from forgeline.ir.stmt import Allocate, Block, Free, Let, Stmt, Store
from forgeline.ir.types import INT32
from forgeline.ir.visit import find, map_stmt, own_exprs, rewrite
from forgeline.lower.widen import interleave

_LARGEST_STRIDE = 4
_LARGEST_INTERLEAVING = 16


def densify_accesses(block: Block) -> Block:
    nested = tuple(map_stmt(stmt, None, densify_accesses) for stmt in block)
    stmts = tuple(map(_forward_store, _interleave_stores(nested)))
    return tuple(stmt for stretch in stretches(stmts) for stmt in _dense_loads(stretch))


def stretches(block: Block) -> list[Block]:
    """The block in pieces: runs of statements that always execute together, and each other statement alone."""
    result: list[Block] = []
    for is_straight, group in itertools.groupby(block, lambda stmt: isinstance(stmt, Let | Store | Allocate | Free)):
        stmts = tuple(group)
        result += [stmts] if is_straight else [(stmt,) for stmt in stmts]
    return result


def _constant_stride(index: Expr) -> int | None:
    return constant_of(index.args[1]) if index.op is Op.RAMP else None


def _store_stride(stmt: Stmt) -> int:
    return (_constant_stride(stmt.indices[0]) or 0) if isinstance(stmt, Store) and stmt.mask is None else 0


def _forward_store(stmt: Stmt) -> Stmt:
    if not isinstance(stmt, Store) or _store_stride(stmt) != -1:
        return stmt
    lanes = stmt.value.type.lanes
    start = affine_of(stmt.indices[0].args[0]).offset(1 - lanes).to_expr(INT32)
    return Store(stmt.buffer, (ramp(start, 1, lanes),), shuffle([stmt.value], range(lanes)[::-1]))


def _interleave_stores(block: Block) -> Block:
    pending = list(block)
    result: list[Stmt] = []
    while pending:
        first, stride = pending[0], _store_stride(pending[0])
        group = (
            _siblings(first, pending, stride)
            if isinstance(first, Store) and 1 < stride <= _LARGEST_INTERLEAVING
            else []
        )
        if not group:
            result.append(pending.pop(0))
            continue
        stores = [store for _, store in group]
        value = interleave([store.value for store in stores])
        merged = Store(stores[0].buffer, (ramp(stores[0].indices[0].args[0], 1, value.type.lanes),), value)
        taken = {position for position, _ in group}
        pending = [
            merged if i == max(taken) else stmt for i, stmt in enumerate(pending) if i not in taken - {max(taken)}
        ]
    return tuple(result)


def _siblings(first: Store, stmts: list[Stmt], stride: int) -> list[tuple[int, Store]]:
    """The stores that fill the gaps of the first, by address, if all can wait until the last of them."""
    found: dict[int, tuple[int, Store]] = {}
    read: set[str] = set()
    for position, stmt in enumerate(stmts):
        if not isinstance(stmt, Store | Let) or (isinstance(stmt, Store) and stmt.buffer in read):
            return []
        if any(first.buffer in expr.reads for expr in own_exprs(stmt)):
            return []
        if not isinstance(stmt, Store) or stmt.buffer != first.buffer:
            continue
        is_alike = _store_stride(stmt) == stride and stmt.value.type is first.value.type
        offset = constant_difference(stmt.indices[0].args[0], first.indices[0].args[0]) if is_alike else None
        if offset is None or offset in found or abs(offset) >= stride:
            return []
        found[offset] = position, stmt
        read |= stmt.value.reads | stmt.indices[0].reads
        if len(found) == stride:
            return [found[key] for key in sorted(found)] if max(found) - min(found) < stride else []
    return []


def _load_groups(loads: Iterable[Expr]) -> list[list[Expr]]:
    """Loads of ramps, grouped where they differ only by a constant offset."""
    groups: dict[object, list[Expr]] = {}
    for each in loads:
        base, stride = each.args[0].args
        # An offset that is read from memory may have changed by the next statement.
        groups.setdefault(each if base.reads else (each.data, each.type, stride, affine_of(base).shape), []).append(
            each
        )
    return list(groups.values())


def _is_strided(load_: Expr) -> bool:
    stride = _constant_stride(load_.args[0]) or 1
    return stride != 1 and abs(stride) <= _LARGEST_STRIDE


def _dense_loads(stretch: Block) -> Block:
    loads = [each for each in find([e for stmt in stretch for e in own_exprs(stmt)], Op.LOAD) if _is_strided(each)]
    spans: dict[Expr, tuple[int, int]] = {}
    for group in _load_groups(loads):
        ends = [offset for each in group for offset in _lane_offsets(each)]
        spans |= dict.fromkeys(group, (min(ends), max(ends)))
    memo: dict[Expr, Expr] = {}

    def replaced(expr: Expr) -> Expr:
        return rewrite(expr, lambda part: part, lambda part: part.reads, memo)

    for each in loads:  # Inner loads come first, and stand in the indices of outer ones.
        memo[each] = _dense_load(each, Affine(affine_of(replaced(each.args[0].args[0])).terms), *spans[each])
    return tuple(map_stmt(stmt, replaced) for stmt in stretch) if loads else stretch


def _lane_offsets(strided: Expr) -> list[int]:
    base, stride = strided.args[0].args
    return [affine_of(base).constant + lane * stride.data for lane in range(strided.type.lanes)]


def _dense_load(strided: Expr, origin: Affine, low: int, high: int) -> Expr:
    """Offsets from `low` to `high` may be read. Neighbours pick the same window, so that they share its load."""
    offsets, lanes = _lane_offsets(strided), strided.type.lanes
    step = abs(offsets[1] - offsets[0])
    start = min(offsets) - (min(offsets) - low) % step
    if high - low + 1 >= lanes * step:
        pieces = [(min(start, high + 1 - lanes * step), lanes * step)]
    else:
        pieces = [(min(start + piece * lanes, high + 1 - lanes), lanes) for piece in range(step)]
    covered = [offset for first, count in pieces for offset in range(first, first + count)]
    loads = [
        load(strided.data, strided.type.with_lanes(n), ramp(origin.offset(at).to_expr(INT32), 1, n)) for at, n in pieces
    ]
    return shuffle(loads, [covered.index(offset) for offset in offsets])
