"""Make a thread's accesses as wide as their alignment allows: up to 16 bytes, and otherwise scalars.

    a = f[4 * i];  b = f[4 * i + 1];  g[2 * i] = a;  g[2 * i + 1] = b
        ->      t = f[ramp(4 * i, 1, 2)];  g[ramp(2 * i, 1, 2)] = t

Vectors are cut up and neighbouring scalars joined alike, within each stretch of straight code. Nothing is touched
that the stretch did not touch before.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Container

from forgeline.arith.affine import Affine, affine_of, operands
from forgeline.ir.expr import LOADS, Expr, Op, constant_of, load, ramp, shuffle, var
from forgeline.ir.module import Kernel, Module
from forgeline.ir.stmt import Allocate, Block, If, Let, Memory, Stage, Stmt, Store
from forgeline.ir.types import INT32, Type
from forgeline.ir.visit import find, map_stmt, map_stmts, own_exprs, rewrite, walk
from forgeline.lower.scoped import ScopedRewriter
from forgeline.lower.simplify import spliced
from forgeline.lower.strides import stretches

WIDEST_BYTES = 16
_Line = tuple[str, Type, frozenset[tuple[Expr, int]]]  # Accesses that differ only by constant offsets.


def align_accesses(module: Module) -> Module:
    outside = [argument.name for argument in module.signature.arguments] + [each.name for each in module.constants]

    def aligned(kernel: Kernel) -> Kernel:
        if kernel.is_final:
            return kernel
        body = map_stmts(kernel.body, lambda stmt: spliced(stmt.body) if isinstance(stmt, Stage) else stmt)
        private = [stmt.name for stmt in walk(body) if isinstance(stmt, Allocate) and stmt.memory is Memory.STACK]
        return dataclasses.replace(kernel, body=_Aligner(dict.fromkeys(outside + private, 1)).block(body))

    return dataclasses.replace(module, kernels=tuple(map(aligned, module.kernels)))


def _lanes(index: Expr) -> list[Affine] | None:
    """The offset of each lane, if they lie on a line."""
    if index.op is Op.RAMP:
        return [affine_of(index.args[0]).plus(affine_of(index.args[1]), lane) for lane in range(index.type.lanes)]
    return [affine_of(index)] if index.type is INT32 else None


def _as_scatter(index: Expr) -> Expr:
    lanes = _lanes(index) if index.op is Op.RAMP else None
    return shuffle([lane.to_expr(INT32) for lane in lanes], range(len(lanes))) if lanes else index


def _joined(sources: list[tuple[Expr, int]]) -> Expr:
    """The vector of these lanes of other vectors."""
    vectors = list(dict.fromkeys(vector for vector, _ in sources))
    available = [(vector, lane) for vector in vectors for lane in range(vector.type.lanes)]
    return vectors[0] if len(vectors) == 1 and sources == available else shuffle(vectors, map(available.index, sources))


class _Aligner(ScopedRewriter):
    def __init__(self, start_bytes: dict[str, int]) -> None:
        super().__init__()
        self._start_bytes = start_bytes  # How buffers are aligned, where that is not to the widest access.
        self._numbers = itertools.count()

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stretch in stretches(block):
            walked = super().block(stretch)
            result += self._wide_stores(self._wide_loads(walked))
        return tuple(result)

    def branch(self, branch: If, block: Block, holds: bool) -> Block:
        with self.simplify.scope():
            for test in operands(branch.condition, Op.AND) if holds else ():
                for address in find(test, Op.ADDRESS) if test.op is Op.EQ and test.args[0].op is Op.MOD else ():
                    size = max(constant_of(test.args[0].args[1]), self._start_bytes.get(address.data, 1))
                    self.facts.record(self._start_bytes, address.data, size)
            return super().branch(branch, block, holds)

    def _pieces(self, line: _Line, wanted: set[int]) -> list[tuple[Expr, range]]:
        """The index and the offsets of accesses that cover exactly the wanted offsets."""
        buffer, type_, terms = line
        origin = Affine(dict(terms))
        modulus, remainder = self.facts.affine_alignment(origin)
        widest = 1 if type_.is_bool else max(self._start_bytes.get(buffer, WIDEST_BYTES) // type_.bytes, 1)
        pieces: list[tuple[Expr, range]] = []
        for start in sorted(wanted):
            if pieces and start in pieces[-1][1]:
                continue
            lanes = widest
            while modulus % lanes or (remainder + start) % lanes or not wanted.issuperset(range(start, start + lanes)):
                lanes //= 2
            pieces.append((ramp(origin.offset(start).to_expr(INT32), 1, lanes), range(start, start + lanes)))
        return pieces

    def _wide_loads(self, stmts: Block) -> Block:
        lines: dict[_Line, set[int]] = {}
        for each in find([expr for stmt in stmts for expr in own_exprs(stmt)], Op.LOAD):
            for lane in _lanes(each.args[0]) or () if not each.args[0].reads else ():
                lines.setdefault((each.data, each.type.element, lane.shape), set()).add(lane.constant)
        sources = {
            (line, offset): (load(line[0], line[1].with_lanes(len(offsets)), index), lane)
            for line, wanted in lines.items()
            for index, offsets in self._pieces(line, wanted)
            for lane, offset in enumerate(offsets)
        }

        def change(expr: Expr) -> Expr:
            lanes = _lanes(expr.args[0]) if expr.op is Op.LOAD and not expr.args[0].reads else None
            if lanes:
                return _joined([sources[(expr.data, expr.type.element, lane.shape), lane.constant] for lane in lanes])
            return expr.with_args((*expr.args[:-1], _as_scatter(expr.args[-1]))) if expr.op in LOADS else expr

        memo: dict[Expr, Expr] = {}
        return tuple(map_stmt(stmt, lambda expr: rewrite(expr, change, lambda e: e.reads, memo)) for stmt in stmts)

    def _wide_stores(self, stmts: Block) -> Block:
        """Stores along one line wait, with their values in variables, until something else needs the buffer."""
        result: list[Stmt] = []
        waiting: dict[_Line, dict[int, tuple[Expr, int]]] = {}

        def flush(buffers: Container[str], kept: _Line | None = None) -> None:
            for line in [line for line in waiting if line[0] in buffers and line != kept]:
                values = waiting.pop(line)
                for index, offsets in self._pieces(line, set(values)):
                    result.append(Store(line[0], (index,), _joined([values[offset] for offset in offsets])))

        for stmt in stmts:
            flush({buffer for expr in own_exprs(stmt) for buffer in expr.reads})
            if not isinstance(stmt, Store):
                flush({line[0] for line in waiting} if not isinstance(stmt, Let) else ())
                result.append(stmt)
            elif lanes := self._delayable_lanes(stmt):
                line = (stmt.buffer, stmt.value.type.element, lanes[0].shape)
                flush({stmt.buffer}, kept=line)
                held = var(f"{stmt.buffer}.stored.{next(self._numbers)}", stmt.value.type)
                result.append(Let(held.data, stmt.value))
                waiting.setdefault(line, {}).update({lane.constant: (held, at) for at, lane in enumerate(lanes)})
            else:
                flush({stmt.buffer})
                result.append(dataclasses.replace(stmt, indices=(_as_scatter(stmt.indices[0]),)))
        flush({line[0] for line in waiting})
        return tuple(result)

    def _delayable_lanes(self, stmt: Store) -> list[Affine] | None:
        if stmt.mask is not None or stmt.indices[0].reads:
            return None
        lanes = _lanes(stmt.indices[0])
        is_wide = self._start_bytes.get(stmt.buffer, WIDEST_BYTES) > stmt.value.type.bytes
        return lanes if lanes and is_wide and lanes[0].terms == lanes[-1].terms else None
