"""Tell the tuner which knobs are worth trying: those of the Funcs where the time goes."""

from __future__ import annotations

from collections.abc import Mapping

from forgeline.autoschedule import knobs
from forgeline.autoschedule.graph import Freedom
from forgeline.autoschedule.model import Machine
from forgeline.autoschedule.search import Solution

_MOST_ROOTS = 3
_MOST_PLACEMENTS = 8
_LEAST_SHARE = 0.08


def offer_space(solution: Solution, doubts: Mapping[str, float], machine: Machine) -> None:
    on_gpu = machine.target.has("cuda")
    knobs.offer_biases(on_gpu=on_gpu)
    groups = sorted(solution.groups, key=lambda group: -group.time)
    groups = [group for group in groups if group.shape.lane and group.time >= _LEAST_SHARE * solution.time]
    for group in groups[:_MOST_ROOTS]:
        unit, shape = group.root.stage.unit, group.shape
        searches = machine.searches(group.root.stage, shape, hosts=bool(solution.program.hosted(unit)))
        knobs.offer_sizes(unit.node.name, searches)
        if group is groups[0]:
            for what, sizes in searches.items():
                for size in {getattr(shape, what) * 2, getattr(shape, what) // 2} & set(sizes):
                    knobs.start_from(unit.node.name, {what: size})
    weights = dict(doubts)
    for group in solution.groups:
        for stage, cost in group.costs.items():
            if stage.unit.node.freedom in (Freedom.ANY, Freedom.STORED):
                weights.setdefault(stage.unit.node.name, cost.compute)
    knobs.offer_compute(sorted(weights, key=lambda name: -weights[name])[:_MOST_PLACEMENTS])
    for name, value in (("inlining", 1), ("inlining", -1), ("fusion", 1), ("fusion", -1)):
        knobs.start_from(None, {name: value})
