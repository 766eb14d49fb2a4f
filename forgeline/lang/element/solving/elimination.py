"""Which classes of variables to solve for in terms of the others, and which to precondition as chains."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from forgeline.contract.solver_shape import Kind
from forgeline.ir.visit import postorder
from forgeline.lang.element.solving.model import LARGEST_BLOCK, Pool, Term
from forgeline.lang.sites import fail


def _uses(term: Term) -> Counter[int]:
    return Counter(term.operands[place].pool for place in term.variables)


def _obstacle(pools: Sequence[Pool], terms: Sequence[Term], chosen: Collection[int], candidate: int) -> str:
    if pools[candidate].tangent > LARGEST_BLOCK:
        return f"it has more than {LARGEST_BLOCK} degrees of freedom"
    for term in terms:
        if candidate in (uses := _uses(term)) and sum(uses[each] for each in {*chosen, candidate}) > 1:
            return f"{term.name} would join two eliminated variables"
    return ""


def _preference(pool: Pool, number: int, terms: Sequence[Term]) -> tuple[bool, int, int]:
    """The best class to eliminate is the most numerous, but only the data can tell which that is. Landmarks are small,
    and enter a residual early; a calibration may be as small, but is applied last."""
    is_single, reach = False, 0
    for term in terms:
        places = [place for place in term.variables if term.operands[place].pool == number]
        names = {symbol.data for place in places for symbol in term.storage(place)}
        is_single |= any(term.operands[place].kind is Kind.UNIQUE for place in places)
        if len(term.variables) > 1:
            reach += sum(not names.isdisjoint(node.free) for node in postorder(term.residual))
    return is_single, max(pool.tangent, 3), -reach


def arranged(pools: Sequence[Pool], terms: Sequence[Term], wanted: Collection[str] | None) -> tuple[Pool, ...]:
    """`wanted` names the classes to eliminate, if the user does."""
    chosen: set[int] = set()
    for number in sorted(range(len(pools)), key=lambda number: _preference(pools[number], number, terms)):
        if wanted is None or pools[number].name in wanted:
            if not (obstacle := _obstacle(pools, terms, chosen, number)):
                chosen.add(number)
            elif wanted is not None:
                fail(f"cannot eliminate {pools[number].name}: {obstacle}")

    def is_chained(number: int) -> bool:
        joined = (
            [each for each in term.operands if each.pool == number and each.kind is not Kind.UNIQUE] for term in terms
        )
        return pools[number].tangent <= LARGEST_BLOCK and any(len(operands) > 1 for operands in joined)

    return tuple(replace(pool, is_eliminated=at in chosen, is_chained=is_chained(at)) for at, pool in enumerate(pools))
