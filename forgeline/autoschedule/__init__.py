"""A schedule for a pipeline that has none, by rule: inline what is cheap, and spread the rest over the machine."""

from __future__ import annotations

import dataclasses

from forgeline.autoschedule.inlining import stored_funcs
from forgeline.autoschedule.loops import short_variables, spread
from forgeline.contract.target import Target
from forgeline.ir.stmt import LoopKind
from forgeline.lang.pipeline.model import FuncDef, Level, PipelineDef


def autoschedule(pipeline: PipelineDef, target: Target) -> PipelineDef:
    """Funcs that have a schedule, or that another's schedule names, stay as they are."""
    levels = [level for func in pipeline.funcs for level in (func.compute_at, func.store_at, func.hoist_storage)]
    levels += [stage.schedule.compute_with for func in pipeline.funcs for stage in func.stages]
    named = {level.func for level in levels if level}
    stored, short = stored_funcs(pipeline), short_variables(pipeline)

    def scheduled(func: FuncDef) -> FuncDef:
        if func.name not in stored or func.name in named or _has_schedule(func):
            return func
        stages = tuple(dataclasses.replace(each, schedule=spread(func, each, short, target)) for each in func.stages)
        return dataclasses.replace(func, stages=stages, compute_at=Level())

    return dataclasses.replace(pipeline, funcs=tuple(map(scheduled, pipeline.funcs)))


def _has_schedule(func: FuncDef) -> bool:
    schedules = [stage.schedule for stage in func.stages]
    has_steps = any(each.steps or each.specializations or each.compute_with for each in schedules)
    has_kinds = any(loop.kind is not LoopKind.SERIAL for each in schedules for loop in each.loops)
    return has_steps or has_kinds or bool(func.compute_at and func.compute_at.func)
