"""Which Funcs are worth storing: those whose values would otherwise be computed more than once, at some cost."""

from __future__ import annotations

from dataclasses import dataclass

from forgeline.arith.facts import Facts
from forgeline.arith.intervals import Bounds
from forgeline.ir.expr import Expr, Op
from forgeline.ir.visit import find, postorder
from forgeline.lang.pipeline.model import FuncDef, PipelineDef, StageDef

_TRIVIAL_OPERATIONS = 6


@dataclass
class _Use:
    calls: int = 0  # For each point of the stored Funcs that need it.
    is_reused: bool = False  # Several points of a consumer ask for the same value.
    is_unbounded: bool = False


def stored_funcs(pipeline: PipelineDef) -> set[str]:
    owners = {buffer: func.name for func in pipeline.funcs for buffer in func.buffers}
    uses = {func.name: _Use() for func in pipeline.funcs}
    stored = set()
    for func in reversed(pipeline.funcs):
        use = uses[func.name]
        is_repeated = use.calls > 1 or use.is_reused
        is_worth_storing = is_repeated and not use.is_unbounded and not _is_trivial(func)
        if is_worth_storing or func.compute_at or func.extern or func.name in pipeline.outputs:
            stored.add(func.name)
            use = _Use(calls=1)
        for stage in func.stages:
            for name, coordinates in {(owners.get(call.data), call.args) for call in _calls(stage)}:
                if name is not None and name != func.name:
                    uses[name].calls += use.calls
                    uses[name].is_reused |= use.is_reused or _revisits(stage, coordinates)
                    uses[name].is_unbounded |= use.is_unbounded or not all(map(_is_bounded, coordinates))
    return stored


def _calls(stage: StageDef) -> list[Expr]:
    return find([*stage.args, *stage.values, *filter(None, [stage.predicate])], Op.LOAD)


def _is_trivial(func: FuncDef) -> bool:
    """A cast, a boundary condition or a constant: no more work than loading its value would be."""
    if len(func.stages) != 1 or len(_calls(func.stages[0])) > 1:
        return False
    work = postorder(func.stages[0].values, lambda expr: expr.args and expr.op is not Op.LOAD and not expr.type.is_bool)
    return len(work) <= _TRIVIAL_OPERATIONS and not any(expr.op in (Op.INTRINSIC, Op.CALL) for expr in work)


def _revisits(stage: StageDef, coordinates: tuple[Expr, ...]) -> bool:
    loops = {loop.var for loop in stage.schedule.loops}
    moving = [index.free & loops for index in coordinates]
    is_tangled = any(index.reads or index.has(Op.DIV) for index in coordinates) or any(len(each) > 1 for each in moving)
    return is_tangled or not loops <= frozenset().union(*moving)


def _is_bounded(index: Expr) -> bool:
    return all(Bounds({}, Facts()).of(index))
