"""Split an associative reduction in two, so that the parts can run side by side.

f[x] += g[r.x, r.y]      rfactor(r.y, u)      f_intm[x, u] = 0
                                              f_intm[x, u] += g[r.x, u]
                                              f[x] += f_intm[x, r.y]
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from forgeline.ir import expr as ir
from forgeline.ir.stmt import LoopKind
from forgeline.lang.names import derived, label_of
from forgeline.lang.pipeline import model
from forgeline.lang.pipeline.calls import loads
from forgeline.lang.pipeline.defining import define, substituted
from forgeline.lang.pipeline.loops import LoopEditor
from forgeline.lang.pipeline.reducers import find_reducer
from forgeline.lang.pipeline.state import FuncState, LoopState, ScheduleState, StageState
from forgeline.lang.pipeline.variables import LoopName, var_key
from forgeline.lang.sites import unsupported

Step = model.Split | model.Fuse | model.Rename


class _Domain:
    """The stage's reduction with its splits, fuses and renames carried out, so that each loop is a dimension."""

    def __init__(self, editor: LoopEditor) -> None:
        self.stage = editor.stage
        self.dimensions = {reduction.var: reduction for reduction in self.stage.reductions}
        self.pure_steps: list[Step] = []
        for step in editor.schedule.steps:
            consumed = [step.inner, step.outer] if isinstance(step, model.Fuse) else [step.old]
            reduced = [self.dimensions.pop(name) for name in consumed if name in self.dimensions]
            match step, reduced:
                case _, []:
                    self.pure_steps.append(step)
                case model.Split() as split, [old]:
                    self._split(split, old)
                case model.Rename() as rename, [old]:
                    self._rename(rename, old)
                case model.Fuse() as fuse, [inner, outer]:
                    self._fuse(fuse, inner, outer)
                case _:
                    editor.refuse("can't perform rfactor() after fusing a Var with an RVar")

    def _add(self, name: str, extent: ir.Expr) -> ir.Expr:
        self.dimensions[name] = model.Reduction(name, ir.ZERO, extent)
        return ir.var(name)

    def _split(self, step: model.Split, old: model.Reduction) -> None:
        outer = self._add(step.outer, (old.extent + (step.factor - 1)) // step.factor)
        offset = outer * step.factor + self._add(step.inner, step.factor)
        self.bind(old, offset + old.min, ir.lt(offset, old.extent))

    def _fuse(self, step: model.Fuse, inner: model.Reduction, outer: model.Reduction) -> None:
        fused = self._add(step.fused, ir.maximum(inner.extent, 0) * outer.extent)
        values = {
            inner.var: _within(fused % inner.extent + inner.min, inner),
            outer.var: _within(fused // inner.extent + outer.min, outer),
        }
        self.stage = substituted(self.stage, values)

    def _rename(self, step: model.Rename, old: model.Reduction) -> None:
        self.dimensions[step.new] = replace(old, var=step.new)
        self.stage = substituted(self.stage, {old.var: ir.var(step.new)})

    def bind(self, old: model.Reduction, value: ir.Expr, is_inside: ir.Expr) -> None:
        stage = substituted(self.stage, {old.var: _within(value, old)})
        guard = ir.likely(is_inside)
        self.stage = replace(stage, predicate=guard if stage.predicate is None else guard & stage.predicate)


def _within(value: ir.Expr, reduction: model.Reduction) -> ir.Expr:
    return ir.promise(value, reduction.min, reduction.min + reduction.extent - 1)


def rfactor(editor: LoopEditor, preserved: Sequence[tuple[LoopName, LoopName]]) -> FuncState:
    """Returns the intermediate Func, in which each preserved RVar has become its Var."""
    func, schedule = editor.func, editor.schedule
    if schedule is not editor.stage.schedule or schedule.specializations:
        unsupported(f"rfactor() on {editor.label} after specialize()", "call rfactor() first")
    as_var = _checked_pairs(editor, preserved)
    domain = _Domain(editor)
    for name, var in as_var.items():
        # A schedule may compute more of the intermediate than is needed, and those points must read nothing.
        kept, index = domain.dimensions[name], ir.var(var)
        domain.bind(kept, index, ir.le(kept.min, index) & ir.lt(index, kept.min + kept.extent))
    reducer = find_reducer(func, domain.stage)
    if reducer is None:
        editor.refuse("can't perform rfactor() because we can't prove associativity of the operator")

    def stage_over(loops: Sequence[LoopState], args: Sequence[ir.Expr], values: Sequence[ir.Expr]) -> StageState:
        own = [replace(loop, reduces=frozenset({loop.var} & domain.dimensions.keys())) for loop in loops]
        plan = schedule.copied()
        plan.loops, plan.steps = tuple(own), tuple(domain.pure_steps)
        reductions = tuple(domain.dimensions[loop.var] for loop in own if loop.reduces)
        return StageState(tuple(args), tuple(values), plan, reductions, site=editor.stage.site)

    pure, added = [ir.var(name) for name in func.vars], [ir.var(var) for var in as_var.values()]
    partial = FuncState(derived("{}_intm", func.label))
    define(partial, [*pure, *added], reducer.identities)
    point = [*domain.stage.args, *added]
    loops = [LoopState(as_var[loop.var]) if loop.var in as_var else loop for loop in schedule.loops]
    gathering = stage_over(loops, point, reducer.combine(loads(partial, point), reducer.operands))
    gathering.schedule.compute_with = None
    partial.stages += (replace(gathering, predicate=domain.stage.predicate),)
    partial.is_sealed = True

    loops = [_serial(loop) for loop in schedule.loops if loop.var in as_var or loop.var not in domain.dimensions]
    loops += [LoopState(var.data) for var, arg in zip(pure, editor.stage.args, strict=True) if var is not arg]
    parts = loads(partial, [*pure, *map(ir.var, as_var)])
    merging = stage_over(loops, pure, reducer.combine(loads(func, pure), parts))
    _adopt(schedule, merging.schedule)
    func.stages = (*func.stages[: editor.index], replace(merging, schedule=schedule), *func.stages[editor.index + 1 :])
    return partial


def _serial(loop: LoopState) -> LoopState:
    """Turns that wrote different points before may all write one now."""
    return replace(loop, kind=LoopKind.SERIAL) if loop.reduces and loop.kind is not LoopKind.UNROLLED else loop


def _adopt(schedule: ScheduleState, other: ScheduleState) -> None:
    """Stage handles hold the schedule, so it is changed in place."""
    schedule.loops, schedule.steps, schedule.prefetches, schedule.is_touched = other.loops, other.steps, (), True


def _checked_pairs(editor: LoopEditor, preserved: Sequence[tuple[LoopName, LoopName]]) -> dict[str, str]:
    if not editor.index:
        editor.refuse("rfactor() must be called on an update definition")
    as_var: dict[str, str] = {}
    taken = {var_key(name) for name in (*editor.func.vars, *(loop.var for loop in editor.schedule.loops))}
    for rvar, var in preserved:
        loop = editor.schedule.loops[editor.position(rvar, "RVar for rfactor()")]
        if not loop.reduces or var.is_reduction or loop.var in as_var:
            editor.refuse(f"rfactor() takes distinct RVars, each with a Var, but was given {label_of(rvar.name)}")
        if var_key(var.name) in taken:
            editor.refuse(f"can't rename {label_of(rvar.name)} to {label_of(var.name)}, which is already used")
        taken.add(var_key(var.name))
        as_var[loop.var] = var.name
    return as_var
