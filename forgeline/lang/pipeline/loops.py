"""Reshaping one stage's list of loops, and refusing what would change its result."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

from forgeline.contract.errors import suggestion
from forgeline.contract.frozen import frozen
from forgeline.ir import expr as ir
from forgeline.ir.stmt import LoopKind, Partition
from forgeline.lang.names import label_of, stem_of
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.races import is_independent
from forgeline.lang.pipeline.reducers import is_order_free
from forgeline.lang.pipeline.state import FuncState, LoopState, ScheduleState, StageState
from forgeline.lang.pipeline.variables import LoopName, fresh_var, var_key
from forgeline.lang.sites import fail, user_site

_IN_ORDER = (LoopKind.SERIAL, LoopKind.UNROLLED)


@frozen
class LoopEditor:
    """`schedule` is the stage's own, or that of one of its specialisations."""

    func: FuncState
    index: int
    schedule: ScheduleState

    @property
    def stage(self) -> StageState:
        return self.func.stages[self.index]

    @property
    def label(self) -> str:
        return f"{self.func.label}.update({self.index - 1})" if self.index else self.func.label

    def loop_labels(self) -> list[str]:
        return [label_of(loop.var) for loop in self.schedule.loops]

    def refuse(self, problem: str) -> NoReturn:
        fail(f"In schedule for {self.label}, {problem} (its loops, innermost first: {', '.join(self.loop_labels())}).")

    def position(self, var: LoopName, purpose: str) -> int:
        for position, loop in enumerate(self.schedule.loops):
            if var_key(loop.var) == var_key(var.name):
                return position
        label = label_of(var.name)
        self.refuse(f"could not find {purpose}: {label}{suggestion(label, self.loop_labels())}")

    def _check_new(self, new: LoopName, replaced: Sequence[LoopState], action: str) -> None:
        taken = {var_key(loop.var) for loop in self.schedule.loops if loop not in replaced}
        if var_key(new.name) in taken:
            label = label_of(new.name)
            self.refuse(
                f"can't create var {label} using a {action}, because {label} is already used in this Func's "
                "schedule elsewhere"
            )

    def _commit(self, loops: Sequence[LoopState], *steps: model.Split | model.Fuse | model.Rename) -> None:
        self.schedule.loops = tuple(loops)
        self.schedule.steps += steps
        self.schedule.is_touched = True

    def split(self, old: LoopName, outer: LoopName, inner: LoopName, factor: ir.Expr, tail: model.Tail) -> None:
        loops = list(self.schedule.loops)
        if old.name == model.OUTERMOST:
            loops.append(LoopState(model.OUTERMOST))
            position = len(loops) - 1
        else:
            position = self.position(old, "split dimension")
        loop, label = loops[position], label_of(old.name)
        if factor.op is ir.Op.CONST and factor.data < 1:
            self.refuse(f"can't split {label} by {factor.data}: the factor must be positive")
        if var_key(outer.name) == var_key(inner.name):
            both = label_of(inner.name)
            self.refuse(f"can't split {label} into {both} and {both} because the new Vars have the same name")
        for new in (inner, outer):
            self._check_new(new, [loop], "split or tile")
            _check_same_kind("split", loop, "into", new)
        halves = [fresh_var() if new.name == model.OUTERMOST else new.name for new in (inner, outer)]
        loops[position : position + 1] = [replace(loop, var=name) for name in halves]
        self._commit(loops, model.Split(loop.var, halves[1], halves[0], factor, tail, user_site()))

    def split_off(self, var: LoopName, factor: ir.Expr, tail: model.Tail) -> LoopName:
        """Split, keeping the name for the outer loop. Returns the inner one."""
        inner = LoopName(fresh_var(f"{stem_of(label_of(var.name))}$inner"), var.is_reduction)
        self.split(var, var, inner, factor, tail)
        return inner

    def tile(
        self,
        old: Sequence[LoopName],
        outer: Sequence[LoopName],
        inner: Sequence[LoopName],
        factors: Sequence[ir.Expr],
        tail: model.Tail,
    ) -> None:
        for parts in zip(old, outer, inner, factors, strict=True):
            self.split(*parts, tail)
        self.reorder([*inner, *outer])

    def fuse(self, inner: LoopName, outer: LoopName, fused: LoopName) -> None:
        loops = list(self.schedule.loops)
        first, second = (self.position(var, "fuse dimension") for var in (inner, outer))
        if first == second:
            self.refuse(f"can't fuse {label_of(inner.name)} with itself")
        pair = loops[first], loops[second]
        self._check_new(fused, pair, "fuse")
        for loop in pair:
            if loop.is_reduction and not fused.is_reduction:
                fail(f"Can't fuse Var {label_of(fused.name)} from RVar {label_of(loop.var)}; use an RVar for it.")
        adjacent = [loop for loop in loops if loop is not pair[1]]
        adjacent.insert(adjacent.index(pair[0]) + 1, pair[1])
        self._check_order(adjacent, "fuse")
        reduces = pair[0].reduces | pair[1].reduces
        loops[first] = replace(pair[0], var=fused.name, reduces=reduces, is_reduction=fused.is_reduction)
        self._check_race(loops[first])
        del loops[second]
        self._commit(loops, model.Fuse(pair[0].var, pair[1].var, fused.name))

    def rename(self, old: LoopName, new: LoopName) -> None:
        loops = list(self.schedule.loops)
        position = self.position(old, "rename dimension")
        loop = loops[position]
        self._check_new(new, [loop], "rename")
        _check_same_kind("rename", loop, "to", new)
        loops[position] = replace(loop, var=new.name)
        self._commit(loops, model.Rename(loop.var, new.name))

    def reorder(self, order: Sequence[LoopName]) -> None:
        """The named loops, innermost first, take the places that they had among them."""
        order = [var for var in order if var.name != model.OUTERMOST]
        positions = [self.position(var, "var to reorder") for var in order]
        for count, position in enumerate(positions):
            if position in positions[:count]:
                self.refuse(f"call to reorder references {label_of(order[count].name)} twice")
        loops = list(self.schedule.loops)
        for place, position in zip(sorted(positions), positions, strict=True):
            loops[place] = self.schedule.loops[position]
        self._check_order(loops, "reorder")
        self._commit(loops)

    def _is_ordered(self, loop: LoopState) -> bool:
        return not all(is_independent(self.func, self.stage, var) for var in loop.reduces)

    def _check_order(self, loops: Sequence[LoopState], action: str) -> None:
        before = self.schedule.loops
        for inner, outer in itertools.combinations([loop for loop in loops if loop.reduces], 2):
            is_swapped = before.index(inner) > before.index(outer)
            if is_swapped and self._is_ordered(inner) and self._is_ordered(outer):
                if is_order_free(self.func, self.stage):
                    return
                self.refuse(
                    f"can't {action} RVars {label_of(inner.var)} and {label_of(outer.var)} because it may change the "
                    "meaning of the algorithm"
                )

    def _check_race(self, loop: LoopState) -> None:
        if loop.kind in _IN_ORDER or self.schedule.allows_races or self.schedule.is_atomic:
            return
        if self._is_ordered(loop):
            fail(
                f"In schedule for {self.label}, marking var {label_of(loop.var)} as parallel or vectorized may "
                "introduce a race condition resulting in incorrect output. Call atomic() or rfactor() first if the "
                "update is associative, or allow_race_conditions() if it is known to be safe."
            )

    def _change(self, position: int, loop: LoopState) -> None:
        loops = self.schedule.loops
        self._commit([*loops[:position], loop, *loops[position + 1 :]])

    def set_kind(self, var: LoopName, kind: LoopKind) -> None:
        if var.name == model.OUTERMOST:  # A loop of one turn, which has to exist before it can be marked.
            var = self.split_off(var, ir.ONE, model.Tail.AUTO)
        position = self.position(var, f"dimension to mark as {kind.name.lower()}")
        loop = replace(self.schedule.loops[position], kind=kind, site=user_site())
        self._check_race(loop)
        self._change(position, loop)

    def set_partition(self, var: LoopName, partition: Partition) -> None:
        position = self.position(var, "dimension to partition")
        self._change(position, replace(self.schedule.loops[position], partition=partition, site=user_site()))

    def set_all_partitions(self, partition: Partition) -> None:
        self._commit([replace(loop, partition=partition) for loop in self.schedule.loops])

    def make_atomic(self, is_known_associative: bool) -> None:
        if self.index and not is_known_associative and not self._is_commutative():
            fail(
                f"Failed to call atomic() on {self.label} since it can't prove associativity or commutativity of the "
                "operator. Pass override_associativity_test=True if the order of the updates does not matter."
            )
        self.schedule.is_atomic = self.schedule.is_touched = True

    def _is_commutative(self) -> bool:
        return is_order_free(self.func, self.stage) or not any(map(self._is_ordered, self.schedule.loops))

    def specialize(self, condition: ir.Expr) -> LoopEditor:
        """A copy of the schedule so far, for when the condition holds. Asking again gives the same one."""
        schedule = self.schedule
        special = dict(schedule.specializations).get(condition)
        if special is None:
            if schedule.failure is not None:
                fail(f"Cannot add new specializations to {self.label} after specialize_fail().")
            special = schedule.copied()
            special.specializations = ()
            schedule.specializations += ((condition, special),)
            schedule.is_touched = True
        return replace(self, schedule=special)


def _check_same_kind(action: str, old: LoopState, preposition: str, new: LoopName) -> None:
    if old.is_reduction != new.is_reduction:
        kinds = ("RVar", "Var") if old.is_reduction else ("Var", "RVar")
        fail(
            f"Can't {action} {kinds[0]} {label_of(old.var)} {preposition} {kinds[1]} {label_of(new.name)}; "
            f"name the new loop with another {kinds[0]}."
        )
