"""Refuse at once a schedule whose loop nest would be too deep or too large to build."""

from __future__ import annotations

from forgeline.contract.errors import ForgelineError
from forgeline.lang.pipeline.lowering.graph import Graph, StageNode
from forgeline.lang.pipeline.model import MOST_LOOP_NESTS, Schedule

MOST_NESTED_LOOPS = 128


def check_limits(graph: Graph) -> None:
    copies = dict.fromkeys(graph.funcs, 0)  # How often each Func's stages are written out,
    depths = dict.fromkeys(graph.funcs, 0)  # and inside how many loops at most.
    users: dict[str, list[StageNode]] = {name: [] for name in graph.funcs}
    total = 0
    for name, func in reversed(graph.funcs.items()):
        level = func.compute_at
        hosts = users[name] if level is None else graph.stages.get(level.func or "", [])
        if level is not None:  # Only the stages that need it compute it.
            hosts = [stage for stage in hosts if name in stage.reads] or hosts[:1]
        copies[name] = max(sum(copies[host.func.name] * _variants(host.definition.schedule) for host in hosts), 1)
        depths[name] = max(
            [depths[host.func.name] + _depth(host, level.var if level else None) for host in hosts], default=0
        )
        for stage in graph.stages[name]:
            for callee in stage.reads.keys() - {name}:
                users[callee].append(stage)
            total += copies[name] * _variants(stage.definition.schedule)
            site = level.site if level and level.site else stage.definition.site
            if total > MOST_LOOP_NESTS:
                raise ForgelineError(
                    f"{name} would be written out {copies[name]:,} times, which takes the pipeline past the limit of "
                    f"{MOST_LOOP_NESTS:,} loop nests. Compute it, or a Func that uses it, at the root.",
                    site,
                )
            if depths[name] + _depth(stage, None) > MOST_NESTED_LOOPS:
                raise ForgelineError(
                    f"{stage.label} would be inside more than {MOST_NESTED_LOOPS} loops. Compute it further out.", site
                )


def _variants(schedule: Schedule) -> int:
    return 1 + sum(_variants(special.schedule) for special in schedule.specializations)


def _depth(stage: StageNode, name: str | None) -> int:
    """How many of a stage's loops are around the inside of one of them, or else around its body."""
    names = [loop.var for loop in reversed(stage.definition.schedule.loops)]
    return names.index(name) + 1 if name in names else len(names)
