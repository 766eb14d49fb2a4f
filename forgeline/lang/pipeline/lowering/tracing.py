"""The events that tracing reports around pipelines, realisations and productions."""

from __future__ import annotations

from collections.abc import Iterable

from forgeline.ir.expr import Expr
from forgeline.ir.stmt import Block, Trace
from forgeline.lang.pipeline.lowering.graph import Graph, Span
from forgeline.lang.pipeline.model import FuncDef


def _coordinates(spans: Iterable[Span]) -> tuple[Expr, ...]:
    return tuple(value for low, high in spans for value in (low, high - low + 1))


def pipeline_events(graph: Graph, name: str) -> tuple[Block, Block]:
    """Those at the start and those at the end."""
    pipeline = graph.pipeline
    traced = [func for func in graph.funcs.values() if func.traced]
    if not (traced or pipeline.is_traced or any(constraints.trace_loads for constraints in pipeline.constraints)):
        return (), ()
    tags = [Trace("tag", func.name, tag=tag) for func in traced for tag in func.trace_tags]
    return (Trace("begin_pipeline", name), *tags), (Trace("end_pipeline", name),)


def consumption(func: FuncDef, region: dict[str, Span], event: str) -> Block:
    return (Trace(event, func.name, _coordinates(region.values())),) if "realizations" in func.traced else ()


def around_realization(func: FuncDef, spans: list[Span], body: Block) -> Block:
    if "realizations" not in func.traced:
        return body
    shape = _coordinates(spans)
    return (Trace("begin_realization", func.name, shape), *body, Trace("end_realization", func.name, shape))


def around_stage(func: FuncDef, index: int, region: dict[str, Span], body: Block) -> Block:
    if "realizations" not in func.traced:
        return body
    shape = _coordinates(region.values())
    before = (Trace("produce", func.name, shape),) if index == 0 else ()
    after = (Trace("end_produce", func.name, shape),) if index >= len(func.stages) - 1 else ()
    return (*before, *body, *after)
