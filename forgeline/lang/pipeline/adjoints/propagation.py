"""Carry adjoints backwards through a pipeline, from its output to all that it reads."""

from __future__ import annotations

from collections.abc import Sequence

from forgeline.ir import expr as ir
from forgeline.ir.expr import Op
from forgeline.lang.names import derived, owner_of
from forgeline.lang.pipeline.adjoints.accumulate import Iteration, accumulate, root_func
from forgeline.lang.pipeline.adjoints.partials import adjoint_type, backpropagate
from forgeline.lang.pipeline.adjoints.regions import Box, Regions, Span
from forgeline.lang.pipeline.adjoints.replay import Replay
from forgeline.lang.pipeline.calls import loads, own_point
from forgeline.lang.pipeline.defining import pure_axes
from forgeline.lang.pipeline.graph import called, callees_first
from forgeline.lang.pipeline.packets import positions
from forgeline.lang.pipeline.reducers import find_reducer
from forgeline.lang.pipeline.state import FuncState, ParameterState, Source, StageState
from forgeline.lang.sites import unsupported


class Propagation:
    def __init__(self, output: FuncState, seed: Source | None, ranges: Sequence[Sequence[ir.Expr]]) -> None:
        box = tuple(Span(low, low + extent - 1) for low, extent in ranges)
        self.adjoints: dict[tuple[Source, int], FuncState] = {}  # By source and stage.
        funcs = [source for source in callees_first([output], called) if isinstance(source, FuncState)][::-1]
        for func in funcs:
            if func.extern:
                unsupported(f"Differentiating the extern Func {func.label}")
            if positions(func.exprs()):
                unsupported(f"Differentiating the scatter or gather in {func.label}")
        regions = Regions(output, box, funcs)
        point = own_point(output)
        seeds = loads(seed, point) if seed else [ir.ONE] * len(output.types)
        whole = Iteration(dict(zip(output.vars, box, strict=True)), (), None)
        for member, (value, type_) in enumerate(zip(seeds, output.types, strict=True)):
            accumulate(self._total(output), member, point, ir.cast(adjoint_type(type_), value), whole)
        for func in funcs:
            if (func, len(func.stages) - 1) in self.adjoints:
                for index in reversed(range(len(func.stages))):
                    self._stage(func, index, regions.box(func))

    def _total(self, source: Source) -> FuncState:
        """The adjoint of a source's final values, which its consumers add to."""
        key = source, len(source.stages) - 1 if isinstance(source, FuncState) else 0
        if key not in self.adjoints:
            zeros = [ir.const(0, adjoint_type(type_)) for type_ in source.types]
            self.adjoints[key] = root_func(derived("d_{}", source.label), own_point(source), zeros)
        return self.adjoints[key]

    def _stage(self, func: FuncState, index: int, box: Box) -> None:
        stage, after = func.stages[index], self.adjoints[func, index]
        added = _added_values(func, stage) if index else stage.values
        if added is None:
            replay = Replay(func, index, box, after)
            shares, self.adjoints[func, index - 1] = replay.shares, replay.before
        else:
            shares = backpropagate(zip(added, loads(after, stage.args), strict=True))
            if index:
                self.adjoints[func, index - 1] = after
        pure = {var.data: box[axis] for axis, var in pure_axes(func, stage.args).items()}
        over = Iteration(pure, stage.reductions, stage.predicate)
        for node, share in shares.items():
            source = owner_of(node.data)
            if node.op is Op.LOAD:
                accumulate(self._total(source), node.data.part, node.args, share, over)
            elif isinstance(source, ParameterState) and not source.is_buffer:
                accumulate(self._total(source), 0, (), share, over)


def _added_values(func: FuncState, stage: StageState) -> Sequence[ir.Expr] | None:
    """What an update adds to each member, if that is all it does."""
    reducer = find_reducer(func, stage)
    if reducer is None:
        return None
    current = loads(func, stage.args)
    is_sum = all(value.op is Op.ADD for value in reducer.combine(current, reducer.operands))
    return reducer.operands if is_sum else None
