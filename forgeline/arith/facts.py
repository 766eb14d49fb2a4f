"""What is known at one point of a program: definitions, inequalities, ranges and alignments."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from forgeline.arith.affine import Affine, affine_of, difference, excess, is_scalar_index, operands
from forgeline.arith.ranges import EVERYTHING, INF, Range, operation_range
from forgeline.ir.expr import Expr, Op, var

Alignment = tuple[int, int]  # (modulus, remainder); a modulus of 0 means exactly the remainder.
_UNALIGNED: Alignment = (1, 0)
_ABSENT = object()


class Facts:
    """Facts accumulate until the `scope` that they were learned in ends. A name is bound once in nested scopes."""

    def __init__(self) -> None:
        self.definitions: dict[Expr, Expr] = {}
        self.limits: dict[Expr, tuple[Affine, ...]] = {}  # Forms that are at most 0, by their innermost atom.
        self.truths: dict[Expr, bool] = {}
        self.levels: dict[str, int] = {}  # Later bindings have higher levels; arguments have none.
        self.moving: dict[str, bool] = {}  # Whether a variable is a loop's, or follows one.
        self.unproved: dict[object, int] = {}  # The prover's failures, which it is always safe to remember.
        self._news: dict[str, int] = {}  # A digest of what has been learned about each variable.
        self._ranges: dict[Expr, Range] = {}
        self._alignments: dict[Expr, Alignment] = {}
        self._undo: list[tuple[dict[Any, Any], object, object]] = []
        self._range_cache: dict[Expr, Range] = {}
        self._level_cache: dict[Expr, int] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        mark, caches = len(self._undo), (self._range_cache, self._level_cache)
        self._range_cache, self._level_cache = {}, {}
        try:
            yield
        finally:
            while len(self._undo) > mark:
                table, key, old = self._undo.pop()
                if old is _ABSENT:
                    del table[key]
                else:
                    table[key] = old
            self._range_cache, self._level_cache = caches

    def record(self, table: dict[Any, Any], key: object, value: object) -> None:
        """Set an entry of any table until the current scope ends."""
        self._undo.append((table, key, table.get(key, _ABSENT)))
        table[key] = value

    def declare(self, name: str) -> None:
        self.record(self.levels, name, len(self.levels) + 1)

    def define(self, variable: Expr, value: Expr) -> None:
        self.declare(variable.data)
        self.record(self.moving, variable.data, self.moves(value))
        self.record(self._news, variable.data, hash((value.key, self.latest_news(Affine({value: 1})))))
        if value.type.is_integer and value.type.lanes == 1:
            self.record(self._ranges, variable, self.range_of(value))
            self.record(self._alignments, variable, self.alignment_of(value))
        if not value.reads:
            self.record(self.definitions, variable, value)

    def enter_loop(self, name: str, begin: Expr | None, end: Expr) -> None:
        self.declare(name)
        self.record(self.moving, name, True)
        counter = var(name)
        if begin is not None and not begin.reads:
            self._limit(difference(begin, counter))
        if not end.reads:
            self._limit(difference(counter, end).offset(1))

    def assume(self, condition: Expr, holds: bool = True) -> None:
        """Learn from a scalar condition. One that reads memory teaches nothing, since memory changes."""
        op = condition.op
        if op is Op.NOT or op is Op.LIKELY:
            self.assume(condition.args[0], holds != (op is Op.NOT))
        elif op is (Op.AND if holds else Op.OR):
            for part in operands(condition, op):
                self.assume(part, holds)
        elif not condition.reads:
            self.record(self.truths, condition, holds)
            if (form := excess(condition)) is not None:
                self._limit(form if holds else form.times(-1).offset(1))
            elif op is (Op.EQ if holds else Op.NE) and is_scalar_index(condition.args[0]):
                self._equate(difference(*condition.args))
            self._range_cache = {}

    def _equate(self, zero: Affine) -> None:
        self._limit(zero)
        self._limit(zero.times(-1))
        atom, coefficient = zero.lone_term or (None, 0)
        if atom is not None and abs(coefficient) == 1 and atom.op is Op.MOD and atom.args[1].op is Op.CONST:
            inner, modulus = affine_of(atom.args[0]), abs(atom.args[1].data)
            if inner.lone_term and inner.lone_term[1] == 1 and modulus:
                remainder = (-zero.constant * coefficient - inner.constant) % modulus
                self.record(self._alignments, inner.lone_term[0], (modulus, remainder))

    def _limit(self, form: Affine) -> None:
        if not form.terms:
            return
        atom = max(form.terms, key=lambda a: (self.level_of(a), a.depth, a.key))
        coefficient = form.terms[atom]
        digest = hash((self.latest_news(form), form.constant, sum(hash((a.key, k)) for a, k in form.terms.items())))
        for name in atom.free:
            self.record(self._news, name, digest)
        if len(form.terms) > 1:
            self.record(self.limits, atom, (*self.limits.get(atom, ()), form))
        least = self.affine_range(form.plus(Affine({atom: coefficient}), -1))[0]
        if least != -INF:
            low, high = self.range_of(atom)
            bound = -least // abs(coefficient)
            narrowed = (low, min(high, bound)) if coefficient > 0 else (max(low, -bound), high)
            if narrowed[0] <= narrowed[1]:  # Otherwise this code never runs, and any fact will do.
                self.record(self._ranges, atom, narrowed)
                self._range_cache.pop(atom, None)

    def latest_news(self, form: Affine) -> int:
        """Changes when something is learned about a variable in the form."""
        return sum([self._news.get(name, 0) for atom in form.terms for name in atom.free])

    def moves(self, expr: Expr) -> bool:
        return any(map(self.moving.get, expr.free))

    def level_of(self, expr: Expr) -> int:
        """The level of the innermost variable in an expression."""
        level = self._level_cache.get(expr)
        if level is None:
            level = self._level_cache[expr] = max([self.levels.get(name, 0) for name in expr.free], default=0)
        return level

    def range_of(self, expr: Expr) -> Range:
        """Constant bounds by interval arithmetic, which is quick but blind to operands that move together."""
        found = self._range_cache.get(expr)
        if found is None:
            found = operation_range(expr, self.range_of)
            if (known := self._ranges.get(expr, EVERYTHING)) is not EVERYTHING:
                both = max(found[0], known[0]), min(found[1], known[1])
                found = both if both[0] <= both[1] else known
            self._range_cache[expr] = found
        return found

    def affine_range(self, form: Affine) -> Range:
        low = high = form.constant
        for atom, coefficient in form.terms.items():
            least, most = self._range_cache.get(atom) or self.range_of(atom)
            if coefficient < 0:
                least, most = most, least
            low += coefficient * least
            high += coefficient * most
        return low, high

    def alignment_of(self, expr: Expr) -> Alignment:
        return self.affine_alignment(affine_of(expr)) if is_scalar_index(expr) else _UNALIGNED

    def affine_alignment(self, form: Affine) -> Alignment:
        modulus, remainder = 0, form.constant
        for atom, coefficient in form.terms.items():
            step, rest = self._atom_alignment(atom)
            modulus = math.gcd(modulus, step * coefficient)
            remainder += rest * coefficient
        return modulus, remainder % modulus if modulus else remainder

    def _atom_alignment(self, atom: Expr) -> Alignment:
        if atom.op is Op.VAR or atom.depth > 12:  # The depth keeps a graph from being walked as a tree.
            return self._alignments.get(atom, _UNALIGNED)
        if atom.op is Op.LIKELY:
            return self.alignment_of(atom.args[0])
        if atom.op not in (Op.MIN, Op.MAX, Op.SELECT, Op.MUL):
            return self._alignments.get(atom, _UNALIGNED)
        (m, r), (n, s) = self.alignment_of(atom.args[-2]), self.alignment_of(atom.args[-1])
        if atom.op is Op.MUL:
            modulus, remainder = math.gcd(m * n, m * s, n * r), r * s
        else:
            modulus, remainder = math.gcd(m, n, r - s), r
        return modulus, remainder % modulus if modulus else remainder

    def expand(self, expr: Expr, since: int) -> Expr:
        """Replace the variables that were defined after a level by their values."""
        done: dict[Expr, Expr] = {}

        def visit(part: Expr) -> Expr:
            if self.level_of(part) <= since:
                return part
            if part not in done:
                value = self.definitions.get(part)
                done[part] = part.with_args([visit(arg) for arg in part.args]) if value is None else visit(value)
            return done[part]

        return visit(expr)
