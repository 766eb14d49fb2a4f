"""All the expansions, in the order in which they are tried."""

from __future__ import annotations

from forgeline.codegen.expand import division, integers, maths, numbers, reductions
from forgeline.codegen.expand.halves import expand_halves
from forgeline.codegen.expand.terms import Rule
from forgeline.codegen.machine import Machine
from forgeline.ir.expr import Expr, Op

_PORTABLE: dict[Op | str, Rule] = {
    **division.RULES,
    **integers.RULES,
    **numbers.RULES,
    **maths.RULES,
    **reductions.RULES,
}


def expand(expr: Expr, machine: Machine) -> Expr | None:
    """Something equal to `expr` that is nearer to the machine, or None if its root is an instruction as it stands."""
    rule = _PORTABLE.get(expr.data if expr.op is Op.INTRINSIC else expr.op)
    return expand_halves(expr, machine) or (rule(expr, machine) if rule else None)
