"""Constant bounds on affine forms, found by eliminating one atom at a time, innermost first.

    given  t = min(8 * i, w - 8)  and  0 <= j < 8:     t + j - w  <=  t + 7 - w  <=  (w - 8) + 7 - w  =  -1

The search has a budget of steps, so a proof can be missed but never takes long.
"""

from __future__ import annotations

import math
from typing import Any

from forgeline.arith.affine import Affine, affine_of, operands
from forgeline.arith.facts import Facts
from forgeline.arith.ranges import INF
from forgeline.ir.expr import Expr, Op

QUICK = 24
THOROUGH = 1500
_TIGHT = 16  # A smaller bound is not worth a second search.
# Python 3.11 is slow to look a member up in its enum.
_CONST, _DIV, _MOD, _MIN, _MAX = Op.CONST, Op.DIV, Op.MOD, Op.MIN, Op.MAX
_SELECT, _LIKELY, _PROMISE = Op.SELECT, Op.LIKELY, Op.PROMISE
_CHOICES = frozenset({_SELECT, _LIKELY, _PROMISE})


def is_at_most_zero(form: Affine, facts: Facts, budget: int = QUICK) -> bool:
    low, high = facts.affine_range(form)
    if high <= 0 or low > 0:
        return bool(high <= 0)
    # Most attempts fail, and the same ones recur wherever the code repeats.
    attempt = (form.shape, budget, facts.latest_news(form))
    if form.constant < facts.unproved.get(attempt, INF):
        if _Search(facts, budget).bound(form, 0) <= 0:
            return True
        facts.unproved[attempt] = form.constant
    return False


def upper_bound(form: Affine, facts: Facts, budget: int = THOROUGH) -> int | None:
    bound = _Search(facts, budget).bound(form, None)
    if bound > _TIGHT and budget > QUICK and _is_width(form, facts):
        bound = min(bound, _Peeling(facts, budget).bound(form, None))
    return None if bound == INF else int(bound)


def lower_bound(form: Affine, facts: Facts, budget: int = THOROUGH) -> int | None:
    bound = upper_bound(form.times(-1), facts, budget)
    return None if bound is None else -bound


def _is_width(form: Affine, facts: Facts) -> bool:
    """Whether it is the distance between two ends that both follow a loop."""
    return len({coefficient > 0 for atom, coefficient in form.terms.items() if facts.moves(atom)}) == 2


def _divisor(atom: Expr) -> int:
    """0 unless it is a division by a positive constant."""
    return max(atom.args[1].data, 0) if atom.op is _DIV and atom.args[1].op is _CONST else 0


def _cases(atom: Expr, coefficient: int) -> list[Expr] | None:
    """Values of which the atom always equals one, where only trying them all gives an upper bound."""
    if atom.op is _SELECT:
        return list(atom.args[1:])
    if atom.op is _LIKELY or atom.op is _PROMISE:
        return [atom.args[0]]
    return operands(atom, atom.op) if atom.op is (_MAX if coefficient > 0 else _MIN) else None


