"""`scatter` and `gather`: one update that stores a packet of points, all computed before any is stored.

    f[scatter([3, 5])] = f[gather([5, 3])]          swaps two points

A packet is a choice among its members by a variable that no loop binds. Lowering makes a store for each of its values.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from forgeline.ir import expr as ir
from forgeline.ir.visit import substitute

_PREFIX = ".packet_of_"


def packet(members: Sequence[ir.Expr]) -> ir.Expr:
    position = ir.var(f"{_PREFIX}{len(members)}")
    result = members[-1]
    for index in reversed(range(len(members) - 1)):
        result = ir.select(ir.eq(position, index), members[index], result)
    return result


def is_position(name: str) -> bool:
    return name.startswith(_PREFIX)


def positions(exprs: Iterable[ir.Expr]) -> set[str]:
    """The variables that choose in the packets here: one for each length of packet."""
    return {name for expr in exprs for name in expr.free if is_position(name)}


def unpacked(exprs: Sequence[ir.Expr]) -> list[tuple[ir.Expr, ...]]:
    """The expressions once for each member of their packets, which all have one length; or just once."""
    for name in positions(exprs):
        length = int(name.removeprefix(_PREFIX))
        return [tuple(substitute(expr, {name: ir.const(index)}) for expr in exprs) for index in range(length)]
    return [tuple(exprs)]
