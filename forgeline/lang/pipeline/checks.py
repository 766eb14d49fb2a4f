"""What can only be checked once the whole pipeline and its target are known, short of lowering it."""

from __future__ import annotations

from collections.abc import Iterator

from forgeline.contract.target import Target
from forgeline.ir.stmt import LoopKind
from forgeline.lang.names import label_of
from forgeline.lang.pipeline.graph import Graph, called
from forgeline.lang.pipeline.state import FuncState, ScheduleState, Source
from forgeline.lang.pipeline.wrappers import callee
from forgeline.lang.sites import fail, unsupported, warn

MAX_DEPTH = 5000

_OTHER_GPUS = ("opencl", "metal", "vulkan", "d3d12compute", "webgpu")


def check_pipeline(graph: Graph, target: Target) -> None:
    for func in graph.funcs:
        schedules = [schedule for stage in func.stages for schedule in _with_specializations(stage.schedule)]
        for refusal in (func.refusal, *(schedule.refusal for schedule in schedules)):
            if refusal is not None:
                unsupported(f"In schedule for {func.label}, {refusal.what}", refusal.remedy, refusal.site)
        for schedule in schedules:
            _check_device(func, schedule, target)
        _warn_of_unscheduled_updates(func)
        for bound in func.bounds if _is_inlined(func, graph) else ():
            warn(
                f"It is meaningless to bound dimension {label_of(bound.var)} of function {func.label} because the "
                "function is scheduled inline.",
                site=bound.site,
            )
    _check_depth(graph)
    used = set(graph.funcs)
    for source in (*graph.funcs, *graph.inputs):
        _check_wrappers(source, used)


def _is_inlined(func: FuncState, graph: Graph) -> bool:
    is_placed = func in graph.outputs or (func.compute_at is not None and func.compute_at.level.place != "inlined")
    return len(func.stages) == 1 and not is_placed


def _check_depth(graph: Graph) -> None:
    """Compile time grows faster than the depth of an expression, and inlining adds depths together."""
    inlined: dict[Source, int] = {}
    for func in graph.funcs:
        beneath = max((inlined.get(callee(source, func), 0) for source in called(func)), default=0)
        depth = max((expr.depth for expr in func.exprs()), default=0) + beneath
        if depth > MAX_DEPTH:
            fail(
                f"Func {func.label} nests {depth} operations deep, with the Funcs that are inlined into it; the limit "
                f"is {MAX_DEPTH}. Use an RDom for repeated steps, or split it into Funcs with compute_root().",
                func.site,
            )
        if _is_inlined(func, graph):
            inlined[func] = depth


def _with_specializations(schedule: ScheduleState) -> Iterator[ScheduleState]:
    yield schedule
    for _, inner in schedule.specializations:
        yield from _with_specializations(inner)


def _check_device(func: FuncState, schedule: ScheduleState, target: Target) -> None:
    for loop in schedule.loops:
        if loop.kind in (LoopKind.GPU_BLOCK, LoopKind.GPU_THREAD) and not target.has("cuda"):
            if other := next(filter(target.has, _OTHER_GPUS), None):
                unsupported(f"Running {func.label} on the GPU with {other}", "use a target with cuda", loop.site)
            fail(
                f"Schedule for Func {func.label} requires a GPU for loop {label_of(loop.var)}, but no compatible "
                f"target feature is enabled in target {target}. Add cuda to the target.",
                loop.site,
            )


def _warn_of_unscheduled_updates(func: FuncState) -> None:
    if any(stage.schedule.is_touched for stage in func.stages):
        for index, stage in enumerate(func.stages[1:]):
            if not stage.schedule.is_touched:
                warn(
                    f"Update definition {index} of function {func.label} has not been scheduled, even though some "
                    f"other definitions have been. If that is meant, call {func.label}.update({index}).unscheduled().",
                    site=stage.site,
                )


def _check_wrappers(source: Source, used: set[FuncState]) -> None:
    for consumer, wrapper in source.wrappers.items():
        if consumer is not None and consumer in used and not _reaches(consumer, source):
            fail(
                f'Cannot wrap "{source.label}" in "{consumer.label}" because "{consumer.label}" does not call '
                f'"{source.label}".',
                wrapper.site,
            )


def _reaches(consumer: FuncState, source: Source) -> bool:
    """Whether it calls the source, or something that the source is a wrapper of."""
    pending = called(consumer)
    for candidate in pending:
        if candidate is source:
            return True
        pending += candidate.wrappers.values()
    return False
