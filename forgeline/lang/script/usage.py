"""Where a function's local names are assigned and read, which decides the ones that need a variable."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property


def names(nodes: Sequence[ast.AST], use: type[ast.expr_context]) -> Iterator[str]:
    for node in nodes:
        yield from (name.id for name in ast.walk(node) if isinstance(name, ast.Name) and isinstance(name.ctx, use))


class Usage:
    def __init__(self, body: Sequence[ast.stmt], parameters: Iterable[str]) -> None:
        self._body = body
        self.assignments = Counter([*parameters, *names(body, ast.Store)])  # How many places give each a value.

    @cached_property
    def _loops(self) -> list[ast.For | ast.While]:
        return [node for stmt in self._body for node in ast.walk(stmt) if isinstance(node, ast.For | ast.While)]

    @cached_property
    def _reads(self) -> Counter[str]:
        return Counter(names(self._body, ast.Load))

    @cached_property
    def _outlasting(self) -> set[str]:
        """The names that a `for` assigns, and that are read outside it."""
        found = set()
        for loop in self._loops:
            if isinstance(loop, ast.For):
                inside = Counter(names(loop.body, ast.Load))
                assigned = names([loop.target, *loop.body], ast.Store)
                found |= {name for name in assigned if inside[name] < self._reads[name]}
        return found

    def has_one_value(self, name: str) -> bool:
        """Whether it is assigned in one place. The body of a `for` may be read several times, once for each yield."""
        return self.assignments[name] == 1 and name not in self._outlasting

    def loop_names(self, loop: ast.For) -> set[str]:
        """The loop's targets that need no variable: only loops that are not nested assign them, and read them."""
        found = set()
        for name in names([loop.target], ast.Store):
            loops = [each for each in self._loops if isinstance(each, ast.For) and name in self._targets(each)]
            bodies = [stmt for each in loops for stmt in each.body]
            is_read_inside = list(names(bodies, ast.Load)).count(name) == self._reads[name]
            if is_read_inside and len(loops) == self.assignments[name] and name not in names(bodies, ast.Store):
                found.add(name)
        return found

    def _targets(self, loop: ast.For) -> set[str]:
        return set(names([loop.target], ast.Store))

    def is_read_once(self, name: str) -> bool:
        """Whether each value that the name is given is read once at most."""
        bodies = (loop.body for loop in self._loops)
        return self._reads[name] <= 1 and not any(
            name in names(body, ast.Load) and name not in names(body, ast.Store) for body in bodies
        )
