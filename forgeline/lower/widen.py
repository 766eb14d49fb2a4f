"""The vector of the values that a scalar expression takes in the lanes of a loop.

x in 0..8:      2 * x + y   ->   ramp(y, 2, 8)
                f[x // 2]   ->   the lanes of f[ramp(0, 1, 4)], each twice
"""

from __future__ import annotations

import math

from forgeline.arith.affine import affine_of
from forgeline.arith.simplify import Simplifier
from forgeline.ir.expr import ZERO, Expr, Op, broadcast, load_if, lt, node, ramp, shuffle, var
from forgeline.ir.types import INT32
from forgeline.ir.visit import find, substitute

_MOST_PHASES = 8
_FEWEST_LANES = 4


def slope(expr: Expr, name: str) -> Expr | None:
    """How much an index grows as a variable does by one, if that is the same everywhere."""
    total = ZERO
    for atom, coefficient in affine_of(expr).terms.items():
        if name not in atom.free:
            continue
        if atom.op is Op.VAR:
            total += coefficient
            continue
        if atom.op is not Op.MUL or all(name in factor.free for factor in atom.args):
            return None
        moving, fixed = atom.args if name in atom.args[0].free else atom.args[::-1]
        if (inner := slope(moving, name)) is None:
            return None
        total += inner * fixed * coefficient
    return total


def interleave(vectors: list[Expr]) -> Expr:
    distinct = list(dict.fromkeys(vectors))
    lanes = vectors[0].type.lanes
    return shuffle(distinct, [distinct.index(vector) * lanes + i for i in range(lanes) for vector in vectors])


class Widener:
    """What does not depend on the lane stays a scalar. With a `mask`, loads skip the lanes that it leaves out."""

    def __init__(self, name: str, lanes: int, simplify: Simplifier, vectors: dict[str, Expr], mask: Expr | None = None):
        self.name = name
        self.lanes = lanes
        self.vectors = vectors  # The variables that have become vectors.
        self.mask = mask
        self._simplify = simplify
        self._memo: dict[Expr, Expr] = {}
        self._runs: dict[Expr, int] = {}

    def varies(self, expr: Expr) -> bool:
        return self.name in expr.free or not self.vectors.keys().isdisjoint(expr.free)

    def at_lane(self, expr: Expr, lane: Expr) -> Expr:
        return self._simplify(substitute(expr, {self.name: lane}))

    def _ramp(self, index: Expr) -> Expr | None:
        step = slope(index, self.name)
        if step is None:
            return None
        moving, fixed = affine_of(index).split(lambda atom, _: self.name in atom.free)
        start = fixed.plus(affine_of(self.at_lane(moving.to_expr(INT32), ZERO)))
        return ramp(start.to_expr(INT32), self._simplify(step), self.lanes)

    def vector(self, expr: Expr) -> Expr:
        return broadcast(self.widen(expr), self.lanes)

    def widen(self, expr: Expr) -> Expr:
        if not self.varies(expr) and not (self.mask and expr.reads):
            return expr
        result = self._memo.get(expr)
        if result is None:
            result = self._memo[expr] = self._compute(expr)
        return result

    def _is_plain(self, expr: Expr) -> bool:
        return not expr.reads and self.vectors.keys().isdisjoint(expr.free)

    def _compute(self, expr: Expr) -> Expr:
        op, type_ = expr.op, expr.type.with_lanes(self.lanes)
        if op is Op.VAR and expr.data in self.vectors:
            return self.vectors[expr.data]
        if expr.type is INT32 and self._is_plain(expr) and (line := self._ramp(expr)):
            return line
        if (
            expr.reads
            and self.mask is None
            and (run := self._run_length(expr)) > 1
            and self.lanes // run >= _FEWEST_LANES
        ):
            return self._interleaved([self.at_lane(expr, var(self.name) * run)] * run)
        if op is Op.LOAD:
            return self._load(expr)
        if op is Op.CALL:
            args = [self.widen(arg) for arg in expr.args]
            each = [[shuffle([a], [i]) if a.type.lanes > 1 else a for a in args] for i in range(self.lanes)]
            return shuffle([expr.with_args(lane) for lane in each], range(self.lanes))
        if op is Op.SELECT:
            return self._select(expr)
        return node(op, type_, tuple([self.vector(arg) for arg in expr.args]), expr.data)

    def _run_length(self, expr: Expr) -> int:
        """How many neighbouring lanes always share one value."""
        if not self.varies(expr):
            return self.lanes
        if expr.op is Op.DIV and expr.args[0] is var(self.name) and expr.args[1].op is Op.CONST:
            return math.gcd(self.lanes, expr.args[1].data)
        if expr not in self._runs:
            self._runs[expr] = math.gcd(*[self._run_length(arg) for arg in expr.args]) if expr.args else 1
        return self._runs[expr]

    def index(self, offset: Expr) -> Expr:
        """A ramp if it can be; otherwise the part that varies plus a broadcast of the rest."""
        is_plain = self.vectors.keys().isdisjoint(offset.free) and not (self.mask and offset.reads)
        if is_plain and (line := self._ramp(offset)):
            return line
        moving, fixed = affine_of(offset).split(lambda atom, _: self.varies(atom) or (self.mask and atom.reads))
        varying = self.vector(moving.to_expr(INT32))
        return varying + fixed.to_expr(INT32) if fixed.terms or fixed.constant else varying

    def _load(self, load: Expr) -> Expr:
        (offset,), type_ = load.args, load.type.with_lanes(self.lanes)
        if self.mask is not None:
            return load_if(load.data, type_, self.mask, self.index(offset))
        phases = self._phases(load, offset)
        if phases and not any(self.varies(phase) for phase in phases):
            period = len(phases)
            with self._simplify.scope():
                self._simplify.facts.assume(lt(var(self.name), period))
                repeated = Widener(self.name, period, self._simplify, {}).vector(self._simplify(load))
            return shuffle([repeated], [lane % period for lane in range(self.lanes)])
        if phases and all(slope(phase.args[0], self.name) is not None for phase in phases):
            return self._interleaved(phases)
        return node(Op.LOAD, type_, (self.index(offset),), load.data)

    def _select(self, choice: Expr) -> Expr:
        condition, a, b = choice.args
        phases = self._phases(choice, condition) if self.mask is None else []
        if phases and not any(map(self.varies, self._phases(condition, condition))):
            return self._interleaved(phases)
        return node(Op.SELECT, a.type.with_lanes(self.lanes), (self.widen(condition), self.vector(a), self.vector(b)))

    def _phases(self, expr: Expr, deciding: Expr) -> list[Expr]:
        """The expression in every n-th lane, from each start, for the n that `deciding` divides the lane by."""
        if not self.vectors.keys().isdisjoint(expr.free):
            return []
        divisions = [e for e in find(deciding, Op.DIV, Op.MOD) if self.name in e.free and not e.reads]
        period = math.lcm(
            *(abs(e.args[1].data) if e.args[1].op is Op.CONST and e.type is INT32 else 0 for e in divisions)
        )
        if not 1 < period <= _MOST_PHASES or self.lanes % period or self.lanes == period:
            return []
        return [self.at_lane(expr, var(self.name) * period + start) for start in range(period)]

    def _interleaved(self, phases: list[Expr]) -> Expr:
        narrower = Widener(self.name, self.lanes // len(phases), self._simplify, {})
        return interleave([narrower.vector(phase) for phase in phases])
