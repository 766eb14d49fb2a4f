"""The Funcs that have storage, and what each of their stages reads."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Iterable

from forgeline.arith.affine import affine_of, operands
from forgeline.arith.intervals import without_hints
from forgeline.arith.simplify import Simplifier
from forgeline.contract.frozen import frozen
from forgeline.ir.expr import Expr, Op, maximum, minimum, var
from forgeline.ir.visit import find
from forgeline.lang.pipeline.lowering.inline import inline_funcs
from forgeline.lang.pipeline.lowering.predicates import Confiner
from forgeline.lang.pipeline.lowering.settings import Settings
from forgeline.lang.pipeline.model import FuncDef, Level, PipelineDef, StageDef
from forgeline.lang.pipeline.packets import unpacked

Span = tuple[Expr, Expr]  # The least and the greatest coordinate.


@frozen(eq=False)
class StageNode:
    """A stage, with its predicate taken apart."""

    func: FuncDef
    index: int
    definition: StageDef
    stores: list[tuple[Expr, ...]]  # The coordinates and then the values of each store. Only a scatter has several.
    guards: tuple[Expr, ...]  # Conditions on the coordinates alone. The expressions carry them as promises.
    data_guards: tuple[Expr, ...]
    reads: dict[str, tuple[Span, ...]]  # For each Func that it calls, its own included, where in each dimension.

    @property
    def label(self) -> str:
        return f"{self.func.name}.update({self.index - 1})" if self.index else self.func.name

    @property
    def pure_vars(self) -> list[str]:
        arguments = [without_hints(arg, Op.PROMISE) for arg in self.definition.args]
        return [name for name, arg in zip(self.func.vars, arguments, strict=True) if arg is var(name)]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*(expr for store in self.stores for expr in store), *self.data_guards)


class Graph:
    def __init__(self, pipeline: PipelineDef) -> None:
        self.pipeline = pipeline
        self.constants = {constant.name: constant for constant in pipeline.constants}
        self._simplify = Simplifier()
        self.settings = Settings(pipeline.signature)
        kept = inline_funcs(pipeline, self.settings)
        passed = {arg for func in kept if func.extern for arg in func.extern.args if isinstance(arg, str)}
        self.funcs = {func.name: _placed(func, func.name in pipeline.outputs, func.name in passed) for func in kept}
        self.owners = {buffer: func.name for func in kept for buffer in func.buffers}
        self.order = {name: position for position, name in enumerate(self.funcs)}
        self.stages = {f.name: [self._stage(f, i) for i in range(len(f.stages))] for f in self.funcs.values()}
        self.callees = {name: self._callees(func) for name, func in self.funcs.items()}

    def reachable(self, starts: Iterable[str], available: Container[str]) -> list[str]:
        """The Funcs that these need, themselves included, other than through those available. Producers first."""
        found: set[str] = set()
        stack = list(starts)
        while stack:
            name = stack.pop()
            if name not in found and name not in available:
                found.add(name)
                stack.extend(self.callees[name])
        return sorted(found, key=self.order.__getitem__)

    def consumers(self, name: str) -> list[FuncDef]:
        """The Funcs that depend on one, however indirectly."""
        found = {name}
        for other, callees in self.callees.items():
            if not found.isdisjoint(callees):
                found.add(other)
        return [func for func in self.funcs.values() if func.name in found and func.name != name]

    def _callees(self, func: FuncDef) -> list[str]:
        if func.extern:
            return [arg for arg in func.extern.args if isinstance(arg, str) and arg in self.funcs]
        return [name for stage in self.stages[func.name] for name in stage.reads if name != func.name]

    def _stage(self, func: FuncDef, index: int) -> StageNode:
        stage = func.stages[index]
        conditions = operands(stage.predicate, Op.AND) if stage.predicate else []
        guards = tuple(condition for condition in conditions if not condition.reads)
        confine = Confiner(guards, [*func.vars, *(reduction.var for reduction in stage.reductions)])
        args = tuple(confine(arg, is_coordinate=True) for arg in stage.args)
        values = tuple(map(confine, stage.values))
        stage = dataclasses.replace(stage, args=args, values=values)
        data_guards = tuple(confine(condition) for condition in conditions if condition.reads)
        calls: dict[str, list[tuple[Expr, ...]]] = {}
        stores = unpacked([*args, *values])
        if len(stores) > 1:
            stores = [tuple(map(self._simplify, store)) for store in stores]
        for call in find([*(expr for store in stores for expr in store), *data_guards], Op.LOAD):
            if call.data in self.owners:
                calls.setdefault(self.owners[call.data], []).append(call.args)
        reads = {name: spans(points, self._simplify) for name, points in calls.items()}
        return StageNode(func, index, stage, stores, guards, data_guards, reads)


def _placed(func: FuncDef, is_output: bool, is_passed_to_extern: bool) -> FuncDef:
    if is_output:
        return dataclasses.replace(func, compute_at=Level(), store_at=None, hoist_storage=None)
    if func.compute_at is None and (func.extern or is_passed_to_extern):
        return dataclasses.replace(func, compute_at=Level())
    return func


def spans(points: list[tuple[Expr, ...]], simplify: Simplifier) -> tuple[Span, ...]:
    """The least and greatest of these coordinates, in each dimension."""
    result = []
    for coordinates in zip(*points, strict=True):
        by_shape: dict[object, list[Expr]] = {}
        for coordinate in dict.fromkeys(coordinates):
            by_shape.setdefault(affine_of(coordinate).shape, []).append(coordinate)
        groups = [sorted(group, key=lambda e: affine_of(e).constant) for group in by_shape.values()]
        lows = [without_hints(group[0], Op.LIKELY) for group in groups]
        highs = [without_hints(group[-1], Op.LIKELY) for group in groups]
        result.append((simplify(functools.reduce(minimum, lows)), simplify(functools.reduce(maximum, highs))))
    return tuple(result)
