"""Keep in a register what one turn of a loop stores and the next loads, as in a running sum or a recursive filter.

for x in 1..w:                       last = f[0]
    f[x] = f[x - 1] * a + g[x]       for x in 1..w:
                                         last = last * a + g[x];  f[x] = last
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from forgeline.arith.affine import affine_of, constant_difference
from forgeline.ir.expr import IMPURE, ZERO, Expr, Op, const, constant_of, load, lt, ramp, var
from forgeline.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Memory, Stmt, Store
from forgeline.ir.types import INT64
from forgeline.ir.visit import all_exprs, find, map_stmt, map_stmts, own_exprs, replace_nodes, substitute

_MOST_STORES = 16  # More would not fit in registers.


def carry_recurrences(body: Block, may_overlap: Collection[str]) -> Block:
    return map_stmts(body, lambda stmt: _carry(stmt, may_overlap) if isinstance(stmt, For) else stmt)


def _start(index: Expr) -> Expr | None:
    """The first of the neighbouring elements that an index covers."""
    if index.type.lanes == 1:
        return index
    return index.args[0] if index.op is Op.RAMP and constant_of(index.args[1]) == 1 else None


def _distance(a: Expr, b: Expr) -> int | None:
    first, second = _start(a), _start(b)
    return None if first is None or second is None else constant_difference(first, second)


def _are_apart(a: Expr, b: Expr) -> bool:
    distance = _distance(a, b)
    return distance is not None and not -a.type.lanes < distance < b.type.lanes


def _in_next_turn(index: Expr, counter: Expr) -> Expr:
    """Products with a stride are multiplied out, so that the result can be compared with other indices."""
    start = _start(index)
    if start is None:
        return index
    following = start
    for atom, coefficient in affine_of(start).terms.items():
        if counter.data in atom.free:
            following = following + _change(atom, counter) * coefficient
    return ramp(following, 1, index.type.lanes)


def _change(atom: Expr, counter: Expr) -> Expr:
    advance = {counter.data: counter + 1}
    for moving, stride in (atom.args, atom.args[::-1]) if atom.op is Op.MUL else ():
        step = constant_difference(substitute(moving, advance), moving)
        if step is not None and counter.data not in stride.free:
            return stride * step
    return substitute(atom, advance) - atom


def _writer(loop: For, loaded: Expr) -> Store | None:
    """The store whose value in one turn is what the load gives in the next."""
    (index,) = loaded.args
    upcoming = _in_next_turn(index, var(loop.name))
    last_use = max(place for place, stmt in enumerate(loop.body) if loaded in find(own_exprs(stmt), Op.LOAD))
    writer = None
    for place, stmt in enumerate(loop.body):
        if not isinstance(stmt, Store) or stmt.buffer != loaded.data:
            continue
        (written,) = stmt.indices
        if place < last_use and not _are_apart(written, index):
            return None
        if stmt.mask is None and stmt.value.type is loaded.type and _distance(written, upcoming) == 0:
            writer = stmt
        elif not _are_apart(written, upcoming):
            writer = None
    return writer


def _recurrences(loop: For, may_overlap: Collection[str]) -> dict[Expr, Store]:
    stores = [stmt for stmt in loop.body if isinstance(stmt, Store)]
    if loop.kind is not LoopKind.SERIAL or len(stores) > _MOST_STORES:
        return {}
    exprs = all_exprs(loop.body) if all(isinstance(stmt, Let | Store) for stmt in loop.body) else []
    local = {stmt.name for stmt in loop.body if isinstance(stmt, Let)}
    if loop.name in local or any(IMPURE in expr.reads for expr in (*exprs, loop.begin, loop.end)):
        return {}

    def is_plain(index: Expr) -> bool:
        return not index.reads and local.isdisjoint(index.free)

    buffers = {store.buffer for store in stores if store.buffer not in may_overlap}
    buffers -= {store.buffer for store in stores if not is_plain(store.indices[0])}
    loads = find([expr for expr in exprs if expr.reads & buffers], Op.LOAD)
    moving = [each for each in loads if each.data in buffers and loop.name in each.free and is_plain(each.args[0])]
    return {each: writer for each in moving if (writer := _writer(loop, each))}


def _carry(loop: For, may_overlap: Collection[str]) -> Stmt:
    recurrences = _recurrences(loop, may_overlap)
    if not recurrences:
        return loop
    before: list[Stmt] = []
    body: list[Stmt] = []
    variables = {loaded: var(f"&&carried {number}", loaded.type) for number, loaded in enumerate(recurrences)}
    for loaded, variable in variables.items():
        name, whole = variable.data, ramp(ZERO, 1, loaded.type.lanes)
        before.append(Allocate(name, loaded.type.element, const(loaded.type.lanes, INT64), memory=Memory.STACK))
        before.append(Store(name, (whole,), substitute(loaded, {loop.name: loop.begin})))
        body.append(Let(name, load(name, loaded.type, whole)))
    for stmt in loop.body:
        changed = map_stmt(stmt, lambda expr: replace_nodes(expr, variables))
        for loaded, writer in recurrences.items():
            if writer is stmt and isinstance(changed, Store):
                body.append(Store(variables[loaded].data, (ramp(ZERO, 1, loaded.type.lanes),), changed.value))
        body.append(changed)
    return If(lt(loop.begin, loop.end), (*before, dataclasses.replace(loop, body=tuple(body))))
