"""`compute_with`: which stages share their outer loops, and an order for those groups."""

from __future__ import annotations

import graphlib
import heapq

from forgeline.contract.errors import ForgelineError
from forgeline.lang.pipeline.lowering.graph import Graph
from forgeline.lang.pipeline.lowering.loops import Plan
from forgeline.lang.pipeline.model import OUTERMOST, Level

StageId = tuple[str, int]  # An extern Func counts as one stage.


def _partner(graph: Graph, level: Level) -> StageId:
    name = level.func or ""
    return name, len(graph.stages.get(name, ())) - 1 if level.stage is None else level.stage


def stage_groups(graph: Graph, names: list[str]) -> list[list[StageId]]:
    """The stages of the Funcs that are computed at one place, as groups in the order that they run."""
    stages = [(name, i) for name in names for i in range(max(len(graph.stages[name]), 1))]
    links = {
        (name, stage.index): level
        for name in names
        for stage in graph.stages[name]
        if (level := stage.definition.schedule.compute_with)
    }
    if not links:
        return [[stage] for stage in stages]
    leader = {stage: stage for stage in stages}
    for stage, level in links.items():
        partner = _partner(graph, level)
        if partner in leader:
            joined, head = leader[stage], leader[partner]
            leader = {member: head if old == joined else old for member, old in leader.items()}
        elif partner[0] in graph.funcs and _place(graph, partner[0]) != _place(graph, stage[0]):
            raise ForgelineError(
                f"cannot compute {stage[0]} with {partner[0]}: they must be computed at the same place.", level.site
            )
    sorter: graphlib.TopologicalSorter[StageId] = graphlib.TopologicalSorter()
    last = {name: (name, index) for name, index in stages}
    elsewhere = set(graph.funcs) - set(graph.reachable(names, ()))
    for name, index in stages:
        producers = [last[other] for other in graph.reachable(graph.callees[name], elsewhere) if other in last]
        sorter.add(leader[name, index], *(leader[stage] for stage in ([(name, index - 1)] if index else producers)))
    try:
        sorter.prepare()
    except graphlib.CycleError:
        (name, _), level = next(iter(links.items()))
        raise ForgelineError(
            f"cannot compute {name} with {level.func}: stages that share loops must not depend on each other.",
            level.site,
        ) from None
    groups: list[list[StageId]] = []
    ready: list[tuple[int, StageId]] = []
    while sorter.is_active():
        for head in sorter.get_ready():
            heapq.heappush(ready, (stages.index(head), head))
        _, head = heapq.heappop(ready)
        groups.append(sorted((stage for stage in stages if leader[stage] == head), key=lambda stage: stage != head))
        sorter.done(head)
    return groups


def _place(graph: Graph, name: str) -> tuple[str | None, str] | None:
    level = graph.funcs[name].compute_at
    return (level.func, level.var) if level else None


def sharing_loop(graph: Graph, plans: list[Plan], depth: int) -> list[list[Plan]]:
    """Of stages that share their first `depth` loops, the groups that also share the next."""
    groups = {(plan.stage.func.name, plan.stage.index): [plan] for plan in plans}
    for plan in plans:
        level = plan.schedule.compute_with
        if level is None or level.var == OUTERMOST or all(loop.loop.var != level.var for loop in plan.loops[depth:]):
            continue
        own, other = groups[plan.stage.func.name, plan.stage.index], groups.get(_partner(graph, level))
        if other is None or other is own:
            continue
        if depth >= len(other[0].loops) or other[0].loops[depth].loop.kind is not plan.loops[depth].loop.kind:
            raise ForgelineError(
                f"cannot compute {plan.stage.label} with {other[0].stage.label} at {level.var}: "
                "their loops, from the outermost to that one, must match in number and kind.",
                level.site,
            )
        other += own
        groups = {stage: other if group is own else group for stage, group in groups.items()}
    return list({id(group): group for group in groups.values()}.values())
