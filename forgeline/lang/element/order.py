"""Order a graph of operations so that few values are alive at once.

Results are finished one group at a time, the cheapest first and each depth first. Between those steps, any operation
that is the last to need one of its operands runs as soon as it can, as does any group that is complete: neither can
add to what is alive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.stmt import Let
from forgeline.ir.visit import postorder

Step = Expr | int  # An operation to compute or a variable to fetch, or the number of a group that is now complete.


def in_order(groups: Sequence[Sequence[Expr]]) -> list[Step]:
    """Each group is consumed at once, as by a store. Constants are left out."""
    return _Scheduler(groups).steps


def as_lets(results: Sequence[Expr], prefix: str) -> tuple[list[Let], list[Expr]]:
    """A `Let` for each operation, and the variable or constant that stands for each result."""
    names: dict[Expr, Expr] = {}
    lets: list[Let] = []
    for step in in_order([[result] for result in results]):
        if isinstance(step, Expr) and step.args:
            lets.append(Let(f"{prefix}.{len(lets)}", step.with_args([names.get(arg, arg) for arg in step.args])))
            names[step] = var(lets[-1].name, step.type)
    return lets, [names.get(result, result) for result in results]


def _is_value(expr: Expr) -> bool:
    return expr.op is not Op.CONST


class _Scheduler:
    def __init__(self, groups: Sequence[Sequence[Expr]]) -> None:
        nodes = postorder([expr for group in groups for expr in group], _is_value)
        self._operands: dict[Step, list[Expr]] = {}
        self._registers: dict[Expr, int] = {}  # What it would need if it were a tree.
        self._bit = {node: 1 << position for position, node in enumerate(nodes)}
        self._beneath: dict[Step, int] = {}
        self._users: dict[Expr, dict[Step, None]] = defaultdict(dict)
        for node in nodes:
            operands = self._add(node, node.args)
            self._beneath[node] |= self._bit[node]
            self._registers[node] = max([self._registers[each] + held for held, each in enumerate(operands)], default=1)
        for number, group in enumerate(groups):
            self._add(number, group)
        self._done: dict[Step, None] = {}
        self._pending = (1 << len(nodes)) - 1
        while left := [number for number in range(len(groups)) if number not in self._done]:
            self._finish(min(left, key=lambda number: (self._beneath[number] & self._pending).bit_count()))
        self.steps = list(self._done)

    def _add(self, step: Step, operands: Sequence[Expr]) -> list[Expr]:
        ordered = sorted(dict.fromkeys(filter(_is_value, operands)), key=lambda each: -self._registers[each])
        self._operands[step], self._beneath[step] = ordered, 0
        for operand in ordered:
            self._beneath[step] |= self._beneath[operand]
            self._users[operand][step] = None
        return ordered

    def _finish(self, root: Step) -> None:
        stack = [root]
        while stack:
            missing = next((each for each in self._operands[stack[-1]] if each not in self._done), None)
            if missing is None:
                self._take(stack.pop())
            else:
                stack.append(missing)

    def _take(self, first: Step) -> None:
        ready = [first]
        while ready:
            step = ready.pop()
            if step in self._done:
                continue
            self._done[step] = None
            candidates: list[Step] = []
            for operand in self._operands[step]:
                users = self._users[operand]
                del users[step]
                candidates += users if len(users) == 1 else ()
            if isinstance(step, Expr):
                self._pending &= ~self._bit[step]
                candidates += self._users[step]
            ready += filter(self._is_free, candidates)

    def _is_free(self, step: Step) -> bool:
        operands = self._operands[step]
        if not all(operand in self._done for operand in operands):
            return False
        return isinstance(step, int) or any(len(self._users[operand]) == 1 for operand in operands)
