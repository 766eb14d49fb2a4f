"""`prefetch`: in one turn of a loop, touch each cache line of what a later turn will read."""

from __future__ import annotations

from collections.abc import Container

from forgeline.arith.intervals import Bounds, without_hints
from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError
from forgeline.ir.expr import Expr, Op, var
from forgeline.ir.stmt import Block, For, Prefetch
from forgeline.ir.visit import find, substitute
from forgeline.lang.pipeline.lowering.graph import Graph, Span, spans
from forgeline.lang.pipeline.lowering.loops import Plan
from forgeline.lang.pipeline.lowering.regions import turn_box
from forgeline.lang.pipeline.model import Prefetching

_LINE_BYTES = 64


def prefetches(graph: Graph, plan: Plan, depth: int, simplify: Simplifier, computed: Container[str]) -> Block:
    """Those of the stage's own reads that are asked for just inside the loop at this depth."""
    wanted = [each for each in plan.schedule.prefetches if depth and each.at == plan.loops[depth - 1].loop.var]
    result: Block = ()
    for request in wanted:
        func = graph.funcs.get(request.name)
        if func is not None and func.name not in computed:
            continue
        for buffer in func.buffers if func else (request.name,):
            loads = [load for load in find(plan.stage.exprs, Op.LOAD) if load.data == buffer]
            if loads and (region := _region_ahead(plan, depth, request, loads, simplify)):
                result += _fetch(simplify.fresh_name(f"{buffer}.prefetch"), buffer, loads[0].type.bytes, region)
    return result


def _region_ahead(plan: Plan, depth: int, request: Prefetching, loads: list[Expr], simplify: Simplifier) -> list[Span]:
    source = next((loop.name for loop in plan.loops[:depth] if loop.loop.var == request.source), None)
    if source is None:
        raise ForgelineError(
            f"cannot prefetch {request.name} from {request.source}: that must be {request.at} or a loop around it.",
            request.site,
        )
    bounds = Bounds(turn_box(plan, depth, simplify, ()), simplify.facts)
    ends = [(bounds.of(low).low, bounds.of(high).high) for low, high in spans([load.args for load in loads], simplify)]

    def ahead(end: Expr) -> Expr:
        expanded = simplify.facts.expand(simplify(end), simplify.facts.levels.get(source, 0))
        return substitute(without_hints(expanded, Op.LIKELY, Op.PROMISE), {source: var(source) + request.offset})

    return [(ahead(low), ahead(high)) for low, high in ends if low and high] if all(map(all, ends)) else []


def _fetch(name: str, buffer: str, element_bytes: int, region: list[Span]) -> Block:
    steps = [_LINE_BYTES // element_bytes] + [1] * (len(region) - 1)
    indices = tuple(low + var(f"{name}.{d}") * steps[d] for d, (low, _) in enumerate(region))
    body: Block = (Prefetch(buffer, indices),)
    for dimension, (low, high) in enumerate(region):
        body = (For(f"{name}.{dimension}", low - low, (high - low) // steps[dimension] + 1, body),)
    return body
