"""Turn live Funcs into a `PipelineDef`: plain data that depends on what was defined, and not on how or when."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import fields, replace
from typing import Any

from forgeline.arith.simplify import Simplifier
from forgeline.contract.signature import Argument, Role, Signature
from forgeline.contract.target import Target
from forgeline.ir import expr as ir
from forgeline.lang.definition import Definition
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.body import PipelineBody
from forgeline.lang.pipeline.checks import check_pipeline
from forgeline.lang.pipeline.embedding import as_constant, layout
from forgeline.lang.pipeline.graph import Graph
from forgeline.lang.pipeline.scope import Scope
from forgeline.lang.pipeline.state import (
    SHAPE_FIELDS,
    FuncState,
    LevelUse,
    ParameterState,
    Place,
    ScheduleState,
    Source,
    StageState,
)
from forgeline.lang.pipeline.wrappers import callee
from forgeline.lang.sites import fail

_TRACES = ("loads", "stores", "realizations")


def freeze(
    graph: Graph,
    arguments: Sequence[ParameterState],
    target: Target,
    pinned: Collection[ParameterState] = (),
    doc: str = "",
) -> Definition:
    """`pinned` are the buffer arguments that will always have the shape that they have now.

    An embedded parameter that is not among the arguments becomes a constant.
    """
    for position, argument in enumerate(arguments):
        if argument in arguments[:position] or argument.output_of is not None:
            fail(f"{argument.label} is in the argument list twice, or is an output; list each input once.")
    graph.add_parameters(arguments)
    check_pipeline(graph, target)
    return Definition(PipelineBody(frozen_pipeline(graph, arguments, target, pinned, doc)[0], graph.script), target)


def frozen_pipeline(
    graph: Graph,
    arguments: Sequence[ParameterState],
    target: Target,
    pinned: Collection[ParameterState] = (),
    doc: str = "",
) -> tuple[model.PipelineDef, Scope]:
    """The pipeline as it stands, unchecked, and the names that it was given."""
    scope = Scope(graph, arguments, target)
    funcs = tuple(_FuncFreezer(scope, func).frozen() for func in graph.funcs)
    listed = [*arguments, *graph.written]
    requirements = [*graph.requirements, *(check for scalar in arguments for check in _range_checks(scope, scalar))]
    pipeline = model.PipelineDef(
        signature=Signature(tuple(_argument(scope, parameter) for parameter in listed), doc),
        funcs=funcs,
        outputs=tuple(scope.names[output] for output in graph.outputs),
        constraints=tuple(_constraints(scope, buffer, buffer in pinned) for buffer in listed if buffer.is_buffer),
        constants=tuple(as_constant(scope.names[buffer], buffer) for buffer in scope.constants),
        requirements=tuple(_requirement(scope, requirement) for requirement in requirements),
        is_traced=target.has("trace_pipeline"),
        routines=tuple(scope.routines.values()),
    )
    return pipeline, scope


def _traces(source: Source, target: Target) -> tuple[str, ...]:
    return tuple(event for event in _TRACES if event in source.traced or target.has(f"trace_{event}"))


def _number(expr: ir.Expr | None) -> Any:
    """The value of an expression that is constant; otherwise None."""
    if expr is None or expr.free:
        return None
    value = ir.constant_of(Simplifier().simplify(expr))
    return bool(value) if expr.type.is_bool and value is not None else value


def _argument(scope: Scope, parameter: ParameterState) -> Argument:
    name, type_name = scope.names[parameter], parameter.type.name
    if not parameter.is_buffer:
        limits = (parameter.default, parameter.minimum, parameter.maximum, parameter.estimate)
        return Argument(name, "scalar", type_name, 0, *(_number(limit) for limit in limits))
    estimates = dict(parameter.shape_estimates)
    if (func := parameter.output_of) is not None:
        for estimate in func.estimates:
            axis = func.vars.index(estimate.var)
            estimates["min", axis], estimates["extent", axis] = estimate.min, estimate.extent
    pairs = [
        (_number(estimates.get(("min", axis))), _number(estimates.get(("extent", axis))))
        for axis in range(parameter.dimensions or 0)
    ]
    shape = tuple(None if None in pair else pair for pair in pairs)
    role: Role = "input" if func is None else "output"
    return Argument(name, role, type_name, len(shape), shape_estimates=shape if any(shape) else ())


def _range_checks(scope: Scope, scalar: ParameterState) -> list[model.Requirement]:
    """Limits that depend on other parameters. Constant ones are in the signature."""
    value = ir.var(scalar.name, scalar.type)
    return [
        model.Requirement(
            ir.le(*((limit, value) if side == "least" else (value, limit))),
            (f"Parameter {scope.names[scalar]} is ", value, f" but must be at {side} ", limit),
        )
        for side, limit in (("least", scalar.minimum), ("most", scalar.maximum))
        if limit is not None and _number(limit) is None
    ]


def _requirement(scope: Scope, requirement: model.Requirement) -> model.Requirement:
    message = tuple(part if isinstance(part, str) else scope.expr(part) for part in requirement.message)
    return model.Requirement(scope.expr(requirement.condition), message)


def _constraints(scope: Scope, buffer: ParameterState, is_pinned: bool) -> model.Constraints:
    dims: list[Any] = [
        tuple(scope.optional(buffer.constraints.get((field, axis))) for field in SHAPE_FIELDS)
        for axis in range(buffer.dimensions or 0)
    ]
    if is_pinned:
        dims = [tuple(map(ir.const, dim)) for dim in layout(buffer.slot.value)]
    is_traced = buffer.output_of is None and "loads" in _traces(buffer, scope.target)
    return model.Constraints(scope.names[buffer], tuple(dims), buffer.host_alignment, is_traced)


class _FuncFreezer:
    def __init__(self, scope: Scope, func: FuncState) -> None:
        self.scope, self.func = scope, func

    def frozen(self) -> model.FuncDef:
        scope, func = self.scope, self.func
        return model.FuncDef(
            name=scope.names[func],
            vars=tuple(map(scope.var, func.vars)),
            buffers=scope.buffers[func],
            types=func.types,
            stages=tuple(map(self._stage, func.stages)),
            storage=tuple(map(self._record, func.storage)),
            extern=self._extern(),
            compute_at=self._level(func.compute_at, "computed"),
            store_at=self._level(func.store_at, "stored"),
            hoist_storage=self._level(func.hoist_storage, "hoisted"),
            memory=func.memory,
            bounds=tuple(map(self._record, func.bounds)),
            estimates=tuple(
                self._record(estimate) for estimate in func.estimates if not (estimate.min.free | estimate.extent.free)
            ),
            is_memoized=func.is_memoized,
            traced=_traces(func, scope.target),
            trace_tags=func.trace_tags,
            site=func.site,
        )

    def _expr(self, expr: ir.Expr) -> ir.Expr:
        return self.scope.expr(expr, self.func)

    def _record(self, record: Any) -> Any:
        """A record of the model whose strings are all names of variables."""
        values = {field.name: getattr(record, field.name) for field in fields(record)}
        exprs = {name: self.scope.expr(value) for name, value in values.items() if isinstance(value, ir.Expr)}
        variables = {name: self.scope.var(value) for name, value in values.items() if isinstance(value, str)}
        return replace(record, **exprs, **variables)

    def _stage(self, stage: StageState) -> model.StageDef:
        reductions = tuple(map(self._record, stage.reductions))
        renamed = stage.rewritten(self._expr)
        schedule = self._schedule(stage.schedule)
        return model.StageDef(renamed.args, renamed.values, schedule, reductions, renamed.predicate, stage.site)

    def _schedule(self, schedule: ScheduleState) -> model.Schedule:
        var = self.scope.var
        return model.Schedule(
            steps=tuple(map(self._record, schedule.steps)),
            loops=tuple(model.Loop(var(loop.var), loop.kind, loop.partition, loop.site) for loop in schedule.loops),
            specializations=tuple(
                model.Specialization(self.scope.expr(condition), self._schedule(inner))
                for condition, inner in schedule.specializations
            ),
            failure=schedule.failure,
            prefetches=tuple(
                model.Prefetching(self.scope.names[source], var(at), var(start), self._expr(offset), site)
                for source, at, start, offset, site in schedule.prefetches
                if source in self.scope.names
            ),
            is_atomic=schedule.is_atomic,
            compute_with=self._level(schedule.compute_with, "computed with a loop"),
        )

    def _extern(self) -> model.ExternDef | None:
        if self.func.extern is None:
            return None
        symbol, args = self.func.extern
        names = self.scope.names
        passed = [names[callee(arg, self.func)] if isinstance(arg, Source) else self._expr(arg) for arg in args]
        return model.ExternDef(symbol, tuple(passed))

    def _level(self, use: LevelUse | None, role: str) -> model.Level | None:
        place = "inlined" if use is None else use.level.place
        if use is None or place == "inlined":
            return None
        if not isinstance(place, Place):
            fail(
                f"Func {self.func.label} is {role} at an undefined LoopLevel. Call set() on it before compiling, or "
                "use LoopLevel.inlined().",
                use.site,
            )
        if place.func is None:
            return model.Level(site=use.site)
        if place.func not in self.scope.names:
            fail(
                f'Func "{self.func.label}" is {role} at an invalid location: {place.func.label} is not part of this '
                "pipeline.",
                use.site,
            )
        return model.Level(self.scope.names[place.func], self.scope.var(place.var), place.stage, use.site)
