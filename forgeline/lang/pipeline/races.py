"""Whether the turns of a reduction's loop are independent: no turn writes what another reads or writes.

f[2 * r] = f[2 * r + 1]     independent: even and odd points never meet
f[x] += g[r]                not: every turn writes f[x]
"""

from __future__ import annotations

from forgeline.arith import prover
from forgeline.arith.affine import Affine, difference
from forgeline.arith.facts import Facts
from forgeline.ir import expr as ir
from forgeline.ir.visit import substitute
from forgeline.lang.pipeline.defining import self_references
from forgeline.lang.pipeline.model import Reduction
from forgeline.lang.pipeline.packets import unpacked
from forgeline.lang.pipeline.state import FuncState, StageState

_DISTANCE = ir.var(".distance")
_DEEPEST_INDEX = 100  # The affine form is found by recursion, and no index this deep would be proved anyway.


def is_independent(func: FuncState, stage: StageState, var: str) -> bool:
    """Compare any turn with any other that is further along `var`."""
    facts, later = _two_turns(stage, var)
    written = unpacked(stage.args)
    read = [point for load in self_references(func, stage.computed()) for point in unpacked(load.args)]
    points = dict.fromkeys(written + read)
    pairs = [pair for target in written for point in points for pair in ((target, point), (point, target))]

    def differ(first: ir.Expr, second: ir.Expr) -> bool:
        is_plain = max(first.depth, second.depth) <= _DEEPEST_INDEX and not self_references(func, (first, second))
        return is_plain and _is_never_zero(difference(first, substitute(second, later)), facts)

    return all(any(map(differ, first, second)) for first, second in pairs)


def _two_turns(stage: StageState, var: str) -> tuple[Facts, dict[str, ir.Expr]]:
    """What is known of the two turns, and the later one's value of each reduction variable."""
    facts = Facts()
    later: dict[str, ir.Expr] = {}

    def enter(name: str, reduction: Reduction) -> None:
        facts.enter_loop(name, reduction.min, reduction.min + reduction.extent)

    for reduction in stage.reductions:
        enter(reduction.var, reduction)
        if reduction.var == var:
            facts.enter_loop(_DISTANCE.data, ir.ONE, reduction.min + reduction.extent - ir.var(var))
            later[var] = ir.var(var) + _DISTANCE
        else:
            enter(f"{reduction.var}.later", reduction)
            later[reduction.var] = ir.var(f"{reduction.var}.later")
    if stage.predicate is not None and stage.predicate.depth <= _DEEPEST_INDEX:
        facts.assume(stage.predicate)
        facts.assume(substitute(stage.predicate, later))
    return facts, later


def _is_never_zero(form: Affine, facts: Facts) -> bool:
    if any(prover.is_at_most_zero(form.times(sign).offset(1), facts, prover.THOROUGH) for sign in (1, -1)):
        return True
    return any(_misses_multiples(form, modulus, facts) for modulus in {form.gcd, *map(abs, form.terms.values())} - {0})


def _misses_multiples(form: Affine, modulus: int, facts: Facts) -> bool:
    _, rest = form.split(lambda _, coefficient: coefficient % modulus == 0)
    low, high = prover.lower_bound(rest, facts), prover.upper_bound(rest, facts)
    return low is not None and high is not None and (low - 1) // modulus == high // modulus
