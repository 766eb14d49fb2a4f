"""Replace vectorized loops by vector operations.

    vectorized x in 0..8:                   if 8 * xo + 7 < w:
        if 8 * xo + x < w:                      f[ramp(8 * xo, 1, 8)] = g[ramp(8 * xo, 1, 8)] * 2
            f[8 * xo + x] = g[...] * 2      else:
                                                for x in 0..min(8, w - 8 * xo): ...

Any other condition that differs between lanes becomes a mask. What has no vector form runs lane by lane.
"""

from __future__ import annotations

import dataclasses

from forgeline.arith.affine import excess, operands
from forgeline.arith.monotonic import direction
from forgeline.ir.expr import ZERO, Expr, Op, all_of, const, constant_of, load, ramp, reduce_lanes, select, var
from forgeline.ir.stmt import (
    Allocate,
    Assert,
    Atomic,
    Block,
    For,
    Free,
    If,
    Let,
    LoopKind,
    Prefetch,
    Stage,
    Stmt,
    Store,
    While,
)
from forgeline.ir.visit import (
    all_exprs,
    map_exprs,
    map_stmt,
    map_stmts,
    own_exprs,
    rewrite,
    substitute,
    substitute_block,
    walk,
)
from forgeline.lower.reductions import as_reduction
from forgeline.lower.scoped import ScopedRewriter
from forgeline.lower.trim import trimmed
from forgeline.lower.widen import Widener


def vectorize_loops(block: Block) -> Block:
    return _LoopFinder().block(block)


class _LoopFinder(ScopedRewriter):
    def statement(self, stmt: Stmt) -> Block:
        if not isinstance(stmt, For) or stmt.kind is not LoopKind.VECTORIZED:
            return (self.descend(stmt),)
        with self.simplify.scope():
            self.facts.enter_loop(stmt.name, stmt.begin, stmt.end)
            body = _Vectorizer(Widener(stmt.name, stmt.end.data, self.simplify, {}), self).block(stmt.body)
        return _with_variables_in_registers(body, stmt.end.data)


def _with_variables_in_registers(block: Block, lanes: int) -> Block:
    """A masked access would keep a variable in memory. Its idle lanes can safely be read, and written back."""
    whole = ramp(ZERO, 1, lanes)
    own = {stmt.name for stmt in walk(block) if isinstance(stmt, Allocate) and constant_of(stmt.size) == lanes}
    stores = [stmt for stmt in walk(block) if isinstance(stmt, Store) and stmt.buffer in own]
    first_stores = {stmt.buffer: stmt for stmt in reversed(stores)}
    variables = {name for name, stmt in first_stores.items() if stmt.mask is None and stmt.indices == (whole,)}

    def unmasked(expr: Expr) -> Expr:
        is_variable = expr.op is Op.LOAD_IF and expr.data in variables and expr.args[1] is whole
        return load(expr.data, expr.type, whole) if is_variable else expr

    def blended(stmt: Stmt) -> Stmt:
        if not isinstance(stmt, Store) or stmt.mask is None or stmt.buffer not in variables or stmt.indices != (whole,):
            return stmt
        return Store(stmt.buffer, (whole,), select(stmt.mask, stmt.value, load(stmt.buffer, stmt.value.type, whole)))

    if not variables:
        return block
    return map_stmts(map_exprs(block, lambda expr: rewrite(expr, unmasked, lambda part: part.reads)), blended)


def _in_any_lane(lanes: Expr) -> Expr:
    return reduce_lanes(Op.OR, lanes)


def _in_order(stmt: Stmt) -> Stmt:
    is_vectorized = isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED
    return dataclasses.replace(stmt, kind=LoopKind.SERIAL) if isinstance(stmt, For) and is_vectorized else stmt


class _NeedsLanesApartError(Exception):
    """A statement must run lane by lane, but so must an earlier one that it depends on."""


