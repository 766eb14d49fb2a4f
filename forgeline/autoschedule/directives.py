"""Turn the groups that the search chose into directives.

No split changes which calls are legal or what they read: a tail is guarded, unless the stage is an intermediate that
can run past its end without reading an input out of bounds.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from forgeline.autoschedule.graph import ESTIMATED, Freedom
from forgeline.autoschedule.model import Home
from forgeline.autoschedule.nests import WRITTEN_OUT, Kind, Loop, Place, Placed, Scale
from forgeline.autoschedule.script import Script, Term
from forgeline.autoschedule.search import Group, Solution
from forgeline.autoschedule.units import Role, Stage, Unit
from forgeline.lang.enums import TailStrategy
from forgeline.lang.names import identifier, label_of
from forgeline.lang.pipeline.naming import Namespace
from forgeline.lang.pipeline.state import FuncState

_MARKS = {Kind.TASK: "parallel", Kind.THREAD: "gpu_threads", Kind.UNROLLED: "unroll", Kind.VECTOR: "vectorize"}
_SUFFIXES = {Kind.THREAD: "thread", Kind.TEAM: "shared", Kind.UNROLLED: "copy", Kind.VECTOR: "lane"}
_MOST_UNROLLED_ROUNDS = 16
_NEGLIGIBLE = 0.003  # A stage with less of the time than this does not repay separate code for its edges.
_MOST_BLOCKS = 1 << 14  # CUDA allows four times as many in the second and third dimensions of a grid.


def write_directives(solution: Solution, script: Script) -> None:
    _Writer(solution, script).write()


class _Writer:
    def __init__(self, solution: Solution, script: Script) -> None:
        self._solution, self._script, self._graph = solution, script, solution.program.graph
        self._funcs: dict[Unit, Term] = {}
        self._levels: dict[Place, tuple[Term, Term, int]] = {}
        self._typical: Term | None = None

    def write(self) -> None:
        script, done = self._script, set()
        for group in self._solution.groups:
            hosts = {place for home in group.members.values() for place in home.place.path}
            used = {home.place for home in group.members.values()}
            for stage, placed in group.placed.items():
                if stage.unit not in done:
                    done.add(stage.unit)
                    script.paragraph()
                    self._place(stage.unit, group.members.get(stage.unit))
                self._stage(placed, group, [p for p in placed.places if p in hosts], used)

    def _func(self, unit: Unit) -> Term:
        if unit not in self._funcs:
            script, label = self._script, identifier(unit.node.state.label)
            if unit.role is Role.HOLDER:
                self._funcs[unit] = script.named(f"{label}_whole", script.source(unit.node.state).call("in_"))
            elif unit.reader is not None:
                source = self._func(self._solution.program.units[unit.name])
                self._funcs[unit] = script.named(f"{label}_part", source.call("in_", self._func(unit.reader.unit)))
            else:
                self._funcs[unit] = script.source(unit.node.state)
        return self._funcs[unit]

    def _level(self, place: Place) -> Sequence[Term]:
        func, loop, index = self._levels[place]
        return [self._script.level(func, loop, index)] if len(place.host.stage.unit.stages) > 1 else [func, loop]

    def _place(self, unit: Unit, home: Home | None) -> None:
        script, func = self._script, self._func(unit)
        state: FuncState = func.value._state
        order = [state.vars[axis] for axis in unit.order]
        variables = [script.variable(state, 0, name) for name in order]
        if home is not None:
            script.do(func, "compute_at", *self._level(home.place))
            if home.slides and home.place.parent:
                script.do(func, "store_at", *self._level(home.place.parent))
        elif not unit.node.is_output:
            script.do(func, "compute_root")
        if not unit.node.is_output and order != [dim.var for dim in state.storage]:
            script.do(func, "reorder_storage", *variables)

    def _stage(self, placed: Placed, group: Group, places: list[Place], used: set[Place]) -> None:
        stage, func = placed.stage, self._func(placed.stage.unit)
        subject = func.call("update", stage.index - 1) if stage.index else func
        loops = placed.nest.loops
        is_typical = placed.nest.is_spread and stage.is_spread_typical
        if (placed is group.root or is_typical) and self._gains_from_typical(group):
            typical = self._script.named(f"{func.text}_typical", subject.call("specialize", self._condition()))
            self._loops(typical, placed, loops, places, used)
            spread = dict(stage.spread) if is_typical else {}
            firsts = {loop.var: loop for loop in reversed(loops)}
            general = [loop._replace(step=1) if loop.var in spread else loop for loop in loops]
            kept = [loop.var not in spread or loop is firsts[loop.var] for loop in loops]
            loops = tuple(loop for loop, is_kept in zip(general, kept, strict=True) if is_kept)
        self._loops(subject, placed, loops, places, used)
        if group.time < _NEGLIGIBLE * self._solution.time and len(group.placed) == 1 and loops:
            self._script.do(subject, "never_partition_all")

    def _gains_from_typical(self, group: Group) -> bool:
        strided = {buffer for buffer, field, _ in self._graph.estimates.typical if field == "stride"}
        for placed in group.placed.values():
            if placed.nest.is_spread and placed.stage.is_spread_typical:
                return bool(self._graph.estimates.typical)
            if not strided.isdisjoint([*placed.work.reads, placed.stage.unit.name]):
                return True
        return False

    def _condition(self) -> Term:
        if self._typical is None:
            script, graph = self._script, self._graph
            tests = [
                script.source(graph.parameters[buffer]).call("dim", axis).call(field).equals(value)
                for (buffer, field, axis), value in graph.estimates.typical.items()
            ]
            self._typical = script.named("is_typical", functools.reduce(Term.both, tests))
        return self._typical

    def _may_overshoot(self, stage: Stage, name: str) -> bool:
        unit, graph = stage.unit, self._graph
        if unit.node.is_output or name not in stage.pure or unit.role is not Role.FUNC or unit.node.func.bounds:
            return False
        if any(node.has_effects for node in graph.funcs):
            return False
        for load in stage.work.loads:
            source = graph.owners[load.data]
            is_given = source.is_output or source.freedom is Freedom.FIXED
            box = stage.box(unit.node.regions[ESTIMATED], ESTIMATED)
            if is_given and name in load.free and not graph.stays_inside(load, name, box):
                return False
        return True

    def _loops(
        self, subject: Term, placed: Placed, loops: Sequence[Loop], places: list[Place], used: set[Place]
    ) -> None:
        script, stage, func = self._script, placed.stage, self._func(placed.stage.unit)
        state: FuncState = func.value._state
        live = dict(zip(stage.unit.vars, state.vars, strict=True))
        live |= zip(stage.reductions[0], (each.var for each in state.stages[stage.index].reductions), strict=True)
        own = {name: script.variable(state, stage.index, live[name]) for name in placed.box}
        nest = _Loops(script, subject, map(label_of, live.values()))
        if placed.nest.is_atomic:
            script.do(subject, "atomic")
        is_leaf = not places and placed.nest.lanes > 1 and not (placed.place and placed.place.scale is Scale.REGISTERS)
        terms: dict[int, Term] = {}
        for name, whole in own.items():
            depths = [depth for depth, loop in enumerate(loops) if loop.var == name]
            tail = script.constant("guard", TailStrategy.GuardWithIf)
            is_vector = loops[depths[-1]].kind is Kind.VECTOR
            overshoot = is_leaf and is_vector and self._may_overshoot(stage, name)
            if overshoot and (len(stage.unit.stages) == 1 or stage.index == 0):
                tail = script.constant("shift", TailStrategy.ShiftInwards)
            terms |= zip(
                depths, nest.split(whole, name not in stage.pure, [loops[at] for at in depths], tail), strict=True
            )
        is_plain = not any(place in used for place in places)
        ordered = nest.arrange(loops, [terms[depth] for depth in range(len(loops))], placed, is_plain=is_plain)
        for place in places:
            self._levels[place] = func, ordered[place.depth - 1], stage.index
            loop = loops[place.depth - 1]
            holds_registers = place in used and place.scale is Scale.REGISTERS and not placed.place_is_registers
            if holds_registers and loop.kind in (Kind.SERIAL, Kind.TASK) and loop.var in stage.free:
                script.do(subject, "always_partition", ordered[place.depth - 1])
        if stage.index and not state.stages[stage.index].schedule.is_touched:
            script.do(subject, "unscheduled")


class _Loops:
    """Reshapes the loops of one stage."""

    def __init__(self, script: Script, subject: Term, taken: object) -> None:
        self._script, self._subject = script, subject
        self._names = Namespace(taken)  # type: ignore[arg-type]
        self._reducing: set[str] = set()
        self._guard = script.constant("guard", TailStrategy.GuardWithIf)

    def _new(self, label: str, is_reduction: bool) -> Term:
        term = self._script.new_variable(self._names.claim(label, "_"), is_reduction=is_reduction)
        if is_reduction:
            self._reducing.add(term.text)
        return term

    def split(self, whole: Term, is_reduction: bool, loops: list[Loop], tail: Term) -> list[Term]:
        """A loop for each of these. The block that is written out comes off first, so that it has a single guard."""
        script, stem = self._script, identifier(whole.value.name()).strip("_")
        stem = stem if stem[:1].isalpha() else f"d{stem}"
        terms = [whole, *(self._new(f"{stem}_{_SUFFIXES.get(loop.kind, 'part')}", is_reduction) for loop in loops[1:])]
        if is_reduction:
            self._reducing.add(whole.text)
        rolled = sum(loop.kind not in WRITTEN_OUT for loop in loops) or 1
        if rolled < len(loops):
            script.do(self._subject, "split", whole, whole, terms[rolled], loops[rolled - 1].step, tail)
        for at in range(rolled + 1, len(loops)):
            script.do(self._subject, "split", terms[at - 1], terms[at - 1], terms[at], loops[at - 1].step)
        for at in reversed(range(1, rolled)):
            factor = -(-loops[at - 1].step // loops[at].step)
            script.do(self._subject, "split", whole, whole, terms[at], factor, self._guard)
        return terms

    def arrange(self, loops: Sequence[Loop], terms: list[Term], placed: Placed, *, is_plain: bool) -> list[Term]:
        """Order, fuse and mark them. Returns what each has become."""
        script, subject = self._script, self._subject
        if len(terms) > 1:
            script.do(subject, "reorder", *reversed(terms))
        blocks = [trips for loop, trips in zip(placed.nest.loops, placed.trips, strict=True) if loop.kind is Kind.BLOCK]
        axes = 2 if max([math.prod(blocks[:-2]), *blocks[-2:-1]]) <= _MOST_BLOCKS else 0
        for kind, label, apart in ((Kind.TASK, "task", 0), (Kind.TEAM, "turn", 0), (Kind.BLOCK, "plane", axes)):
            depths = [depth for depth, loop in enumerate(loops) if loop.kind is kind]
            depths = depths[: max(len(depths) - apart, 0)]
            if len(depths) > 1:
                inner = terms[depths[-1]]
                fused = self._new(label, any(terms[depth].text in self._reducing for depth in depths))
                for depth in reversed(depths[:-1]):
                    script.do(subject, "fuse", inner, terms[depth], fused)
                    inner = fused
                terms = [fused if depth in depths else term for depth, term in enumerate(terms)]
        marked: set[str] = set()
        for loop, term in zip(loops, terms, strict=True):
            if term.text in marked or loop.kind is Kind.SERIAL:
                continue
            marked.add(term.text)
            if loop.kind is not Kind.TEAM:
                script.do(subject, _MARKS.get(loop.kind, "gpu_blocks"), term)
                continue
            thread = self._new("thread", term.text in self._reducing)
            script.do(subject, "split", term, term, thread, placed.nest.lanes, self._guard)
            script.do(subject, "reorder", term, thread)  # A loop outside the threads would need a barrier in each turn.
            script.do(subject, "gpu_threads", thread)
            if (
                is_plain
                and not placed.stage.ordered
                and math.ceil(placed.turns_of(Kind.TEAM) / placed.nest.lanes) <= _MOST_UNROLLED_ROUNDS
            ):
                script.do(subject, "unroll", term)
        if placed.nest.is_single:
            script.do(subject, "gpu_single_thread")
        return terms
