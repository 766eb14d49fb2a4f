"""The choices that `likely` marks, and which loop should be partitioned to remove each."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from forgeline.arith.affine import affine_of, is_scalar_index
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import TRUE, Expr, Op, le, var
from forgeline.ir.stmt import Block, For, Let, LoopKind, Partition, Stmt
from forgeline.ir.visit import own_blocks, own_exprs, postorder, walk
from forgeline.lower.gpu.nests import ON_GPU, has_threads
from forgeline.lower.scoped import ScopedRewriter

PARTITIONABLE = (LoopKind.SERIAL, LoopKind.PARALLEL)
_CARRY_A_TAG = frozenset({Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.CAST, Op.MIN, Op.MAX, Op.AND})
_SHORT_DISTANCE = 32  # A loop that moves a coordinate no further is mostly edge: partition one around it.
_ASSUMED_STEP = 8


class Hint(NamedTuple):
    """`outcome` can replace the expression wherever `condition` holds."""

    condition: Expr
    outcome: Expr
    tag: Expr
    is_clamp: bool


def _tag(expr: Expr) -> Expr | None:
    while expr.op is not Op.LIKELY:
        tagged = [arg for arg in expr.args if arg.has(Op.LIKELY)]
        if expr.op not in _CARRY_A_TAG or not tagged:
            return None
        expr = tagged[0]
    return expr


def hint_of(expr: Expr) -> Hint | None:
    if expr.op is Op.LIKELY and expr.type.is_bool:
        return Hint(expr.args[0], TRUE, expr, is_clamp=False)
    if expr.op not in (Op.MIN, Op.MAX, Op.SELECT) or not expr.has(Op.LIKELY):
        return None
    a, b = expr.args[-2:]
    first, second = _tag(a), _tag(b)
    if expr.op is Op.SELECT and first and second:
        first, second = (a if a is first else None), (b if b is second else None)
    tag = first or second
    if tag is None or (first and second):
        return None
    if expr.op is Op.SELECT:
        return Hint(expr.args[0] if first else ~expr.args[0], a if first else b, tag, is_clamp=False)
    winner, loser = (a, b) if first else (b, a)
    return Hint(le(winner, loser) if expr.op is Op.MIN else le(loser, winner), winner, tag, is_clamp=True)


@frozen
class Position:
    """The loops around a statement, outermost first, and the loops that each let depends on."""

    loops: tuple[For, ...]
    sources: dict[str, frozenset[str]]
    is_innermost: bool = False  # No partitionable loop is inside the innermost one of `loops`.

    def moving(self, expr: Expr) -> frozenset[str]:
        return frozenset().union(*[self.sources.get(name, ()) for name in expr.free])

    def note(self, stmt: Stmt) -> Position:
        """The position inside a statement. A let is also noted for those after it."""
        if isinstance(stmt, Let):
            self.sources[stmt.name] = self.moving(stmt.value)
        if not isinstance(stmt, For):
            return self
        self.sources[stmt.name] = self.moving(stmt.begin) | {stmt.name}
        is_innermost = self.is_innermost
        if stmt.kind in PARTITIONABLE:
            is_innermost = not any(isinstance(s, For) and s.kind in PARTITIONABLE for s in walk(stmt.body))
        return Position((*self.loops, stmt), self.sources, is_innermost)

    def is_uniform_at(self, loop: For, moving: frozenset[str]) -> bool:
        """Whether a loop's bounds may depend on these loops. Lanes and threads must all go round it together."""
        around = itertools.takewhile(lambda outer: outer.name != loop.name, self.loops)
        kinds = {outer.kind for outer in around if outer.name in moving}
        return LoopKind.VECTORIZED not in kinds and not (LoopKind.GPU_THREAD in kinds and has_threads(loop.body))

    def home(self, hint: Hint) -> For | None:
        """The loop to partition for a hint, if that is worth a second copy of the loop's body."""
        if hint.condition.reads:
            return None
        moving = self.moving(hint.condition)
        loops = [loop for loop in self.loops if loop.kind in PARTITIONABLE and loop.partition is not Partition.NEVER]
        loops = [loop for loop in loops if self.is_uniform_at(loop, moving)]
        if on_gpu := {loop.name for loop in self.loops if loop.kind in ON_GPU}:
            # The interior version deals with the edges of a kernel. What is left is the tail of a thread's own loop.
            inside = {loop.name for loop in itertools.dropwhile(lambda outer: outer.kind not in ON_GPU, self.loops)}
            loops = [loop for loop in loops if loop.name in inside and moving.isdisjoint(on_gpu)]
        forced = [loop for loop in loops if loop.partition is Partition.ALWAYS and loop.name in moving]
        if forced or not loops:
            return forced[-1] if forced else None
        is_per_lane = any(loop.kind is LoopKind.VECTORIZED and loop.name in moving for loop in self.loops)
        is_per_turn = self.is_innermost and (loops[-1].name in moving or not hint.is_clamp)
        if not hint.tag.data:
            return loops[-1] if is_per_turn and loops[-1].name in moving and not _is_short(loops[-1], hint) else None
        if not is_per_lane and not is_per_turn:
            return None
        if is_per_lane or loops[-1].name in moving:
            loops = [loop for loop in loops if loop.name in moving]
        return next((loop for loop in reversed(loops) if not _is_short(loop, hint)), loops[0] if loops else None)

    def belongs_to(self, loop: For, hint: Hint) -> bool:
        """Whether a loop that is partitioned anyway should remove a hint."""
        names = [each.name for each in self.loops]
        home, moves = self.home(hint), loop.name in self.moving(hint.condition)
        if not self.is_uniform_at(loop, self.moving(hint.condition)):
            return False
        if home is not None and moves and names.index(home.name) >= names.index(loop.name):
            return home.name == loop.name
        return moves if hint.is_clamp else bool(hint.tag.data)


def _is_short(loop: For, hint: Hint) -> bool:
    if loop.begin.op is not Op.CONST or loop.end.op is not Op.CONST:
        return False
    sides = [hint.tag.args[0], *hint.tag.args[0].args, *hint.condition.args]
    steps = [abs(affine_of(side).terms.get(var(loop.name), 0)) for side in sides if is_scalar_index(side)]
    step = next(filter(None, steps), _ASSUMED_STEP)
    return bool((loop.end.data - loop.begin.data) * step <= _SHORT_DISTANCE)


def hints_in(stmt: Stmt) -> list[Hint]:
    exprs = postorder(own_exprs(stmt), lambda e: e.has(Op.LIKELY))
    return [hint for expr in exprs if (hint := hint_of(expr))]


def homes(block: Block, position: Position) -> set[str]:
    """The names of the loops that are worth partitioning."""
    found: set[str] = set()
    for stmt in block:
        found.update(home.name for hint in hints_in(stmt) if (home := position.home(hint)))
        inside = position.note(stmt)
        for inner in own_blocks(stmt):
            found |= homes(inner, inside)
    return found


class PositionedRewriter(ScopedRewriter):
    """Subclasses override `loop`, which is called with `position` just inside each one."""

    def __init__(self) -> None:
        super().__init__()
        self.position = Position((), {})

    def loop(self, loop: For) -> Block:
        return (self.descend(loop),)

    def statement(self, stmt: Stmt) -> Block:
        outside = self.position
        self.position = outside.note(stmt)
        result = self.loop(stmt) if isinstance(stmt, For) else (self.descend(stmt),)
        self.position = outside
        return result
