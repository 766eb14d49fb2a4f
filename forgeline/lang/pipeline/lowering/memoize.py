"""`memoize`: copy a Func from the runtime's cache, if the same region was computed from the same arguments before."""

from __future__ import annotations

import hashlib

from forgeline.ir.entry import METADATA
from forgeline.ir.expr import ZERO, Expr, Op, address_of, any_of, bitcast, call, cast, const, eq, var
from forgeline.ir.module import argument_dims, first_address
from forgeline.ir.stmt import Allocate, Block, Dim, Evaluate, If, Let, LoopKind, Memory, Stmt, Store
from forgeline.ir.types import INT32, INT64, UINT64, Type
from forgeline.ir.visit import find
from forgeline.lang.pipeline.lowering.extern import NULL
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.model import FuncDef


def cached(graph: Graph, func: FuncDef, region: dict[str, Span], production: Block) -> Block:
    """A Func that depends on an input's contents, or on a GPU, is computed every time."""
    sources = [graph.funcs[name] for name in graph.reachable([func.name], ())]
    exprs = [expr for source in sources for expr in _defining_exprs(graph, source)]
    read = {name for expr in exprs for name in expr.reads}
    read |= {arg for source in sources if source.extern for arg in source.extern.args if isinstance(arg, str)}
    loops = [loop.kind for source in sources for stage in source.stages for loop in stage.schedule.loops]
    inputs = {argument.name for argument in graph.pipeline.signature.arguments if argument.role == "input"}
    if LoopKind.GPU_BLOCK in loops or not inputs.isdisjoint(read):
        return production
    own = {name for f in sources for name in (*f.vars, *(r.var for stage in f.stages for r in stage.reductions))}
    digest = hashlib.sha256(repr([(f.name, f.storage, f.extern and f.extern.symbol) for f in sources]).encode())
    digest.update(repr([expr.key for expr in exprs]).encode())
    for name in sorted(read & graph.constants.keys()):
        digest.update(graph.constants[name].data)
    dims = argument_dims(func.buffers[0], len(func.vars))
    words = [const(int.from_bytes(digest.digest()[at : at + 8], "little"), UINT64) for at in (0, 8)]
    words += [_word(each) for each in find(exprs, Op.VAR) if each.data not in own]
    words += [_word(value) for values in (*region.values(), *dims) for value in values]

    key, count = f"{func.name}.key", len(words) + 1
    stmts: list[Stmt] = [Allocate(key, UINT64, const(count, INT64), (Dim(ZERO, const(count), const(1)),), Memory.STACK)]
    stmts += [Store(key, (const(position),), word) for position, word in enumerate(words, 1)]
    elements = const(1, UINT64)
    for dim in dims:
        elements *= cast(UINT64, dim.extent)
    saves: list[Stmt] = []
    for member, (buffer, type_) in enumerate(zip(func.buffers, func.types, strict=True)):
        choose = Store(key, (ZERO,), const(member, UINT64))
        data = first_address(buffer, dims)
        args = (METADATA, address_of(key, ZERO), const(8 * count, UINT64), data, elements * type_.bytes)
        stmts += [choose, Let(f"{buffer}.is_cached", call("fl_rt_cache_load", INT32, *args))]
        saves += [choose, Evaluate(call("fl_rt_cache_store", INT32, *args, NULL))]
    is_missing = any_of(eq(var(f"{buffer}.is_cached"), 0) for buffer in func.buffers)
    return (*stmts, If(is_missing, (*production, *saves)))


def _defining_exprs(graph: Graph, func: FuncDef) -> list[Expr]:
    exprs = [arg for arg in func.extern.args if isinstance(arg, Expr)] if func.extern else []
    for stage in graph.stages[func.name]:
        exprs += [*stage.exprs, *stage.guards, *(end for r in stage.definition.reductions for end in (r.min, r.extent))]
    return exprs


def _word(value: Expr) -> Expr:
    is_number = value.type.is_integer or value.type.is_bool
    return cast(UINT64, value if is_number else bitcast(Type("uint", value.type.bits), value))
