"""All the expansions, in the order in which they are tried."""

from __future__ import annotations

from forgeline.codegen.expand import division, idioms, integers, maths, neon, numbers, reductions, riscv, x86
from forgeline.codegen.expand.halves import expand_halves
from forgeline.codegen.expand.terms import Rule
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op

_IDIOMS: dict[Op | str, Rule] = dict.fromkeys((Op.CAST, "saturating_cast"), lambda expr, _: idioms.saturating_sum(expr))
_BY_FEATURE = {"sse2": x86.RULES, "neon": neon.RULES, "v": riscv.RULES}
_PORTABLE = (_IDIOMS, division.RULES, integers.RULES, numbers.RULES, maths.RULES, reductions.RULES)


def _rules_for(machine: Machine) -> dict[Op | str, list[Rule]]:
    own = [table for feature, table in _BY_FEATURE.items() if machine.has(feature)]
    rules: dict[Op | str, list[Rule]] = {}
    for table in (*own, *_PORTABLE):
        for key, rule in table.items():
            rules.setdefault(key, []).append(rule)
    return rules


class Expander:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._rules = _rules_for(machine)
        self._known: dict[Expr, Expr | None] = {}

    def __call__(self, expr: Expr) -> Expr | None:
        """Something equal to `expr` that is nearer to the machine, or None if its root is an instruction already."""
        if expr not in self._known:
            self._known[expr] = self._expand(expr)
        return self._known[expr]

    def _expand(self, expr: Expr) -> Expr | None:
        for rule in (expand_halves, *self._rules.get(expr.data if expr.op is Op.INTRINSIC else expr.op, ())):
            if (expansion := rule(expr, self._machine)) is not None:
                return expansion
        return None
