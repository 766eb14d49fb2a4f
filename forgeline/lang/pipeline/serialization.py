"""Saving a pipeline with its schedule, and making live Funcs of it again.

The bytes are a `Definition`, so wrappers come back as plain Funcs, and questions about the target as constants.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from forgeline.contract.errors import blame
from forgeline.contract.signature import Argument, Signature
from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.ir.module import Constant, shape_var
from forgeline.ir.types import Type as IrType
from forgeline.ir.visit import rewrite
from forgeline.lang import routines
from forgeline.lang.definition import Definition
from forgeline.lang.names import Name
from forgeline.lang.pipeline import model, running
from forgeline.lang.pipeline.body import PipelineBody
from forgeline.lang.pipeline.compiling import FileName, permissive_target, write_file
from forgeline.lang.pipeline.embedding import embedded
from forgeline.lang.pipeline.freeze import freeze
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.introspection import Parameter, parameter_state
from forgeline.lang.pipeline.pipeline import Pipeline
from forgeline.lang.pipeline.state import (
    SHAPE_FIELDS,
    ExternState,
    FuncState,
    LevelState,
    LevelUse,
    LoopState,
    ParameterState,
    Place,
    PrefetchState,
    ScheduleState,
    Source,
    StageState,
)
from forgeline.lang.sites import fail, user_site, wrong_type
from forgeline.lang.types import Type


def serialize_pipeline(pipeline: Pipeline, filename: FileName | None = None, *, get_params: bool | None = None) -> Any:
    """Return the bytes, or write them to a file; with `get_params`, also return the parameters by name."""
    if not isinstance(pipeline, Pipeline):
        wrong_type("what is serialized", "a Pipeline", pipeline)
    graph = Graph(pipeline._pipeline())
    inputs = running.free_inputs(graph)
    definition = freeze(graph, inputs, permissive_target())
    arguments = list(definition.signature.arguments)
    for position, parameter in enumerate(inputs):
        if not parameter.is_buffer and parameter.slot.value is not None:
            arguments[position] = replace(arguments[position], default=parameter.slot.value)
    saved = replace(_pipeline_of(definition), signature=Signature(tuple(arguments)))
    data = Definition(PipelineBody(saved), definition.target).dumps()[0].encode()
    params = {argument.name: Parameter._of(state) for argument, state in zip(arguments, inputs, strict=False)}
    if filename is None:
        return (data, params) if get_params else data
    write_file(filename, data)
    return params if get_params else None


def deserialize_pipeline(
    data: bytes | FileName = b"", user_params: Mapping[str, object] | None = None, *, filename: FileName | None = None
) -> Pipeline:
    """`user_params` take the place of the saved parameters with those names."""
    return Pipeline._of(_Thaw(_load(filename or data), user_params or {}).pipeline())


def deserialize_parameters(data: bytes | FileName = b"", *, filename: FileName | None = None) -> dict[str, Parameter]:
    return {name: Parameter._of(state) for name, state in _Thaw(_load(filename or data), {}).inputs.items()}


def _pipeline_of(definition: Definition) -> model.PipelineDef:
    if not isinstance(definition.body, PipelineBody):
        fail("This is the definition of another kind of generator, not of a pipeline.")
    return definition.body.pipeline


def _load(source: bytes | FileName) -> model.PipelineDef:
    try:
        data = Path(source).read_bytes() if isinstance(source, str | os.PathLike) else bytes(source)
    except OSError as error:
        fail(f"cannot read {source!s}: {error.strerror}")
    with blame(user_site()):
        return _pipeline_of(Definition.loads(data.decode(errors="replace")))


def _buffer(constant: Constant) -> Any:
    import numpy as np

    from forgeline.lang.buffer import Buffer

    buffer = Buffer(Type._of(constant.type), [extent for _, extent in constant.bounds], constant.name)
    array = np.asarray(buffer)
    array[...] = np.frombuffer(constant.data, array.dtype.newbyteorder("<")).reshape(array.shape)
    buffer.set_min([low for low, _ in constant.bounds])
    return buffer


class _Thaw:
    """The inverse of `freeze`."""

    def __init__(self, frozen: model.PipelineDef, given: Mapping[str, object]) -> None:
        self._frozen = frozen
        for routine in frozen.routines:
            routines.declare(routine)
        self._sources: dict[str, Source] = {}
        self._buffers: dict[str, Name] = {}
        self._variables: dict[ir.Expr, ir.Expr] = {}
        self._memo: dict[ir.Expr, ir.Expr] = {}
        self._funcs = {func.name: self._declare(func) for func in frozen.funcs}
        self.inputs = {
            argument.name: self._input(argument, given.get(argument.name))
            for argument in frozen.signature.arguments
            if not argument.is_written
        }
        parameters = self.inputs | {constant.name: embedded(_buffer(constant)) for constant in frozen.constants}
        for name, parameter in parameters.items():
            self._sources[name], self._buffers[name] = parameter, parameter.buffers[0]
        for func in frozen.funcs:
            if func.name in frozen.outputs:
                parameters |= dict(zip(func.buffers, self._funcs[func.name].output_parameters(), strict=True))
        for name, parameter in parameters.items():
            self._variables[ir.var(name, parameter.type)] = ir.var(parameter.name, parameter.type)
            self._variables |= {shape_var(name, *key): var for key, var in parameter.shape.items()}
        for constraints in frozen.constraints:
            if constraints.buffer not in given:
                self._constrain(parameters[constraints.buffer], constraints)

    def pipeline(self) -> PipelineState:
        for func in self._frozen.funcs:
            self._define(self._funcs[func.name], func)
        requirements = [
            model.Requirement(self._live(check.condition), tuple(map(self._live, check.message)))
            for check in self._frozen.requirements
        ]
        return PipelineState([self._funcs[name] for name in self._frozen.outputs], requirements)

    def _declare(self, frozen: model.FuncDef) -> FuncState:
        func = self._sources[frozen.name] = FuncState(frozen.name)
        func.vars, func.types, func.dimensions = frozen.vars, frozen.types, len(frozen.vars)
        func.buffers = tuple(Name(frozen.name, func, index) for index in range(len(frozen.types)))
        self._buffers |= dict(zip(frozen.buffers, func.buffers, strict=True))
        return func

    def _input(self, argument: Argument, given: object) -> ParameterState:
        type_, rank = IrType.parse(argument.type), argument.dimensions if argument.is_buffer else None
        if given is not None:
            state = parameter_state(given)
            if (state.type, state.dimensions) != (type_, rank):
                fail(f"The parameter given for {argument.name} does not have the saved one's type and dimensions.")
            return state
        state = ParameterState(argument.name, type_, rank)
        state.slot.value = argument.default
        limits = (argument.minimum, argument.maximum, argument.estimate)
        state.minimum, state.maximum, state.estimate = (None if n is None else ir.const(n, type_) for n in limits)
        for axis, pair in enumerate(argument.shape_estimates):
            if pair is not None:
                state.shape_estimates |= {("min", axis): ir.const(pair[0]), ("extent", axis): ir.const(pair[1])}
        return state

    def _constrain(self, buffer: ParameterState, constraints: model.Constraints) -> None:
        buffer.host_alignment = constraints.host_alignment
        buffer.traced = frozenset(["loads"] * constraints.trace_loads)
        buffer.constraints = {
            (field, axis): self._live(value)
            for axis, dim in enumerate(constraints.dims)
            for field, value in zip(SHAPE_FIELDS, dim, strict=True)
        }

    def _live(self, value: Any) -> Any:
        """An expression in live names; anything else as it is."""

        def revive(node: ir.Expr) -> ir.Expr:
            if node.op is Op.LOAD:
                return ir.load(self._buffers[node.data], node.type, *node.args)
            return self._variables.get(node, node)

        return rewrite(value, revive, memo=self._memo) if isinstance(value, ir.Expr) else value

    def _records(self, records: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            replace(record, **{field.name: self._live(getattr(record, field.name)) for field in fields(record)})
            for record in records
        )

    def _level(self, level: model.Level | None) -> LevelUse | None:
        if level is None:
            return None
        func = None if level.func is None else self._funcs[level.func]
        return LevelUse(LevelState(Place(func, level.var, level.stage)), user_site())

    def _define(self, func: FuncState, frozen: model.FuncDef) -> None:
        func.stages = tuple(map(self._stage, frozen.stages))
        if frozen.extern:
            args = [self._sources[arg] if isinstance(arg, str) else self._live(arg) for arg in frozen.extern.args]
            func.extern = ExternState(frozen.extern.symbol, tuple(args))
        func.storage, func.bounds, func.estimates = map(
            self._records, (frozen.storage, frozen.bounds, frozen.estimates)
        )
        levels = (frozen.compute_at, frozen.store_at, frozen.hoist_storage)
        func.compute_at, func.store_at, func.hoist_storage = map(self._level, levels)
        func.memory, func.is_memoized, func.is_sealed = frozen.memory, frozen.is_memoized, True
        func.traced, func.trace_tags = frozenset(frozen.traced), frozen.trace_tags

    def _stage(self, frozen: model.StageDef) -> StageState:
        schedule = self._schedule(frozen.schedule, frozen.reductions)
        reductions = self._records(frozen.reductions)
        stage = StageState(frozen.args, frozen.values, schedule, reductions, frozen.predicate, user_site())
        return stage.rewritten(self._live)

    def _schedule(self, frozen: model.Schedule, reductions: tuple[model.Reduction, ...]) -> ScheduleState:
        origins = _reduced_by_loop(frozen, reductions)
        schedule = ScheduleState(
            tuple(
                LoopState(loop.var, origins[loop.var], bool(origins[loop.var]), loop.kind, loop.partition)
                for loop in frozen.loops
            )
        )
        schedule.steps, schedule.failure, schedule.is_atomic = (
            self._records(frozen.steps),
            frozen.failure,
            frozen.is_atomic,
        )
        schedule.specializations = tuple(
            (self._live(special.condition), self._schedule(special.schedule, reductions))
            for special in frozen.specializations
        )
        schedule.prefetches = tuple(
            PrefetchState(self._sources[each.name], each.at, each.source, self._live(each.offset), None)
            for each in frozen.prefetches
        )
        schedule.compute_with = self._level(frozen.compute_with)
        return schedule


def _reduced_by_loop(schedule: model.Schedule, reductions: tuple[model.Reduction, ...]) -> dict[str, frozenset[str]]:
    origins: dict[str, frozenset[str]] = defaultdict(
        frozenset, {each.var: frozenset({each.var}) for each in reductions}
    )
    for step in schedule.steps:
        match step:
            case model.Split(old=old, outer=outer, inner=inner):
                origins[outer] = origins[inner] = origins[old]
            case model.Fuse(inner=inner, outer=outer, fused=fused):
                origins[fused] = origins[inner] | origins[outer]
            case model.Rename(old=old, new=new):
                origins[new] = origins[old]
    return origins
