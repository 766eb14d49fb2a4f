"""Schedule a pipeline from its estimates, by a model of the machine and without running anything."""

from __future__ import annotations

from forgeline.autoschedule import knobs
from forgeline.autoschedule.directives import write_directives
from forgeline.autoschedule.graph import FuncGraph
from forgeline.autoschedule.inlining import Inliner
from forgeline.autoschedule.model import Machine
from forgeline.autoschedule.regrouping import regroup
from forgeline.autoschedule.script import Script
from forgeline.autoschedule.space import offer_space
from forgeline.autoschedule.units import Units
from forgeline.contract.target import Target
from forgeline.ir.depth import deep_recursion
from forgeline.ir.stmt import Memory
from forgeline.lang.pipeline.graph import Graph, PipelineState
from forgeline.lang.pipeline.model import StorageDim
from forgeline.lang.pipeline.state import FuncState, Place

_MOST_REGROUPINGS = 4


def autoschedule(pipeline: PipelineState, target: Target) -> str:
    """Schedules the Funcs that have no schedule, and returns Python that does the same."""
    with deep_recursion():
        script, fixed, chosen = Script(pipeline), _scheduled_by_hand(Graph(pipeline).funcs), knobs.read_knobs()
        graph = FuncGraph(pipeline, target, fixed)
        for _ in range(_MOST_REGROUPINGS):
            if not regroup(graph, script, target, chosen.parallelism):
                break
            graph = FuncGraph(pipeline, target, fixed)
        knobs.read_func_knobs(chosen, [node.name for node in graph.funcs])
        machine = _machine(target, chosen)
        inliner = Inliner(machine, Units(graph, machine.weigh, holds_scatters=machine.holds_scatters))
        solution = inliner.solve()
        write_directives(solution, script)
        offer_space(solution, inliner.doubts, machine)
    return script.text(f"The automatic schedule for {target}.")


def _machine(target: Target, chosen: knobs.Knobs) -> Machine:
    if target.has("cuda"):
        from forgeline.autoschedule.gpu_cost import Gpu

        return Gpu(target, chosen)
    from forgeline.autoschedule.cpu_cost import Cpu

    return Cpu(target, chosen)


def _scheduled_by_hand(funcs: list[FuncState]) -> set[FuncState]:
    """Those with any directive but `compute_root`, `compute_inline`, `reorder_storage` or a bound, and their hosts."""
    fixed = set()
    for func in funcs:
        schedules = [stage.schedule for stage in func.stages]
        uses = [func.compute_at, func.store_at, func.hoist_storage, *(each.compute_with for each in schedules)]
        places = [use.level.place for use in uses if use]
        hosts = [place.func for place in places if isinstance(place, Place) and place.func]
        has_layout = any(dim != StorageDim(dim.var) for dim in func.storage) or func.memory is not Memory.AUTO
        has_loops = any(each.is_touched or each.prefetches for each in schedules)
        if hosts or has_loops or func.store_at or func.hoist_storage or has_layout:
            fixed.update([func, *hosts])
    return fixed
