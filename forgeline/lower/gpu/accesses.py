"""Cut the vector accesses of kernels into pieces that a GPU can make: aligned ones of up to 16 bytes, or scalars."""

from __future__ import annotations

import dataclasses

from forgeline.arith.affine import Affine, affine_of
from forgeline.ir.expr import LOADS, Expr, Op, load, ramp, shuffle, var
from forgeline.ir.module import Kernel, Module
from forgeline.ir.stmt import Allocate, Block, Let, Memory, Stmt, Store
from forgeline.ir.types import INT32, Type
from forgeline.ir.visit import find, map_stmt, own_exprs, rewrite, walk
from forgeline.lower.scoped import ScopedRewriter
from forgeline.lower.strides import constant_stride, lane_offsets, load_groups

WIDEST_BYTES = 16


def align_accesses(module: Module) -> Module:
    outside = {argument.name for argument in module.signature.arguments} | {each.name for each in module.constants}

    def aligned(kernel: Kernel) -> Kernel:
        private = {
            stmt.name for stmt in walk(kernel.body) if isinstance(stmt, Allocate) and stmt.memory is Memory.STACK
        }
        return dataclasses.replace(kernel, body=_Cutter(outside | private).block(kernel.body))

    return dataclasses.replace(module, kernels=tuple(map(aligned, module.kernels)))


def _lane(vector: Expr, lane: int) -> Expr:
    if vector.op is Op.RAMP:
        return affine_of(vector.args[0]).plus(affine_of(vector.args[1]), lane).to_expr(INT32)
    return shuffle([vector], [lane])


def _as_scatter(index: Expr) -> Expr:
    return shuffle([_lane(index, lane) for lane in range(index.type.lanes)], range(index.type.lanes))


class _Cutter(ScopedRewriter):
    def __init__(self, unaligned: set[str]) -> None:
        super().__init__()
        self._unaligned = unaligned
        self._count = 0

    def statement(self, stmt: Stmt) -> Block:
        loads = [each for each in find(own_exprs(stmt), *LOADS) if each.args[-1].op is Op.RAMP]
        dense = [
            each for each in loads if each.op is Op.LOAD and constant_stride(each.args[0]) and not each.args[0].reads
        ]
        memo = {old: new for group in load_groups(dense) for old, new in self._group(group).items()}

        def gathered(expr: Expr) -> Expr:
            is_ramp = expr.op in LOADS and expr.args[-1].op is Op.RAMP
            if is_ramp and expr.op is Op.LOAD:
                scalars = [load(expr.data, expr.type.element, _lane(expr.args[0], i)) for i in range(expr.type.lanes)]
                return shuffle(scalars, range(len(scalars)))
            return expr.with_args((expr.args[0], _as_scatter(expr.args[1]))) if is_ramp else expr

        stmt = map_stmt(stmt, lambda expr: rewrite(expr, gathered, lambda part: part.reads, memo))
        if isinstance(stmt, Store) and stmt.indices[0].op is Op.RAMP:
            return self._store(stmt)
        return (self.descend(stmt),)

    def _pieces(self, buffer: str, type_: Type, origin: Affine, wanted: set[int]) -> list[tuple[int, int]]:
        """(offset, lanes) of accesses that cover exactly the wanted offsets from an origin."""
        modulus, remainder = (
            (1, 0) if buffer in self._unaligned or type_.is_bool else self.facts.affine_alignment(origin)
        )
        pieces: list[tuple[int, int]] = []
        for offset in sorted(wanted):
            if pieces and offset < sum(pieces[-1]):
                continue
            lanes = WIDEST_BYTES // type_.bytes
            while lanes > 1 and (
                modulus % lanes or (remainder + offset) % lanes or not wanted.issuperset(range(offset, offset + lanes))
            ):
                lanes //= 2
            pieces.append((offset, lanes))
        return pieces

    def _group(self, group: list[Expr]) -> dict[Expr, Expr]:
        buffer, type_ = group[0].data, group[0].type
        origin = Affine(affine_of(group[0].args[0].args[0]).terms)
        offsets = {each: lane_offsets(each) for each in group}
        sources: dict[int, tuple[Expr, int]] = {}
        for start, lanes in self._pieces(buffer, type_, origin, set().union(*offsets.values())):
            piece = load(buffer, type_.with_lanes(lanes), ramp(origin.offset(start).to_expr(INT32), 1, lanes))
            sources |= {start + lane: (piece, lane) for lane in range(lanes)}
        result = {}
        for each, wanted in offsets.items():
            pieces = list(dict.fromkeys(sources[offset][0] for offset in wanted))
            joined = [(piece, lane) for piece in pieces for lane in range(piece.type.lanes)]
            result[each] = shuffle(pieces, [joined.index(sources[offset]) for offset in wanted])
        return result

    def _store(self, store: Store) -> Block:
        (index,), type_ = store.indices, store.value.type
        if store.mask is not None or constant_stride(index) != 1 or index.reads:
            return (dataclasses.replace(store, indices=(_as_scatter(index),)),)
        self._count += 1
        held = Let(f"{store.buffer}.stored.{self._count}", store.value)
        value, origin = var(held.name, type_), affine_of(index.args[0])
        stores = [
            Store(store.buffer, (ramp(origin.offset(at).to_expr(INT32), 1, n),), shuffle([value], range(at, at + n)))
            for at, n in self._pieces(store.buffer, type_, origin, set(range(type_.lanes)))
        ]
        return (held, *stores)