class _Search:
    def __init__(self, facts: Facts, budget: int) -> None:
        self._facts = facts
        self._budget = budget
        # The simplifier must not trade a value for an equal one with a promise, which holds in fewer places.
        self._sees_through_promises = budget > QUICK
        self._seen: dict[frozenset[tuple[Expr, int]], Any] = {}

    def bound(self, form: Affine, goal: int | None) -> Any:
        """An upper bound. Given a goal, the search stops once it is met or out of reach."""
        if not form.terms:
            return form.constant
        low, high = self._facts.affine_range(form)
        if self._budget <= 0 or low == high or (goal is not None and not low <= goal < high):
            return high
        if goal is not None:
            return min(high, self._eliminate(form, goal))
        shape = form.shape
        if shape not in self._seen:
            self._seen[shape] = min(high, self._eliminate(form, None)) - form.constant
        return self._seen[shape] + form.constant

    def _priority(self, term: tuple[Expr, int]) -> tuple[int, bool, int, int]:
        atom, coefficient = term
        loses_nothing = atom.op in _CHOICES or atom.op is (_MAX if coefficient > 0 else _MIN)
        return self._facts.level_of(atom), loses_nothing, atom.depth, atom.key

    def _eliminate(self, form: Affine, goal: int | None) -> Any:
        self._budget -= 1
        atom, coefficient = max(form.terms.items(), key=self._priority)
        best = INF
        cases = _cases(atom, coefficient) if atom.op is not _PROMISE or self._sees_through_promises else None
        if cases is not None:
            best, rest = -INF, form.without(atom)
            for case in cases:
                best = max(best, self.bound(rest.plus(affine_of(case), coefficient), goal))
                if best == INF or (goal is not None and best > goal):
                    best = INF
                    break
        for limit in self._limits(atom, coefficient, with_range=cases is None):
            if goal is not None and best <= goal:
                break
            # Adding a multiple of `limit <= 0` cancels the atom, at the price of scaling the form.
            scale = abs(limit.terms[atom])
            scaled = form.times(scale).plus(limit, -abs(coefficient))
            found = self.bound(scaled, None if goal is None else goal * scale + scale - 1)
            if found != INF:
                best = min(best, found // scale)
        return best

    def _limits(self, atom: Expr, coefficient: int, with_range: bool) -> list[Affine]:
        """Forms that are at most zero, in which the atom has the same sign as `coefficient`."""
        sign = 1 if coefficient > 0 else -1
        signed = Affine({atom: sign})
        known = self._facts.limits.get(atom)
        limits = [limit for limit in known[::-1] if limit.terms[atom] * sign > 0] if known else []
        if (value := self._facts.definitions.get(atom)) is not None:
            limits.append(signed.plus(affine_of(value), -sign))
        elif atom.op is (_MIN if sign > 0 else _MAX):
            limits += [signed.plus(affine_of(operand), -sign) for operand in operands(atom, atom.op)]
        elif divisor := _divisor(atom):
            slack = 0 if sign > 0 else divisor - 1
            limits.append(signed.times(divisor).plus(affine_of(atom.args[0]), -sign).offset(-slack))
        elif atom.op is _MOD and sign > 0 and self._facts.range_of(atom.args[1])[0] > 0:
            limits.append(signed.plus(affine_of(atom.args[1]), -1).offset(1))
        extreme = self._facts.range_of(atom)[sign > 0]
        if with_range and abs(extreme) != INF:
            limits.append(signed.offset(-sign * extreme))
        return limits


class _Peeling(_Search):
    """Takes the outermost layer off both ends of a window at once, so that each clamp and division meets its twin.

        min(b // 2, n) - min(a // 2, n)   <=   max(b // 2 - a // 2, n - n)   <=   max((b - a + 1) // 2, 0)

    Going innermost first would try every layer of one end against every layer of the other.
    """

    def _eliminate(self, form: Affine, goal: int | None) -> Any:
        terms = sorted(form.terms.items(), key=self._priority, reverse=True)
        if (factor := form.gcd) > 1:
            return factor * self.bound(form.offset(-form.constant).floor_divided(factor), None) + form.constant

        def at(atom: Expr, value: Expr) -> Any:
            return self.bound(form.without(atom).plus(affine_of(value), form.terms[atom]), None)

        self._budget -= 1
        for atom, _ in terms:
            if (value := self._facts.definitions.get(atom)) is not None:
                return at(atom, value)
        for atom, coefficient in terms:
            if cases := _cases(atom, coefficient):
                return max(at(atom, case) for case in cases)
        if extremes := [atom for atom, _ in terms if atom.op is _MIN or atom.op is _MAX]:
            return min(at(atom, operand) for atom in extremes for operand in operands(atom, atom.op))
        if not (divisions := {atom: divisor for atom, _ in terms if (divisor := _divisor(atom))}):
            return super()._eliminate(form, None)
        scale = math.lcm(*divisions.values())
        scaled = form.times(scale)
        for atom, divisor in divisions.items():
            times = form.terms[atom] * scale // divisor
            scaled = scaled.without(atom).plus(affine_of(atom.args[0]).offset((1 - divisor) * (times < 0)), times)
        found = self.bound(scaled, None)
        return found if found == INF else found // scale
