"""The loops of a stored stage. Only pure variables are split or moved, and tails are guarded, so any size is legal."""

from __future__ import annotations

import dataclasses

from forgeline.contract.target import Target
from forgeline.ir.expr import const, constant_of, var
from forgeline.ir.stmt import LoopKind
from forgeline.lang.pipeline.model import FuncDef, Loop, PipelineDef, Schedule, Split, StageDef, Tail

_SHORT_EXTENT = 8
_ROWS_PER_TASK = 8
_GPU_TILES = {1: (128,), 2: (32, 8)}


def short_variables(pipeline: PipelineDef) -> set[str]:
    """Those, such as channels, that an estimate or a bound shows to be too short for vectors or threads."""
    extents = [(each.var, each.extent) for func in pipeline.funcs for each in func.estimates]
    extents += [(each.var, each.extent) for func in pipeline.funcs for each in func.bounds if each.extent]
    return {name for name, extent in extents if (constant_of(extent) or _SHORT_EXTENT) < _SHORT_EXTENT}


def spread(func: FuncDef, stage: StageDef, short: set[str], target: Target) -> Schedule:
    pure = [name for name, arg in zip(func.vars, stage.args, strict=True) if arg is var(name)]
    long = [name for name in pure if name not in short]
    if not long:
        return stage.schedule
    if target.has("cuda"):
        tiled = long[:2]
        factors = dict(zip(tiled, _GPU_TILES[len(tiled)], strict=True))
        inside = [Loop(_inner(name), LoopKind.GPU_THREAD) for name in tiled]
        loops = [*_others(stage, long[:3]), *inside, *(Loop(name, LoopKind.GPU_BLOCK) for name in long[:3])]
    else:
        first, last = long[0], long[-1]
        factors = {first: max(target.vector_bytes // min(type_.bytes for type_ in func.types), 1)}
        loops = [Loop(_inner(first), LoopKind.VECTORIZED), *_others(stage, [last])]
        if last == first:
            loops.append(Loop(first))
        else:
            factors[last] = _ROWS_PER_TASK
            loops += [Loop(_inner(last)), Loop(last, LoopKind.PARALLEL)]
    steps = tuple(Split(name, name, _inner(name), const(size), Tail.GUARD_WITH_IF) for name, size in factors.items())
    return dataclasses.replace(stage.schedule, loops=tuple(loops), steps=steps)


def _inner(name: str) -> str:
    return f"{name}$inner"


def _others(stage: StageDef, taken: list[str]) -> list[Loop]:
    return [loop for loop in stage.schedule.loops if loop.var not in taken]
