"""Differentiating an update that overwrites: one that does more than add to what was there.

Its turns are run forwards once more, to record what each one read of the Func, and then backwards:

    recorded = adjoint[written];  adjoint[written] = 0;  adjoint[read] += recorded * slope, for each point read

A Func has one buffer, so each run keeps its records beside its values, in further planes along a new last dimension.
The steps of one turn are an innermost dimension of the RDom.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from forgeline.ir import expr as ir
from forgeline.ir.visit import replace_nodes, substitute
from forgeline.lang.names import derived
from forgeline.lang.pipeline.adjoints.accumulate import new_domain, root_func
from forgeline.lang.pipeline.adjoints.partials import backpropagate
from forgeline.lang.pipeline.adjoints.regions import Box
from forgeline.lang.pipeline.calls import loads, own_point
from forgeline.lang.pipeline.defining import define, pure_axes, self_references
from forgeline.lang.pipeline.state import FuncState
from forgeline.lang.pipeline.variables import fresh_var
from forgeline.lang.pipeline.wrappers import cloned
from forgeline.lang.sites import unsupported

Exprs = Sequence[ir.Expr]


class Step(NamedTuple):
    point: Exprs
    values: Exprs


class Replay:
    """`shares` are the adjoints of the stage's loads and variables; `before` is the Func's adjoint before it."""

    def __init__(self, func: FuncState, index: int, box: Box, after: FuncState) -> None:
        self._func, self._stage, self._box = func, func.stages[index], box
        stage = self._stage
        if self_references(func, stage.computed()[len(stage.values) :]):
            what = f"Differentiating {func.label}, whose update reads it in a coordinate or a predicate,"
            unsupported(what, site=stage.site)
        self._pure = pure_axes(func, stage.args)
        self._scattered = [axis for axis in range(len(func.vars)) if axis not in self._pure]
        self._read = list(dict.fromkeys(load.args for load in self_references(func, stage.values)))

        tape = self._record(index)
        seen = {
            load: recorded
            for plane, point in enumerate(self._read, 1)
            for load, recorded in zip(loads(func, point), loads(tape, self._slot(plane)), strict=True)
        }
        sweep = self._workspace("{}_sweep", after)
        shares = backpropagate(zip(stage.values, loads(sweep, self._slot(1)), strict=True))
        shares = {node: replace_nodes(share, seen) for node, share in shares.items()}
        self._sweep_back(sweep, shares)
        self.shares = {node: share for node, share in shares.items() if node not in seen}
        point = own_point(func)
        is_inside = ir.all_of(
            ir.le(span.low, var) & ir.le(var, span.high) for var, span in zip(point, box, strict=True)
        )
        inside = [ir.clamp(var, *span) for var, span in zip(point, box, strict=True)]
        values = [ir.select(is_inside, value, 0) for value in loads(sweep, self._value(inside))]
        self.before = root_func(derived("d_{}", func.label), point, values)

    def _value(self, point: Exprs) -> list[ir.Expr]:
        """Where a workspace keeps the value at a point. If every axis is pure, one more holds the turn's number."""
        return [*point, *[ir.ZERO] * (not self._scattered), ir.ZERO]

    def _slot(self, plane: int) -> list[ir.Expr]:
        """Where a workspace keeps the current turn's record."""
        turn = ir.ZERO
        for reduction in self._stage.reductions[::-1]:
            turn = turn * reduction.extent + (ir.var(reduction.var) - reduction.min)
        slot = self._value([self._pure.get(axis, ir.ZERO) for axis in range(len(self._func.vars))])
        slot[self._scattered[0] if self._scattered else -2], slot[-1] = turn, ir.const(plane)
        return slot

    def _workspace(self, template: str, initial: FuncState) -> FuncState:
        """`initial` is copied over the box alone, as the records reach to where it may not be read."""
        variables = own_point(self._func)
        extra = [ir.var(fresh_var()) for _ in self._value(())]
        zeros = [ir.const(0, type_) for type_ in initial.types]
        workspace = root_func(derived(template, self._func.label), [*variables, *extra], zeros)
        _, indices = new_domain([(self._box[axis].low, self._box[axis].extent) for axis in self._scattered])
        by_axis = dict(zip(self._scattered, indices, strict=True))
        point = [by_axis.get(axis, var) for axis, var in enumerate(variables)]
        define(workspace, self._value(point), loads(initial, point))
        return workspace

    def _record(self, index: int) -> FuncState:
        func, stage = self._func, self._stage
        earlier = cloned(func, derived("{}_before", func.label))
        earlier.stages = earlier.stages[:index]
        earlier.compute_at = earlier.store_at = earlier.hoist_storage = None
        tape = self._workspace("{}_tape", earlier)
        now = {
            load: current
            for point in self._read
            for load, current in zip(loads(func, point), loads(tape, self._value(point)), strict=True)
        }
        steps = [Step(self._slot(plane), loads(tape, self._value(point))) for plane, point in enumerate(self._read, 1)]
        steps.append(Step(self._value(stage.args), [replace_nodes(value, now) for value in stage.values]))
        self._run(tape, steps, is_backwards=False)
        return tape

    def _sweep_back(self, sweep: FuncState, shares: dict[ir.Expr, ir.Expr]) -> None:
        written = self._value(self._stage.args)
        steps = [Step(self._slot(1), loads(sweep, written)), Step(written, [ir.const(0, t) for t in sweep.types])]
        for point in self._read:
            pairs = zip(loads(sweep, self._value(point)), loads(self._func, point), strict=True)
            steps.append(
                Step(self._value(point), [old + shares[load] if load in shares else old for old, load in pairs])
            )
        self._run(sweep, steps, is_backwards=True)

    def _run(self, workspace: FuncState, steps: Sequence[Step], *, is_backwards: bool) -> None:
        reductions = self._stage.reductions
        domain, (step, *turns) = new_domain([(ir.ZERO, ir.const(len(steps))), *((r.min, r.extent) for r in reductions)])
        values = {
            reduction.var: reduction.min * 2 + reduction.extent - 1 - turn if is_backwards else turn
            for reduction, turn in zip(reductions, turns, strict=True)
        }

        def by_step(options: Exprs) -> ir.Expr:
            chosen = options[-1]
            for number, option in reversed(list(enumerate(options[:-1]))):
                chosen = chosen if option is chosen else ir.select(ir.eq(step, number), option, chosen)
            return substitute(chosen, values)

        if self._stage.predicate is not None:
            domain.predicate = substitute(self._stage.predicate, values)
        point = [by_step(options) for options in zip(*(each.point for each in steps), strict=True)]
        define(workspace, point, [by_step(row) for row in zip(*(each.values for each in steps), strict=True)], domain)
