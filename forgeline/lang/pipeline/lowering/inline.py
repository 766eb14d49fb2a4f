"""Replace calls of Funcs that have no storage by their definitions.

    g[x] = f[x] + f[x + 1]      with f[x] = 2 * inp[x] inlined:      g[x] = 2 * inp[x] + 2 * inp[x + 1]

Coordinates are simplified on the way down, so a point that is reached by many paths is expanded once.
"""

from __future__ import annotations

import dataclasses

from forgeline.arith.intervals import Bounds, Interval
from forgeline.arith.simplify import Simplifier
from forgeline.contract.errors import ForgelineError, Site
from forgeline.ir.expr import Expr, Op, clamp, maximum, minimum
from forgeline.ir.stmt import LoopKind
from forgeline.ir.visit import find, replace_nodes
from forgeline.lang.pipeline.lowering.settings import Settings
from forgeline.lang.pipeline.model import FuncDef, PipelineDef, Reduction, StageDef
from forgeline.lang.pipeline.packets import positions

MOST_INLINED_CALLS = 100_000
_VERBS = {LoopKind.VECTORIZED: "vectorize", LoopKind.UNROLLED: "unroll"}


def inline_funcs(pipeline: PipelineDef, settings: Settings) -> list[FuncDef]:
    """The Funcs that are left, in order. Those without a `compute_at` are computed where they are used."""
    inliner = _Inliner(pipeline, settings)
    return [inliner.rewritten(func) for func in pipeline.funcs if func.name not in inliner.inlined]


def _check_inlinable(func: FuncDef) -> None:
    for level, directive in ((func.store_at, "store_at"), (func.hoist_storage, "hoist_storage")):
        if level is not None:
            raise ForgelineError(
                f"{func.name} is scheduled with {directive}, but is inlined and so has no storage. "
                "Give it a compute_at or compute_root too.",
                level.site,
            )
    for loop in func.stages[0].schedule.loops if len(func.stages) == 1 else ():
        if loop.kind is not LoopKind.SERIAL:
            raise ForgelineError(
                f"Cannot {_VERBS.get(loop.kind, 'parallelize')} dimension {loop.var} of function {func.name} "
                f"because the function is scheduled inline. Give {func.name} a compute_at or compute_root.",
                loop.site,
            )


class _Inliner:
    def __init__(self, pipeline: PipelineDef, settings: Settings) -> None:
        self._settings = settings
        self._simplify = Simplifier()
        self._owners = {buffer: (func, i) for func in pipeline.funcs for i, buffer in enumerate(func.buffers)}
        self._constants = {constant.name for constant in pipeline.constants}
        self._expanded: dict[Expr, Expr] = {}
        self._stored_values: dict[str, Expr] = {}
        self._value_bounds: dict[str, Interval] = {}
        self._calls = 0
        self._stage_in_hand: tuple[str, Site | None] = "", None
        self._varying: set[str] = set()
        needs_memory = {arg for f in pipeline.funcs if f.extern for arg in f.extern.args if isinstance(arg, str)}
        unplaced = [f for f in pipeline.funcs if f.compute_at is None and f.name not in pipeline.outputs]
        for func in unplaced:
            _check_inlinable(func)
        self.inlined = {func.name for func in unplaced if len(func.stages) == 1 and func.name not in needs_memory}

    def rewritten(self, func: FuncDef) -> FuncDef:
        stages = tuple([self._stage(func, stage) for stage in func.stages])
        if len(stages) == 1:
            self._stored_values.update(zip(func.buffers, stages[0].values, strict=True))
        return dataclasses.replace(func, stages=stages)

    def _stage(self, func: FuncDef, stage: StageDef) -> StageDef:
        self._stage_in_hand = func.name, stage.site
        self._varying = {*func.vars, *(reduction.var for reduction in stage.reductions)}
        self._varying |= positions([*stage.args, *stage.values])
        lift = self._settings.lift
        memo: dict[Expr, Expr] = {}

        def expand(expr: Expr) -> Expr:
            return self._simplify(self._instantiate(expr, {}, memo))

        return dataclasses.replace(
            stage,
            args=self._made_safe(func.buffers[0], [expand(arg) for arg in stage.args]),
            values=tuple([expand(value) for value in stage.values]),
            reductions=tuple(Reduction(each.var, lift(each.min), lift(each.extent)) for each in stage.reductions),
            predicate=stage.predicate and expand(stage.predicate),
        )

    def _instantiate(self, expr: Expr, values: dict[str, Expr], memo: dict[Expr, Expr]) -> Expr:
        if not expr.args and expr.op is not Op.LOAD:
            return values.get(expr.data, expr) if expr.op is Op.VAR else expr
        result = memo.get(expr)
        if result is None:
            args = [self._instantiate(arg, values, memo) for arg in expr.args]
            if expr.op is Op.LOAD:
                result = self._call(expr.with_args([self._simplify(arg) for arg in args]))
            else:
                result = expr.with_args(args)
            memo[expr] = result
        return result

    def _call(self, call: Expr) -> Expr:
        result = self._expanded.get(call)
        if result is not None:
            return result
        func, member = self._owners.get(call.data, (None, 0))
        if func is None or func.name not in self.inlined:
            result = call.with_args(self._made_safe(call.data, list(call.args)))
        else:
            self._calls += 1
            if self._calls > MOST_INLINED_CALLS:
                name, site = self._stage_in_hand
                raise ForgelineError(
                    f"inlining into {name} expands more than {MOST_INLINED_CALLS:,} calls. "
                    f"Give {func.name}, or a Func between the two, a compute_at or compute_root.",
                    site,
                )
            result = self._instantiate(func.stages[0].values[member], dict(zip(func.vars, call.args, strict=True)), {})
        self._expanded[call] = result
        return result

    def _made_safe(self, buffer: str, indices: list[Expr]) -> tuple[Expr, ...]:
        """Clamp computed coordinates to the range that they are known or declared to have.

        That range sizes the buffer, but a loop that was rounded up also reads values that were never computed.
        """
        func = self._owners.get(buffer, (None, 0))[0]
        for dimension, index in enumerate(indices):
            if not index.reads:
                continue
            loads = [load for load in find(index, Op.LOAD) if load.data in self._stored_values]
            indices[dimension] = index = replace_nodes(index, {load: self._clamped(load) for load in loads})
            if not self._is_bounded(index):
                indices[dimension] = index = self._settings.lift(index, self._varying)
            if func is None or self._is_bounded(index):
                continue
            for bound in func.bounds:
                if bound.var == func.vars[dimension] and bound.min and bound.extent:
                    indices[dimension] = clamp(index, bound.min, bound.min + bound.extent - 1)
        return tuple(indices)

    def _is_bounded(self, index: Expr) -> bool:
        return all(Bounds({}, self._simplify.facts, self._constants).of(index))

    def _clamped(self, load: Expr) -> Expr:
        low, high = self._bounds_of_values(load.data)
        result = load if high is None else minimum(load, high)
        return result if low is None else maximum(result, low)

    def _bounds_of_values(self, buffer: str) -> Interval:
        if buffer not in self._value_bounds:
            value = self._stored_values[buffer]
            loads = [load for load in find(value, Op.LOAD) if load.data in self._stored_values]
            value = replace_nodes(value, {load: self._clamped(load) for load in loads})
            anywhere = dict.fromkeys(self._owners[buffer][0].vars, Interval(None, None))
            found = Interval(None, None) if value.type.is_bool else Bounds(anywhere, self._simplify.facts).of(value)
            self._value_bounds[buffer] = found.map(self._simplify)
        return self._value_bounds[buffer]
