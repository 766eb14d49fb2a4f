"""A kernel's arithmetic, with each input chunk fetched when first needed and each output chunk given up at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from forgeline.ir.expr import Expr, Op, broadcast, cast, node
from forgeline.lang import routines
from forgeline.lang.element.lowering.code import Code
from forgeline.lang.element.model import Access, Chunk, ElementBody
from forgeline.lang.element.order import in_order

_CHEAP_FUNCTIONS = frozenset(("abs", "fma", "floor", "ceil", "trunc", "round"))


def _cost(operation: Expr) -> int:
    """Roughly, in instructions."""
    if operation.op is Op.CALL:
        return 128
    if operation.op is Op.INTRINSIC and operation.data not in _CHEAP_FUNCTIONS:
        return 8 if operation.data == "sqrt" else 32
    return 8 if operation.op is Op.DIV else 1


class Part(NamedTuple):
    """One chunk of an access. For a pair, `values` has the first element's scalars and then the second's."""

    access: Access
    chunk: Chunk

    @property
    def values(self) -> list[Expr]:
        return self.access.values_in(self.chunk)

    @property
    def key(self) -> tuple[str, int]:
        return self.access.name, self.chunk.start


class Dataflow:
    def __init__(self, body: ElementBody) -> None:
        self.writes = [Part(access, chunk) for access in body.outputs for chunk in access.chunks]
        self._steps = in_order([part.values for part in self.writes])
        parts = [Part(access, chunk) for access in body.inputs for chunk in access.chunks]
        self._sources = {value: part for part in parts for value in part.values}
        needed = [self._sources[step] for step in self._steps if step in self._sources]
        self.reads = list({part.key: part for part in needed}.values())  # In the order of their first use.
        self.operations = sum(_cost(step) for step in self._steps if isinstance(step, Expr) and step.args)

    @property
    def most_alive(self) -> int:
        """The most values that are needed at once."""
        needed: set[Expr] = set()
        most = 0
        for step in reversed(self._steps):
            operands = self.writes[step].values if isinstance(step, int) else step.args
            needed.difference_update([step])
            needed.update(each for each in operands if each.op is not Op.CONST)
            most = max(most, len(needed))
        return most

    def uniform_values(self, code: Code, given: Mapping[Expr, Expr]) -> dict[Expr, Expr]:
        """Compute, in scalars, all that follows from the given inputs alone."""
        known = dict(given)
        for step in self._steps:
            if isinstance(step, Expr) and step.args and all(arg in known or arg.op is Op.CONST for arg in step.args):
                known[step] = code.let(step.with_args([known.get(arg, arg) for arg in step.args]), "uniform")
        return known

    def compute(
        self,
        code: Code,
        read: Callable[[Part], Sequence[Expr]],
        write: Callable[[Part, list[Expr]], None],
        lanes: int = 1,
        uniform: Mapping[Expr, Expr] | None = None,
        exists: Expr | None = None,
    ) -> None:
        """`exists` is given where the element may be past the end."""
        known = dict(uniform or {})

        def value(expr: Expr) -> Expr:
            return broadcast(known.get(expr, expr), lanes)

        def fetch(part: Part) -> None:
            if part.values[0] not in known:
                fetched = zip(part.values, read(part), strict=True)
                known.update(
                    {variable: code.let(cast(variable.type, each), variable.data) for variable, each in fetched}
                )

        for step in self._steps:
            if isinstance(step, int):
                written = self.writes[step]
                for part in self.reads:
                    if part.access.name == written.access.after:
                        fetch(part)
                write(written, [value(each) for each in written.values])
            elif step.op is Op.VAR:
                fetch(self._sources[step])
            elif step not in known:
                computed = node(step.op, step.type.with_lanes(lanes), tuple(map(value, step.args)), step.data)
                known[step] = code.let(computed if exists is None else routines.only_where(exists, computed))
