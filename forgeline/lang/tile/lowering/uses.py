"""When the values of a parallel loop are needed, and so which of them can wait until then to be computed."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from forgeline.contract.signature import Signature
from forgeline.ir.expr import Expr
from forgeline.lang.tile import program as p
from forgeline.lang.tile.visit import own_exprs, results, values


class Point(NamedTuple):
    """A place in the loop's body. Times grow in program order."""

    operation: p.Operation
    time: int
    loops: tuple[p.Loop, ...]  # The serial loops around it.


class Uses:
    def __init__(self, loop: p.Loop, signature: Signature) -> None:
        self.values = values(loop.body)
        self.definitions: dict[str, Point] = {}
        self._readers: dict[str, list[Point]] = defaultdict(list)
        self._stores: list[tuple[p.Store, int]] = []
        self._ends: dict[int, int] = {}
        self._clock = itertools.count()
        self._overlaps = {(each.name, other) for each in signature.arguments for other in each.may_overlap}
        self._visit(loop.body, ())

    def _read(self, exprs: Iterable[Expr], operation: p.Operation, loops: tuple[p.Loop, ...]) -> Point:
        point = Point(operation, next(self._clock), loops)
        for name in {name for expr in exprs for name in expr.free}:
            self._readers[name].append(point)
        return point

    def _visit(self, body: p.Operations, loops: tuple[p.Loop, ...]) -> None:
        for op in body:
            if isinstance(op, p.Loop):
                bounds = [bound for span in op.ranges for bound in (span.begin, span.end)]
                start = self._read([*bounds, *(carry.initial.element for carry in op.carries)], op, loops)
                self.definitions |= {carry.value.name: start._replace(loops=(*loops, op)) for carry in op.carries}
                self._visit(op.body, (*loops, op))
                self._ends[id(op)] = self._read([carry.update.element for carry in op.carries], op, (*loops, op)).time
                point = self._read((), op, loops)
            elif isinstance(op, p.If):
                self._read([op.condition], op, loops)
                self._visit(op.then, loops)
                self._read([merge.then.element for merge in op.merges], op, loops)
                self._visit(op.otherwise, loops)
                point = self._read([merge.otherwise.element for merge in op.merges], op, loops)
            else:
                point = self._read(own_exprs(op), op, loops)
                if isinstance(op, p.Store):
                    self._stores.append((op, point.time))
            self.definitions |= {value.name: point for value in results(op)}

    def readers(self, value: p.Value) -> list[Point]:
        return self._readers[value.name]

    def followers(self, value: p.Value, deferred: Container[str]) -> list[str]:
        """The value itself, and those among `deferred` that are computed from it with no other kind between."""
        found = {value.name: None}
        pending = [value.name]
        while pending:
            for point in self._readers[pending.pop()]:
                name = _result_name(point)
                if name in deferred and name not in found:
                    found[name] = None
                    pending.append(name)
        return list(found)

    def last_time(self, value: p.Value) -> int:
        """Until when it must be kept. A loop that reads it needs it to its end."""
        origin = self.definitions[value.name]
        points = [(point, point.loops[len(origin.loops) :]) for point in self.readers(value)]
        return max((self._ends[id(loops[0])] if loops else point.time for point, loops in points), default=origin.time)

    def evaluations(self, value: p.Value, deferred: Container[str]) -> list[Point]:
        """Where it is read, if the values named in `deferred` are computed only where they themselves are read."""
        readers = (point for name in self.followers(value, deferred) for point in self._readers[name])
        return list({point.time: point for point in readers if _result_name(point) not in deferred}.values())

    def is_loaded(self, array: p.Array) -> bool:
        operations = (point.operation for point in self.definitions.values())
        return any(isinstance(op, p.Load) and op.array == array for op in operations)

    def may_alias(self, a: str, b: str) -> bool:
        return a == b or (a, b) in self._overlaps or (b, a) in self._overlaps

    def is_overwritten(self, load: p.Load, points: Iterable[Point]) -> bool:
        """Whether a store may change what it would load at one of these later points."""
        origin = self.definitions[load.result.name]
        stores = [pair for pair in self._stores if self.may_alias(pair[0].array.name, load.array.name)]
        for point in points if stores else ():
            repeating = point.loops[len(origin.loops) :]
            last = self._ends[id(repeating[0])] if repeating else point.time
            for store, time in stores:
                if origin.time < time <= last and not (time == last and is_in_place(load, store)):
                    return True
        return False


def _result_name(point: Point) -> str:
    result: p.Value | None = getattr(point.operation, "result", None)
    return result.name if result else ""


def is_in_place(access: p.Load | p.Store, store: p.Store) -> bool:
    """Whether both touch the same element at each position, and another one at every other position."""
    axes = {index.axis for index in store.indices}
    shape = access.shape if isinstance(access, p.Store) else access.result.shape
    return (
        (access.array, access.indices) == (store.array, store.indices)
        and set(shape) == set(store.shape)
        and axes.issuperset(shape)
    )