class _Vectorizer:
    def __init__(self, widener: Widener, context: ScopedRewriter) -> None:
        self._widener = widener
        self._context = context

    def _with(self, vectors: dict[str, Expr], mask: Expr | None) -> _Vectorizer:
        old = self._widener
        return _Vectorizer(Widener(old.name, old.lanes, self._context.simplify, vectors, mask), self._context)

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        widener = self._widener
        for position, stmt in enumerate(block):
            if not isinstance(stmt, Let):
                result += self._statement(stmt)
            elif not widener.varies(stmt.value) and not (widener.mask and stmt.value.reads):
                self._context.facts.define(var(stmt.name, stmt.value.type), stmt.value)
                result.append(stmt)
            elif stmt.value.reads or not widener.vectors.keys().isdisjoint(stmt.value.free):
                return (*result, *self._from_vector_let(stmt, block[position + 1 :]))
            else:  # An index is put back into its uses, where its shape decides how memory is accessed.
                return (*result, *self.block(substitute_block(block[position + 1 :], {stmt.name: stmt.value})))
        return tuple(result)

    def _from_vector_let(self, let: Let, rest: Block) -> Block:
        value = self._widener.vector(let.value)
        inner = self._with(self._widener.vectors | {let.name: var(let.name, value.type)}, self._widener.mask)
        try:
            return (Let(let.name, value), *inner.block(rest))
        except _NeedsLanesApartError:
            frees = tuple(stmt for stmt in rest if isinstance(stmt, Free))
            return self._lane_by_lane((let, *(stmt for stmt in rest if not isinstance(stmt, Free)))) + frees

    def _lane_by_lane(self, block: Block) -> Block:
        if self._widener.vectors or self._widener.mask is not None:
            raise _NeedsLanesApartError
        return (trimmed(For(self._widener.name, ZERO, const(self._widener.lanes), map_stmts(block, _in_order))),)

    def _statement(self, stmt: Stmt) -> Block:
        widener = self._widener
        is_uniform = not any(widener.varies(expr) or (widener.mask and expr.reads) for expr in own_exprs(stmt))
        if isinstance(stmt, Store | Atomic) and not widener.varies(stmt.indices[0]):
            return self._into_one_element(stmt)
        if isinstance(stmt, Store):
            return (Store(stmt.buffer, (widener.index(stmt.indices[0]),), widener.vector(stmt.value), widener.mask),)
        if isinstance(stmt, If) and not is_uniform:
            return self._divergent(stmt)
        if isinstance(stmt, While) and not is_uniform:
            return self._until_all_lanes_end(stmt)
        if isinstance(stmt, Assert) and not is_uniform and all(isinstance(part, str) for part in stmt.message):
            fails = self._in_active_lanes(~stmt.condition)
            return (dataclasses.replace(stmt, condition=~_in_any_lane(fails)),)
        if isinstance(stmt, For) and stmt.kind is LoopKind.VECTORIZED:
            return self._with_inner_lanes(stmt)
        if isinstance(stmt, Prefetch) and not widener.vectors:
            return (map_stmt(stmt, lambda expr: widener.at_lane(expr, ZERO)),)
        if not is_uniform or not isinstance(stmt, For | If | Stage | Allocate | Free):
            return self._lane_by_lane((stmt,))
        with self._context.simplify.scope():
            if isinstance(stmt, For):
                self._context.facts.enter_loop(stmt.name, stmt.begin, stmt.end)
            return (map_stmt(stmt, None, self._with(widener.vectors, widener.mask).block),)

    def _divergent(self, branch: If) -> Block:
        widener = self._widener
        if widener.mask is None and not widener.vectors and (in_all_lanes := self._in_all_lanes(branch.condition)):
            return (If(in_all_lanes, self.block(branch.then), self._lane_by_lane((branch,))),)
        if any(expr.has(Op.CALL) for stmt in walk((branch,)) for expr in own_exprs(stmt)):
            return self._lane_by_lane((branch,))
        mask = var(
            self._context.simplify.fresh_name(f"{widener.name}.mask"), branch.condition.type.with_lanes(widener.lanes)
        )
        result: list[Stmt] = [Let(mask.data, widener.vector(branch.condition))]
        try:
            for block, lanes in ((branch.then, mask), (branch.otherwise, ~mask)):
                result += self._with(widener.vectors, widener.mask & lanes if widener.mask else lanes).block(block)
        except _NeedsLanesApartError:
            return self._lane_by_lane((branch,))
        return tuple(result)

    def _in_active_lanes(self, condition: Expr) -> Expr:
        lanes, mask = self._widener.vector(condition), self._widener.mask
        return mask & lanes if mask else lanes

    def _until_all_lanes_end(self, loop: While) -> Block:
        """A lane whose condition has failed stores nothing more, so the condition stays false for it."""
        if any(expr.has(Op.CALL) for expr in all_exprs((loop,))):
            return self._lane_by_lane((loop,))
        going_on = self._in_active_lanes(loop.condition)
        mask = var(self._context.simplify.fresh_name(f"{self._widener.name}.mask"), going_on.type)
        try:
            body = self._with(self._widener.vectors, mask).block(loop.body)
        except _NeedsLanesApartError:
            return self._lane_by_lane((loop,))
        return (While(_in_any_lane(going_on), (Let(mask.data, going_on), *body)),)

    def _in_all_lanes(self, condition: Expr) -> Expr | None:
        """For a condition that holds in one run of lanes, whether that run is all of them."""
        widener, ends = self._widener, []
        for part in operands(condition, Op.AND):
            form = excess(part)
            way = direction(form.to_expr(part.args[0].type), widener.name, self._context.facts) if form else None
            if part.reads or (way is None and widener.varies(part)):
                return None
            ends.append(substitute(part, {widener.name: const(widener.lanes - 1 if way == 1 else 0)}))
        return all_of(ends)

    def _into_one_element(self, update: Store | Atomic) -> Block:
        """Combine what the lanes contribute, and then update once."""
        reduction = as_reduction(update)
        if reduction is None or self._widener.mask is not None:
            return self._lane_by_lane((update,))
        value = reduction.folded(reduction.old, self._widener.vector(reduction.contribution))
        return (dataclasses.replace(update, value=value),)

    def _with_inner_lanes(self, loop: For) -> Block:
        """A vectorized reduction inside this loop: both share one wide vector, whose neighbouring lanes are added."""
        outer, width = self._widener, loop.end.data
        store = loop.body[-1]
        for let in reversed(loop.body[:-1]):
            assert isinstance(let, Let)
            (store,) = substitute_block((store,), {let.name: let.value})
        reduction = as_reduction(store)
        is_plain = not outer.vectors and outer.mask is None
        if reduction is None or not isinstance(store, Store) or not is_plain or not outer.varies(store.indices[0]):
            return self._statement(dataclasses.replace(loop, kind=LoopKind.SERIAL))
        simplify, both = self._context.simplify, var(f"{loop.name}.both")
        with simplify.scope():
            simplify.facts.enter_loop(both.data, ZERO, const(outer.lanes * width))
            lanes = {outer.name: both // width, loop.name: both - both // width * width}
            wide = Widener(both.data, outer.lanes * width, simplify, {})
            contributions = wide.vector(simplify(substitute(reduction.contribution, lanes)))
        value = reduction.folded(outer.vector(reduction.old), contributions)
        return (Store(store.buffer, (outer.index(store.indices[0]),), value),)
