"""Simplify every expression with what is known where it stands, and drop what that makes dead.

    let x = 8 * xo + xi                     f[8 * xo + xi] = 1
    if x < 0: fail                      ->
    for y in 3..4: f[x] = y - 2

Vectorized and unrolled loops leave with a constant extent, and on request the unrolled ones are written out.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable

from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import FALSE, IMPURE, TRUE, ZERO, Expr, Op, const, likely, lt, var
from forgeline.ir.stmt import Allocate, Assert, Block, Break, Continue, For, Free, If, Let, LoopKind, Return, Stmt
from forgeline.ir.stmt import Stage as NamedBlock
from forgeline.ir.visit import map_stmt, own_blocks, own_exprs, walk
from forgeline.lower.gpu.nests import ON_GPU

MOST_LANES = 1024
MOST_UNROLLED_COPIES = 4096
_NEED_CONSTANT_EXTENT = {LoopKind.VECTORIZED: "vectorize", LoopKind.UNROLLED: "unroll"}


def simplify_block(block: Block, *, unroll: bool = False, ranges: Iterable[tuple[str, Expr]] = ()) -> Block:
    """`ranges` names outer variables that run from zero to just below a limit."""
    names = {stmt.name for stmt in walk(block) if isinstance(stmt, Let | For)}
    simplifier = _StatementSimplifier(Simplifier(names), unroll)
    for name, end in ranges:
        simplifier.simplify.facts.enter_loop(name, ZERO, end)
    return without_dead_lets(simplifier.block(block))


def loop_label(loop: For) -> str:
    """`blur.s0.x` as the user knows it: `blur.x`."""
    parts = loop.name.split(".")
    return f"{parts[0]}.{parts[2]}" if len(parts) > 2 else loop.name


class _StatementSimplifier:
    def __init__(self, simplify: Simplifier, unroll: bool) -> None:
        self.simplify = simplify
        self._unroll = unroll
        self._loop_depth = 0
        self._copies = 1  # Of the statement in hand, once the loops around it are unrolled.

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            match stmt:
                case Let():
                    self.simplify.bind(stmt.name, self.simplify(stmt.value), result)
                case For():
                    result += self._loop(stmt)
                case If():
                    result += self._branch(stmt)
                case Assert():
                    result += self._assertion(stmt)
                case _:
                    result += self._other(stmt)
        return tuple(result)

    def _nested(self, block: Block) -> Block:
        with self.simplify.scope():
            return self.block(block)

    def _other(self, stmt: Stmt) -> Block:
        stmt = map_stmt(stmt, self.simplify, self._nested)
        return () if isinstance(stmt, NamedBlock) and not stmt.body else (stmt,)

    def _assertion(self, stmt: Assert) -> Block:
        if self.simplify(stmt.condition) is TRUE:
            return ()
        stmt = map_stmt(stmt, self.simplify)
        if not self._loop_depth:  # Inside a loop this may be a kernel, which goes on after a failure.
            self.simplify.assume(stmt.condition)
        return (stmt,)

    def _branch(self, stmt: If) -> Block:
        condition = self.simplify(stmt.condition)
        if condition is TRUE or condition is FALSE:
            return spliced(self._nested(stmt.then if condition is TRUE else stmt.otherwise))
        blocks = []
        for block, holds in ((stmt.then, True), (stmt.otherwise, False)):
            with self.simplify.scope():
                if block:
                    self.simplify.assume(condition, holds)
                blocks.append(self.block(block))
        then, otherwise = blocks
        if then and isinstance(then[-1], Return):
            self.simplify.assume(condition, holds=False)
        return (If(condition, then, otherwise, stmt.odds),) if then or otherwise else ()

    def _loop(self, loop: For) -> Block:
        begin, end = self.simplify(loop.begin), self.simplify(loop.end)
        extent, body = self.simplify(end - begin), loop.body
        if extent.op is not Op.CONST and loop.kind in _NEED_CONSTANT_EXTENT:
            extent, body = self._bounded(loop, extent)
        if extent.op is not Op.CONST:
            return self._kept(dataclasses.replace(loop, begin=begin, end=end))
        if extent.data <= 0:
            return ()
        is_written_out = extent.data == 1 and loop.kind not in ON_GPU
        is_written_out |= loop.kind is LoopKind.UNROLLED and self._unroll
        outer_copies = self._copies
        self._copies *= extent.data if loop.kind is LoopKind.UNROLLED else 1
        self._check_size(loop, extent.data)
        if is_written_out and not any(isinstance(stmt, Break | Continue) for stmt in walk(body)):
            copies = [self._nested((Let(loop.name, loop.begin + turn), *body)) for turn in range(extent.data)]
            result = tuple(stmt for copy in copies for stmt in spliced(copy))
        elif begin is ZERO:
            result = self._kept(dataclasses.replace(loop, begin=ZERO, end=extent, body=body))
        else:
            name = self.simplify.fresh_name(f"{loop.name}.step")
            body = (Let(loop.name, var(name) + loop.begin), *body)
            result = self._kept(dataclasses.replace(loop, name=name, begin=ZERO, end=extent, body=body))
        self._copies = outer_copies
        return result

    def _bounded(self, loop: For, extent: Expr) -> tuple[Expr, Block]:
        """A constant extent that is enough, and the body guarded against the turns that this adds."""
        if (exact := self.simplify.exact_value(extent)) is not None:
            return const(exact), loop.body
        bound = self.simplify.upper_bound(extent)
        if bound is None or bound > MOST_LANES:
            raise ForgelineError(
                f"cannot {_NEED_CONSTANT_EXTENT[loop.kind]} {loop_label(loop)}: its extent is not a constant. "
                "Split it first, give a factor, or bound it.",
                loop.site,
            )
        return const(bound), (If(likely(lt(var(loop.name), loop.end)), loop.body),)

    def _check_size(self, loop: For, extent: int) -> None:
        if loop.kind is LoopKind.VECTORIZED and extent > MOST_LANES:
            raise ForgelineError(
                f"cannot vectorize {loop_label(loop)} by {extent}: the limit is {MOST_LANES} lanes.", loop.site
            )
        if self._copies > MOST_UNROLLED_COPIES:
            raise ForgelineError(
                f"cannot unroll {loop_label(loop)}: with the unrolled loops around it, that makes {self._copies:,} "
                f"copies of its body, and the limit is {MOST_UNROLLED_COPIES:,}. Unroll by a smaller factor.",
                loop.site,
            )

    def _kept(self, loop: For) -> Block:
        self._loop_depth += 1
        with self.simplify.scope():
            self.simplify.facts.enter_loop(loop.name, loop.begin, loop.end)
            body = self.block(loop.body)
        self._loop_depth -= 1
        return (dataclasses.replace(loop, body=body),) if body else ()


def spliced(block: Block) -> Block:
    """A block's statements, fit to join the block around it."""
    freed = {stmt.name for stmt in block if isinstance(stmt, Free)}
    return block + tuple(Free(stmt.name) for stmt in block if isinstance(stmt, Allocate) and stmt.name not in freed)


def without_dead_lets(block: Block) -> Block:
    return _prune(block, set())


def _prune(block: Block, used: set[str]) -> Block:
    """`used` gathers the variables that the statements from here on need."""
    kept: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, Let):
            if stmt.name not in used and IMPURE not in stmt.value.reads:
                continue
            used.discard(stmt.name)
        if stmt.BLOCKS:
            inner: set[str] = set()
            stmt = map_stmt(stmt, None, functools.partial(_prune, used=inner))
            if not any(own_blocks(stmt)) and not any(IMPURE in expr.reads for expr in own_exprs(stmt)):
                continue
            used |= inner
        for expr in own_exprs(stmt):
            used |= expr.free
        kept.append(stmt)
    return tuple(kept[::-1])
