"""In a thread's unrolled loop that updates device memory in place, issue the loads before the stores.

    for i in unrolled(0, 2):                        a = f[x, y - 1];  b = f[x, y];  c = f[x, y + 1]
        f[x, y + i] += f[x, y + i - 1]      ->      f[x, y] = b + a
                                                    f[x, y + 1] = c + f[x, y]

Once strides have made offsets of the coordinates, nothing can tell that a load is clear of the stores before it, and
each step of a scan would wait for memory in its turn.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping

from forgeline.arith.affine import difference
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import TRUE, Expr, Op, const, var
from forgeline.ir.module import Module
from forgeline.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt, Store
from forgeline.ir.visit import find, map_stmt, replace_nodes, substitute, walk
from forgeline.lower.gpu.nests import is_loop

_MOST_STORES = 128


def read_ahead(module: Module) -> Module:
    if module.is_flat or not module.target.has("cuda"):
        return module
    numbers = itertools.count()

    def visit(block: Block, own: frozenset[str] | None) -> Block:
        """`own` has the kernel's allocations, and is None on the host."""
        result: list[Stmt] = []
        for stmt in block:
            if own is not None and isinstance(stmt, Allocate):
                own |= {stmt.name}
            if own is not None and is_loop(stmt, LoopKind.UNROLLED) and (changed := _reordered(stmt, own, numbers)):
                result += changed
                continue
            inside = frozenset[str]() if own is None and is_loop(stmt, LoopKind.GPU_BLOCK) else own
            result.append(map_stmt(stmt, None, functools.partial(visit, own=inside)))
        return tuple(result)

    return dataclasses.replace(module, body=visit(module.body, None))


def _reordered(loop: Stmt, own: frozenset[str], numbers: Iterator[int]) -> Block | None:
    updated = {stmt.buffer for stmt in walk((loop,)) if isinstance(stmt, Store) and stmt.buffer in stmt.value.reads}
    stores: list[Store] = []
    if updated <= own or not _write_out((loop,), {}, Simplifier(), stores):
        return None
    written = {store.buffer for store in stores}
    early: dict[Expr, Expr] = {}
    result = []
    for position, store in enumerate(stores):
        clear = [
            load
            for load in find(store.value, Op.LOAD)
            if load.data in updated - own
            and not any(index.reads & written for index in load.args)
            and all(_differ(load.args, other.indices) for other in stores[:position] if other.buffer == load.data)
        ]
        early |= {load: var(f"{load.data}.early.{next(numbers)}", load.type) for load in clear if load not in early}
        value = replace_nodes(store.value, {load: early[load] for load in clear})
        result.append(dataclasses.replace(store, value=value))
    return (*(Let(name.data, load) for load, name in early.items()), *result)


def _write_out(block: Block, values: Mapping[str, Expr], simplify: Simplifier, stores: list[Store]) -> bool:
    """Adds each store that runs, in order. False if there is anything else, or too much."""
    for stmt in block:
        if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED and stmt.begin.op is stmt.end.op is Op.CONST:
            turns = ({**values, stmt.name: const(turn)} for turn in range(stmt.begin.data, stmt.end.data))
            if not all(_write_out(stmt.body, turn, simplify, stores) for turn in turns):
                return False
        elif isinstance(stmt, If) and stmt.condition is TRUE:  # A guard that partitioning has settled.
            if not _write_out(stmt.then, values, simplify, stores):
                return False
        elif isinstance(stmt, Let) and not stmt.value.reads:
            values = {**values, stmt.name: substitute(stmt.value, values)}
        elif isinstance(stmt, Store) and stmt.mask is None and len(stores) < _MOST_STORES:
            stores.append(map_stmt(map_stmt(stmt, functools.partial(substitute, values=values)), simplify))
        else:
            return False
    return True


def _differ(point: tuple[Expr, ...], other: tuple[Expr, ...]) -> bool:
    gaps = (difference(a, b) for a, b in zip(point, other, strict=True) if not (a.reads or b.reads))
    return any(gap.constant and not gap.terms for gap in gaps)
