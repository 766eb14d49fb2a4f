"""Choose what to inline: first by the instructions that each choice leads to, then by whole schedules."""

from __future__ import annotations

import math

from forgeline.autoschedule.graph import Freedom, Node
from forgeline.autoschedule.model import Machine
from forgeline.autoschedule.nests import Placed
from forgeline.autoschedule.ranges import loads_in
from forgeline.autoschedule.search import Search, Solution
from forgeline.autoschedule.units import Program, Role, Unit, Units
from forgeline.autoschedule.work import TooLargeError
from forgeline.ir.expr import Op
from forgeline.ir.visit import postorder

# Effort is counted in stages costed, never in time, so that the result is the same on every machine.
_EFFORT = 9_000
_MANY_UNITS = 48
_NODES_FOR_ONE_EFFORT = 10
_TRIVIAL_OPERATIONS = 3
_LEAST_GAIN = 0.005
_TAX = 0.003


def _is_trivial(node: Node) -> bool:
    """A cast, a boundary condition or a constant."""
    values = list(node.func.stages[0].values)
    work = postorder(values, lambda expr: expr.reads and expr.op not in (Op.LOAD, Op.LIKELY, Op.SELECT))
    is_light = len(work) <= _TRIVIAL_OPERATIONS and not any(value.has(Op.INTRINSIC) for value in values)
    return is_light and len(loads_in(values)) <= len(values)


class Inliner:
    def __init__(self, machine: Machine, units: Units) -> None:
        self._machine, self._units, self._graph = machine, units, units.graph
        self._callers: dict[Node, list[Node]] = {node: [] for node in self._graph.nodes.values()}
        for node in self._graph.funcs:
            for callee in node.callees:
                self._callers[callee].append(node)
        self._costs: dict[Unit, float] = {}
        self._everything = Program(self._graph, {}, {})
        wanted = {
            node: machine.knobs.compute.get(node.name) for node in self._graph.funcs if node.freedom is Freedom.ANY
        }
        self._open = [node for node in reversed(wanted) if wanted[node] is None]
        self._asked = [node for node in wanted if wanted[node] == "inline"]
        self.doubts: dict[str, float] = {}  # For each Func, how likely the other choice is to matter.

    def solve(self) -> Solution:
        inlined = frozenset(node.name for node in self._graph.funcs if node.freedom is Freedom.INLINE)
        self._everything.units = {
            name: Unit(name, n, Role.FUNC, 0, (), n.order) for name, n in self._graph.nodes.items()
        }
        for node in (*self._asked, *filter(_is_trivial, self._open)):
            if self._cost_around(node, inlined | {node.name}) < math.inf:
                inlined |= {node.name}
        for _ in range(2):
            before = inlined
            for node in self._open:
                inlined = self._better(node, inlined)
            if inlined == before:
                break
        return self._refined(inlined)

    def _users(self, node: Node, inlined: frozenset[str]) -> list[Node]:
        reached = dict.fromkeys(self._callers[node])
        pending = list(reached)
        for each in pending:
            fresh = [caller for caller in self._callers[each] if caller not in reached] if each.name in inlined else []
            reached |= dict.fromkeys(fresh)
            pending += fresh
        return [each for each in reached if each.name not in inlined]

    def _cost_around(self, node: Node, inlined: frozenset[str]) -> float:
        stored = [*self._users(node, inlined), *([] if node.name in inlined else [node])]
        try:
            return sum(self._cost(self._units.unit(each, inlined)) for each in stored)
        except TooLargeError:
            return math.inf

    def _cost(self, unit: Unit) -> float:
        if unit not in self._costs:
            machine, total = self._machine, 0.0
            for stage in unit.stages:
                nests = (machine.root_nest(stage, shape) for shape in machine.plain_shapes(stage))
                total += min(machine.body_cost(Placed(self._everything, stage, n, None, stage.whole, 1)) for n in nests)
            self._costs[unit] = total
        return self._costs[unit]

    def _better(self, node: Node, inlined: frozenset[str]) -> frozenset[str]:
        inside, apart = (self._cost_around(node, each) for each in (inlined | {node.name}, inlined - {node.name}))
        if math.isfinite(inside + apart):
            self.doubts[node.name] = min(inside, apart) * (min(inside, apart) / max(inside, apart, 1)) ** 2
        if inside == apart == math.inf:
            return inlined
        return inlined | {node.name} if inside <= apart * self._machine.knobs.inlining else inlined - {node.name}

    def _solved(self, search: Search, inlined: frozenset[str], roots: frozenset[str]) -> Solution:
        """A holder whose reduction stays outside it would only be a copy."""
        solution = search.solve(self._units.program(inlined), roots)
        idle = {unit.node.name for unit in (g.root.stage.unit for g in solution.groups) if unit.name != unit.node.name}
        return search.solve(self._units.program(inlined, idle), roots) if idle else solution

    def _refined(self, inlined: frozenset[str]) -> Solution:
        """Try the other choice for each Func, and cutting each group in two, for as long as the effort allows."""
        search, program, expander = (
            Search(self._machine, self._units),
            self._units.program(inlined),
            self._units.expander,
        )
        search.is_hurried = len(program.units) > _MANY_UNITS
        total = sum(self._cost(unit) for unit in program.units.values() if unit.role is Role.FUNC) / self._machine.cores
        search.tax = total * min(_TAX, 16 * _TAX / len(program.units))
        best, roots = self._solved(search, inlined, frozenset()), frozenset[str]()
        flips = sorted(self.doubts, key=lambda name: -self.doubts[name]) if self._machine.knobs.inlining == 1 else []
        for is_flip, name in [*((True, name) for name in flips), *((False, name) for name in program.units)]:
            if search.effort + expander.effort // _NODES_FOR_ONE_EFFORT > _EFFORT:
                break
            if not is_flip and not any(unit.name == name for group in best.groups for unit in group.members):
                continue
            choice = (inlined ^ {name}, roots) if is_flip else (inlined, roots | {name})
            try:
                other = self._solved(search, *choice)
            except TooLargeError:
                continue
            if other.time < best.time * (1 - _LEAST_GAIN):
                best, (inlined, roots) = other, choice
        return best
