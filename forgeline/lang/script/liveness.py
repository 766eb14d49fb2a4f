"""Which variables a stream still needs when it goes on after a `yield`."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir.stmt import If, Stmt, Store
from forgeline.ir.visit import own_exprs
from forgeline.lang.script.flow import Discard, Leave, Region, Yield

_Names = frozenset[str]


def live_across_yields(block: Sequence[Stmt]) -> dict[int, _Names]:
    """For each yield's point, the variables and arrays that some path from there reads before it overwrites them."""
    analysis = _Analysis()
    analysis.live_before(block, frozenset())
    while analysis.has_grown:
        analysis.has_grown = False
        analysis.live_before(block, frozenset())
    return analysis.at_yields


class _Analysis:
    """Each pass goes backwards, and takes what is live at the head of a loop from the pass before."""

    def __init__(self) -> None:
        self.at_yields: dict[int, _Names] = {}
        self.has_grown = False
        self._at_heads: dict[str, _Names] = {}
        self._at_exits: dict[str, _Names] = {}

    def live_before(self, block: Sequence[Stmt], live: _Names) -> _Names:
        for stmt in reversed(block):
            live = self._through(stmt, live).union(*(expr.reads for expr in own_exprs(stmt)))
        return live

    def _through(self, stmt: Stmt, live: _Names) -> _Names:
        match stmt:
            case Store(name, ()) | Discard(name):
                return live - {name}
            case Leave(label):
                return self._at_exits[label]
            case Yield(point):
                self.at_yields[point] = live
            case If(_, then, otherwise):
                return self.live_before(then, live) | self.live_before(otherwise, live)
            case Region(label, body, repeats):
                self._at_exits[label] = live
                return self._loop(label, body) if repeats else self.live_before(body, live)
        return live

    def _loop(self, label: str, body: Sequence[Stmt]) -> _Names:
        earlier = self._at_heads.get(label, frozenset())
        self._at_heads[label] = earlier | self.live_before(body, earlier)
        self.has_grown |= self._at_heads[label] != earlier
        return self._at_heads[label]
